"""move-state under the real Pulumi, between folders. The stacks are made up, and hold a secret each."""

import codecs
import contextlib
import copy
import functools
import itertools
import json
import os
import pty
import shutil
import subprocess
import termios
from pathlib import Path

import pytest
from typer.testing import CliRunner

from lab import environment
from support.leaks import files_under, leaked
from support.manual import shell, snippet
from talostack.cli.main import app
from talostack.operations import projects, state_move
from talostack.operations.validate import read_files
from talostack.project import settings
from talostack.project.folder import ProjectOptions
from talostack.project.stack_store import Store

CLUSTER, SECRETS, LOCAL = Path("cluster.yaml"), Path("secrets.yaml"), Path(".talostack/state")
STACKS, SECRET, PASSWORD = ["prod", "prod.cilium"], "the-key-of-the-cluster", "the-databases-password"
DATABASE = f"postgres://pulumi:{PASSWORD}@127.0.0.1/states"
DECLARED = "# Ours.\nname: prod   # for good\ntalos: {version: v1.12.6}\n"
LOCK = {"pid": 1, "username": "kim", "hostname": "elsewhere", "timestamp": "2026-01-01T00:00:00Z"}


class Killed(BaseException):
    pass


def call(*arguments, status=0, typed=None):
    result = CliRunner().invoke(app, list(arguments), input=typed, catch_exceptions=False)
    assert result.exit_code == status, result.output
    return result.output


def opened():
    return projects.opened(ProjectOptions(Path(), os.environ))


def write(stack, url=None, *, day=1, secret=SECRET):
    """As an update on that day would leave it."""
    marked = {"4dabf18193072939515e22adb298388d": "1b47061264138c4ac30d75fd1eb44270", "plaintext": json.dumps(secret)}
    root = {"urn": f"urn:pulumi:{stack}::talostack::pulumi:pulumi:Stack::talostack-{stack}", "outputs": {"key": marked}}
    child = {"urn": f"urn:pulumi:{stack}::talostack::a:b:C::c", "type": "a:b:C", "parent": root["urn"]}
    with opened() as project:
        store = Store.of(project.engine, url)
        store.create(stack)
        state = store.read(stack)
        state["deployment"]["resources"] = [
            root | {"type": "pulumi:pulumi:Stack"},
            child | {"modified": f"2026-01-0{day}T00:00:00Z"},
        ]
        store.put(stack, state)


def keys():
    with opened() as project:
        return [project.engine.snapshot(stack).outputs["key"] for stack in STACKS]


def stacks_in(folder):
    return sorted(file.stem for file in folder.glob(".pulumi/stacks/talostack/*.json"))


def lock(folder, stack):
    file = folder / ".pulumi/locks/organization/talostack" / stack / "a.json"
    file.parent.mkdir(parents=True, exist_ok=True)
    file.write_text(json.dumps(LOCK))


def enter(patch, variables, folder):
    for name in set(os.environ) - variables.keys():
        patch.delenv(name)
    for name, value in variables.items():
        patch.setenv(name, value)
    patch.delenv("PULUMI_BACKEND_URL")
    patch.delenv("PULUMI_CONFIG_PASSPHRASE")
    patch.chdir(folder)


@pytest.fixture(scope="module")
def variables(tmp_path_factory):
    return environment.for_pulumi(tmp_path_factory.mktemp("pulumi"))


@pytest.fixture(scope="module")
def original(tmp_path_factory, variables):
    with pytest.MonkeyPatch.context() as patch:
        enter(patch, variables, folder := tmp_path_factory.mktemp("original"))
        CLUSTER.write_text(DECLARED)
        SECRETS.touch(0o600)
        SECRETS.write_text("state:\n  passphrase: the-states-passphrase\n")
        for stack in STACKS:
            write(stack)
    return folder


@pytest.fixture(autouse=True)
def _folder(original, variables, tmp_path, monkeypatch):
    enter(monkeypatch, variables, shutil.copytree(original, tmp_path / "project"))


@pytest.fixture
def shared(tmp_path):
    (tmp_path / "shared").mkdir()
    return tmp_path / "shared"


def killed_at(monkeypatch, owner, name, number, *arguments):
    """Just before that call of that method."""
    real, count = getattr(owner, name), itertools.count(1)

    def method(*given):
        if next(count) == number:
            raise Killed
        return real(*given)

    with monkeypatch.context() as patch, pytest.raises(Killed):
        patch.setattr(owner, name, method)
        call("move-state", *arguments)


