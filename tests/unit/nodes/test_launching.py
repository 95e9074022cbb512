"""Steps as the command plugin starts them: through the launcher, with and without a provider that serves them."""

import contextlib
import os
import socket
import subprocess
import sys
import tempfile
import typing
from datetime import UTC, datetime
from pathlib import Path

import psutil
import pytest
from cryptography.hazmat.primitives.asymmetric import ed25519

from support.hand_built import eventually
from talostack import codec
from talostack.addons.builtin import ADDONS
from talostack.backup.stored import LastBackupTask, Manifest
from talostack.errors import TalostackError
from talostack.machineconfig import credentials
from talostack.nodes import fork_client, run_socket, tasks
from talostack.nodes.context import KEY, Mode, RunContext
from talostack.resources import engine
from talostack.spec.bundle import KeyPair
from talostack.spec.children import Verb
from talostack.steps import table
from talostack.steps.__main__ import run
from unit.sessions import session_settings

PROVIDER = """
import sys
from talostack.resources.commands import Launcher
from talostack.spec.limits import MAX_NODES
from talostack.nodes.tasks import Access, Deadlines, Endpoints, Limits, RunState, SessionSettings
from talostack.spec.bundle import KeyPair
names = [str(number).zfill(63) for number in range(MAX_NODES)]
settings = SessionSettings(Endpoints([], [], "", "v1.12.6"), Limits(Deadlines(*[1] * 5)), RunState(provisioned=names))
Launcher(None, "key").install(Access("test", KeyPair("", ""), settings))
print(flush=True)
sys.stdin.read()
"""
GUEST = codec.encode(tasks.SecretsTask("v1.12.6", "v1.12", None, is_worker_pool=True))


@pytest.fixture(scope="module")
def home(tmp_path_factory):
    return tmp_path_factory.mktemp("pulumi-home")


@pytest.fixture(scope="module")
def provider(home, talosctl):
    path = f"{Path(talosctl.binary).parent}{os.pathsep}{os.environ['PATH']}"
    pipes, variables = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}, {"PULUMI_HOME": str(home), "PATH": path}
    with subprocess.Popen([sys.executable, "-c", PROVIDER], env=os.environ | variables, **pipes) as process:
        process.stdout.readline()
        yield process


def start(home, verb, **variables):
    argv, pipes = ["/bin/sh", home / "talostack/key", verb], dict.fromkeys(["stdin", "stdout", "stderr"], -1)
    return subprocess.Popen(argv, env=os.environ | variables, text=True, **pipes)


def forked_steps(provider):
    [server] = psutil.Process(provider.pid).children()
    with contextlib.suppress(psutil.Error):
        return [each for each in server.children() if each.status() != "zombie" and os.getpgid(each.pid) == each.pid]


def test_a_forked_step_has_its_own_streams_status_and_randomness(home, provider):
    steps = [start(home, "secrets"), start(home, "secrets"), start(home, "keep-secrets")]
    eventually(lambda: len(forked_steps(provider) or ()) == 3)
    (first, _), (second, _), (nothing, refusal) = (step.communicate(GUEST) for step in steps)
    assert [step.returncode for step in steps] == [0, 0, 1]
    assert len({codec.decode(tasks.Identity, printed).cluster_id for printed in (first, second)}) == 2
    assert (nothing, refusal.startswith("The secrets are deleted only with the whole cluster")) == ("", True)


def test_a_delete_goes_by_todays_settings_even_in_the_largest_cluster(home, provider):
    """By those in its stdin the node would have to leave, and there is no cluster for that."""
    access = tasks.Access("test", KeyPair("", ""), session_settings(1))
    saved = tasks.LeaveTask(access, tasks.Target("7".zfill(63), "node.test", False), "id")
    step = start(home, "leave")
    assert (step.communicate(tasks.with_ticket(saved, "of a run that has ended"), 60), step.returncode) == (("", ""), 0)


def test_it_has_the_environment_of_its_command_and_is_killed_with_that(home, provider, talosctl):
    with socket.create_server(("127.0.0.1", 0)) as proxy:
        authority = credentials.self_signed(ed25519.Ed25519PrivateKey.generate(), datetime.now(UTC))
        settings = session_settings(600, talos=["node.test"], control_planes=["node.test"])
        variables = {"HTTPS_PROXY": f"http://127.0.0.1:{proxy.getsockname()[1]}", "NO_PROXY": "", "no_proxy": ""}
        with start(home, "kubeconfig", PATH=str(Path(talosctl.binary).parent), **variables) as step:
            step.stdin.write(codec.encode(tasks.Access("test", authority, settings)))
            step.stdin.close()
            proxy.settimeout(60)
            with proxy.accept()[0] as line:
                assert line.recv(100).startswith(b"CONNECT node.test:50000 ")
                assert forked_steps(provider)
                step.kill()
                eventually(lambda: forked_steps(provider) == [])


def test_without_its_server_a_step_runs_by_itself_and_the_provider_leaves_nothing_behind(home, provider):
    [server] = psutil.Process(provider.pid).children()
    folder = Path((home / "talostack/key").read_text().partition(f"{run_socket.FOLDER}=")[2].partition("\n")[0])
    server.kill()
    assert "cluster_id" in start(home, "secrets").communicate(GUEST)[0]
    assert folder.exists()
    provider.communicate()
    assert not folder.exists()
    assert "cluster_id" in start(home, "secrets").communicate(GUEST)[0]


