"""Finds what opens a cluster's servers further than its declaration does."""

from collections.abc import Collection, Iterator, Mapping

from talostack.plan.observed import ObservedCluster
from talostack.sources.openstack import stored
from talostack.sources.openstack.rules.foreign import cluster_of_group
from talostack.sources.openstack.rules.ownership import Data


def undeclared_rules(own_groups: Collection[Data], known: Collection[str]) -> Iterator[str]:
    """Reports each inbound rule whose id is not among the `known` ids of the stack."""
    for group in own_groups:
        for rule in group["security_group_rules"]:
            if rule["direction"] == "ingress" and rule["id"] not in known:
                yield (
                    f"The security group {group['name']} has a rule that is not declared: {_describe(rule)}. "
                    f"Remove it with `openstack security group rule delete {rule['id']}`. "
                    "To allow that traffic, declare it in openstack.allow."
                )


def _describe(rule: Data) -> str:
    first, last = rule["port_range_min"], rule["port_range_max"]
    ports = "" if first is None else f" port {first}" if first == last else f" ports {first}-{last}"
    group = rule.get("remote_group_id") or rule.get("remote_address_group_id")
    source = f"the group {group}" if group else rule.get("remote_ip_prefix") or "anywhere"
    return f"{rule['protocol'] or 'any protocol'}{ports} from {source}"


def opened_port(
    port: Data, declared: Collection[str], own: Collection[str], groups: Mapping[str, Data]
) -> Iterator[str]:
    """Reports a port that has no port security, or an undeclared security group.

    Groups go by id: those `declared` for the port, the cluster's `own`, and all `groups` of the project.
    """
    name = port["name"]
    if declared and port.get("port_security_enabled") is False:
        yield (
            f"The port {name} has no port security, so every caller reaches it. Turn it on with `openstack port set "
            f"--enable-port-security {' '.join(f'--security-group {each}' for each in declared)} {port['id']}`."
        )
    for extra in (each for each in port["security_groups"] if each not in declared and each not in own):
        group = groups.get(extra, {"name": extra, "description": ""})
        # Each of the cloud controller's groups opens only the node ports of one Service.
        if not cluster_of_group(group):
            yield (
                f"The port {name} has the security group {group['name']}, which is not declared. "
                f"Take it off with `openstack port unset --security-group {extra} {port['id']}`. "
                "To keep it, list it in securityGroups."
            )


def revoked(
    cluster: str, undeclared: Mapping[str, Data], own_groups: Collection[str], live: ObservedCluster | None
) -> list[str]:
    """Returns the ids of the rules to delete now, among the state's `undeclared` rules by child name.

    It skips other names, because a program may have added its own rules to the component.
    """
    named = (rule for name, rule in undeclared.items() if stored.is_rule_name(cluster, name))
    ours = [rule for rule in named if rule["securityGroupId"] in own_groups]
    needed = [rule for rule in ours if admits_member(rule, live)]
    if needed:
        # Only a node's IPv4 address is on record, so its rule for IPv6 stays for as long as any of those.
        needed += [rule for rule in ours if not rule.get("protocol") and rule["remoteIpPrefix"].endswith("/128")]
    return [rule["id"] for rule in ours if rule not in needed]


def admits_member(rule: Data, live: ObservedCluster | None) -> bool:
    """Returns whether a rule in the state still admits a node. A machine needs its rule until it has been drained."""
    address, _, length = (rule.get("remoteIpPrefix") or "").partition("/")
    if rule.get("protocol") or length != "32":
        return False
    return live is None or any(node.ours and node.address == address for node in live.nodes.values())


def keys_in_user_data(servers: Collection[str]) -> str:
    return (
        f"The user data of {', '.join(sorted(servers))} holds the cluster's private keys, which the cloud's admins and "
        "pods on that node can read. Raise each one's generation in nodeOverrides, with at least three control planes, "
        "and then rotate the CAs and the keys in `certificates`. The keys need Talos 1.14 or later."
    )
