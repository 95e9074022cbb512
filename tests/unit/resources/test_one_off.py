"""The steps that only some runs need."""

import asyncio
from types import SimpleNamespace

import pulumi
import pytest

from talostack.errors import TalostackError
from talostack.nodes.tasks import OneOffTask
from talostack.resources.one_off import OneOffSteps
from talostack.spec.children import Verb


class Launcher:
    """Echoes each step's token, or the saved stdin, as the engine does for a step that --target leaves out."""

    def __init__(self, saved_stdin=None):
        self.declared, self._saved_stdin = [], saved_stdin

    def step(self, name, verb, task, reason=None):
        self.declared.append((name, verb))
        stdin = self._saved_stdin or getattr(task, "token", "")
        return SimpleNamespace(create=pulumi.Output.from_input(str(verb)), stdin=pulumi.Output.from_input(stdin))


def back_up_once(launcher, *saved):
    async def run():
        steps = OneOffSteps(launcher, "prod", saved)
        await steps.run(Verb.TAKE_BACKUP, OneOffTask(None), "before the upgrade")
        await steps.keep_unused()

    asyncio.run(run())
    return launcher.declared


def test_a_run_reuses_the_names_it_needs_and_keeps_its_clusters_others():
    saved = "prod-take-backup_1", "prod-take-backup_2", "prod-take-backup-1", "prod-b-run-checks_1"
    assert back_up_once(Launcher(), *saved) == [("prod-take-backup_1", "take-backup"), ("prod-take-backup_2", "idle")]


def test_the_work_stops_if_a_target_leaves_the_step_out():
    with pytest.raises(TalostackError, match="prod-take-backup_1, which this run leaves out"):
        back_up_once(Launcher("that of an earlier run"), "prod-take-backup_1")
