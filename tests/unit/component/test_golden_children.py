"""The children's names, types, inputs, options and order are in users' state, so none may change by accident.

`fake_engine.py` explains the transcripts. After a deliberate change, run this with UPDATE_GOLDEN=1 and read the diff.
"""

import difflib
import os

import pytest

from unit.component.running import TESTS, run_scenario


@pytest.mark.parametrize(
    "name",
    ["metal", "openstack", "balancers", "existing_network", "dual_stack", "pods", "adopted", "worker_pool", "keys"],
)
@pytest.mark.usefixtures("newer_talosctls")
def test_the_children_are_as_recorded(name, tmp_path, talosctl):
    printed = run_scenario("scenarios", name, tmp_path)
    file = TESTS / "golden" / "children" / f"{name}.txt"
    if os.environ.get("UPDATE_GOLDEN"):
        file.write_text(printed)
    changes = list(difflib.unified_diff(file.read_text().splitlines(), printed.splitlines(), lineterm="", n=1))
    assert not changes, "\n".join(changes[:60])
