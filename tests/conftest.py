"""The `lab` fixture, and the rule that a violation fails the test."""

import json
import os
import signal
import tempfile
from collections.abc import Generator, Iterator
from pathlib import Path
from typing import TYPE_CHECKING

import pytest
import yaml

from support.scenarios import Scenarios, uses_lab

if TYPE_CHECKING:
    from support.site import Site

SHARED_LAB = pytest.StashKey["Lab"]()
# The longest files start first, so that the workers end together.
FIRST = [
    *("scale", "create", "interruptions", "backup", "servers", "operator", "addons", "upgrade", "recover", "releases"),
    *(
        "certificates",
        "changes",
        "adopt",
        "examples",
        "sources",
        "fleet",
        "referee",
        "load_balancers",
        "metal",
        "chaos",
    ),
    *("pods", "first_boot", "private", "install", "bad_input"),
]

# Pulumi and talosctl start thousands of times, and a fifth of a start would go to collecting garbage.
os.environ.setdefault("GOGC", "800")


def pytest_addoption(parser: pytest.Parser) -> None:
    words = (
        "run the tests that can on your own OpenStack or machines, with these inputs (see docs/how-to/real-cloud.md)"
    )
    parser.addoption("--real-cloud", metavar="SITE.yaml", type=Path, help=words)
    parser.addoption("--isolated", action="store_true", help="give each end-to-end test a new lab and a new cluster")


@pytest.hookimpl(tryfirst=True)
def pytest_configure(config: pytest.Config) -> None:
    # A shell's background job ignores SIGINT, and so would a plugin. The engine then waits 5 s for each to end.
    signal.signal(signal.SIGINT, signal.default_int_handler)
    config.pluginmanager.register(Scenarios(isolated=config.option.isolated))
    if config.option.real_cloud:
        # A real cluster's state must not be lost to pytest's own tidying.
        (runs := config.rootpath / ".real-cloud").mkdir(exist_ok=True)
        config.option.basetemp = config.option.basetemp or tempfile.mkdtemp(dir=runs)


@pytest.fixture(scope="module")
def lab(request: pytest.FixtureRequest, tmp_path_factory: pytest.TempPathFactory) -> Iterator["Site"]:
    """One for each file, so that no file depends on which others its worker ran, and a new one after a failure.

    In that file, `CLOUD = False` omits OpenStack, and `PROFILE = "name"` chooses its profile.
    """
    from lab.profiles.catalog import PLAIN
    from support.lab import Lab  # Late, so that the unit tests don't wait for openstacksdk.
    from support.real_cloud import RealCloud

    if inputs := request.config.option.real_cloud:
        yield RealCloud(inputs, tmp_path_factory.mktemp("backend"))
        return
    shared = Lab(tmp_path_factory.mktemp("lab"))
    shared.start(cloud=getattr(request.module, "CLOUD", True), profile=getattr(request.module, "PROFILE", PLAIN))
    request.config.stash[SHARED_LAB] = shared
    yield shared
    try:
        shared.settle()
    finally:
        shared.stop()


@pytest.fixture(scope="session")
def thoroughly(request: pytest.FixtureRequest) -> bool:
    """False under `make test`, where a file may take a smaller cluster."""
    return "not thorough" not in request.config.option.markexpr


# First, so that `-m` sees the marker.
@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(config: pytest.Config, items: list[pytest.Item]) -> None:
    if site := config.option.real_cloud:
        _keep_only(config, items, "any_machines" if _has_machines(site) else "anywhere")
    ranks = {f"test_{name}": rank for rank, name in enumerate(FIRST)}
    items.sort(key=lambda item: ranks.get(item.path.stem, len(FIRST)))
    for item in items:
        if uses_lab(item):
            item.add_marker(pytest.mark.lab)
        # The product's tests mean nothing without a referee that works, so that one's always run.
        if item.get_closest_marker("lab") and item.path.parent.name == "lab_tests" and item.path.stem != "test_referee":
            item.add_marker(pytest.mark.rig)


@pytest.hookimpl(wrapper=True)
def pytest_runtest_call(item: pytest.Item) -> Generator[None, None, None]:
    try:
        return (yield)
    finally:
        _fail_on_violations(item)


@pytest.hookimpl(wrapper=True)
def pytest_runtest_teardown(item: pytest.Item) -> Generator[None, None, None]:
    """Fixtures destroy clusters, which can break a rule too."""
    try:
        return (yield)
    finally:
        _fail_on_violations(item)


def _has_machines(site: Path) -> bool:
    return "machines" in yaml.safe_load(site.read_bytes()).get("controlPlane", {})


def _keep_only(config: pytest.Config, items: list[pytest.Item], marker: str) -> None:
    config.hook.pytest_deselected(items=[item for item in items if not item.get_closest_marker(marker)])
    items[:] = [item for item in items if item.get_closest_marker(marker)]


def _fail_on_violations(item: pytest.Item) -> None:
    shared = item.config.stash.get(SHARED_LAB, None)
    if shared and uses_lab(item) and (violations := shared.take_violations()):
        pytest.fail("\n".join(["The referee saw:", *map(json.dumps, violations)]))
