"""Runs pytest on sample tests, with the project's conftest and a lab that is only a journal."""

import shutil
import subprocess
import sys
from pathlib import Path

from lab.paths import REPOSITORY, TESTS

SAMPLES = """
import pytest
from lab.journal import Journal
from support.lab import Lab

Lab.start = lambda self, **_: (self.state.run.mkdir(), self.state.journal.touch())

def violate(lab):
    Journal(lab.state.journal).record("node", "violation")

@pytest.fixture
def careless(lab):
    yield
    violate(lab)

def test_unasked(lab):
    violate(lab)

def test_afterwards(lab):
    pass

def test_asked(lab):
    violate(lab)
    assert lab.take_violations()

def test_teardown(careless):
    pass

def test_no_lab():
    pass
"""


def test_a_violation_fails_only_the_test_that_did_not_ask_for_it(tmp_path: Path) -> None:
    shutil.copy(TESTS / "conftest.py", tmp_path)
    (tmp_path / "pytest.ini").write_text(f'[pytest]\npythonpath = "{REPOSITORY}" "{TESTS}"\nmarkers = lab\n')
    (tmp_path / "test_samples.py").write_text(SAMPLES)
    argv = [sys.executable, "-m", "pytest", "-m", "lab", "-rA", "--basetemp=temporary"]
    output = subprocess.run(argv, cwd=tmp_path, capture_output=True, text=True).stdout
    assert "FAILED test_samples.py::test_unasked" in output
    assert "ERROR test_samples.py::test_teardown" in output
    assert "1 failed, 3 passed, 1 deselected, 1 error" in output
