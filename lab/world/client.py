"""Talks to the world daemon of a running lab."""

import json
import os
import socket
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import asdict
from pathlib import Path
from typing import cast

from lab.hardware import Drive

_PATIENCE = 180


class Refused(Exception):
    """The request names something that the lab does not have."""


def caller_namespace(run_dir: Path, caller: str) -> str:
    """The path, for `nsenter --net=`, of one of `addresses.CALLERS`, `network:NAME` or `node:NAME`."""
    return str(_ask(run_dir, "caller", name=caller))


def fault(run_dir: Path, node: str, kind: str) -> None:
    """Sets a fault. `node` is a name or a glob. A glob also covers later nodes, until it is cleared."""
    _ask(run_dir, "fault", pattern=node, kind=kind)


def machine(
    run_dir: Path,
    name: str,
    address: str,
    version: str,
    disks: Sequence[Drive],
    architecture: str,
    *,
    secure_boot: bool,
    ipv6: str | None,
) -> None:
    """Racks a bare-metal node in maintenance mode, in place of any that is at the address."""
    hardware = {"disks": [asdict(disk) for disk in disks], "architecture": architecture, "secure_boot": secure_boot}
    _ask(run_dir, "machine", name=name, address=address, version=version, ipv6=ipv6, **hardware)


def move_machine(run_dir: Path, name: str, address: str) -> None:
    _ask(run_dir, "move_machine", name=name, address=address)


def fingerprint(run_dir: Path, name: str) -> str | None:
    """Returns the fingerprint of the certificate that the node serves in maintenance mode."""
    return cast(str | None, _ask(run_dir, "fingerprint", name=name))


def tailnet_names(run_dir: Path) -> dict[str, str]:
    """The address of each of the tailnet's devices, online or not."""
    return cast(dict[str, str], _ask(run_dir, "tailnet_names"))


def forget_tailnet_name(run_dir: Path, name: str) -> None:
    """Removes the device that has the name, and renames the newest one that asked for it."""
    _ask(run_dir, "forget_tailnet_name", name=name)


def allow_workers_down(run_dir: Path, count: int, pools: Mapping[str, int]) -> None:
    """Tells the referee how many workers of one cluster may be down together. It starts at one."""
    _ask(run_dir, "allow_workers_down", count=count, pools=dict(pools))


def small_disk(run_dir: Path) -> str:
    """Where the lab's own processes find a file system that is small enough to fill."""
    return str(_ask(run_dir, "small_disk"))


def catch_up(run_dir: Path) -> None:
    """Returns once the network and the nodes have followed all that the cloud has finished doing."""
    _ask(run_dir, "catch_up")


def settle(run_dir: Path) -> None:
    """Says that the caller has finished, and returns once every verdict is in the journal.

    Never call it during a destroy: the referee would judge the half that it has seen.
    """
    if failures := _ask(run_dir, "settle"):
        raise RuntimeError(f"the lab itself failed: {failures}; see the logs in {run_dir}")


@contextmanager
def socket_path(run_dir: Path) -> Iterator[str]:
    """A short way to the control socket, since a socket's path is limited to 108 bytes."""
    folder = os.open(run_dir, os.O_PATH)
    try:
        yield f"/proc/self/fd/{folder}/world.sock"
    finally:
        os.close(folder)


def _ask(run_dir: Path, request: str, **arguments: object) -> object:
    with socket.socket(socket.AF_UNIX) as connection, socket_path(run_dir) as path:
        connection.settimeout(_PATIENCE)
        connection.connect(path)
        connection.sendall(json.dumps({"request": request, "arguments": arguments}).encode() + b"\n")
        with connection.makefile() as replies:
            line = replies.readline()
    if not line:
        raise RuntimeError(f"the lab failed at {request!r}; see the logs in {run_dir}")
    reply = json.loads(line)
    if "refused" in reply:
        raise Refused(reply["refused"])
    return reply["result"]
