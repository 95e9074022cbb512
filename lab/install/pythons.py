"""Each supported Python, and the packages that pip would fetch for it, since the lab reaches no index."""

import tomllib
from pathlib import Path

from lab.install import cache, conda
from lab.install.python import REQUIREMENTS, UV
from lab.paths import PYTHON, REPOSITORY


def interpreter(version: str) -> Path:
    return conda.environment("python", f"python={version}") / "bin/python3"


def _needs() -> list[str]:
    """What the project declares, and what builds an SDK that `pulumi package add` wrote."""
    declared = tomllib.loads((REPOSITORY / "pyproject.toml").read_text())
    return [*declared["project"]["dependencies"], *declared["build-system"]["requires"], "pip", "setuptools"]


def wheels(version: str) -> Path:
    def download(folder: Path) -> None:
        pip = [PYTHON, "-m", "pip", "--python", interpreter(version), "download", "--quiet"]
        cache.run(*map(str, pip), "--constraint", REQUIREMENTS, "--dest", folder, *_needs())

    return cache.entry("wheels", [version, REQUIREMENTS, *_needs()], download)


def with_dependencies(version: str) -> Path:
    """The Python of an environment that has those packages, but not Talostack."""
    source = wheels(version)

    def create(folder: Path) -> None:
        cache.run(interpreter(version), "-m", "venv", "--without-pip", folder)
        offline = ["--quiet", "--no-index", "--find-links", str(source), "--compile-bytecode"]
        cache.run(UV, "pip", "install", *offline, "--python", folder / "bin/python", *_needs())

    return cache.entry("dependencies", [str(source)], create) / "bin/python3"
