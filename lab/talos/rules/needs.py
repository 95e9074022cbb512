"""What keeps a boot from finishing."""

from lab.hardware import BootImage
from lab.talos.config import MachineConfig

_GUEST_AGENT_DEVICE = "/dev/virtio-ports/org.qemu.guest_agent.0"


def extension_names(image: BootImage) -> list[str]:
    return [extension.rpartition("/")[2] for extension in image.extensions]


def extension_services(image: BootImage, config: MachineConfig, guest_agent_device: bool) -> dict[str, str | None]:
    """The services that the image's extensions bring, each with what it waits for."""
    waits: dict[str, str | None] = {}
    for name in extension_names(image):
        if name == "qemu-guest-agent":
            waits[f"ext-{name}"] = None if guest_agent_device else f'file "{_GUEST_AGENT_DEVICE}" to exist'
        elif name in ("tailscale", "cloudflared", "nut-client"):
            configured = config.document("ExtensionServiceConfig", name)
            waits[f"ext-{name}"] = None if configured else "extension service config"
        elif name == "iscsi-tools":
            waits["ext-iscsid"] = None
    return waits
