"""Interprets the state of a node's Talos services and static pods."""

from collections.abc import Mapping
from dataclasses import dataclass

API_SERVER = "kube-apiserver"
# After this many restarts a pod is unlikely to recover.
_CRASH_LOOP = 3
KUBELET, ETCD, CRI = "kubelet", "etcd", "cri"
PULL_ADVICE = (
    "`talosctl dmesg` shows each pull that failed. Check talos.registries, talos.proxy and talos.nameservers, "
    "and run `pulumi up` again."
)


@dataclass(frozen=True)
class Service:
    """A Talos service. The defaults describe one that Talos does not list yet."""

    state: str = "Waiting"
    event: str = "Talos has not loaded it yet"
    """Its last event."""

    @property
    def runs(self) -> bool:
        return self.state == "Running"

    @property
    def has_failed(self) -> bool:
        """Talos does not retry a failed service until its boot times out, after 70 minutes."""
        return self.state == "Failed"

    @property
    def is_preparing(self) -> bool:
        """The service is pulling its image, or etcd is waiting to join."""
        return self.state == "Preparing"

    def is_stuck(self, *, can_pull_now: bool) -> bool:
        """Whether only a restart helps. A pull's backoff doubles, so it makes no attempt in its last 10 minutes."""
        return self.has_failed or (can_pull_now and self.is_preparing)


def is_missed(name: str, unmet: Mapping[str, str]) -> bool:
    """Whether the node waits for this service. `unmet` has the unmet conditions of its machine status."""
    return f"{name} not running" in unmet.get("services", "")


def has_reached_the_api(unmet: Mapping[str, str]) -> bool:
    """Whether the node's kubelet has reached the API. Unlike a call from here, no allowlist can block that."""
    return not is_missed(KUBELET, unmet) and "not available yet" not in unmet.get("nodeReady", "")


def cause(name: str, service: Service) -> str:
    if name == ETCD and service.has_failed:
        return f"Only `talosctl reboot` starts it again. {PULL_ADVICE}"
    if service.has_failed or service.is_preparing:
        return f"It may be unable to pull its image. {PULL_ADVICE}"
    return f"`talosctl service {name}` and `talosctl logs {name}` tell why."


@dataclass(frozen=True)
class Container:
    id: str
    ready: bool
    restarts: int = 0

    @property
    def keeps_exiting(self) -> bool:
        return not self.ready and self.restarts >= _CRASH_LOOP


@dataclass(frozen=True)
class StaticPods:
    configs: dict[str, str]
    """The version of each component's flags and image."""
    secrets: str | None
    files: str | None
    """The version of the admission, audit, authorization and scheduler files that Talos last wrote."""
    file_settings: tuple[str, ...] = ()
    """The versions of the settings for those files."""
    api_server: Container | None = None
    """What the kubelet last reported to Talos."""

    @property
    def api_server_is_ready(self) -> bool:
        return bool(self.api_server and self.api_server.ready)

    def runs_with(self, component: str, versions: dict[str, str]) -> bool:
        """Whether the pod runs with the current settings. `versions` come from the pod's annotations."""
        current = {"config": self.configs[component], "secrets": self.secrets}
        current |= {"config-file": self.files} if component == API_SERVER else {}
        return current.items() <= versions.items()

    def lacks_files(self, before: "StaticPods") -> bool:
        """Whether Talos accepted new settings but failed to write their files.

        The old pod then keeps running, and none would start after a reboot.
        """
        return self.file_settings != before.file_settings and self.files == before.files
