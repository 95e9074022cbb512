import sys
from pathlib import Path

from lab.errors import LabError
from lab.install import conda, node, pulumi, python, seed
from lab.paths import INSTALLED, VENV


def link(path: Path, target: Path | None) -> None:
    """Replaces the link in one step, because a running lab may be using it."""
    if target is None:
        path.unlink(missing_ok=True)
    elif not path.is_symlink() or path.readlink() != target:
        path.parent.mkdir(exist_ok=True)
        draft = path.with_suffix(".draft")
        draft.unlink(missing_ok=True)
        draft.symlink_to(target)
        draft.replace(path)


def install() -> None:
    python.project()
    cluster_tools = conda.cluster_tools()
    link(INSTALLED / "cluster-tools", cluster_tools)
    link(VENV / "bin/talosctl", cluster_tools / "bin/talosctl")
    link(INSTALLED / "cloud", python.cloud())
    # Before the long builds, so that a machine that forbids namespaces finds out early.
    link(INSTALLED / "seed", seed.cloud_seed())
    runtime = node.runtime()
    link(INSTALLED / "node", runtime)
    link(INSTALLED / "node-modules", node.modules(runtime))
    link(INSTALLED / "pulumi", pulumi.cli())
    link(INSTALLED / "providers", pulumi.providers())


if __name__ == "__main__":
    try:
        install()
    except LabError as error:
        sys.exit(str(error))
