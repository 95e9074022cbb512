"""Each way to install builds a cluster outside the checkout. The supported Pythons are spread over them."""

import contextlib
import importlib.metadata
import itertools
import json
import re
import shutil
import subprocess

import pytest
import yaml

from lab.install import pulumi, pythons, sdks
from lab.paths import REPOSITORY
from support import git_server
from support.manual import Reader, snippet
from support.rack import rack
from support.runner import Runner, lend_node_modules, published
from support.stack import EXAMPLES, Stack

CLOUD = False
VERSION = importlib.metadata.version("pulumi-talostack")
MACHINE = {"address": "192.0.2.11", "installDisk": "/dev/sda"}
SPEC = {
    "talos": {"version": "v1.12.6"},
    "kubernetes": {"version": "1.34.3", "endpoint": MACHINE["address"]},
    "controlPlane": {"machines": {"lone": MACHINE}},
}
PYTHON_PROGRAM = f"""\
import pulumi, pulumi_talostack as talostack

cluster = talostack.TalosCluster(
    "own", talos={SPEC["talos"]}, kubernetes={SPEC["kubernetes"]}, control_plane={SPEC["controlPlane"]}
)
pulumi.export("kubeconfig", cluster.kubeconfig)
pulumi.export("talosconfig", cluster.talosconfig)
"""
TYPESCRIPT_PROGRAM = f"""\
import * as talostack from "@talostack/pulumi";

export const {{ kubeconfig, talosconfig }} = new talostack.TalosCluster("own", {json.dumps(SPEC)});
"""
AS_ON_A_MAC = "import os, platform; vars(os).pop('memfd_create', None); platform.system = lambda: 'Darwin'"
IMPORT_EVERYTHING = """
import importlib, os, pkgutil, sys, talostack

for module in pkgutil.walk_packages(talostack.__path__, "talostack."):
    importlib.import_module(module.name)
print(*sys.version_info[:2], os.getuid(), os.access("/etc", os.W_OK), hasattr(os, "memfd_create"))
"""
SERIALS = itertools.count()


@pytest.fixture(autouse=True)
def _machine(lab):
    """It takes the place of the last test's cluster."""
    rack(lab, {f"machine-{next(SERIALS)}": MACHINE})


@pytest.fixture
def project(tmp_path):
    (folder := tmp_path / "home/project").mkdir(parents=True)
    return folder


@pytest.fixture
def clone(project):
    """The working tree as a repository of its own, with a release's tag."""
    folder, listing = project.parent / "talostack", "git ls-files -z --cached --others --exclude-standard"
    for name in subprocess.check_output(listing.split(), cwd=REPOSITORY, text=True).split("\0"):
        if (REPOSITORY / name).is_file():
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(REPOSITORY / name, folder / name)
    git = ["git", "-c", "user.name=Test", "-c", "user.email=test@example.com", "-c", "commit.gpgSign=false"]
    for command in ("init --quiet", "add .", "commit --quiet --message=Release", f"tag --no-sign v{VERSION}"):
        subprocess.run([*git, *command.split()], cwd=folder, check=True)
    return folder


def with_pip(lab, project, version, *, bare=False):
    """A shell in a new virtual environment, whose pip finds only the packages that the project declares.

    Unless it is `bare`, those are installed already, which saves most of the time.
    """
    index = {"PIP_NO_INDEX": "true", "PIP_FIND_LINKS": str(pythons.wheels(version)), "PIP_COMPILE": "false"}
    reader = Reader(Runner(lab, project.parent, pythons.interpreter(version), **index), project)
    reader.follow("install.md#with-pip:1")
    if not bare:
        packages = f"lib/python{version}/site-packages"
        lender = pythons.with_dependencies(version).parent.parent
        (project / "venv" / packages / "lent.pth").write_text(str(lender / packages))
    return reader


def describe(project, runtime, **more):
    (project / "Pulumi.yaml").write_text(yaml.safe_dump({"name": "own", "runtime": runtime, **more}))


