"""Runs a scenario in a process of its own, since the fake site replaces the clients for good."""

import os
import subprocess
import sys
from pathlib import Path

TESTS = Path(__file__).parents[2]


def run_scenario(module, name, folder):
    """Returns what it printed."""
    variables = {key: value for key, value in os.environ.items() if not key.startswith(("OS_", "PULUMI_"))}
    variables |= {
        "PYTHONPATH": str(TESTS),
        "PULUMI_HOME": str(folder),
        "PULUMI_BACKEND_URL": "https://backend.test",
        "TALOSTACK_BACKUP_PASSPHRASE": "a throwaway passphrase",
    }
    command = [sys.executable, "-m", f"unit.component.{module}", name]
    run = subprocess.run(command, env=variables, cwd=folder, capture_output=True, text=True, timeout=600)
    assert run.returncode == 0, run.stderr[-3000:]
    return run.stdout
