"""A cloud, a network and Talos nodes on this machine. Its state is in $TALOSTACK_LAB_STATE, or .lab."""

import argparse
import os
import signal
import sys
import time
from typing import NoReturn

from lab import control, environment
from lab.errors import LabError
from lab.hardware import Drive
from lab.paths import State
from lab.profiles.catalog import PLAIN, PROFILES
from lab.world.client import Refused

EXEC_HELP = """run a command inside the lab, with its tools and credentials; $TALOSTACK_LAB_CALLER says from
where: default, outsider, proxied, tailnet, network:NAME or node:NAME"""


def parser() -> argparse.ArgumentParser:
    top = argparse.ArgumentParser(prog="lab/run", description=__doc__)
    actions = top.add_subparsers(dest="action", required=True)
    starter = actions.add_parser("start", help="start an empty cloud").add_mutually_exclusive_group()
    starter.add_argument("--no-cloud", action="store_true", help="leave OpenStack out, for bare metal and pods")
    starter.add_argument("--profile", choices=PROFILES, default=PLAIN, help="behave as that cloud says it does")
    actions.add_parser("stop", help="stop it; the next start discards everything in it")
    actions.add_parser("exec", help=EXEC_HELP).add_argument("command", nargs=argparse.REMAINDER)
    actions.add_parser("journal", help="print what the nodes lived through, as JSON lines")
    fault = actions.add_parser("fault", help="make a node fail")
    fault.add_argument("node")
    fault.add_argument("kind", help="such as power-off, power-on, upgrade-rolls-back or clear")
    machine = actions.add_parser("machine", help="rack a bare-metal node in maintenance mode")
    for name in ("name", "address", "version"):
        machine.add_argument(name)
    machine.add_argument("--disk", action="append", default=[], help="such as nvme0n1; by default it has only sda")
    machine.add_argument("--architecture", choices=["amd64", "arm64"], default="amd64")
    machine.add_argument("--ipv6", metavar="ADDRESS", help="a second address, in 2001:db8:2::/64")
    machine.add_argument("--secure-boot", action="store_true", help="its firmware starts only what is signed")
    return top


def start(state: State, profile: str, *, cloud: bool) -> None:
    began = time.monotonic()
    control.start(state, cloud=cloud, profile=profile)
    print(f"The lab is ready, after {time.monotonic() - began:.0f} s.")


def execute(state: State, command: list[str]) -> NoReturn:
    command = command[1:] if command[:1] == ["--"] else command
    if not command:
        raise LabError("exec needs a command.")
    caller = os.environ.get("TALOSTACK_LAB_CALLER") or "default"
    argv = control.command_line(state, caller, command)
    # Python ignores these two, and the command would inherit that.
    for number in (signal.SIGPIPE, signal.SIGXFSZ):
        signal.signal(number, signal.SIG_DFL)
    os.execvpe(argv[0], argv, environment.for_caller(state, caller))


def print_journal(state: State) -> None:
    if not state.journal.exists():
        raise LabError(f"No lab has run in {state.root}.")
    signal.signal(signal.SIGPIPE, signal.SIG_DFL)
    sys.stdout.write(state.journal.read_text())


def rack(state: State, arguments: argparse.Namespace) -> None:
    names = [name.removeprefix("/dev/") for name in arguments.disk]
    disks = [Drive(name, transport="nvme" if name.startswith("nvme") else "sata") for name in names]
    control.machine(
        state,
        arguments.name,
        arguments.address,
        arguments.version,
        disks,
        arguments.architecture,
        secure_boot=arguments.secure_boot,
        ipv6=arguments.ipv6,
    )


def main() -> None:
    arguments = parser().parse_args()
    state = State.from_environment()
    try:
        match arguments.action:
            case "start":
                start(state, arguments.profile, cloud=not arguments.no_cloud)
            case "stop":
                control.stop(state)
            case "exec":
                execute(state, arguments.command)
            case "journal":
                print_journal(state)
            case "fault":
                control.fault(state, arguments.node, arguments.kind)
            case "machine":
                rack(state, arguments)
    except (LabError, Refused) as error:
        sys.exit(str(error))
    except KeyboardInterrupt:
        sys.exit(128 + signal.SIGINT)
