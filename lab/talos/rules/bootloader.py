"""Which kernel arguments an installer leaves on the disk, and what the kernel then shows."""

from dataclasses import replace

from lab.hardware import BootImage
from lab.talos.config import MachineConfig
from lab.talos.rules.versions import minor

_DEFAULTS = ("console=tty0", "init_on_alloc=1", "slab_nomerge", "pti=on")


def installed(image: BootImage, config: MachineConfig, *, secure_boot: bool) -> BootImage:
    """`config` is the active one. With Secure Boot the bootloader is systemd-boot, and otherwise GRUB."""
    if secure_boot or (minor(image.version) >= 12 and config.get("machine.install.grubUseUKICmdline")):
        return image
    return replace(image, kernel_args=tuple(map(str, config.get("machine.install.extraKernelArgs") or ())))


def command_line(image: BootImage, platform: str) -> str:
    """An argument with a leading dash takes others away, and a console replaces the default one."""
    has_console = any(each.startswith("console=") for each in image.kernel_args)
    line = [f"talos.platform={platform}", *_DEFAULTS[has_console:]]
    for argument in (each.removesuffix("=") if each.count("=") == 1 else each for each in image.kernel_args):
        if argument.startswith("-"):
            line = [each for each in line if argument[1:] not in (each, each.partition("=")[0])]
        else:
            line.append(argument)
    return " ".join(line)
