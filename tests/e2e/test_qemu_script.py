"""tools/qemu.sh, with the lab's machines in place of those that it would boot."""

import re

import pytest

from lab.hardware import GIB, Drive
from support.manual import ROOT
from support.rack import rack

pytestmark = pytest.mark.thorough
CLOUD = False
# With --help, the real talosctl checks each flag and starts nothing.
SUDO = """#!/bin/sh
case $1 in
*/talosctl) "$@" --help > /dev/null && echo "$2 $3" >> "$RESULTS/calls" ;;
*) exec "$@" ;;
esac
"""


@pytest.fixture
def script(lab, tmp_path):
    (tmp_path / "sudo").write_text(SUDO)
    (tmp_path / "sudo").chmod(0o755)
    variables = {"NETWORK": "192.0.2", "RESULTS": str(tmp_path), "PYTEST_ADDOPTS": f"--basetemp={tmp_path}/runs"}
    argv = ["sh", "-c", 'PATH="$RESULTS:$PATH" exec "$0"', ROOT / "tools/qemu.sh"]
    return lambda **more: lab.run(argv, env=variables | more, timeout=3000, check=False)


def test_every_stage_passes_and_the_machines_are_removed(lab, script, tmp_path):
    machines = {f"vm-{number}": {"address": f"192.0.2.{number}"} for number in range(2, 7)}
    rack(lab, machines, "v1.12.5", disks=[Drive("vda", 10 * GIB)])
    with lab.harmed_on_purpose():  # test_machine_site.py has the referee watch the same stages.
        result = script()
    assert result.returncode == 0, result.stdout + result.stderr
    assert len(re.findall(r"test_machine_site\.py::\w+ PASSED", result.stdout)) == 6
    assert (tmp_path / "calls").read_text() == "cluster create\ncluster destroy\n"


def test_a_failed_run_removes_the_machines_too(script, tmp_path):
    assert script(PYTEST_ADDOPTS="--no-such-option").returncode
    assert (tmp_path / "calls").read_text() == "cluster create\ncluster destroy\n"