def test_the_stacks_move_and_the_old_ones_serve_only_once_they_are_taken_back(shared, tmp_path, variables):
    write("production", shared.as_uri())
    before = files_under(tmp_path)
    assert "prod.cilium: 2 resources would be copied" in call("move-state", shared.as_uri(), "--dry-run")
    assert files_under(tmp_path) == before

    call("move-state", typed=f"{shared.as_uri()}\r\n")
    assert CLUSTER.read_text() == f'{DECLARED}state:\n  backend: "{shared.as_uri()}"\n'
    assert (stacks_in(shared), keys()) == ([*STACKS, "production"], [SECRET, SECRET])
    assert [name.partition("_")[2] for name in stacks_in(LOCAL)] == STACKS
    assert leaked([SECRET], files_under(tmp_path)) == []
    # Another URL would have a password in it.
    assert leaked([tmp_path.as_uri()], files_under(Path(variables["PULUMI_HOME"], "workspaces"))) == []
    assert "already" in call("move-state", shared.as_uri())

    CLUSTER.write_text(DECLARED)
    for command in (["status"], ["destroy", "--yes"]):
        assert "The state of prod has moved to another backend" in call(*command, status=2)
    (other := tmp_path / "other").mkdir()
    assert "was moved before" in call("move-state", other.as_uri(), status=2)
    call("move-state", "--take-back", status=3)
    call("move-state", "--take-back", "--yes")
    assert (stacks_in(LOCAL), stacks_in(other), keys()) == (STACKS, [], [SECRET, SECRET])


def test_a_different_stack_of_the_name_is_left_alone(shared):
    write("prod.cilium", shared.as_uri(), day=2)
    before = files_under(shared, Path())
    assert "has a different stack prod.cilium" in call("move-state", shared.as_uri(), status=2)
    assert files_under(shared, Path()) == before


def test_a_run_in_progress_or_cut_off_stops_the_move(shared):
    file = LOCAL / ".pulumi/stacks/talostack/prod.json"
    state = json.loads(file.read_text())
    latest = state["checkpoint"]["latest"]
    latest["pending_operations"] = [{"resource": latest["resources"].pop(), "type": "creating"}]
    file.write_text(json.dumps(state))
    assert "A run on prod was cut off" in call("move-state", shared.as_uri(), status=1)
    lock(LOCAL, "prod.cilium")
    assert "kim@elsewhere" in call("move-state", shared.as_uri(), status=4)
    assert (list(shared.iterdir()), stacks_in(LOCAL), CLUSTER.read_text()) == ([], STACKS, DECLARED)


def test_a_copy_that_reads_back_otherwise_is_not_used(shared, monkeypatch):
    put = Store.put

    def damaging(store, stack, export):
        state = copy.deepcopy(export)
        state["deployment"]["resources"][0]["outputs"]["key"] = "lost"
        put(store, stack, state)

    monkeypatch.setattr(Store, "put", damaging)
    assert "differs from the state" in call("move-state", shared.as_uri(), status=1)
    assert (stacks_in(LOCAL), CLUSTER.read_text()) == (STACKS, DECLARED)


@pytest.mark.thorough
def test_a_move_goes_on_after_each_kill_and_takes_in_what_ran_between(shared, monkeypatch):
    kill = functools.partial(killed_at, monkeypatch)
    kill(Store, "put", 2, shared.as_uri())
    write("prod", day=2, secret="after the first kill")
    lock(shared, "prod")
    assert "add --unlock" in call("move-state", shared.as_uri(), status=4)
    kill(Store, "rename", 2, shared.as_uri(), "--unlock")
    assert "If the move was interrupted, run it again" in call("status", status=2)
    kill(state_move.Rewrite, "apply", 1, shared.as_uri())
    call("move-state", shared.as_uri())
    assert keys() == ["after the first kill", SECRET]
    assert [name.partition("_")[2] for name in stacks_in(LOCAL)] == STACKS


@pytest.mark.thorough
def test_a_half_done_rename_and_the_copy_of_a_removed_addon_are_cleared_up(shared, monkeypatch):
    write("prod.argocd")
    killed_at(monkeypatch, Store, "rename", 1, shared.as_uri())
    with opened() as project:
        project.engine.forget("prod.argocd", force=True)
    killed_at(monkeypatch, Store, "rename", 2, shared.as_uri())
    stacks = LOCAL / ".pulumi/stacks/talostack"
    shutil.copy(stacks / "prod.cilium.json", stacks / f"{stacks_in(LOCAL)[0]}.cilium.json")
    call("move-state", shared.as_uri())
    assert (stacks_in(shared), [name.partition("_")[2] for name in stacks_in(LOCAL)]) == (STACKS, STACKS)


@pytest.mark.thorough
def test_a_run_that_gets_in_after_the_copy_is_not_lost(shared, monkeypatch):
    rename = Store.rename

    def late(store, stack, name):
        if stack == "prod":
            write("prod", day=2, secret="at the last moment")
        rename(store, stack, name)

    monkeypatch.setattr(Store, "rename", late)
    call("move-state", shared.as_uri())
    assert keys() == ["at the last moment", SECRET]


@pytest.mark.thorough
def test_the_same_backend_by_another_name_keeps_its_state(tmp_path):
    (tmp_path / "link").symlink_to(LOCAL.absolute())
    assert "by another name" in call("move-state", (tmp_path / "link").as_uri(), status=2)
    assert (stacks_in(LOCAL), CLUSTER.read_text()) == (STACKS, DECLARED)


