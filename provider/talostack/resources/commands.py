"""Steps as pulumi-command resources."""

import asyncio
import contextlib
import os
import shlex
import sys
from collections.abc import Awaitable, Iterator, Sequence
from pathlib import Path
from typing import Any

import pulumi
from pulumi_command import local

from talostack.errors import TalostackError
from talostack.nodes import fork_client, handover, outcome, tasks
from talostack.resources import engine
from talostack.resources.values import hidden, maybe
from talostack.spec.digest import short_digest

_AT_REST = ["create", "update", "delete", "interpreter", "environment", "stdin", "logging", "addPreviousOutputInEnv"]
# Time for the engine to print the step's own error, which says more than ours.
_GRACE = 3
_SDK_FRAMES = 6
_HOME = "${PULUMI_HOME:-$HOME/.pulumi}/talostack"
# For a destroy, which does not run the program: any launcher will do, or else an installed Talostack.
_ANY = "any"
_ANYWHERE = (
    f'for f in "$0" {_ANY}; do [ -f "{_HOME}/$f" ] && . "{_HOME}/$f"; done; '
    'command -v talostack-step >/dev/null && exec talostack-step "$1"; '
)
_OR_FAIL = "echo 'Run pulumi preview once on this machine, then try again.' >&2; exit 1"
_NO_TASK = (
    "The step {} cannot run, as a server, an address or a secret that it needs is not known. "
    "Run `pulumi up --refresh`, without --target."
)


class Launcher:
    """A file that knows this machine's Python, so that the state does not have to."""

    def __init__(self, key: str | None) -> None:
        """`key` is None in a preview that does not know the cluster's id."""
        self._key = key
        self._folder = Path(os.environ.get("PULUMI_HOME") or os.environ.get("HOME", "") + "/.pulumi", "talostack")
        self._failure = self._folder / f"{key}.failed"
        self._error = self._folder / f"{key}.error"
        self._write(_ANY, [])
        self._handover: dict[str, str] = {}

    @classmethod
    def before_birth(cls, resource_name: str) -> "Launcher":
        return cls("new-" + short_digest(f"{pulumi.get_project()}/{pulumi.get_stack()}/{resource_name}"))

    def interpreter(self, *, in_destroy: bool, optional: bool = False) -> pulumi.Input[list[str]]:
        script = _ANYWHERE + ("exit 0" if optional else _OR_FAIL) if in_destroy else f'. "{_HOME}/$0"'
        return maybe(["/bin/sh", "-c", script, self._key] if self._key else None)

    def hand_over(self, access: tasks.Access) -> None:
        if not pulumi.runtime.is_dry_run():
            handover.offer(topic := f"{self._key}-access", tasks.encode(access))
            self._handover = {tasks.CURRENT_ACCESS: topic}

    def stdin(self, step: str, task: Any) -> str:
        if isinstance(task, tasks.BootstrapTask | tasks.ClaimTask | tasks.NodeTask):
            return tasks.stub(task, handover.offer(f"{self._key}/{step}", tasks.encode(task)))
        return tasks.encode(task)

    def install(self, terms: tasks.Terms | None = None) -> None:
        if not self._key or pulumi.runtime.is_dry_run():
            return
        given = self._handover | {handover.FOLDER: handover.open_folder(), outcome.ERROR_FILE: str(self._error)}
        if terms:
            # They name every node, and no program starts with a variable of over 128 kB.
            saved = self._save(f"{self._key}.terms", tasks.encode(terms))
            given |= {tasks.CURRENT_TERMS: str(saved), tasks.FAILURE_FLAG: str(self._failure)}
        lines = [f"export {name}={shlex.quote(value)}" for name, value in given.items()]
        if not engine.only_reads_the_program():
            handover.offer(tasks.UPDATING, "1")
        client = shlex.join([sys.executable, "-P", "-S", fork_client.__file__, given[handover.FOLDER]])
        lines.append(f'[ -d "${handover.FOLDER}" ] && exec {client} -m talostack.steps "$1"')
        self._failure.unlink(missing_ok=True)
        self._error.unlink(missing_ok=True)
        self._write(self._key, lines)

    def leave_error(self, words: str) -> None:
        """For the step that the engine runs last."""
        self._save(self._error.name, words)

    def _write(self, key: str, lines: list[str]) -> None:
        python = shlex.quote(sys.executable)
        # With exec, the process that the engine kills is the step itself. -P ignores the program's own modules.
        self._save(key, "\n".join([*lines, f'[ -x {python} ] && exec {python} -P -m talostack.steps "$1"\n']))

    def _save(self, name: str, text: str) -> Path:
        self._folder.mkdir(parents=True, exist_ok=True)
        draft = self._folder / f"{name}.{os.getpid()}"
        draft.write_text(text)
        return draft.replace(self._folder / name)

    async def unless_a_leave_fails(self, work: Awaitable[None]) -> None:
        """Under --continue-on-error, the engine never answers for a replacement whose `delete` failed."""
        task = asyncio.ensure_future(work)
        while not (await asyncio.wait([task], timeout=1))[0]:
            if self._failure.exists() and not (await asyncio.wait([task], timeout=_GRACE))[0]:
                raise TalostackError("A node could not leave the cluster, so its server is kept.")
        await task


