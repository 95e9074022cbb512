"""The tags by which a cluster's cloud resources, and the shared images, are found."""

import json
import re

from talostack.machineconfig.boot import Boot
from talostack.spec.digest import short_digest

# Nova is the strictest: 60 characters, and no '/' or ','.
MAX_TAG = 60
# In a data volume's metadata until the state has it. It is attached only afterwards, so it holds nothing.
BLANK = "talostack_blank"
# In the metadata of a server whose user data holds no config. Only a cloud's admin may read that data back.
WITHOUT_KEYS = "talostack_without_keys"
_FIRST_CONTACT = "first-contact"


def tag(key: str, value: str) -> str:
    whole = f"talostack:{key}={value}"
    safe = re.sub(r"[^\w:=.-]", "_", whole, flags=re.ASCII)
    return whole if safe == whole and len(whole) <= MAX_TAG else f"{safe[: MAX_TAG - 9]}~{short_digest(value)}"


def place_tags(cluster: str, project: str, stack: str) -> list[str]:
    """These are known before anything is made."""
    return [tag("cluster", cluster), tag("project", project), tag("stack", stack)]


def volume_metadata(place: list[str]) -> dict[str, str]:
    """Cinder takes no tags."""
    return dict(each.replace(":", "_", 1).split("=", 1) for each in place)


def cluster_metadata(cluster: str) -> dict[str, str]:
    return volume_metadata([tag("cluster", cluster)])


def id_tag(cluster_id: str) -> str:
    return tag("id", cluster_id)


def uploader_tag(cluster_id: str) -> str:
    return f"talostack:uploaded-by={cluster_id}"


def name_in_cloud(cluster: str, cluster_id: str) -> str:
    """What the cloud controller and Cinder CSI call the cluster, in the names of all that they make."""
    return f"{cluster}-{short_digest(cluster_id)}"


def rule_name(cluster: str, source: str | None = None, port: int | None = None) -> str:
    """Rules cannot change, and a twin is refused. Named by content, an edit touches only its own."""
    return f"{cluster}-allow-{port or 'node'}-{short_digest(source)}" if source else f"{cluster}-allow-nodes"


def is_rule_name(cluster: str, name: str) -> bool:
    return bool(re.fullmatch(rf"{re.escape(cluster)}-allow-(node|\d+)-[0-9a-f]{{8}}", name))


def first_contact_group(cluster: str) -> str:
    return f"{cluster}-{_FIRST_CONTACT}"


def is_first_contact_group(name: str) -> bool:
    return name.endswith(f"-{_FIRST_CONTACT}")


def server_group_name(cluster: str, pool: str, anti_affinity: str) -> str:
    """Groups take no tags. Their policy cannot change, so another policy is another group."""
    return f"{cluster}-{pool}-{anti_affinity}"


def image_tags(boot: Boot, own_properties: dict[str, str]) -> list[str]:
    """Clusters that ask for other properties get an image of their own, so that none changes another's."""
    properties = short_digest(json.dumps(own_properties, sort_keys=True)) if own_properties else "default"
    return [
        f"talostack:image={boot.version}/{boot.schematic_id}/{boot.architecture}",
        f"talostack:properties={properties}",
    ]


def image_name(boot: Boot, own_properties: dict[str, str]) -> str:
    suffix = f"-{short_digest(json.dumps(own_properties, sort_keys=True))}" if own_properties else ""
    return f"talos-{boot.version}-{boot.schematic_id[:12]}-{boot.architecture}{suffix}"
