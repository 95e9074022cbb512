"""Programs from conda-forge."""

import shutil
from pathlib import Path

from lab.install import cache
from lab.paths import PYTHON, REPOSITORY


def environment(name: str, *specs: str) -> Path:
    def create(prefix: Path) -> None:
        packages = prefix.parent / "conda"
        if shutil.which("micromamba"):
            options = ["--yes", "--quiet", "--override-channels", "--channel=conda-forge"]
            cache.run("micromamba", "create", *options, "--root-prefix", packages, "--prefix", prefix, *specs)
        else:
            module = "lab.install.without_micromamba"
            cache.run(PYTHON, "-m", module, packages, prefix, *specs, env={"PYTHONPATH": str(REPOSITORY)})

    return cache.entry(name, specs, create)


def cluster_tools() -> Path:
    return environment(
        "cluster-tools",
        "talosctl=1.12.6",
        "etcd=3.4.16",
        "kubernetes-server=1.34.3",
        "kubernetes-client=1.34.3",
    )
