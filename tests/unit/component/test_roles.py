"""What Construct does for `kubernetes.oidc`."""

import os
import subprocess
import sys
from pathlib import Path

from talostack.component.resolved import _affects_configs


def test_one_update_creates_a_namespace_with_a_manifest_and_grants_a_role_in_it(tmp_path, talosctl):
    variables = {key: value for key, value in os.environ.items() if not key.startswith(("OS_", "PULUMI_"))}
    variables |= {
        "PYTHONPATH": str(Path(__file__).parents[2]),
        "PULUMI_HOME": str(tmp_path),
        "PULUMI_BACKEND_URL": "https://backend.test",
    }
    command = [sys.executable, "-m", "unit.component.roles_scenario"]
    run = subprocess.run(command, env=variables, cwd=tmp_path, capture_output=True, text=True, timeout=600)
    assert run.returncode == 0, run.stderr[-3000:]


def test_a_preview_that_does_not_know_the_groups_still_knows_the_configs():
    assert not _affects_configs(("kubernetes", "oidc", "bindings", 0, "group"))
    assert _affects_configs(("kubernetes", "oidc", "clientId"))