def assert_builds(stack, *nodes):
    stack.up()
    stack.save_credentials()
    assert stack.ready_nodes() == list(nodes)


def assert_steps_ran_in(runner, folder):
    assert f"exec {runner.home / folder}" in (runner.home / ".pulumi/talostack/any").read_text()


def test_the_wheel_on_python_3_13_without_root_and_with_the_fallbacks_for_macos(lab, project, thoroughly):
    reader = with_pip(lab, project, "3.13")
    runner = reader.lab
    shutil.copy(published(project.parent / "dist", "wheel"), project)
    reader.follow("install.md#with-pip:2", {"0.1.0": VERSION})
    (project / "venv/lib/python3.13/site-packages/macos.pth").write_text(AS_ON_A_MAC)
    assert runner.run([project / "venv/bin/python", "-c", IMPORT_EVERYTHING]).stdout == "3 13 1000 False False\n"
    describe(project, "python", **yaml.safe_load(snippet("install.md#with-pip")))
    (project / "__main__.py").write_text(PYTHON_PROGRAM)
    stack = Stack(runner, project)
    assert_builds(stack, "lone")
    assert_steps_ran_in(runner, "project/venv")
    if not thoroughly:
        return

    stack.assert_settled()
    assert "lone" in stack.run("venv/bin/talostack", "status").stdout
    passphrase = {"TALOSTACK_BACKUP_PASSPHRASE": "a throwaway passphrase"}
    saved = stack.run("venv/bin/talostack", "backup", "--to", "backups", env=passphrase).stdout.strip()
    assert (project / saved).read_bytes().startswith(b"age-encryption.org/v1")
    assert "resetting lone" in stack.destroy()


@pytest.mark.thorough
def test_pip_from_git_on_python_3_11_gives_the_command(lab, project, clone):
    reader = with_pip(lab, project, "3.11", bare=True)
    reader.follow("install.md#with-pip:3", {"https://git.example.com/acme/talostack": clone.as_uri(), "0.1.0": VERSION})
    shutil.rmtree(clone)

    def run(*argv):
        return reader.lab.run(argv, cwd=project, env=reader.env).stdout

    run("talostack", "init", "own")
    (project / "cluster.yaml").write_text(yaml.safe_dump({"name": "own", **SPEC}))
    run("talostack", "converge")
    run("talostack", "kubeconfig", "kubeconfig")
    assert run("kubectl", "--kubeconfig=kubeconfig", "get", "nodes", "--no-headers").split()[:2] == ["lone", "Ready"]


@pytest.mark.thorough
def test_package_add_from_git_on_python_3_12(lab, project, clone, tmp_path):
    describe(project, "python")
    (project / "__main__.py").write_text(PYTHON_PROGRAM)
    with git_server.serving(lab, clone, tmp_path) as trusted:
        runner = Runner(lab, project.parent, pythons.with_dependencies("3.12"), SSL_CERT_FILE=str(trusted))
        Reader(runner, project).follow("install.md#in-a-pulumi-project:1", {"0.1.0": VERSION})
    shutil.rmtree(clone)
    assert_builds(Stack(runner, project), "lone")
    assert_steps_ran_in(runner, ".pulumi/plugins")


@pytest.mark.thorough
def test_package_add_from_a_path_in_a_yaml_project(lab, project, clone):
    outputs = {name: f"${{own.{name}}}" for name in ("kubeconfig", "talosconfig")}
    cluster = {"type": "talostack:index:TalosCluster", "properties": SPEC}
    describe(project, "yaml", resources={"own": cluster}, outputs=outputs)
    runner = Runner(lab, project.parent, pythons.with_dependencies("3.12"))
    Reader(runner, project).follow("install.md#in-a-pulumi-project:2", {"/path/to/talostack": clone})
    assert_builds(Stack(runner, project), "lone")
    assert_steps_ran_in(runner, "talostack/venv")


