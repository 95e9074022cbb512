"""What opens a cluster's servers further than its declaration does."""

from collections.abc import Collection, Iterator, Mapping

from talostack.plan.observed import ObservedCluster
from talostack.sources.openstack.rules import tags
from talostack.sources.openstack.rules.foreign import cluster_of_group
from talostack.sources.openstack.rules.ownership import Data


def strange_rules(own_groups: Collection[Data], known: Collection[str]) -> Iterator[str]:
    """`known` has the ids of the rules that the stack holds."""
    for group in own_groups:
        for rule in group["security_group_rules"]:
            if rule["direction"] == "ingress" and rule["id"] not in known:
                yield (
                    f"The security group {group['name']} has a rule that is not declared: {_in_words(rule)}. "
                    f"Remove it with `openstack security group rule delete {rule['id']}`. "
                    "To allow that traffic, declare it in openstack.allow."
                )


def _in_words(rule: Data) -> str:
    first, last = rule["port_range_min"], rule["port_range_max"]
    ports = "" if first is None else f" port {first}" if first == last else f" ports {first}-{last}"
    group = rule.get("remote_group_id") or rule.get("remote_address_group_id")
    source = f"the group {group}" if group else rule.get("remote_ip_prefix") or "anywhere"
    return f"{rule['protocol'] or 'any protocol'}{ports} from {source}"


def opened_port(
    port: Data, declared: Collection[str], own: Collection[str], groups: Mapping[str, Data]
) -> Iterator[str]:
    """Of security groups, by id: those `declared` for the port, the cluster's `own`, and all of the project's."""
    name = port["name"]
    if declared and port.get("port_security_enabled") is False:
        yield (
            f"The port {name} has no port security, so every caller reaches it. Turn it on with `openstack port set "
            f"--enable-port-security {' '.join(f'--security-group {each}' for each in declared)} {port['id']}`."
        )
    for extra in (each for each in port["security_groups"] if each not in declared and each not in own):
        group = groups.get(extra, {"name": extra, "description": ""})
        # The cloud controller opens only one Service's node ports in each of its own.
        if not cluster_of_group(group):
            yield (
                f"The port {name} has the security group {group['name']}, which is not declared. "
                f"Take it off with `openstack port unset --security-group {extra} {port['id']}`. "
                "To keep it, list it in securityGroups."
            )


def revoked(
    cluster: str, undeclared: Mapping[str, Data], own_groups: Collection[str], live: ObservedCluster | None
) -> list[str]:
    """The ids among the state's rules, which go by name. A program may have given the component rules of its own."""
    ours = (rule for name, rule in undeclared.items() if tags.is_rule_name(cluster, name))
    return [rule["id"] for rule in ours if rule["securityGroupId"] in own_groups and not admits_a_member(rule, live)]


def admits_a_member(rule: Data, live: ObservedCluster | None) -> bool:
    """A machine that is to be removed needs its rule until it has been drained. `rule` is as the state has it."""
    address, _, length = (rule.get("remoteIpPrefix") or "").partition("/")
    if rule.get("protocol") or length != "32":
        return False
    return live is None or any(node.ours and node.address == address for node in live.nodes.values())


def keys_in_user_data(servers: Collection[str]) -> str:
    return (
        f"The user data of {', '.join(sorted(servers))} holds the cluster's private keys, which the cloud's admins and "
        "pods on that node can read. Raise each one's generation in nodeOverrides, with at least three control planes, "
        "and then rotate both CAs."
    )
