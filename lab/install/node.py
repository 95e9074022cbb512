"""Node, and the modules that a TypeScript program needs."""

import os
import shutil
from pathlib import Path

from lab.install import cache, conda
from lab.paths import LAB

MANIFESTS = [LAB / "tools/node/package.json", LAB / "tools/node/package-lock.json"]
OLDEST_NODE = 20


def runtime() -> Path | None:
    """None if the Node on PATH will do."""
    if shutil.which("node") and shutil.which("npm"):
        major, *_ = cache.run("node", "--version").removeprefix("v").split(".")
        if int(major) >= OLDEST_NODE:
            return None
    return conda.environment("node", "nodejs=22")


def modules(own_runtime: Path | None) -> Path:
    def install(folder: Path) -> None:
        folder.mkdir()
        for manifest in MANIFESTS:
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

    return cache.entry("node-modules", MANIFESTS, install)
