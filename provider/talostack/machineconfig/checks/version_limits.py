"""Finds values that talosctl accepts, and that the pool's own Talos refuses or cannot start with."""

import re
from collections.abc import Iterator

from talostack.machineconfig import partitions
from talostack.machineconfig.checks.flaws import Flaw
from talostack.machineconfig.config import MachineConfig
from talostack.spec import versions

_ETCD_IMAGE, _ETCD_FLAGS = ("cluster", "etcd", "image"), ("cluster", "etcd", "extraArgs")
_OLDEST_TLS = "cluster.apiServer.extraArgs.tls-min-version"
_VOLUMES = (("VolumeConfig",),)


def flaws(config: MachineConfig, talos: str, *, in_container: bool) -> Iterator[Flaw]:
    series = versions.series(talos)
    if series < (1, 13):
        yield from _repeated_flags(config, talos)
    if series < (1, 14):
        for name in partitions.configured(config):
            fix = "Use Talos v1.14.0 or later, or give the patch only to the pools that do"
            yield Flaw(f"Talos {talos} takes no VolumeConfig for {name}", fix, _VOLUMES)
        return
    for name in partitions.requested(config) if in_container else ():
        cause = f"{name} cannot have a partition in a pod, and Talos would refuse every later config"
        yield Flaw(cause, "Give the patch only to the pools of machines or servers", _VOLUMES)
    yield from () if config.is_worker else _etcd_flaws(config, talos)
    if not config.is_worker and config.get(_OLDEST_TLS) is not None:
        cause = (
            f"Talos {talos} sets tls-min-version itself, and with {config.path_of(_OLDEST_TLS)} no API server starts"
        )
        yield Flaw(cause, "Remove it: that Talos allows only TLS 1.3", (tuple(_OLDEST_TLS.split(".")),))


def _repeated_flags(config: MachineConfig, talos: str) -> Iterator[Flaw]:
    for path in config.flatten():
        if match := re.fullmatch(r"((machine|cluster)\.\w+\.extraArgs)\.(.+)\[0\]", path):
            fix = "Give one value, or use Talos v1.13.0 or later"
            yield Flaw(
                f"Talos {talos} takes no list for {match[1]}.{match[3]}", fix, ((*match[1].split("."), match[3]),)
            )


def _etcd_flaws(config: MachineConfig, talos: str) -> Iterator[Flaw]:
    image = config.etcd_image
    tag = re.search(r":v?(\d+\.\d+)\.[^/:]*$", image.partition("@")[0]) if image else None
    if image and not tag:
        return
    etcd = versions.series(tag[1]) if tag else versions.etcd_of(talos)
    if etcd < (3, 6):
        cause = f"Talos {talos} starts etcd with flags that only etcd 3.6 and later know"
        yield Flaw(cause, "Move cluster.etcd.image to 3.6 in an update that keeps the Talos version", (_ETCD_IMAGE,))
    for flag in config.get(".".join(_ETCD_FLAGS)) or {} if etcd >= (3, 7) else ():
        if flag.startswith("experimental-"):
            cause = f"etcd {versions.format_series(etcd)} has no flag {flag}, and would not start"
            yield Flaw(cause, "Use the flag or the feature gate that replaced it", ((*_ETCD_FLAGS, flag),))
