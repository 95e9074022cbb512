"""Programs that only a few tests need, and fetch when they first run."""

import shutil
from pathlib import Path

from lab.errors import LabError
from lab.install import cache, conda


def postgresql() -> Path:
    """The folder of its programs."""
    return conda.environment("postgresql", "postgresql=17") / "bin"


def age() -> Path:
    """The folder of its programs."""
    return conda.environment("age", "age=1") / "bin"


def seaweedfs() -> Path:
    return conda.environment("seaweedfs", "seaweedfs") / "bin/weed"


def tofu() -> Path:
    return conda.environment("opentofu", "opentofu=1.11.5") / "bin/tofu"


def promtool() -> Path:
    """conda-forge's Prometheus comes without it, so it is the one on PATH, or the distribution's."""
    if own := shutil.which("promtool"):
        return Path(own)
    if not shutil.which("apt-get"):
        raise LabError("This test needs promtool, which comes with Prometheus. Put it on PATH.")
    return cache.entry("promtool", ["apt"], _unpack_promtool) / "usr/bin/promtool"


def _unpack_promtool(folder: Path) -> None:
    """With package lists of its own, so that it needs no root and changes nothing on the machine."""
    work = folder / "apt"
    (work / "partial").mkdir(parents=True)
    own = ["-o", f"Dir::State::Lists={work}", "-o", f"Dir::Cache={work}", "-o", "APT::Sandbox::User=root"]
    cache.run("apt-get", *own, "-qq", "update")
    # Older releases have it in the server's package.
    package = "promtool" if cache.run("apt-cache", *own, "search", "--names-only", "^promtool$") else "prometheus"
    cache.run("apt-get", *own, "-qq", "download", package, cwd=work)
    cache.run("dpkg-deb", "--extract", next(work.glob("*.deb")), folder)
    shutil.rmtree(work)
