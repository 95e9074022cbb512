"""Getting an image's kernel arguments past GRUB.

Unless `grubUseUKICmdline` is set, as it is from the contract 1.12, an installer gives GRUB only Talos's defaults and
the active config's `extraKernelArgs`. So a config carries the arguments for the time of an installation, with a mark
that tells them from the user's own.
"""

import copy
import re
from collections.abc import Sequence
from typing import Any

from talostack.machineconfig import machine
from talostack.machineconfig.diff import Change
from talostack.machineconfig.machine import Config
from talostack.spec import versions
from talostack.spec.documents import dig

_EXTRA, _FROM_IMAGE = "extraKernelArgs", "grubUseUKICmdline"
# How many of the first `extraKernelArgs` are ours, or the name of the setting that is.
_MARK = "talostack.io/for-installer"
MARK_PATH = f"machine.nodeAnnotations.{_MARK}"


def come_from_image(config: Config) -> bool:
    return _install(config).get(_FROM_IMAGE) in (True, "true")


def added(config: Config, arguments: Sequence[str], upgraded_from: str | None) -> Config:
    """`config` has none of ours yet. A first installation is upgraded from no version."""
    install = _install(config)
    own = install.get(_EXTRA) or []
    ours = [each for each in arguments if each not in own]
    if not ours or come_from_image(config):
        return config
    # This way comes first, as the other drops what an installer carries over, such as net.ifnames=0.
    if upgraded_from is None or versions.upgrade_passes_kernel_args(upgraded_from):
        return _with(config, install | {_EXTRA: [*ours, *own]}, str(len(ours)))
    # An installer refuses the two settings together.
    return config if own or _FROM_IMAGE in install else _with(config, install | {_FROM_IMAGE: True}, _FROM_IMAGE)


def removed(config: Config) -> Config:
    """As it was before `added`."""
    if (mark := _mark(config)) is None:
        return config
    install = dict(_install(config))
    if mark == _FROM_IMAGE:
        install.pop(_FROM_IMAGE, None)
    elif mark.isdecimal() and (own := (install.pop(_EXTRA, None) or [])[int(mark) :]):
        install[_EXTRA] = own
    return _with(config, install, None)


def removal(config: Config) -> tuple[Change, ...]:
    """The mark stands for the arguments, which may be secret."""
    return () if (mark := _mark(config)) is None else (Change(MARK_PATH, mark, None),)


def missing(arguments: Sequence[str], config: Config, command_line: str) -> list[str]:
    """The names of those that a kernel lacks. A leading dash, here or in the config, takes an argument away."""
    every = [*arguments, *(_install(config).get(_EXTRA) or [])]
    taken_away = {_name(each)[1:] for each in every if each.startswith("-")}
    found = set(map(_plain, command_line.split()))
    absent = (each for each in arguments if not each.startswith("-") and _plain(each) not in found)
    return sorted(set(map(_name, absent)) - taken_away)


def _name(argument: str) -> str:
    return argument.partition("=")[0]


def _plain(argument: str) -> str:
    """GRUB quotes in its own way, and Talos writes `a=` as `a`."""
    return re.sub(r"""["'\\]""", "", argument).rstrip("=")


def _install(config: Config) -> dict[str, Any]:
    return dig(machine.main(config), "machine", "install") or {}


def _mark(config: Config) -> str | None:
    found: str | None = dig(machine.main(config), "machine", "nodeAnnotations", _MARK)
    return found


def _with(config: Config, install: dict[str, Any], mark: str | None) -> Config:
    config = machine.with_annotation(config, _MARK, mark)
    machine.main(config)["machine"]["install"] = copy.deepcopy(install)
    return config
