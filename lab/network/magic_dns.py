"""The tailnet's names, as an /etc/hosts for the caller that is on it. Go and the C library both read that."""

import os
import re
from collections.abc import Mapping
from pathlib import Path

from lab.network.addresses import TAILNET_DOMAIN

_HOSTS, _SWITCH = Path("/etc/hosts"), Path("/etc/nsswitch.conf")


def replacements(run_dir: Path) -> dict[Path, Path]:
    """The file to mount over each of the system's."""
    return {path: _replacement(run_dir, path) for path in (_HOSTS, _SWITCH) if path.exists()}


def prepare(run_dir: Path) -> None:
    _replacement(run_dir, _HOSTS).touch()
    if _SWITCH.exists():
        # So that an unknown name is "no such host", not a name server that is away.
        others = re.sub(r"(?m)^hosts:.*$", "", _SWITCH.read_text())
        _replacement(run_dir, _SWITCH).write_text(f"{others}\nhosts: files\n")


def publish(run_dir: Path, addresses: Mapping[str, str]) -> None:
    lines = [
        "127.0.0.1 localhost",
        *(f"{address} {name}.{TAILNET_DOMAIN} {name}" for name, address in addresses.items()),
    ]
    # In place, as a mount follows the file and not its name, and padded, so that no reader finds it cut short.
    with _replacement(run_dir, _HOSTS).open("r+") as hosts:
        hosts.write("".join(f"{line}\n" for line in lines).ljust(os.fstat(hosts.fileno()).st_size, "\n"))


def _replacement(run_dir: Path, path: Path) -> Path:
    return run_dir / f"tailnet-{path.name}"
