"""Kubernetes's images that a patch names by digest. A digest is of one version, so its tag cannot follow another."""

from collections.abc import Iterable, Iterator, Mapping

from talostack.machineconfig import machine
from talostack.machineconfig.flaws import Flaw, is_true
from talostack.machineconfig.machine import Config
from talostack.spec.documents import dig

PARTS = {"kubelet": machine.KUBELET, **machine.CONTROL_PLANE_PARTS}


def of(config: Config) -> dict[str, str]:
    """By part, of those that the node runs."""
    unused = [*machine.CONTROL_PLANE_PARTS] if machine.is_worker(config) else []
    unused += ["proxy"] * is_true(dig(machine.main(config), "cluster", "proxy", "disabled"))
    pinned = (name for name, part in PARTS.items() if name not in unused and machine.is_pinned(config, part))
    return {name: str(machine.image(config, PARTS[name])) for name in pinned}


def not_for(config: Config, kubernetes: str) -> list[str]:
    """The parts that are pinned to another version, or to none."""
    return [name for name in of(config) if machine.version_of(config, PARTS[name]) != kubernetes]


def others_at(config: Config, kubernetes: str) -> Config:
    """Moves the tags of those that are not pinned."""
    return moved(config, PARTS, kubernetes, of(config))


def moved(config: Config, names: Iterable[str], kubernetes: str, pins: Mapping[str, str]) -> Config:
    """With these parts at the version, for which `pins` are."""
    parts = {PARTS[name]: pins.get(name) for name in names}
    return machine.with_images(machine.with_versions(config, dict.fromkeys(parts, kubernetes)), parts)


def flaws(config: Config, kubernetes: str) -> Iterator[Flaw]:
    for name in not_for(config, kubernetes):
        keys = (*PARTS[name], "image")
        cause = f"{'.'.join(keys)} has a digest, but not the tag of kubernetes.version"
        yield Flaw(cause, f"Give the tag and the digest of v{kubernetes}, or no digest", (keys,))
