"""A refresh and a destroy that run the program. The tests share one machine."""

import json

import pytest

from support.rack import in_maintenance_mode, machines_of, metal_declaration, rack
from support.stack import Stack
from talostack.spec import step_names
from talostack.spec.nodes import declared_nodes
from talostack.spec.parse import parse

CLOUD = False
pytestmark = pytest.mark.thorough


@pytest.fixture(scope="module")
def backups(tmp_path_factory):
    return tmp_path_factory.mktemp("backups")


@pytest.fixture(scope="module")
def stack(lab, backups, tmp_path_factory):
    spec = metal_declaration("prod", control_planes=1) | {"workers": {}, "backup": {"to": str(backups)}}
    rack(lab, machines_of(spec))
    stack = Stack(lab, tmp_path_factory.mktemp("prod"), {"prod": spec})
    stack.up()
    return stack


def test_validation_knows_the_name_of_every_step(stack):
    declaration, resources = parse(stack.spec, "prod"), json.loads(stack.export())["deployment"]["resources"]
    known = step_names.other_steps(declaration, declared_nodes(declaration.spec))
    made = {each["urn"].rpartition("::")[2] for each in resources if each["type"] == "command:local:Command"}
    assert made == {name for name, is_declared in known.items() if is_declared} | set(machines_of(stack.spec))


def test_a_refresh_takes_no_backup_and_runs_no_check_for_an_upgrade_that_it_will_not_make(stack, backups, tmp_path):
    declared = dict(stack.spec)
    stack.spec["talos"] = stack.spec["talos"] | {"extensions": ["iscsi-tools"]}
    stack.spec["rollout"] = {"checks": [f"touch {tmp_path}/checked"]}
    output = stack.pulumi("refresh", "--run-program", "--yes", "--skip-preview", ok=False)
    stack.spec.update(declared)
    assert [*backups.iterdir(), *tmp_path.iterdir()] == []
    assert "The plan has work" in output
    stack.pulumi("refresh", "--run-program", "--yes", "--skip-preview")


def test_a_destroy_takes_its_last_backup_and_resets_the_last_control_plane(lab, stack, backups):
    stack.spec["deletionProtection"] = False
    stack.up()
    before = set(backups.iterdir())
    stack.destroy("--run-program", lift=False)
    assert len(set(backups.iterdir()) - before) == 1
    assert in_maintenance_mode(lab, "192.0.2.11")
