"""Lets the tests of a file share a cluster, without one failure hiding the others.

A test starts from the cluster that its fixtures build. If it needs more, it names the earlier tests that lead there
with `continues`. After a failure the file's fixtures are discarded, so the next test gets a new lab and a new cluster.
"""

import contextlib

import pytest
from _pytest.runner import runtestprotocol

SETUP_ERROR = pytest.StashKey[str]()


def continues(*tests):
    """Marks a test that starts where earlier ones end. They run first if need be, and it is skipped if one failed."""
    return pytest.mark.continues.with_args(*tests)


def earlier_steps(test):
    """Returns every test function that `test` continues, directly or through another."""
    named = {each for mark in getattr(test, "pytestmark", ()) if mark.name == "continues" for each in mark.args}
    return named.union(*map(earlier_steps, named))


class Scenarios:
    """The pytest plugin. It handles the tests that use the fixture `lab`."""

    def __init__(self, isolated):
        self._isolated = isolated
        self._collected = {}
        self._file = None
        self._failed = set()
        self._passed_on_this_cluster = set()
        self._cluster_is_suspect = False

    @pytest.hookimpl(wrapper=True)
    def pytest_make_collect_report(self, collector):
        """Keeps all tests of each file, as the command line may leave out one that another continues."""
        report = yield
        self._collected[collector] = list(report.result)
        return report

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtest_protocol(self, item):
        if not uses_lab(item):
            return
        if item.path != self._file:
            self._file, self._passed_on_this_cluster, self._cluster_is_suspect = item.path, set(), False
        needed = earlier_steps(item.function)
        if failed := sorted(each.__name__ for each in needed & self._failed):
            item.add_marker(pytest.mark.skip(f"it continues {failed[0]}, which failed"))
            return
        if self._cluster_is_suspect or self._isolated:
            self._discard_fixtures(item.session)
        if missing := needed - self._passed_on_this_cluster:
            self._run_first(missing, item)

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtest_setup(self, item):
        if SETUP_ERROR in item.stash:
            pytest.fail(item.stash[SETUP_ERROR], pytrace=False)

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_makereport(self, item):
        report = yield
        if uses_lab(item) and report.failed:
            self._failed.add(item.function)
            # A fixture that cannot build its cluster would only fail again, slowly, for each test.
            self._cluster_is_suspect |= report.when != "setup"
        elif uses_lab(item) and report.when == "call" and report.passed:
            self._passed_on_this_cluster.add(item.function)
        return report

    def _discard_fixtures(self, session):
        # The failure is reported already, and the cluster that it left may not be fit to destroy.
        with contextlib.suppress(Exception, pytest.fail.Exception, BaseExceptionGroup):
            session._setupstate.teardown_exact(None)
        self._passed_on_this_cluster, self._cluster_is_suspect = set(), False

    def _run_first(self, tests, item):
        for step in (each for each in self._collected[item.parent] if getattr(each, "function", None) in tests):
            for report in runtestprotocol(step, log=False, nextitem=item):
                if report.failed:
                    item.stash[SETUP_ERROR] = f"It continues {step.name}, which failed:\n{report.longreprtext}"
                    return


def uses_lab(item):
    return "lab" in getattr(item, "fixturenames", ())
