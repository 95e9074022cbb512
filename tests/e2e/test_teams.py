"""The page on teams, as it is written: an owner, a colleague and a CI job, each with a home of their own."""

import re
import sys
from pathlib import Path

import psutil
import pytest
import yaml

from lab import environment
from support import object_store
from support.command import WITHOUT_PULUMI, Folder
from support.hand_built import eventually
from support.leaks import Spy, files_under, leaked
from support.manual import ROOT, Reader
from support.postgres import PASSWORD, postgres
from support.scenarios import continues
from support.stack import TIMEOUTS
from unit.declarations import merged

pytestmark = pytest.mark.thorough

SPEC = {
    "name": "prod",
    "talos": {"version": "v1.12.6"},
    "kubernetes": {"version": "1.34.3"},
    "controlPlane": {"count": 1},
    "workers": {"general": {"count": 1}},
    "inventory": {"file": "hosts"},
    "timeouts": TIMEOUTS,
}
UNCHANGED = ["cluster", "inventory"]


class Team:
    def __init__(self, lab, folder):
        self.lab, self.folder, self.origin = lab, folder, folder / "origin.git"
        uv, packages = Path(sys.executable).with_name("uv"), folder / "packages"
        offline = ["--offline", "--no-deps", "--no-build-isolation", "--no-cache", "--python", sys.executable]
        lab.run([uv, "pip", "install", *offline, "--target", packages, ROOT / "examples/plugin"])
        self.common = WITHOUT_PULUMI | object_store.VARIABLES | {"PYTHONPATH": str(packages)}
        self.owner, self.colleague = self.member("owner"), self.member("colleague")
        run(self.owner, "git", "init", "--bare", "--initial-branch=main", self.origin)
        run(self.owner, "git", "clone", self.origin, "prod")
        self.owner.folder /= "prod"

    def member(self, name):
        (home := self.folder / name).mkdir()
        (home / ".gitconfig").write_text(
            f"[user]\nname={name}\nemail={name}@example.org\n[init]\ndefaultBranch=main\n[push]\ndefault=current\n"
        )
        own = {"HOME": str(home), "PULUMI_HOME": environment.for_pulumi(home)["PULUMI_HOME"], "XDG_CONFIG_HOME": None}
        return Reader(self.lab, home, self.common | own)


@pytest.fixture(scope="module")
def team(lab, tmp_path_factory):
    with object_store.object_store(lab, tmp_path_factory.mktemp("store")):
        yield Team(lab, tmp_path_factory.mktemp("team"))


def run(member, *argv):
    return member.lab.run(argv, cwd=member.folder, env=member.env).stdout


def command(member):
    return Folder(member.lab, member.folder, **member.env)


def edit(member, change):
    file = member.folder / "cluster.yaml"
    file.write_text(yaml.safe_dump(merged(yaml.safe_load(file.read_text()), change)))


def unchanged(output):
    return re.findall(r"^(\w+): unchanged", output, re.MULTILINE)


def servers(lab):
    return {server.name: server.id for server in lab.openstack().compute.servers()}


def is_in(process, folder):
    return Path(process.info["cwd"] or "/").is_relative_to(folder)


def test_the_state_moves_to_a_bucket_and_nothing_else_changes(lab, team):
    owner = team.owner
    run(owner, "talostack", "init", "prod")
    (owner.folder / "cluster.yaml").write_text(declared := f"# Ours.\n{yaml.safe_dump(merged(SPEC, dict(lab.inputs)))}")
    run(owner, "talostack", "converge")
    instead = {"s3://states": f"s3://{object_store.BUCKET}", "https://s3.example.org": object_store.ENDPOINT}
    assert unchanged(owner.follow("teams.md#move-the-state", instead)) == UNCHANGED
    assert (owner.folder / "cluster.yaml").read_text().startswith(f'{declared}state:\n  backend: "s3://')

    keys = [key for key in object_store.keys(lab) if re.search(r"/stacks/.*\.json$", key)]
    assert [Path(key).stem for key in sorted(keys)] == ["prod.inventory", "prod"]
    stored = object_store.call(lab, f"s3.get_object(Bucket='backups', Key={max(keys)!r})['Body'].read().decode()")
    talosconfig = yaml.safe_load(run(owner, "talostack", "talosconfig"))
    assert "ciphertext" in stored
    assert talosconfig["contexts"][talosconfig["context"]]["key"][-80:-40] not in stored

    owner.follow("teams.md#commit")
    assert run(owner, "git", "ls-files").split() == [".gitignore", "cluster.schema.json", "cluster.yaml"]