@pytest.mark.thorough
def test_the_npm_package_with_the_provider_from_pip(lab, project, clone):
    reader = with_pip(lab, project, "3.12")
    reader.follow("install.md#with-pip:4", {"/path/to/talostack": clone})
    for name in ("package.json", "tsconfig.json"):
        shutil.copy(EXAMPLES / "typescript" / name, project)
    lend_node_modules(project)
    shutil.copy(published(project.parent / "dist", "npm"), project)
    reader.env["npm_config_offline"] = "true"
    reader.follow("install.md#typescript", {"0.1.0": VERSION})
    describe(project, "nodejs", **yaml.safe_load(snippet("install.md#with-pip")))
    (project / "index.ts").write_text(TYPESCRIPT_PROGRAM)
    assert_builds(Stack(reader.lab, project), "lone")


@pytest.mark.thorough
def test_the_go_example_with_the_provider_from_pip(lab, project, clone):
    reader = with_pip(lab, project, "3.11")
    reader.follow("install.md#with-pip:4", {"/path/to/talostack": clone})
    pulumi.go(clone / "examples/go", "build", *pulumi.NO_DWARF, "-o", project / "example", ".")
    sdks.add_to(project.parent / ".pulumi")
    runtime = {"name": "go", "options": {"binary": "./example"}}
    describe(project, runtime, **yaml.safe_load(snippet("install.md#with-pip")))
    rack(lab, {"worker": {"address": "192.0.2.12"}})
    assert_builds(Stack(reader.lab, project), "rack-a", "rack-b")


@contextlib.contextmanager
def empty_pulumi_home(runner):
    """Afterwards it has the plugins again that Pulumi would download for an update."""
    plugins, aside = runner.home / ".pulumi/plugins", runner.home / "downloads"
    plugins.rename(aside)
    plugins.mkdir()
    yield
    shutil.copytree(aside, plugins, symlinks=True, dirs_exist_ok=True)


@pytest.mark.thorough
@pytest.mark.parametrize("example", sorted(path.parent.name for path in EXAMPLES.glob("*/Pulumi.yaml")))
def test_pulumi_install_in_each_example_with_an_empty_home(lab, project, clone, example):
    runner, folder = Runner(lab, project.parent, pythons.with_dependencies("3.12")), clone / "examples" / example
    with empty_pulumi_home(runner):
        if example == "go":
            sdks.add_to(project.parent / ".pulumi")
        runner.run(["pulumi", "install"], cwd=folder)
    assert list((folder / "sdks").glob("talostack/*"))


@pytest.mark.thorough
@pytest.mark.parametrize("route", ["image", "pip"])
def test_pulumi_install_with_the_provider_from_pip_as_in_the_operators_image(lab, project, clone, route):
    reader = with_pip(lab, project, "3.12")
    reader.follow("install.md#with-pip:4", {"/path/to/talostack": clone})
    where = {
        "image": snippet("gitops.md#the-pulumi-kubernetes-operator", instead={"/opt/talostack": project / "venv"}),
        "pip": snippet("install.md#with-pip"),
    }
    outputs = {name: f"${{own.{name}}}" for name in ("kubeconfig", "talosconfig")}
    cluster = {"type": "talostack:index:TalosCluster", "properties": SPEC}
    describe(project, "yaml", resources={"own": cluster}, outputs=outputs, **yaml.safe_load(where[route]))
    with empty_pulumi_home(reader.lab):
        assert reader.lab.run(["pulumi", "install"], cwd=project, check=False).returncode
        if route == "pip":
            reader.follow("install.md#for-pulumi-install", {"0.1.0": VERSION})
        else:
            recipe = (clone / "deploy/Containerfile").read_text().replace("\\\n", "")
            (line,) = re.findall(r"^RUN (pulumi plugin install resource talostack .*)", recipe, re.MULTILINE)
            reader.lab.run(["sh", "-c", line], env=reader.env)
        reader.lab.run(["pulumi", "install"], cwd=project)
    assert_builds(Stack(reader.lab, project), "lone")
