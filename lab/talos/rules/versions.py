"""Which versions of Talos and Kubernetes go together."""

import re

from lab.talos.config import MachineConfig

# By Talos minor: the oldest and newest Kubernetes minor, and the oldest Talos minor to upgrade from.
_COMPATIBILITY = {
    9: (27, 32, 8), 10: (28, 33, 8), 11: (29, 34, 9), 12: (30, 35, 10), 13: (31, 36, 11), 14: (32, 37, 12),
}  # fmt: skip
_ETCD = {9: "3.5.21", 10: "3.5.21", 11: "3.6.5", 12: "3.6.11", 13: "3.6.12", 14: "3.7.1"}


def minor(version: str) -> int:
    return int(version.split(".")[1])


def image_version(image: str) -> str | None:
    """`v1.34.3` for `registry/kubelet:v1.34.3-slim@sha256:…`."""
    match = re.search(r":(v\d+\.\d+\.\d+)[^:/]*$", image.partition("@")[0])
    return match[1] if match else None


def kubernetes_version(image: str | None, talos: str) -> str:
    """What a component reports. Without an image in the config, Talos takes the newest that it supports."""
    return image_version(image or "") or f"v1.{_COMPATIBILITY[minor(talos)][1]}.0"


def etcd_version(talos: str) -> str:
    """The etcd that this Talos ships, and that the lab's members report."""
    return _ETCD[minor(talos)]


def kubernetes_problems(config: MachineConfig, talos: str) -> list[str]:
    """Nodes check the images' versions from 1.11 on. Older ones run whatever they are given."""
    if minor(talos) < 11:
        return []
    images = {"kubelet": config.get("machine.kubelet.image")}
    images |= {name: section.get("image") for name, section in config.static_pods.items()}
    if (proxy := config.document("KubeProxyConfig")).get("enabled", True):
        images["proxy"] = proxy.get("image")
    return [
        f"{name} image is not valid: {problem}"
        for name, image in images.items()
        if image and (problem := image_problem(image, talos))
    ]


def upgrade_problem(running: str, target: str) -> str | None:
    """The installer's own check."""
    if minor(target) not in _COMPATIBILITY:
        return f"upgrades to version {target[1:]} are not supported"
    if minor(running) < _COMPATIBILITY[minor(target)][2]:
        return f"host version {running[1:]} is too old to upgrade to Talos {target[1:]}"
    if minor(running) > minor(target) + 1:
        return f"host version {running[1:]} is too new to downgrade to Talos {target[1:]}"
    return None


def image_problem(image: str, talos: str) -> str | None:
    version = image_version(image)
    if version is None:
        return f'failed to parse Kubernetes version from image reference "{image}"'
    oldest, newest, _ = _COMPATIBILITY[minor(talos)]
    if oldest <= minor(version) <= newest:
        return None
    age = "old" if minor(version) < oldest else "new"
    return f"version of Kubernetes {version[1:]} is too {age} to be used with Talos {talos[1:]}"
