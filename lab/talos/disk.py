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
from lab.talos.rules import luks, partitions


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
    """What is under /var, apart from etcd's own files."""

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
    salt: str = field(default_factory=lambda: uuid.uuid4().hex)
    """For the keys that are locked to STATE."""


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
    contents: dict[str, luks.Content] = field(default_factory=dict)
    """By label, for the partitions that are not empty."""
    state_encryption: Json = field(default_factory=dict)
    """What META says of STATE's keys."""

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
        self.recovery_snapshot.unlink(missing_ok=True)
        for label in (label for label in partitions.NAMES if not self.drives.holding(label)):
            self.wipe_volume(label)
        left = self.ephemeral
        # The cordon is on the Node, which the same config finds again.
        self.ephemeral = Ephemeral(left.etcd, left.kubelet_identities, left.images, cordoned=left.cordoned)

    def wipe_volume(self, label: str) -> None:
        """Wipes one of the volumes that may be a folder on EPHEMERAL or a partition."""
        match label:
            case "ETCD":
                self.wipe_etcd()
            case "CRI":
                self.ephemeral.images.clear()
            case "KUBELET":
                self.ephemeral.kubelet_identities.clear()

    def wipe_state(self) -> None:
        self.state, self.state_encryption, self.ephemeral.cordoned = State(), {}, False

    def wipe(self) -> None:
        for drive in filter(None, [self.drives.system, *map(self.drives.holding, ("EPHEMERAL", *partitions.NAMES))]):
            self.drives.wipe(drive)
        self.wipe_ephemeral()
        self.wipe_state()
        self.contents.clear()
        self.image = self.previous_image = None
