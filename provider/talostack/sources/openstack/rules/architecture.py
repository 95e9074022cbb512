"""How Glance and Nova speak of architectures."""

from collections.abc import Mapping

# Without hw_architecture, a cloud with hosts of both kinds may start a server on either.
PROPERTIES = {
    "amd64": {"hw_architecture": "x86_64"},
    "arm64": {"hw_architecture": "aarch64", "hw_firmware_type": "uefi", "hw_machine_type": "virt"},
}


def of_image(properties: Mapping[str, object]) -> str:
    """Nova still reads the older key."""
    given = str(properties.get("hw_architecture") or properties.get("architecture") or "x86_64").lower()
    return next((name for name, own in PROPERTIES.items() if own["hw_architecture"] == given), given)
