"""`converge` and `watch` on a Python program that owns more than a cluster. The tests share one stack."""

import contextlib
import json

import psutil
import pytest

from support.hand_built import eventually
from support.programs import PythonProgram
from support.scenarios import continues
from support.stack import declaration
from support.watching import watching

pytestmark = pytest.mark.thorough
CONTROL_PLANE, FIRST, SECOND = "own-controlplane-1", "own-team-1", "own-team-2"
PRINTED = "a-password-that-the-program-prints"
OTHERS = f"""
import pulumi_openstack as openstack
from pulumi_command import local

print({PRINTED!r})
openstack.networking.SecGroup("unrelated", name="unrelated")
"""
DATABASE = f'local.Command("database", create="touch database; echo {PRINTED}", delete="rm database")\n'
POOL = """
pool = talostack.WorkerPool(
    "team", join_token=cluster.join_token, talos={"version": "v1.12.6"}, kubernetes={"version": "1.34.3"},
    flavor="medium", count=%d,
)
ids = pool.nodes.apply(lambda nodes: " ".join(sorted(each.server_id for each in nodes.values())))
local.Command("inventory", create="echo $IDS > inventory", update="echo $IDS > inventory", environment={"IDS": ids})
"""


@pytest.fixture(scope="module")
def program(lab, tmp_path_factory):
    spec = {"name": "own", "issueJoinToken": True, "deletionProtection": False} | declaration(1, 0)
    made = PythonProgram(lab, tmp_path_factory.mktemp("own"), spec, OTHERS + DATABASE)
    assert "cluster: updated" in made.run("converge").stdout
    return made


def declare(program, *parts):
    program.rest = "".join(parts)
    program.save()


def servers(lab):
    return {each.name: each.id for each in lab.openstack().compute.servers()}


def converge(program, *flags, status=0):
    result = program.run("converge", "--no-refresh", *flags, status=status)
    return result.stdout + result.stderr


def saved_declaration(program):
    state = json.loads(program.tool("pulumi", "stack", "export", "--show-secrets"))
    (cluster,) = (each for each in state["deployment"]["resources"] if each["type"].endswith(":TalosCluster"))
    return json.loads(json.loads(cluster["outputs"]["declarationForBackups"]["plaintext"]))


def test_a_killed_update_is_cleared_up_and_finished(lab, program):
    slow = 'local.Command("slow", create="test -e began || { touch began; sleep 600; }")\n'
    declare(program, OTHERS, DATABASE, POOL % 2, slow)
    with program.started("converge", "--no-refresh") as run:
        eventually(lambda: ((program.path / "began").exists() and FIRST in servers(lab)) or run.poll() is not None, 600)
        for process in psutil.Process(run.pid).children(recursive=True):
            with contextlib.suppress(psutil.Error):
                if "--skip-preview" in process.cmdline():
                    process.kill()
        run.wait(120)
    said = program.run("converge", "--yes")
    assert "so its lock is removed" in said.stderr
    assert "cut off while it created slow" in said.stderr
    assert sorted(each.name for each in lab.openstack().compute.servers()) == [CONTROL_PLANE, FIRST, SECOND]
    assert (program.path / "inventory").read_text().split() == sorted(servers(lab)[name] for name in (FIRST, SECOND))
    program.assert_settled("--refresh")


@continues(test_a_killed_update_is_cleared_up_and_finished)
def test_deletions_need_a_yes_whether_they_are_nodes_or_the_programs_own(lab, program):
    declare(program, OTHERS, POOL % 1)
    refusal = converge(program, status=3)
    assert f"remove the node {SECOND}" in refusal
    assert "delete step database" in refusal
    assert (SECOND in servers(lab), (program.path / "database").exists()) == (True, True)
    declare(program, OTHERS, DATABASE, POOL % 1)
    program.run("converge", "--yes")
    assert sorted(servers(lab)) == [CONTROL_PLANE, FIRST]
    assert program.history()[0]["message"] == "Converged by Talostack"
    program.assert_settled()


@continues(test_deletions_need_a_yes_whether_they_are_nodes_or_the_programs_own)
def test_watch_follows_the_program_and_leaves_the_rest_and_the_history_alone(lab, program):
    cloud, before = lab.openstack(), program.history()
    cloud.network.delete_security_group(cloud.network.find_security_group("unrelated"))
    with watching(program) as watch:
        assert "round: success" in watch.wait_for("round: ")
        assert (program.history(), cloud.network.find_security_group("unrelated")) == (before, None)

        program.tool("pulumi", "stack", "init", "selected-later")
        with program.editing() as spec:
            spec["rollout"] = {"paused": True}
        watch.until(lambda: "cluster: updated" in watch.said() or "round: failure" in watch.said())
        program.tool("pulumi", "stack", "select", "dev")
        assert saved_declaration(program)["rollout"] == {"paused": True}

        cloud.compute.delete_server(old := servers(lab)[FIRST])
        with program.editing() as spec:
            spec["rollout"] = {}

        def is_replaced():
            return (program.path / "inventory").read_text().strip() == servers(lab).get(FIRST) != old

        watch.until(lambda: is_replaced() or watch.said().count("round: failure") > 1, 900)
        assert is_replaced()
        watch.wait_for("round: success", since=watch.said().rfind("Plan for"))
        watch.stop()
    program.assert_settled()


def test_no_yes_covers_a_cluster_that_is_gone_from_the_program(lab, program):
    before = servers(lab)
    program.write("import pulumi\n" + OTHERS + DATABASE)
    assert "no longer declares the" in converge(program, "--yes", status=2)
    assert servers(lab) == before


def test_an_update_deletes_nothing_that_its_plan_kept(lab, program):
    """No file changes here: the program itself says something else in the update, as one that reads a service may."""
    before, new = servers(lab), 'local.Command("new", create="touch new")\n'
    declare(program, program.rest, new)
    whole = (program.path / "__main__.py").read_text()
    program.write(f"import pulumi\nexec({whole!r} if pulumi.runtime.is_dry_run() else {OTHERS + new!r})\n")
    assert "no longer matches its plan" in converge(program, "--yes", status=1)
    assert (servers(lab), (program.path / "database").exists()) == (before, True)


def test_a_file_that_changes_after_the_plan_stops_the_update(program):
    rest = program.rest
    declare(program, rest, 'local.Command("late", create="touch late")\nopen("edit.json", "a").write(" ")\n')
    assert "newest file is edit.json, changed after the plan" in converge(program, status=1)
    assert not (program.path / "late").exists()
    declare(program, rest)


def test_another_resource_that_cannot_be_planned_does_not_hold_the_cluster_back(program):
    with program.editing() as spec:
        spec["labels"] = {"team": "shop"}
        program.rest = program.rest.replace('name="unrelated"', 'name="unrelated", delete_default_rules="perhaps"')
    assert "other resources were left as they are" in converge(program, status=1)
    program.run("kubeconfig", "kubeconfig")
    assert "team=shop" in program.tool("kubectl", "--kubeconfig=kubeconfig", "get", "nodes", "--show-labels")


def test_what_the_program_prints_is_in_no_output(program):
    assert "database: done" in program.transcript[0]
    assert PRINTED not in "".join(program.transcript)