@contextlib.contextmanager
def _short_stack_trace() -> Iterator[None]:
    """The SDK saves one with each resource, and the event loop's frames alone take a kilobyte."""
    before, sys.tracebacklimit = getattr(sys, "tracebacklimit", sys.maxsize), _SDK_FRAMES + 1
    try:
        yield
    finally:
        sys.tracebacklimit = before


@_short_stack_trace()
def step(
    name: str,
    verb: str,
    task: Any,
    *,
    parent: pulumi.Resource,
    launcher: Launcher,
    reason: str | None = None,
    triggers: list[Any] | None = None,
    triggers_rest: bool = False,
    undo: str | None = None,
    spared_with: pulumi.Resource | None = None,
    after: Sequence[pulumi.Resource] = (),
    remembers: bool = False,
    retained: bool = False,
    overlaps: bool = False,
    undo_is_optional: bool = False,
    hooks: pulumi.ResourceHookBinding | None = None,
    disposable: bool = False,
) -> local.Command:
    """A step runs when it is created, and again whenever there is a reason. Otherwise its saved inputs stand.

    `undo` runs before it is replaced or deleted, unless `spared_with` is deleted too, as in a destroy, or it is
    `retained`. One that `remembers` finds what it last printed in its environment, so that must be no secret.
    One that `overlaps` keeps its result until its replacement has succeeded. An optional `undo` is skipped on a
    machine without Talostack. A `disposable` one inherits neither `protect` nor `retainOnDelete`.
    """
    if task is None and verb != tasks.IDLE and not pulumi.runtime.is_dry_run():
        raise TalostackError(_NO_TASK.format(name))
    return local.Command(
        name,
        interpreter=launcher.interpreter(in_destroy=bool(undo and not spared_with), optional=undo_is_optional),
        create=verb,
        delete=undo,
        stdin=hidden(task and launcher.stdin(name, task)),
        environment={"PLAN": reason or "create"},
        triggers=triggers,
        logging=local.Logging.STDERR,
        add_previous_output_in_env=remembers,
        opts=pulumi.ResourceOptions(
            parent=parent,
            ignore_changes=[*_AT_REST * (not reason), *["triggers"] * triggers_rest] or None,
            depends_on=list(after),
            additional_secret_outputs=["stdout", "stderr"],
            delete_before_replace=not overlaps,
            deleted_with=spared_with,
            retain_on_delete=False if disposable else retained or None,
            protect=False if disposable else None,
            hooks=hooks,
        ),
    )
