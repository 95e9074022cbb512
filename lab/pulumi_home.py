"""Installs the plugins where the Pulumi CLI expects them. It warns about plugins that it finds on PATH."""

import fcntl
import hashlib
import shutil
import tomllib
from dataclasses import dataclass
from pathlib import Path

from lab.errors import LabError
from lab.paths import INSTALLED, REPOSITORY, VENV, installed

PROVIDER_PREFIX = "pulumi-resource-"
BUILT_PROVIDERS = ("command", "openstack")
KUBERNETES = INSTALLED / "kubernetes"
"""There only after `python -m lab.install.kubernetes`."""
KUBERNETES_VERSION = "4.24.1"


@dataclass(frozen=True)
class Home:
    folder: Path
    path_folders: list[Path]
    needs_plugins_from_path: bool
    """A provider whose version we don't know has no place in the home."""


def prepare(parent: Path, released: Path | None) -> Home:
    """Makes a home for each folder of released plugins, so that commands with and without can overlap."""
    if released and not released.is_dir():
        raise LabError(f"TALOSTACK_LAB_PLUGINS names {released}, which is not a folder.")
    overrides = {path.name: path for path in released.glob("pulumi*")} if released else {}
    choice = repr([installed("pulumi"), installed("providers"), KUBERNETES.resolve(), sorted(overrides.values())])
    home = parent / f"pulumi-home-{hashlib.sha256(choice.encode()).hexdigest()[:8]}"
    parent.mkdir(parents=True, exist_ok=True)
    with (parent / "pulumi-home.lock").open("w") as turn:
        fcntl.flock(turn, fcntl.LOCK_EX)
        if not home.exists():
            _build(home, overrides)
    placed = {PROVIDER_PREFIX + name for name in (*BUILT_PROVIDERS, "talostack")}
    unplaced = any(name.startswith(PROVIDER_PREFIX) for name in overrides.keys() - placed)
    return Home(home, [home / "bin"] if overrides else [], unplaced)


def _build(home: Path, overrides: dict[str, Path]) -> None:
    draft = home.with_suffix(".draft")
    shutil.rmtree(draft, ignore_errors=True)
    for name, (version, binary) in _providers().items():
        folder = draft / "plugins" / f"resource-{name}-v{version}"
        folder.mkdir(parents=True)
        (folder / binary.name).symlink_to(overrides.get(binary.name, binary))
    if overrides:
        _bundle_cli(draft / "bin", overrides)
    # Shared, so that a selected stack stays selected when the plugins change.
    workspaces = home.parent / "pulumi-workspaces"
    workspaces.mkdir(exist_ok=True)
    (draft / "workspaces").symlink_to(workspaces)
    draft.rename(home)


def _providers() -> dict[str, tuple[str, Path]]:
    """Returns the provider plugins, each at the version that its SDK asks for."""
    from importlib import metadata  # Slow to import, and only a new home needs it.

    project = tomllib.loads((REPOSITORY / "pyproject.toml").read_text())["project"]
    providers = {"talostack": (project["version"], VENV / "bin" / f"{PROVIDER_PREFIX}talostack")}
    for name in BUILT_PROVIDERS:
        providers[name] = (
            metadata.version(f"pulumi-{name}"),
            installed("providers") / f"{PROVIDER_PREFIX}{name}",
        )
    if KUBERNETES.exists():
        providers["kubernetes"] = (KUBERNETES_VERSION, KUBERNETES.resolve() / f"{PROVIDER_PREFIX}kubernetes")
    return providers


def _bundle_cli(folder: Path, overrides: dict[str, Path]) -> None:
    """The CLI looks for language hosts beside its own file, and sees through a symbolic link."""
    folder.mkdir()
    binaries = {path.name: path for path in (installed("pulumi") / "bin").iterdir()} | overrides
    cli = binaries.pop("pulumi").resolve()
    try:
        (folder / "pulumi").hardlink_to(cli)
    except OSError:
        shutil.copy(cli, folder / "pulumi")
    for name, binary in binaries.items():
        (folder / name).symlink_to(binary)
