"""The environment variables of the commands that use the lab."""

import os
from collections.abc import Mapping
from pathlib import Path

from lab import addresses, pulumi_home
from lab.paths import INSTALLED, VENV, State, installed
from lab.talosctl import cache

PROXY_VARIABLES = {"HTTP_PROXY", "HTTPS_PROXY", "ALL_PROXY", "NO_PROXY", "GRPC_PROXY"}
PULUMI_ACCOUNT_VARIABLES = {
    "PULUMI_ACCESS_TOKEN",
    "PULUMI_API",
    "PULUMI_BACKEND_URL",
    "PULUMI_CONFIG_PASSPHRASE",
    "PULUMI_CONFIG_PASSPHRASE_FILE",
    "PULUMI_CREDENTIALS_PATH",
    "PULUMI_HOME",
}


def without_outside_settings(outside: Mapping[str, str]) -> dict[str, str]:
    """Drops whatever points at a real cloud, Pulumi account or proxy."""
    return {
        name: value
        for name, value in outside.items()
        if not name.startswith("OS_") and name.upper() not in PROXY_VARIABLES | PULUMI_ACCOUNT_VARIABLES
    }


def tool_folders() -> list[Path]:
    """The folders of Python, talostack, Pulumi, talosctl, etcd, Kubernetes and, if we installed it, Node."""
    folders = [VENV / "bin", installed("pulumi") / "bin", installed("cluster-tools") / "bin"]
    if (INSTALLED / "node").exists():
        folders.append(installed("node") / "bin")
    return folders


def with_tools(outside: Mapping[str, str]) -> dict[str, str]:
    return _with_path_before(without_outside_settings(outside), tool_folders())


def for_pulumi(folder: Path, outside: Mapping[str, str] = os.environ) -> dict[str, str]:
    """Runs Pulumi with the lab's plugins, and its home and backend in `folder`. Needs no running lab."""
    released = Path(name).resolve() if (name := outside.get("TALOSTACK_LAB_PLUGINS")) else None
    home = pulumi_home.prepare(folder, released)
    backend = folder / "pulumi-backend"
    backend.mkdir(exist_ok=True)
    return {
        **_with_path_before(with_tools(outside), home.path_folders),
        "PULUMI_HOME": str(home.folder),
        "PULUMI_BACKEND_URL": f"file://{backend}",
        "PULUMI_CONFIG_PASSPHRASE": "lab",
        "PYTHONDONTWRITEBYTECODE": "",  # The provider is installed editable, so nothing else compiles it.
        "PULUMI_SKIP_UPDATE_CHECK": "true",
        "PULUMI_DISABLE_AUTOMATIC_PLUGIN_ACQUISITION": "true",
        "PULUMI_IGNORE_AMBIENT_PLUGINS": "false" if home.needs_plugins_from_path else "true",
        "TALOSTACK_LAB_NODE_MODULES": str(installed("node-modules") / "node_modules"),
    }


def for_caller(state: State, caller: str, outside: Mapping[str, str] = os.environ) -> dict[str, str]:
    variables = {
        **for_pulumi(state.run, outside),
        "OS_CLIENT_CONFIG_FILE": str(state.clouds_yaml),
        "OS_CLOUD": "demo",
        "TALOSTACK_IMAGE_FACTORY": addresses.FACTORY_URL,
        "TALOSTACK_LAB_STATE": str(state.root),
        "XDG_CACHE_HOME": str(cache.prepare(state.run / "cache", outside)),
    }
    if caller == "proxied":
        variables |= {"HTTP_PROXY": addresses.PROXY_URL, "HTTPS_PROXY": addresses.PROXY_URL}
    return variables


def _with_path_before(variables: dict[str, str], folders: list[Path]) -> dict[str, str]:
    return {**variables, "PATH": os.pathsep.join([*map(str, folders), variables.get("PATH", os.defpath)])}
