"""The tags, names, metadata and descriptions that Talostack stores in a cloud or in a state. None may change."""

import json
import re
from dataclasses import dataclass

from talostack.machineconfig.boot import Boot
from talostack.spec.digest import short_digest

# Nova has the strictest limits on a tag: 60 characters, and no '/' or ','.
MAX_TAG = 60
# A data volume has this metadata until the state records it. It is attached only later, so it holds no data.
BLANK = "talostack_blank"
# A server has this metadata if its user data holds no config. Only a cloud's admin may read user data back.
WITHOUT_KEYS = "talostack_without_keys"
_FIRST_CONTACT = "first-contact"
# The id of a server that Nova failed to build, that was dead, or that had another disk encryption. A new value makes
# the engine replace that server.
REPLACES = "talostack_replaces"
# A server has this metadata, VERSION/SCHEMATIC, if a repair gave it an earlier Talos than the declared one.
KEPT_TALOS = "talostack_kept_talos"
# The server metadata that holds each part of a machine spec which Nova does not keep itself. A change rebuilds.
SPEC_METADATA = {
    "disk": "talostack_disk",
    "generation": "talostack_generation",
    "architecture": "talostack_architecture",
    "networks": "talostack_networks",
    "ephemeral": "talostack_ephemeral",
}
# Values in a machine spec. Rewording one would rebuild every server that has it.
FLAVOR_DISK, FLAVOR_SECOND_DISK = "flavor's disk", "flavor's second disk"
# A data volume's description stands for its options, which the state saves and a program cannot read back. The other
# description is DISPOSABLE_VOLUME, which is with the inputs because code outside this source reads it.
RETAINED = "Retained by Talostack. No node uses it."
# Values of the settings that are fixed at creation. Rewording one would refuse every update.
OWN_NETWORK, NEW_FLOATING_IP = "its own network", "a new one"
IMAGE_TAG = "talostack:image="


@dataclass(frozen=True)
class DestroyTask:
    """The stdin of the step NAME-destroy-check. It holds no secret."""

    cluster: str
    cluster_id: str
    project_id: str
    region: str
    cloud: str | None = None
    """The entry of clouds.yaml that the provider is set to."""
    stack: str | None = None
    """The stack's full name when the step was created."""


def volume_spec(size_gb: int, volume_type: str | None) -> str:
    return f"{size_gb} GiB {volume_type or 'default'} volume"


def network_spec(name: str, subnet_id: str) -> str:
    """Returns the name of an extra network in a machine spec and in its port's child.

    Another subnet gives another name, because replacing a port would replace every server at once.
    """
    return f"{name[:16]}-" + short_digest(f"{name}/{subnet_id}")


def subnet_setting(subnet_id: str) -> str:
    return f"the subnet {subnet_id}"


def ipv6_range_setting(cidr: str | None, pool_id: str | None) -> str:
    return f"{cidr or 'a range'} from the subnet pool {pool_id}" if pool_id else f"the range {cidr}"


def ipv6_subnet_name(cluster: str) -> str:
    return f"{cluster}-ipv6"


def interface_child(cluster: str, *, is_ipv6: bool) -> str:
    return f"{cluster}-router-interface{'-ipv6' if is_ipv6 else ''}"


def balancer_setting(provider: str, flavor: str | None) -> str:
    return f"{provider} of the flavor {flavor}" if flavor else provider


def volume_name(node: str, key: str) -> str:
    return f"{node}-{key}"


def volume_child(node: str, key: str) -> str:
    return f"{node}-volume-{key}"


def attachment_child(node: str, key: str) -> str:
    return f"{node}-attachment-{key}"


def tag(key: str, value: str) -> str:
    """Returns a tag that every service accepts. A value that is too long or unsafe is shortened, and gets a digest."""
    whole = f"talostack:{key}={value}"
    safe = re.sub(r"[^\w:=.-]", "_", whole, flags=re.ASCII)
    return whole if safe == whole and len(whole) <= MAX_TAG else f"{safe[: MAX_TAG - 9]}~{short_digest(value)}"


def stack_tags(cluster: str, project: str, stack: str) -> list[str]:
    """Returns the tags that are known before the cluster has an id."""
    return [tag("cluster", cluster), tag("project", project), tag("stack", stack)]


def volume_metadata(tags: list[str]) -> dict[str, str]:
    """Converts tags to metadata, because Cinder has no tags."""
    return dict(each.replace(":", "_", 1).split("=", 1) for each in tags)


def cluster_metadata(cluster: str) -> dict[str, str]:
    return volume_metadata([tag("cluster", cluster)])


def id_tag(cluster_id: str) -> str:
    return tag("id", cluster_id)


def uploader_tag(cluster_id: str) -> str:
    return f"talostack:uploaded-by={cluster_id}"


def name_in_cloud(cluster: str, cluster_id: str) -> str:
    """Returns the cluster name that the cloud controller and Cinder CSI put in the names of what they create."""
    return f"{cluster}-{short_digest(cluster_id)}"


def rule_name(cluster: str, source: str | None = None, port: int | None = None) -> str:
    """Names a rule's child by its content, so that an edit touches only that rule.

    Neutron cannot change a rule, and refuses a duplicate.
    """
    return f"{cluster}-allow-{port or 'node'}-{short_digest(source)}" if source else f"{cluster}-allow-nodes"


def ipv6_nodes_rule_name(cluster: str) -> str:
    return f"{rule_name(cluster)}-ipv6"


def is_rule_name(cluster: str, name: str) -> bool:
    return bool(re.fullmatch(rf"{re.escape(cluster)}-allow-(node|\d+)-[0-9a-f]{{8}}", name))


def first_contact_group(cluster: str) -> str:
    return f"{cluster}-{_FIRST_CONTACT}"


def is_first_contact_group(name: str) -> bool:
    return name.endswith(f"-{_FIRST_CONTACT}")


def server_group_name(cluster: str, pool: str, anti_affinity: str) -> str:
    """Returns a name that includes the policy, because Nova can neither tag a group nor change its policy."""
    return f"{cluster}-{pool}-{anti_affinity}"


def image_tags(boot: Boot, own_properties: dict[str, str]) -> list[str]:
    """Returns the tags of a shared image. Other properties select another image, so no cluster changes another's."""
    properties = short_digest(json.dumps(own_properties, sort_keys=True)) if own_properties else "default"
    return [
        f"{IMAGE_TAG}{boot.version}/{boot.schematic_id}/{boot.architecture}",
        f"talostack:properties={properties}",
    ]


def image_name(boot: Boot, own_properties: dict[str, str]) -> str:
    suffix = f"-{short_digest(json.dumps(own_properties, sort_keys=True))}" if own_properties else ""
    return f"talos-{boot.version}-{boot.schematic_id[:12]}-{boot.architecture}{suffix}"
