"""Two projects in one process, as a controller would have them, with the real Pulumi CLI and no cluster."""

import os
import signal
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pulumi
import pytest
import yaml

from lab import environment
from support import small_cloud
from talostack.backup.steps import recovery
from talostack.backup.steps.recovery import Recovery
from talostack.errors import TalostackError
from talostack.nodes.tasks import Identity
from talostack.operations import init, projects
from talostack.project.folder import ProjectOptions
from talostack.project.interrupts import Interrupted
from talostack.sources.openstack.commands import cloud
from talostack.sources.openstack.commands.init import declaration, layout_for_cloud


@pytest.fixture(autouse=True)
def untouched_process(tmp_path, monkeypatch, capfd, web):
    """Runs the test in an empty folder, and fails it if it writes there, sets a variable or prints."""

    def variables():
        return {name: value for name, value in os.environ.items() if name != "PYTEST_CURRENT_TEST"}

    (cwd := tmp_path / "cwd").mkdir()
    monkeypatch.chdir(cwd)
    monkeypatch.setenv("OS_CLOUD", "that of the process")
    before = variables()
    yield
    assert (Path.cwd(), list(cwd.iterdir()), variables(), capfd.readouterr().out) == (cwd, [], before, "")


@pytest.fixture
def both(tmp_path):
    """Two folders whose clusters have the same name, and whose credentials differ."""
    variables = environment.for_pulumi(tmp_path)
    del variables["PULUMI_BACKEND_URL"], variables["PULUMI_CONFIG_PASSPHRASE"]
    found = []
    for name in "ab":
        (folder := tmp_path / name).mkdir()
        for edit in init.edits(folder, variables, "prod", lambda cluster: declaration(cluster, None)):
            edit.apply()
        found.append(ProjectOptions(folder, variables | {"OS_CLOUD": name}))
    return found


def test_each_has_its_own_state_and_credential_also_while_both_update(both):
    def update(options):
        with projects.opened(options, repair=True) as project:
            project.engine.create("prod")
            project.engine.up("prod", lambda: pulumi.export("folder", options.folder.name), lambda _: None, [])
            project.record_name()
            return project.engine.snapshot("prod").outputs["folder"], cloud.variables(project)["OS_CLOUD"]

    with ThreadPoolExecutor() as threads:
        assert list(threads.map(update, both)) == [("a", "a"), ("b", "b")]
    assert [(options.folder / ".talostack/name").read_text() for options in both] == ["prod", "prod"]


def test_a_signal_for_one_neither_stops_the_other_nor_waits_for_it(both):
    with projects.opened(both[0]) as first, projects.opened(both[1]) as second:
        with second.engine.interrupts.deferred(), pytest.raises(Interrupted):
            first.engine.interrupts.receive(signal.SIGINT)
        assert second.engine.stacks() == {}


def test_a_login_takes_the_clouds_yaml_of_the_projects_folder(tmp_path, web):
    given = small_cloud.serve(web, flavor="theirs")
    auth = {"auth_url": given["OS_AUTH_URL"], "application_credential_id": "id"}
    auth["application_credential_secret"] = small_cloud.SECRET
    (tmp_path / "clouds.yaml").write_text(yaml.safe_dump({"clouds": {"own": {"auth": auth}}}))
    layout = layout_for_cloud(tmp_path, {"OS_CLOUD": "own"}, lambda _: None)
    assert layout.control_plane["flavor"] == "theirs"


def test_a_missing_cluster_is_explained_by_the_folders_earlier_name(both):
    with projects.opened(both[0]) as project:
        project.engine.create("old")
    with pytest.raises(TalostackError, match="put `name: old` back"), projects.opened(both[0]) as project:
        project.deployed()


def test_two_recoveries_of_one_name_each_serve_their_own_secrets(monkeypatch):
    first, second = (Recovery("prod", Identity(each, 1, ""), "v1.12", {}, is_down=False) for each in "ab")
    with recovery.serving(first) as ours, recovery.serving(second) as theirs:
        for variables, expected in ((ours, first), (theirs, second)):
            with monkeypatch.context() as provider:
                for name, value in variables.items():
                    provider.setenv(name, value)
                assert recovery.under_way.__wrapped__("prod") == expected
