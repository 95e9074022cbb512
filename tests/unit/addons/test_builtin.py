"""The table of the built-in add-ons."""

import inspect
import pkgutil
import subprocess
import sys
import tomllib
from pathlib import Path

from talostack.addons.builtin import ADDONS


def test_each_built_in_add_on_has_an_entry_point_and_a_builder():
    project = tomllib.loads((Path(__file__).parents[3] / "pyproject.toml").read_text())["project"]
    registered = {
        name: pkgutil.resolve_name(each) for name, each in project["entry-points"]["talostack.addons"].items()
    }
    assert registered == {addon.name: addon for addon in ADDONS.values()}
    assert all(
        inspect.iscoroutinefunction(pkgutil.resolve_name(f"talostack.{addon.builder}")) for addon in ADDONS.values()
    )


def test_the_provider_and_the_fork_server_start_without_the_add_ons():
    script = "import sys, talostack.plugin.provider, talostack.steps.fork_server as server"
    script += "; server._load(); print(*sys.modules)"
    loaded = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=True).stdout.split()
    assert [name for name in loaded if name.startswith("talostack.addons")] == []
