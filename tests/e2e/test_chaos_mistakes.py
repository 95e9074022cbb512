"""A short campaign of a team's mistakes, which starts a lab for the command and one for plain Pulumi."""

import json
import os
import subprocess
import sys
from collections import Counter

import pytest

from lab.paths import IMPORT_PATH

pytestmark = [pytest.mark.thorough, pytest.mark.lab]


def test_an_old_state_a_wrong_login_a_cut_file_and_two_copies_cost_no_server(tmp_path):
    argv = [sys.executable, "-m", "chaos", "--mistakes", "8", "--folder", tmp_path]
    result = subprocess.run(argv, env=os.environ | {"PYTHONPATH": IMPORT_PATH}, capture_output=True, text=True)
    assert result.returncode == 0, result.stdout + result.stderr
    verdicts = map(json.loads, (tmp_path / "mistakes.jsonl").read_text().splitlines())
    kinds = Counter(fault["kind"] for each in verdicts for fault in each["struck"])
    assert kinds == dict.fromkeys(["old-state", "wrong-login", "cut-file", "two-copies"], 2)
