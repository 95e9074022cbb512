"""The commands that call a node. The real talosctl makes the call, once the newer one's rules have been applied."""

import os
import sys
from typing import NoReturn

from lab.talosctl import real
from lab.talosctl.errors import Failure, NotSimulated
from lab.talosctl.flags import Line

_DRAIN_FLAGS = ("drain", "drain-timeout", "progress")


def version(line: Line) -> None:
    if not line.is_on("json"):
        print("Client:\n" + (f"Talos {line.version}" if line.is_on("short") else f"\tTag:         {line.version}"))
        if line.is_on("client"):
            return
    printed = real.run(*line.written(("talosconfig", "cert-fingerprint")), *talosconfig(line))
    print(printed[max(printed.find("Server:"), 0) :], end="")


def apply_config(line: Line) -> NoReturn:
    modes = ["auto", "no-reboot", *(["reboot"] if line.minor < 14 else []), "staged", "try"]
    if (mode := line.text("mode", "auto")) not in modes:
        raise Failure(f'invalid argument "{mode}" for "-m, --mode" flag: possible options are: {", ".join(modes)}')
    if line.every("config-patch"):
        raise NotSimulated("apply-config --config-patch")
    real.become(line.written())


def reset(line: Line) -> NoReturn:
    real.become(line.written())


def reboot(line: Line) -> NoReturn:
    if line.is_on("drain"):
        raise NotSimulated("reboot --drain")
    real.become(line.written(_DRAIN_FLAGS))


def image_pull(line: Line) -> NoReturn:
    if line.text("namespace") == "inmem":
        raise NotSimulated("the namespace inmem")
    # Both versions build a second client when the node lacks the new image service. The lab's nodes all do.
    talosconfig(line)
    real.become(line.written())


def upgrade(line: Line) -> NoReturn:
    for name in ("force", "insecure", "preserve", "stage"):
        if line.every(name):
            reason = "legacy flag for MachineService.Upgrade fallback, to be removed in Talos 1.18"
            print(f"Flag --{name} has been deprecated, {reason}", file=sys.stderr)
    # --drain forces the wait, although the legacy call never drains. That call also ignores --no-reboot.
    waits = line.is_on("wait", True) or line.is_on("debug") or line.is_on("drain", True)
    if waits and line.is_on("insecure"):
        raise Failure("cannot use --wait and --insecure together")
    if line.minor == 13:
        talosconfig(line)
    if line.is_on("legacy"):
        warning = "Forcing use of legacy upgrade method. This flag is deprecated and will be removed in Talos 1.18."
        print(f"WARNING: {warning}", file=sys.stderr)
    else:
        _require_older_nodes(line)
        print("New upgrade API is not available, falling back to legacy", file=sys.stderr)
    if not line.every("image"):
        raise NotSimulated("an upgrade without --image")
    real.become([*line.written((*_DRAIN_FLAGS, "legacy", "namespace", "no-reboot", "wait")), f"--wait={waits}"])


def _require_older_nodes(line: Line) -> None:
    nodes = [f"--nodes={each}" for each in line.every("nodes")]
    try:
        printed = real.run("version", *nodes, *line.target, *talosconfig(line))
    except Failure as error:
        raise Failure(f"error checking Talos version compatibility: {error}") from None
    if all(int(tag.split(".")[1]) >= 13 for tag in server_versions(printed)):
        raise NotSimulated("the lifecycle calls, which upgrade a node from 1.13 on unless --legacy is given")


def server_versions(printed: str) -> list[str]:
    """The nodes' versions in the output of `talosctl version`."""
    rows = [row.split() for row in printed.partition("Server:")[2].splitlines()]
    return [row[1] for row in rows if row[:1] == ["Tag:"]]


def talosconfig(line: Line) -> list[str | bytes]:
    """Opens the talosconfig, as each new client does, and returns it as arguments. A pipe is empty afterwards."""
    if not (path := line.text("talosconfig") or os.environ.get("TALOSCONFIG")):
        return []
    if not (content := real.read(path)):
        raise Failure(f'failed to open config file "{path}": EOF')
    return ["--talosconfig", content]
