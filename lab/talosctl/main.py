"""The stand-in's entry point. It imports a command's module only when that command runs."""

import importlib
import signal
import sys
from collections.abc import Sequence

from lab.talosctl import flags, real
from lab.talosctl.errors import Failure

_COMMANDS = {
    "apply-config": "calls.apply_config",
    "gen config": "offline.gen_config",
    "gen secrets": "offline.gen_secrets",
    "image pull": "calls.image_pull",
    "machineconfig patch": "offline.patch",
    "reboot": "calls.reboot",
    "reset": "calls.reset",
    "upgrade": "calls.upgrade",
    "upgrade-k8s": "upgrade_k8s.upgrade_k8s",
    "validate": "offline.validate",
    "version": "calls.version",
}


def main(version: str, arguments: Sequence[str]) -> None:
    # Python ignores these two, and the real talosctl would inherit that.
    for number in (signal.SIGPIPE, signal.SIGXFSZ):
        signal.signal(number, signal.SIG_DFL)
    try:
        if (line := flags.parse(version, arguments)) is None:
            real.become(arguments)
        module, _, function = _COMMANDS[line.command].partition(".")
        getattr(importlib.import_module(f"lab.talosctl.{module}"), function)(line)
    except Failure as failure:
        sys.exit(str(failure))
