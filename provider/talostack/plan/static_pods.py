"""What Talos says of a control plane's own pods, and what follows from that."""

from dataclasses import dataclass

API_SERVER = "kube-apiserver"
# After this many restarts a pod is unlikely to recover.
_CRASH_LOOP = 3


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
