"""Whose lock is cleared and whose is not, under the real Pulumi. The run that holds it is a process of its own."""

import contextlib
import json
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from datetime import datetime, timedelta

import psutil
import pytest

from lab import environment
from support.hand_built import eventually
from talostack.clients import this_machine
from talostack.errors import Locked
from talostack.project import locks
from talostack.project.engine import Engine

WAITS = "touch started; until [ -e go ]; do sleep 0.1; done"
PROGRAM = {"resources": {"step": {"type": "command:local:Command", "properties": {"create": WAITS}}}}
UP = """
import os, pathlib, shutil
from talostack.project.engine import Engine
Engine((shutil.which("pulumi"), "3.246.0"), pathlib.Path.cwd(), os.environ, ()).up("dev", None, lambda _: None, [])
"""


class Scene:
    """A command whose update waits for the file `go`."""

    def __init__(self, folder):
        self.folder, variables = folder, environment.for_pulumi(folder)
        (folder / "Pulumi.yaml").write_text(json.dumps({"name": "project", "runtime": "yaml"} | PROGRAM))
        self.engine = Engine((shutil.which("pulumi", path=variables["PATH"]), "3.246.0"), folder, variables, ())
        self.engine.create("dev")
        self.command = subprocess.Popen([sys.executable, "-c", UP], cwd=folder, env=variables)
        eventually((folder / "started").exists)
        (self.pulumi,) = psutil.Process(self.command.pid).children()
        self.plugins = self.pulumi.children()
        (self.lock,) = folder.glob("pulumi-backend/.pulumi/locks/**/*.json")
        self.records = folder / variables["PULUMI_HOME"] / "talostack-runs"
        eventually(lambda: [file.read_text() for file in self.records.glob("*/facts.json") if file.stat().st_size], 10)

    def kill(self):
        self.command.kill()
        self.command.wait()
        self.pulumi.kill()
        eventually(lambda: not alive([self.pulumi]))

    def lock_again(self, engine=None):
        (engine or self.engine).require_unlocked("dev", "urn:pulumi:dev::project::pulumi:pulumi:Stack::project-dev")


def alive(processes):
    def is_alive(process):
        with contextlib.suppress(psutil.NoSuchProcess):
            return process.is_running() and process.status() != psutil.STATUS_ZOMBIE

    return list(filter(is_alive, processes))


@pytest.fixture
def scene(tmp_path):
    yield (scene := Scene(tmp_path))
    (tmp_path / "go").touch()
    scene.command.kill()
    scene.command.wait()
    for process in alive([scene.pulumi, *scene.plugins]):
        with contextlib.suppress(psutil.NoSuchProcess):
            process.kill()


def test_a_pulumi_that_outlives_its_command_keeps_its_lock_and_a_killed_one_loses_it_with_its_plugins(scene):
    scene.command.kill()
    scene.command.wait()
    with pytest.raises(Locked, match=rf"@.* \(pid {scene.pulumi.pid}\), since 20.*It is alive"):
        scene.lock_again()
    assert scene.lock.exists()
    assert alive(scene.plugins) == scene.plugins

    scene.kill()
    assert alive(scene.plugins)
    logged = []
    scene.lock_again(replace(scene.engine, log=logged.append))
    assert (scene.lock.exists(), alive(scene.plugins), list(scene.records.iterdir())) == (False, [], [])
    assert f"is gone, so its lock is removed: {psutil.Process().username()}@" in logged[0]


def test_a_command_whose_pulumi_is_killed_ends_the_plugins(scene):
    scene.pulumi.kill()
    assert scene.command.wait(120)
    eventually(lambda: not alive(scene.plugins), 10)
    scene.engine.forget("dev", force=True)
    assert scene.engine.stacks() == {}


def test_a_dead_pid_on_a_host_of_our_name_proves_nothing(scene):
    scene.kill()
    own, (facts,) = json.loads(scene.lock.read_text()), scene.records.glob("*/facts.json")
    holder, records = locks.Holder.of(own), locks.Records(scene.records)

    later = datetime.fromisoformat(own["timestamp"]) + timedelta(hours=1)
    scene.lock.write_text(json.dumps(own | {"timestamp": later.isoformat()}))
    with pytest.raises(Locked, match="`talostack unlock`"):
        scene.lock_again()
    assert scene.lock.exists()

    for holders in ([replace(holder, host="other")], [replace(holder, pid=1)], [holder, replace(holder, pid=1)], []):
        with pytest.raises(Locked):
            records.claim(holders)
    with pytest.raises(Locked):
        locks.Records(shutil.copytree(scene.records, scene.folder / "copy")).claim([holder])
    ours = json.loads(facts.read_text())
    facts.write_text(json.dumps(ours | {"boot": "another", "hardware": ["02:00:00:00:00:01"]}))
    with pytest.raises(Locked):
        records.claim([holder])


def test_the_lock_from_before_a_reboot_is_cleared(scene, monkeypatch):
    scene.kill()
    (facts,) = scene.records.glob("*/facts.json")
    facts.write_text(json.dumps(json.loads(facts.read_text()) | {"boot": "earlier", "hardware": ["a"]}))
    monkeypatch.setattr(this_machine, "_hardware", lambda: ["a", "b"])
    scene.lock_again()
    assert not scene.lock.exists()


def test_of_several_commands_only_one_may_clear_a_lock_and_none_clears_its_successor(scene):
    scene.kill()
    own = json.loads(scene.lock.read_text())

    def may_clear(_):
        with contextlib.suppress(Locked):
            locks.Records(scene.records).claim([locks.Holder.of(own)])
            return True

    with ThreadPoolExecutor(4) as commands:
        assert list(commands.map(may_clear, range(4))).count(True) == 1
    (successor := scene.lock.with_name("next.json")).write_text(json.dumps(own | {"pid": 1}))
    scene.engine.unlock("dev", [locks.Holder.of(own)])
    assert (scene.lock.exists(), successor.exists()) == (False, True)
