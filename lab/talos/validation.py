"""Checks a config as a node does: the real talosctl, then what only the node knows."""

import asyncio
from subprocess import PIPE

import yaml

from lab.talos.config import MachineConfig
from lab.talos.rules.dialect import parse_problem
from lab.talos.rules.versions import kubernetes_problems

# The warnings about each. A node validates the same config at every boot.
_ACCEPTED: dict[tuple[bytes, str], list[str]] = {}


class InvalidConfig(Exception):
    pass


async def _validate(data: bytes, mode: str) -> list[str]:
    if (data, mode) in _ACCEPTED:
        return _ACCEPTED[data, mode]
    talosctl = await asyncio.create_subprocess_exec(
        "talosctl", "validate", "--mode", mode, "--config", "/dev/stdin", stdin=PIPE, stdout=PIPE, stderr=PIPE
    )
    verdict, errors = await talosctl.communicate(data)
    if talosctl.returncode:
        raise InvalidConfig(errors.decode(errors="replace").strip())
    return _ACCEPTED.setdefault((data, mode), verdict.decode().splitlines()[:-1])


async def load_config(data: bytes, talos: str, mode: str) -> tuple[MachineConfig, list[str]]:
    """The config and its warnings. The mode is `cloud`, `container`, or `metal` where Talos has yet to be installed."""
    warnings = await _validate(data, mode)
    try:
        config = MachineConfig.parse(data.decode())
    except (UnicodeDecodeError, yaml.YAMLError) as error:
        raise InvalidConfig(f"decode error: {error}") from error
    if problem := parse_problem(config, talos):
        raise InvalidConfig(problem)
    if problems := kubernetes_problems(config, talos):
        count = "1 error" if len(problems) == 1 else f"{len(problems)} errors"
        raise InvalidConfig(f"{count} occurred:\n" + "".join(f"\t* {problem}\n" for problem in problems))
    return config, warnings
