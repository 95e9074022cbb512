"""The labels, annotations and values that Talostack stores in a host cluster. None may change."""

from talostack.spec.sources.pods import Pods

CLUSTER, POOL, NODE, OWNER = (f"talostack.io/{key}" for key in ("cluster", "pool", "node", "owner"))
DISK, GENERATION, FLAVOR = (f"talostack.io/{key}" for key in ("disk", "generation", "flavor"))


def flavor_spec(pods: Pods, anti_affinity: str) -> str:
    """Returns the pod's requests and placement as one value. Rewording it would restart every pod."""
    selectors = (f"{key}={value}" for key, value in sorted(pods.node_selector.items()))
    return ", ".join([f"{pods.cpus} CPU", f"{pods.memory_gb} GiB", f"anti-affinity {anti_affinity}", *selectors])


def disk_spec(pods: Pods) -> str:
    """Returns the pod's volume as one value. Rewording it would rebuild every node."""
    return f"{pods.storage_gb} GiB {pods.storage_class or 'default'} volume"
