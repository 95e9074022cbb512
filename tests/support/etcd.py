"""A cluster whose etcd is small enough to fill with real writes."""

MIB = 2**20
SMALL = 32 * MIB


def quota_patch(size=SMALL):
    """Returns an entry for controlPlane.configPatches. The faults that write into etcd need one."""
    return {"cluster": {"etcd": {"extraArgs": {"quota-backend-bytes": str(size)}}}}
