"""The project's virtual environment, and the one that the OpenStack services run in."""

import shutil
import sys
from pathlib import Path

from lab.install import cache, conda
from lab.paths import LAB, PYTHON, REPOSITORY, TESTS, VENV

REQUIREMENTS = TESTS / "requirements.txt"
MEMFD = LAB / "install/memfd.py"
UV = VENV / "bin/uv"


def _install(python: Path, *arguments: str | Path) -> None:
    # As pip does. Where PYTHONDONTWRITEBYTECODE is set, every process would compile its imports again.
    cache.run(UV, "pip", "install", "--quiet", "--system-certs", "--compile-bytecode", "--python", python, *arguments)


def _optimised() -> Path:
    """Built with profile-guided optimisation, which the Python at hand may not be. It saves a fifth of the time."""
    return conda.environment("python", "python=3.11") / "bin/python"


def project() -> None:
    # An editable install names its clone, and only the package folders that exist at the time.
    packages = sorted(str(path) for path in REPOSITORY.glob("sdk/python/*/__init__.py"))
    wanted = cache.digest([REQUIREMENTS, MEMFD, REPOSITORY / "pyproject.toml", str(REPOSITORY), *packages])
    stamp = VENV / "installed.digest"
    if stamp.exists() and stamp.read_text() == wanted:
        return
    print(f"Installing the project in {VENV}", flush=True)
    if not (VENV / "bin/pip").exists() and not UV.exists():
        # Without micromamba, it takes this environment to install anything from conda-forge.
        cache.run(_optimised() if shutil.which("micromamba") else sys.executable, "-m", "venv", VENV)
    if not UV.exists():
        cache.run(PYTHON, "-m", "pip", "install", "--quiet", "--constraint", REQUIREMENTS, "uv")
    _install(PYTHON, "--requirement", REQUIREMENTS)
    _install(PYTHON, "--no-deps", "--no-build-isolation", "--reinstall", "--editable", REPOSITORY)
    (packages_folder,) = VENV.glob("lib/python*/site-packages")
    shutil.copy(MEMFD, packages_folder / "lab_memfd.py")
    (packages_folder / "lab_memfd.pth").write_text("import lab_memfd\n")
    stamp.write_text(wanted)


def cloud() -> Path:
    requirements = LAB / "cloud/requirements.txt"
    interpreter = _optimised()

    def create(folder: Path) -> None:
        cache.run(interpreter, "-m", "venv", "--without-pip", folder)
        _install(folder / "bin/python", "--requirement", requirements)

    return cache.entry("cloud", [requirements, str(interpreter)], create)
