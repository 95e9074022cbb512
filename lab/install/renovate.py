"""Renovate and the Node that it needs, which only its test installs."""

from pathlib import Path

from lab.install import conda, node


def command(name: str) -> list[Path]:
    """Returns the command line of one of Renovate's programs."""
    runtime = conda.environment("node-24", "nodejs=24")
    return [runtime / "bin/node", node.modules(runtime, "renovate") / "node_modules/.bin" / name]
