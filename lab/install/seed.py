"""The databases of a freshly set up cloud, from which every start is a warm one."""

import tempfile
from pathlib import Path

from lab import isolation
from lab.errors import LabError
from lab.install import cache
from lab.paths import LAB, PYTHON, REPOSITORY


def _build(folder: Path) -> None:
    try:
        cache.run(*isolation.isolated(["true"]))
    except LabError as error:
        raise LabError(f"{error}\n{isolation.ADVICE}") from None
    with tempfile.TemporaryDirectory(dir=folder.parent) as scratch:
        argv = isolation.isolated([str(PYTHON), "-m", "lab.cloud.seed", scratch, str(folder)])
        cache.run(*argv, env={"PYTHONPATH": str(REPOSITORY)})


def cloud_seed() -> Path:
    sources = [LAB / "addresses.py", LAB / "cloud/requirements.txt", *sorted(LAB.glob("cloud/**/*.py"))]
    return cache.entry("seed", sources, _build)