def test_a_folder_without_a_state_joins_only_a_backend_that_has_one(shared):
    LOCAL.rename(shared / "moved")
    assert "there is no state to move" in call("move-state", shared.as_uri(), status=2)
    call("move-state", "file://../shared/moved")
    assert keys() == [SECRET, SECRET]


@pytest.mark.parametrize(
    "url", ["", "/mnt/state", f"postgresql://u:{PASSWORD}@h/db", "s3://a\ns3://b", "file:///no/such"]
)
def test_what_is_no_backend_is_refused_without_being_quoted(url):
    assert PASSWORD not in call("move-state", status=2, typed=url)


@pytest.mark.parametrize(
    ("url", "is_secret"),
    [
        (DATABASE, True),
        ("postgres://u:a/b@h/db", True),
        ("postgres://h/db?user=u&password=x", True),
        ("azblob://c?sig=x", True),
        ("postgres://u@h:5432/db", False),
        ("s3://b?endpoint=http://h:8333&region=r", False),
    ],
)
def test_only_a_url_without_a_secret_may_be_committed(url, is_secret):
    assert settings.is_secret(url) == is_secret


def test_a_terminal_asks_for_the_url_and_does_not_show_it():
    ours, its = pty.openpty()
    with subprocess.Popen(["talostack", "move-state"], stdin=its, stdout=its, stderr=its, start_new_session=True):
        os.close(its)
        screen = b""
        with contextlib.suppress(OSError):  # How a terminal says that its last writer has gone.
            while b"(not shown)" not in screen or termios.tcgetattr(ours)[3] & termios.ECHO:
                screen += os.read(ours, 4096)
            os.write(ours, f"mysql://u:{PASSWORD}@h\n".encode())
            while more := os.read(ours, 4096):
                screen += more
        os.close(ours)
    assert (b"not that of a Pulumi backend" in screen, PASSWORD.encode() in screen) == (True, False)


def test_a_password_goes_only_where_git_ignores_it_and_each_edit_leaves_files_that_can_be_read():
    def point(url):
        for edit in state_move.backend_edits(Path(), url):
            edit.apply()
            assert read_files(CLUSTER).settings
        assert read_files(CLUSTER).settings.state.backend == url

    declared = f"{DECLARED}state:\n  backend: s3://old\n".replace("\n", "\r\n")
    CLUSTER.write_bytes(codecs.BOM_UTF16_BE + declared.encode("utf-16-be"))
    point(DATABASE)
    assert CLUSTER.read_bytes() == codecs.BOM_UTF16_BE + declared.partition("  backend")[0].encode("utf-16-be")
    assert (leaked([PASSWORD], files_under(Path())), SECRETS.stat().st_mode & 0o777) == (["secrets.yaml"], 0o600)
    assert "secrets.yaml" in Path(".gitignore").read_text().split()
    point("s3://new")
    assert SECRETS.read_text().endswith(f"passphrase\n# The state was moved from {DATABASE}\n")


@pytest.mark.thorough
def test_a_program_moves_with_pulumis_own_commands(variables, shared, tmp_path, monkeypatch):
    (program := tmp_path / "program").mkdir()
    step = {"type": "command:local:Command", "properties": {"create": "cat", "stdin": "${key}"}}
    step["options"] = {"additionalSecretOutputs": ["stdout"]}
    project = {"name": "own", "runtime": "yaml", "config": {"key": {"type": "string", "secret": True}}}
    project |= {"resources": {"step": step}, "outputs": {"key": "${step.stdout}"}}
    (program / "Pulumi.yaml").write_text("".join(f"{key}: {json.dumps(each)}\n" for key, each in project.items()))

    def run(*argv, **more):
        env = variables | {"PULUMI_SKIP_CONFIRMATIONS": "true"} | more
        result = subprocess.run(argv, cwd=program, env=env, capture_output=True, text=True)
        assert result.returncode == 0, result.stdout + result.stderr
        return result.stdout

    run("pulumi", "stack", "init", "prod")
    run("pulumi", "config", "set", "--secret", "key", SECRET)
    run("pulumi", "up", "--skip-preview")
    monkeypatch.chdir(program)
    monkeypatch.setenv("PULUMI_BACKEND_URL", variables["PULUMI_BACKEND_URL"])
    assert "Pulumi's own commands" in call("move-state", shared.as_uri(), status=2)

    instead = {"s3://states/prod": shared.as_uri()}
    run(*shell("teams.md#your-own-pulumi-program", instead))
    assert json.loads(run("pulumi", "stack", "ls", "--json")) == []
    with (program / "Pulumi.yaml").open("a") as file:
        file.write(snippet("teams.md#your-own-pulumi-program", instead=instead))
    assert SECRET in run("pulumi", "stack", "output", "key", "--show-secrets", "-s", "prod", PULUMI_BACKEND_URL="")
    assert leaked([SECRET], files_under(program, shared)) == []
