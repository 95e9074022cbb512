"""The children's names, types, inputs, options and order are in users' state, so none may change by accident.

`fake_engine.py` explains the transcripts. After a deliberate change, run this with UPDATE_GOLDEN=1 and read the diff.
"""

import difflib
import os
import subprocess
import sys
from pathlib import Path

import pytest

TESTS = Path(__file__).parents[2]


@pytest.mark.parametrize(
    "name",
    ["metal", "openstack", "balancers", "existing_network", "dual_stack", "pods", "adopted", "worker_pool", "keys"],
)
@pytest.mark.usefixtures("newer_talosctls")
def test_the_children_are_as_recorded(name, tmp_path, talosctl):
    variables = {key: value for key, value in os.environ.items() if not key.startswith(("OS_", "PULUMI_"))}
    variables |= {
        "PYTHONPATH": str(TESTS),
        "PULUMI_HOME": str(tmp_path),
        "PULUMI_BACKEND_URL": "https://backend.test",
        "TALOSTACK_BACKUP_PASSPHRASE": "a throwaway passphrase",
    }
    command = [sys.executable, "-m", "unit.component.scenarios", name]
    run = subprocess.run(command, env=variables, cwd=tmp_path, capture_output=True, text=True, timeout=600)
    assert run.returncode == 0, run.stderr[-3000:]
    file = TESTS / "golden" / "children" / f"{name}.txt"
    if os.environ.get("UPDATE_GOLDEN"):
        file.write_text(run.stdout)
    changes = list(difflib.unified_diff(file.read_text().splitlines(), run.stdout.splitlines(), lineterm="", n=1))
    assert not changes, "\n".join(changes[:60])
