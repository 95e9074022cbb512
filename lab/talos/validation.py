"""Checks a config as a node does: as the talosctl of its version does, and then what only the node knows."""

import asyncio
from subprocess import PIPE

import yaml

from lab.talos.config import MachineConfig
from lab.talos.rules.dialect import parse_problem
from lab.talos.rules.versions import kubernetes_problems, minor
from lab.talosctl.config.validation import validate
from lab.talosctl.errors import Failure, listed

# The warnings about each. A node validates the same config at every boot.
_ACCEPTED: dict[tuple[bytes, int, str], list[str]] = {}


class InvalidConfig(Exception):
    pass


async def _validate(data: bytes, talos: str, mode: str) -> list[str]:
    known = max(minor(talos), 12)
    if (data, known, mode) not in _ACCEPTED:
        try:
            warnings = await (asyncio.to_thread(validate, data, known, mode) if known > 12 else _ask(data, mode))
        except Failure as error:
            raise InvalidConfig(str(error).strip()) from None
        _ACCEPTED[data, known, mode] = warnings
    return _ACCEPTED[data, known, mode]


async def _ask(data: bytes, mode: str) -> list[str]:
    talosctl = await asyncio.create_subprocess_exec(
        "talosctl", "validate", "--mode", mode, "--config", "/dev/stdin", stdin=PIPE, stdout=PIPE, stderr=PIPE
    )
    verdict, errors = await talosctl.communicate(data)
    if talosctl.returncode:
        raise Failure(errors.decode(errors="replace"))
    return verdict.decode().splitlines()[:-1]


async def load_config(data: bytes, talos: str, mode: str) -> tuple[MachineConfig, list[str]]:
    """The config and its warnings. The mode is `cloud`, `container`, or `metal` where Talos has yet to be installed."""
    warnings = await _validate(data, talos, mode)
    try:
        config = MachineConfig.parse(data.decode())
    except (UnicodeDecodeError, yaml.YAMLError) as error:
        raise InvalidConfig(f"decode error: {error}") from error
    if problem := parse_problem(config, talos):
        raise InvalidConfig(problem)
    if problems := kubernetes_problems(config, talos):
        raise InvalidConfig(listed(problems))
    return config, warnings
