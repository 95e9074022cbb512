"""A failing end-to-end test hides only the tests that continue it."""

import os
import re
import subprocess
import sys

from lab.paths import IMPORT_PATH

CONFTEST = """
from support.scenarios import Scenarios

def pytest_configure(config):
    config.addinivalue_line("markers", "continues")
    config.pluginmanager.register(Scenarios(isolated={isolated}))
"""
TESTS = """
import os
import pytest
from support.scenarios import continues

@pytest.fixture(scope="module")
def lab():
    yield (done := [])
    with open("clusters", "a") as log:
        print(*done, file=log)
    assert "broken" not in done, "cannot destroy"

def test_create(lab):
    assert "CREATE_FAILS" not in os.environ, "no quota"
    lab.append("create")

@continues(test_create)
@pytest.mark.parametrize("pool", "ab")
def test_grow(lab, pool):
    lab.append(pool)

@continues(test_create)
def test_upgrade(lab):
    lab.append("broken" if "UPGRADE_FAILS" in os.environ else "upgrade")
    assert "broken" not in lab

@continues(test_upgrade)
def test_downgrade(lab):
    lab.append("downgrade")

@continues(test_grow)
def test_shrink(lab):
    lab.append("shrink")
"""


def run(folder, *arguments, isolated=False, **variables):
    """Returns each test's outcome, what was done to each cluster, and pytest's output."""
    (folder / "conftest.py").write_text(CONFTEST.format(isolated=isolated))
    (folder / "test_life.py").write_text(TESTS)
    variables |= {"PYTHONPATH": IMPORT_PATH, "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"}
    argv = [sys.executable, "-m", "pytest", "--verbose", "-rs", *arguments]
    output = subprocess.run(argv, cwd=folder, env=os.environ | variables, capture_output=True, text=True).stdout
    outcomes = dict(re.findall(r"^test_life.py::test_(\S+) ([A-Z]+)", output, re.MULTILINE))
    return outcomes, (folder / "clusters").read_text().splitlines(), output


def test_passing_tests_share_one_cluster_and_run_once(tmp_path):
    outcomes, clusters, _ = run(tmp_path)
    assert (set(outcomes.values()), clusters) == ({"PASSED"}, ["create a b upgrade downgrade shrink"])


def test_after_a_failure_its_scenario_is_skipped_and_the_others_get_a_new_cluster(tmp_path):
    outcomes, clusters, output = run(tmp_path, UPGRADE_FAILS="1")
    assert [outcomes[name] for name in ("upgrade", "downgrade", "shrink")] == ["FAILED", "SKIPPED", "PASSED"]
    assert clusters == ["create a b broken", "create a b shrink"]
    assert "it continues test_upgrade, which failed" in output


def test_a_test_that_is_chosen_alone_gets_its_starting_state(tmp_path):
    outcomes, clusters, _ = run(tmp_path, "test_life.py::test_downgrade")
    assert (outcomes, clusters) == ({"downgrade": "PASSED"}, ["create upgrade downgrade"])


def test_a_failure_on_the_way_to_the_starting_state_is_an_error(tmp_path):
    outcomes, _, output = run(tmp_path, "test_life.py::test_downgrade", CREATE_FAILS="1")
    assert outcomes == {"downgrade": "ERROR"}
    assert "It continues test_create, which failed" in output
    assert "no quota" in output


def test_isolated_tests_each_get_only_what_they_name(tmp_path):
    _, clusters, _ = run(tmp_path, "-k", "grade or shrink", isolated=True)
    assert clusters == ["create upgrade", "create upgrade downgrade", "create a b shrink"]
