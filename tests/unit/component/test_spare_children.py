"""What Construct declares for spare nodes, with each source and kind."""

import os
import subprocess
import sys
from pathlib import Path

import pytest


@pytest.mark.parametrize("name", ["openstack", "balancers", "pods", "worker_pool"])
def test_one_update_adds_a_spare_and_the_next_removes_it(name, tmp_path, talosctl):
    variables = {key: value for key, value in os.environ.items() if not key.startswith(("OS_", "PULUMI_"))}
    variables |= {
        "PYTHONPATH": str(Path(__file__).parents[2]),
        "PULUMI_HOME": str(tmp_path),
        "PULUMI_BACKEND_URL": "https://backend.test",
        "TALOSTACK_BACKUP_PASSPHRASE": "a throwaway passphrase",
    }
    command = [sys.executable, "-m", "unit.component.surge_scenarios", name]
    run = subprocess.run(command, env=variables, cwd=tmp_path, capture_output=True, text=True, timeout=600)
    assert run.returncode == 0, run.stderr[-3000:]
