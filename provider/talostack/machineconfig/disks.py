"""Where a node keeps its EPHEMERAL volume."""

from typing import TYPE_CHECKING

if TYPE_CHECKING:  # Steps import this module, and the model would double their start-up time.
    from talostack.spec.pools import Pool

GIB = 1 << 30
# Nova puts the flavor's second disk right after the boot disk, before swap and volumes.
SCRATCH_DEVICE = "/dev/vdb"


def ephemeral_selector(pool: "Pool") -> str | None:
    """Returns the expression that picks the disk. Talos takes the first blank match, so it must fit no other."""
    if not (disk := pool.ephemeral_disk):
        return None
    if disk.source == "volume":
        # Its id is not known yet. No data volume may have its size, and CSI attaches none before the kubelet runs.
        match = f"disk.size == {disk.size_gb}u * GiB"
    else:
        # Every Cinder volume has a serial.
        match = f"disk.dev_path == '{SCRATCH_DEVICE}' && disk.serial == ''"
    return f"!system_disk && {match}"