def test_a_ticket_gives_todays_task_and_only_with_a_context(monkeypatch):
    with run_socket.serving({"key/a node": "né" * 2**20}) as folder:
        monkeypatch.setenv(run_socket.FOLDER, folder)
        assert RunContext(Mode.UPDATE, "key").task("key/a node") == "né" * 2**20
        for context, topic in ((RunContext(Mode.UPDATE, "key"), "other/a node"), (RunContext(), "key/a node")):
            with pytest.raises(TalostackError, match="did not send this step its task"):
                context.task(topic)


def test_a_failed_delete_of_a_node_is_reported_to_the_provider():
    context = RunContext(Mode.UPDATE, "key")
    with run_socket.serving(values := {"key": codec.encode(context)}) as folder:
        variables = os.environ | {run_socket.FOLDER: folder, KEY: "key"}
        for verb, is_reported in ((Verb.KEEP_SECRETS, False), (Verb.LEAVE, True)):
            step = subprocess.run([sys.executable, "-m", "talostack.steps", verb], input=b"{}", env=variables)
            assert (step.returncode, context.failure_topic in values) == (1, is_reported)


def test_the_mode_of_the_run_chooses_a_steps_function_and_its_plan_does_not(monkeypatch):
    monkeypatch.setenv("PLAN", "recover")
    with pytest.raises(TalostackError, match="only half recovered"):
        run(Verb.END_RECOVERY, "{}", RunContext(Mode.UPDATE))
    for verb in (Verb.END_RECOVERY, Verb.BOOTSTRAP, Verb.UPGRADE, Verb.PRUNE):
        assert table.function_for(verb, Mode.RECOVER) is None
    assert table.function_for(Verb.LEAVE, Mode.RECOVER) is table.function_for(Verb.LEAVE, Mode.DESTROY)


@pytest.mark.parametrize("mode", Mode)
def test_every_verb_has_a_function_whose_arguments_a_step_can_give(mode):
    of_addons = (verb for each in ADDONS.values() for verb in (*each.create_steps, *each.delete_steps))
    for verb in {*Verb, *table.CREATE, *table.DELETE, *of_addons}:
        if function := table.function_for(verb, mode):
            wanted = typing.get_type_hints(function).keys()
            assert wanted <= {"task", "session", "context", "log", "previous", "return"}, verb
            assert "task" in wanted or "session" not in wanted, verb


def test_a_folder_that_is_another_users_is_asked_nothing(monkeypatch):
    with run_socket.serving({"topic": "text"}) as folder:
        monkeypatch.setenv(run_socket.FOLDER, folder)
        assert run_socket.ask("topic") == "text"
        monkeypatch.setattr(os, "geteuid", lambda: os.getuid() + 1)
        assert run_socket.ask("topic") is None


def test_a_temporary_folder_that_is_too_long_and_one_that_cannot_be_written_are_passed_over(tmp_path):
    (long := tmp_path / ("x" * 100)).mkdir()
    with tempfile.TemporaryDirectory(dir="/tmp") as usable:
        folder, listener = run_socket._first_usable([str(long), os.devnull, usable])
        with listener, fork_client.connect(folder, "values"):
            assert Path(folder).parent == Path(usable)
    with pytest.raises(TalostackError, match=r"path is too long; /dev/null: Not a directory.*at most 77 bytes"):
        run_socket._first_usable([str(long), os.devnull])


def last_backup_says(home):
    """An update skips it. In a destroy it gets as far as to find no control plane."""
    authority = credentials.self_signed(ed25519.Ed25519PrivateKey.generate(), datetime.now(UTC))
    access = tasks.Access("test", authority, session_settings(1))
    task = LastBackupTask(access, Manifest("test", "id", 0, "v1.12", {}), "", "{}", str(home), [])
    return start(home, Verb.BACK_UP).communicate(codec.encode(task), 60)[1]


@pytest.mark.parametrize("command", ["up", "destroy"])
def test_a_delete_knows_an_update_from_a_destroy_that_runs_the_program(tmp_path, monkeypatch, talosctl, command):
    monkeypatch.setenv("PATH", str(Path(talosctl.binary).parent), prepend=os.pathsep)
    monkeypatch.setenv("PULUMI_HOME", str(tmp_path))
    (pulumi := tmp_path / "pulumi").write_text('#!/bin/sh\n"$PYTHON" -c "$PROVIDER"\nexit\n')
    pulumi.chmod(0o755)
    variables = os.environ | {"PYTHON": sys.executable, "PROVIDER": PROVIDER}
    with subprocess.Popen([pulumi, command, "--run-program"], env=variables, stdin=-1, stdout=-1) as process:
        process.stdout.readline()
        assert ("No backup is taken" in last_backup_says(tmp_path)) == (command == "destroy")


def test_a_living_process_with_the_id_of_an_old_provider_makes_no_update(tmp_path, monkeypatch, talosctl):
    monkeypatch.setenv("PATH", str(Path(talosctl.binary).parent), prepend=os.pathsep)
    (tmp_path / "talostack").mkdir()
    guess = f"kill -0 {os.getpid()} && export TALOSTACK_UPDATING=1"
    (tmp_path / "talostack/key").write_text(f'{guess}\nexec {sys.executable} -m talostack.steps "$1"')
    assert "No backup is taken" in last_backup_says(tmp_path)


@pytest.mark.parametrize(
    ("arguments", "command"),
    [
        ("up --stack destroy --refresh", "up"),
        ("-C destroy --color never update", "up"),
        ("-s up dn --run-program", "destroy"),
        ("refresh -m up", "refresh"),
        ("package get-schema", None),
    ],
)
def test_the_engines_command_is_not_mistaken_for_a_name(arguments, command):
    assert engine.command_in(["pulumi", *arguments.split()]) == command
