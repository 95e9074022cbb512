"""Where a node keeps its EPHEMERAL volume."""

from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:  # Steps import this module, and the model would double their start-up time.
    from talostack.spec.pools import Pool

GIB = 1 << 30
# Nova puts the flavor's second disk right after the boot disk, before swap and volumes.
SCRATCH_DEVICE = "/dev/vdb"


def volume_documents(pool: "Pool") -> list[dict[str, Any]]:
    """Talos takes the first blank disk that matches, so the selector must fit no other volume."""
    if not (disk := pool.ephemeral_disk):
        return []
    if disk.source == "volume":
        # Its id is not known yet. No data volume may have its size, and CSI attaches none before the kubelet runs.
        match = f"disk.size == {disk.size_gb}u * GiB"
    else:
        # Every Cinder volume has a serial.
        match = f"disk.dev_path == '{SCRATCH_DEVICE}' && disk.serial == ''"
    provisioning = {"diskSelector": {"match": f"!system_disk && {match}"}}
    return [{"apiVersion": "v1alpha1", "kind": "VolumeConfig", "name": "EPHEMERAL", "provisioning": provisioning}]
