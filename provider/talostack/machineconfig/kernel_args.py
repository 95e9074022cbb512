"""Gets kernel arguments through an installation on a node that boots with GRUB.

Unless `grubUseUKICmdline` is set, as it is from contract 1.12, the installer gives GRUB only Talos's defaults and the
active config's `extraKernelArgs`. So Talostack adds the image's arguments to the config for the time of an
installation, with an annotation that tells them from the user's own.
"""

import re
from collections.abc import Sequence

from talostack.machineconfig.config import MachineConfig
from talostack.machineconfig.diff import Change
from talostack.spec.layouts import v1_14

EXTRA, _FROM_IMAGE = "machine.install.extraKernelArgs", "machine.install.grubUseUKICmdline"
# The annotation holds how many of the first `extraKernelArgs` are Talostack's, or an earlier release's value below.
_MARK, _SET_FROM_IMAGE = "talostack.io/for-installer", "grubUseUKICmdline"


def come_from_image(config: MachineConfig) -> bool:
    return config.is_on(_FROM_IMAGE) or bool(config.of_kind(v1_14.INSTALL))


def added(config: MachineConfig, arguments: Sequence[str]) -> MachineConfig:
    """Adds the arguments to a config that has none of Talostack's."""
    own = _extra(config)
    ours = [each for each in arguments if each not in own]
    if not ours or come_from_image(config):
        return config
    # Setting grubUseUKICmdline instead would drop what an installer carries over, such as net.ifnames=0.
    return config.with_values({EXTRA: [*ours, *own]}).with_annotation(_MARK, str(len(ours)))


def removed(config: MachineConfig) -> MachineConfig:
    """Returns the config as it was before `added`."""
    if (mark := config.annotations.get(_MARK)) is None:
        return config
    if mark == _SET_FROM_IMAGE:
        config = config.with_values({_FROM_IMAGE: None})
    elif mark.isdecimal():
        config = config.with_values({EXTRA: _extra(config)[int(mark) :] or None})
    return config.with_annotation(_MARK, None)


def removal(config: MachineConfig) -> tuple[Change, ...]:
    """Returns the change that `removed` makes. It names only the annotation, as the arguments may be secret."""
    mark = config.annotations.get(_MARK)
    return () if mark is None else (Change(f"machine.nodeAnnotations.{_MARK}", mark, None),)


def for_installer(running: MachineConfig, config: MachineConfig) -> MachineConfig | None:
    """Returns the running config with any new `extraKernelArgs`, as an installer reads no staged config."""
    if _extra(running) == _extra(config):
        return None
    # The second setting excludes the first, and only a Talos that has it already is sure to know it.
    paths = [EXTRA] if running.get(_FROM_IMAGE) is None else [EXTRA, _FROM_IMAGE]
    return running.taking(config, *paths)


def missing(arguments: Sequence[str], config: MachineConfig, command_line: str) -> list[str]:
    """Returns the names of the arguments that a kernel lacks. `-name`, here or in the config, removes an argument."""
    taken_away = {_name(each)[1:] for each in (*arguments, *_extra(config)) if each.startswith("-")}
    found = set(map(_normalised, command_line.split()))
    absent = (each for each in arguments if not each.startswith("-") and _normalised(each) not in found)
    return sorted(set(map(_name, absent)) - taken_away)


def _extra(config: MachineConfig) -> list[str]:
    return config.get(EXTRA) or []


def _name(argument: str) -> str:
    return argument.partition("=")[0]


def _normalised(argument: str) -> str:
    """Drops what may differ on a command line: GRUB quotes in its own way, and Talos writes `a=` as `a`."""
    return re.sub(r"""["'\\]""", "", argument).rstrip("=")
