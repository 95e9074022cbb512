"""The state that survives a reboot."""

import shutil
import uuid
from dataclasses import dataclass, field
from pathlib import Path

from lab.hardware import BootImage
from lab.talos.config import Json, MachineConfig
from lab.talos.drives import Drives
from lab.talos.facts import EtcdMember
from lab.talos.pki import Identity


@dataclass
class EtcdRecord:
    """What the member's data folder says, as far as the node has seen."""

    cluster_id: int | None = None
    member_id: int | None = None
    members: tuple[EtcdMember, ...] = ()
    seen: float = 0.0
    ballast: int = 0
    """The bytes that the member is taken to hold beside its real ones."""
    is_full: bool = False

    @property
    def voter(self) -> bool:
        return any(member.id == self.member_id and member.voter for member in self.members)


@dataclass
class Ephemeral:
    """The EPHEMERAL partition, apart from etcd's own files."""

    etcd: EtcdRecord = field(default_factory=EtcdRecord)
    kubelet_identities: dict[str, Identity] = field(default_factory=dict)
    images: set[tuple[str, str]] = field(default_factory=set)
    """Each is a containerd namespace and a reference."""
    files: dict[str, Json] = field(default_factory=dict)
    """The entries of `machine.files` that a boot has written, by path."""
    cni_configured: bool = False
    cordoned: bool = False
    tailnet_key: str | None = None


@dataclass
class State:
    """The STATE partition."""

    config: MachineConfig | None = None
    node_id: str = field(default_factory=lambda: uuid.uuid4().hex)


@dataclass
class Disk:
    folder: Path
    image: BootImage | None
    """None until Talos is installed, and after the whole disk is wiped."""
    drives: Drives
    data_folder: Path
    state: State = field(default_factory=State)
    ephemeral: Ephemeral = field(default_factory=Ephemeral)
    previous_image: BootImage | None = None

    @property
    def node_id(self) -> str:
        return self.state.node_id

    @property
    def etcd_folder(self) -> Path:
        return self.data_folder / "etcd-data"

    @property
    def recovery_snapshot(self) -> Path:
        return self.folder / "recovery.snapshot"

    def wipe_etcd(self) -> None:
        shutil.rmtree(self.etcd_folder, ignore_errors=True)
        self.ephemeral.etcd = EtcdRecord()

    def wipe_ephemeral(self) -> None:
        self.wipe_etcd()
        self.recovery_snapshot.unlink(missing_ok=True)
        # The cordon is on the Node, which the same config finds again.
        self.ephemeral = Ephemeral(cordoned=self.ephemeral.cordoned)

    def wipe_state(self) -> None:
        self.state, self.ephemeral.cordoned = State(), False

    def wipe(self) -> None:
        for drive in filter(None, [self.drives.system, self.drives.holding("EPHEMERAL")]):
            self.drives.wipe(drive)
        self.wipe_ephemeral()
        self.wipe_state()
        self.image = self.previous_image = None
