"""The Talos releases and official extensions that the factory offers."""

import hashlib

LAST_PATCH = {"1.9": 6, "1.10": 9, "1.11": 6, "1.12": 11, "1.13": 9, "1.14": 1}
VERSIONS = [f"v{minor}.{patch}" for minor, last in LAST_PATCH.items() for patch in range(last + 1)]

EXTENSIONS = {
    "siderolabs/amd-ucode": "20260309",
    "siderolabs/gvisor": "20260202.0",
    "siderolabs/intel-ucode": "20260227",
    "siderolabs/iscsi-tools": "v0.2.0",
    "siderolabs/nfs-utils": "v0.1.1",
    "siderolabs/nonfree-kmod-nvidia-lts": "580.126.20",
    "siderolabs/nvidia-container-toolkit-lts": "580.126.20-v1.18.2",
    "siderolabs/qemu-guest-agent": "10.2.0",
    "siderolabs/tailscale": "1.94.2",
    "siderolabs/util-linux-tools": "2.41.2",
}
"""Names, with the tag of each one's image."""


def official_extensions(version: str) -> list[dict[str, str]]:
    return [
        {
            "name": name,
            "ref": f"ghcr.io/{name}:{tag}",
            "digest": f"sha256:{hashlib.sha256(f'{name}{version}'.encode()).hexdigest()}",
            "author": "Sidero Labs",
            "description": f"The lab's stand-in for {name}.",
        }
        for name, tag in EXTENSIONS.items()
    ]
