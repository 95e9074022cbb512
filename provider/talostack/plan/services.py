"""What the state of a node's kubelet or etcd means. Each pulls its image as it starts, and may give up for good."""

from collections.abc import Mapping
from dataclasses import dataclass

KUBELET, ETCD = "kubelet", "etcd"
PULL_ADVICE = (
    "`talosctl dmesg` shows each pull that failed. Check talos.registries, talos.proxy and talos.nameservers, "
    "and run `pulumi up` again."
)


@dataclass(frozen=True)
class Service:
    """The default is one that Talos does not list yet."""

    state: str = "Waiting"
    event: str = "Talos has not loaded it yet"
    """The last one."""

    @property
    def runs(self) -> bool:
        return self.state == "Running"

    @property
    def has_failed(self) -> bool:
        """Talos does not try again before its boot times out, after 70 minutes."""
        return self.state == "Failed"

    @property
    def is_preparing(self) -> bool:
        """It pulls its image, or as etcd waits to join."""
        return self.state == "Preparing"

    def is_stuck(self, *, can_pull_now: bool) -> bool:
        """A pull's pauses double, so in the last half of its 20 minutes it makes no further try."""
        return self.has_failed or (can_pull_now and self.is_preparing)


def is_missed(name: str, unmet: Mapping[str, str]) -> bool:
    """`unmet` is from the node's own status."""
    return f"{name} not running" in unmet.get("services", "")


def has_reached_the_api(unmet: Mapping[str, str]) -> bool:
    """Whether the node's kubelet has, which tells more than a call from here that an allowlist may drop."""
    return not is_missed(KUBELET, unmet) and "not available yet" not in unmet.get("nodeReady", "")


def cause(name: str, service: Service) -> str:
    if name == ETCD and service.has_failed:
        return f"Only `talosctl reboot` starts it again. {PULL_ADVICE}"
    if service.has_failed or service.is_preparing:
        return f"It may be unable to pull its image. {PULL_ADVICE}"
    return f"`talosctl service {name}` and `talosctl logs {name}` tell why."
