"""Steps that only some runs need, such as a backup before an upgrade."""

import asyncio
import secrets
from collections import Counter
from collections.abc import Iterable
from dataclasses import replace

import pulumi
from pulumi_command import local

from talostack.errors import TalostackError
from talostack.nodes import tasks
from talostack.resources.commands import Launcher
from talostack.resources.values import created, known
from talostack.spec.children import Verb, one_off_name, parse_one_off


class OneOffSteps:
    """They are numbered within a run, and later runs reuse the names."""

    def __init__(self, launcher: Launcher, cluster: str, saved: Iterable[str]) -> None:
        self._launcher, self._cluster, self._counts = launcher, cluster, Counter[Verb]()
        self._unused = {name for name in saved if parse_one_off(name)[0] == cluster}

    async def run(self, verb: Verb, task: tasks.OneOffTask | None, reason: str) -> local.Command:
        """Declares a step, and returns once it has run. A preview only shows it."""
        self._counts[verb] += 1
        self._unused.discard(name := one_off_name(self._cluster, verb, self._counts[verb]))
        # A retry of the same plan needs a new backup and new checks, so each run changes the stdin. A trigger would
        # replace the step, and after a failure the engine would run it again even in an update that does not need it.
        token, is_preview = secrets.token_hex(4), pulumi.runtime.is_dry_run()
        task = None if is_preview or task is None else replace(task, token=token)
        await created((step := self._launcher.step(name, verb, task, reason=reason)).create)
        if not (is_preview or token in (await known(step.stdin) or "")):
            raise TalostackError(
                f"The plan needs {name}, which this run leaves out. Run without --target or --exclude."
            )
        return step

    async def keep_unused(self) -> None:
        """Declares the steps of earlier runs as they are, so that no preview shows their deletion."""
        steps = [self._launcher.step(name, Verb.IDLE, tasks.Progress()) for name in sorted(self._unused)]
        await asyncio.gather(*(created(step.create) for step in steps))