@continues(test_the_state_moves_to_a_bucket_and_nothing_else_changes)
def test_a_colleague_takes_over_and_adds_a_node(lab, team):
    colleague, before = team.colleague, servers(lab)
    (colleague.folder / "Downloads").mkdir()
    (colleague.folder / "Downloads/secrets.yaml").write_bytes((team.owner.folder / "secrets.yaml").read_bytes())
    instead = {"https://git.example.org/prod.git": team.origin, "mycloud": "demo"}
    assert unchanged(colleague.follow("teams.md#set-up-a-colleague:1", instead)) == UNCHANGED
    edit(colleague, {"workers": {"general": {"count": 2}}})
    colleague.follow("teams.md#set-up-a-colleague:2")
    assert servers(lab).items() > before.items()
    assert sorted(servers(lab)) == ["prod-controlplane-1", "prod-general-1", "prod-general-2"]

    run(team.owner, "git", "pull", "origin", "main")
    assert unchanged(run(team.owner, "talostack", "plan")) == UNCHANGED


@continues(test_a_colleague_takes_over_and_adds_a_node)
def test_a_ci_job_makes_a_change_and_deletes_nothing_unasked(lab, team):
    job, before = team.member("job"), servers(lab)
    edit(team.owner, {"labels": {"changed-by": "ci"}})
    team.owner.follow("teams.md#commit")
    run(job, "git", "clone", team.origin, "checkout")
    job.folder /= "checkout"
    job.env["SECRETS_YAML"] = (team.owner.folder / "secrets.yaml").read_text()
    assert "cluster: updated" in job.follow("teams.md#a-ci-job")
    run(team.owner, "talostack", "kubeconfig", "kubeconfig")
    labelled = run(
        team.owner, "kubectl", "--kubeconfig=kubeconfig", "get", "nodes", "-l", "changed-by=ci", "-o", "name"
    )
    assert len(labelled.split()) == 3
    edit(job, {"workers": {"general": {"count": 1}}})
    job.follow("teams.md#a-ci-job", status=3)
    assert servers(lab) == before


@continues(test_a_colleague_takes_over_and_adds_a_node)
def test_a_killed_move_to_postgresql_goes_on_and_keeps_its_password_to_secrets_yaml(lab, team, tmp_path_factory):
    owner, temporary = team.owner, tmp_path_factory.mktemp("temporary")
    with postgres(lab, tmp_path_factory.mktemp("postgres")) as url, Spy(temporary) as spy:
        (file := tmp_path_factory.mktemp("vault") / "url").write_text(url)
        argv = ["sh", "-c", 'exec talostack move-state < "$1"', "sh", file]
        env = owner.env | {"TMPDIR": str(temporary)}
        for words in ("and checked", "set aside"):
            with lab.spawn(argv, cwd=owner.folder, env=env) as process:
                assert any(words in line for line in process.stdout), process.stderr.read()
                process.kill()
            # The Pulumi of a killed command ends its work first.
            eventually(lambda: not [each for each in psutil.process_iter(["cwd"]) if is_in(each, temporary)])
        said = lab.run(argv, cwd=owner.folder, env=env)
        assert unchanged(run(owner, "talostack", "converge")) == UNCHANGED

    texts = files_under(team.folder / "owner") | spy.files | {"said": said.stdout + said.stderr}
    assert leaked([PASSWORD], texts | dict(enumerate(spy.arguments))) == [str(owner.folder / "secrets.yaml")]
    assert "s3://" not in (owner.folder / "cluster.yaml").read_text()
    assert "has moved to another backend" in command(team.colleague).run("converge", status=2).stderr


@continues(test_a_killed_move_to_postgresql_goes_on_and_keeps_its_password_to_secrets_yaml)
def test_the_state_that_was_set_aside_serves_when_the_new_backend_is_lost(lab, team):
    colleague, owner = team.colleague, team.owner
    run(colleague, "git", "pull")
    colleague.follow("teams.md#restore-or-delete-the-old-state:1", answers=["y"])
    assert unchanged(run(colleague, "talostack", "converge")) == UNCHANGED

    local = owner.folder / ".talostack/state"
    owner.env["PULUMI_BACKEND_URL"] = local.as_uri()
    for file in list(local.glob(".pulumi/stacks/talostack/*.json")):
        owner.follow("teams.md#restore-or-delete-the-old-state:2", {"moved-TIME_NAME": file.stem})
    assert list(local.glob(".pulumi/stacks/talostack/*.json")) == []
