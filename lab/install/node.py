"""Node, and the modules that a TypeScript program needs."""

import os
import shutil
from pathlib import Path

from lab.install import cache, conda
from lab.paths import LAB

OLDEST_NODE = 20


def runtime() -> Path | None:
    """None if the Node on PATH will do."""
    if shutil.which("node") and shutil.which("npm"):
        major, *_ = cache.run("node", "--version").removeprefix("v").split(".")
        if int(major) >= OLDEST_NODE:
            return None
    return conda.environment("node", "nodejs=22")


def modules(own_runtime: Path | None, project: str = "node") -> Path:
    """Installs the locked modules of a folder in lab/tools."""
    manifests = [LAB / "tools" / project / name for name in ("package.json", "package-lock.json")]

    def install(folder: Path) -> None:
        folder.mkdir()
        for manifest in manifests:
            shutil.copy(manifest, folder)
        path = {"PATH": f"{own_runtime / 'bin'}{os.pathsep}{os.environ['PATH']}"} if own_runtime else {}
        options = [
            "--ignore-scripts",
            "--include=dev",
            "--no-audit",
            "--no-fund",
            "--no-update-notifier",
            "--loglevel=error",
        ]
        cache.run("npm", "ci", *options, cwd=folder, env=path)

    return cache.entry(f"{project}-modules", manifests, install)
