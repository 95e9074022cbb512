"""Whether an add-on fits its cluster and its cloud."""

from collections.abc import Collection, Iterator
from typing import Any

from talostack.addons.cilium import rules as cilium_rules
from talostack.addons.inputs.parse import CLUSTER
from talostack.addons.openstack.rules import values as rules_values
from talostack.addons.rules.traits import Traits
from talostack.machineconfig import labels
from talostack.spec.documents import dig
from talostack.spec.problems import Problem, suggest

LEFTOVER_FLANNEL = Problem(
    CLUSTER,
    "Flannel still runs, as Talos does not remove what it has installed",
    "Run `kubectl -n kube-system delete daemonset kube-flannel`, and reboot the nodes once Cilium is there",
)


def cilium_problems(traits: Traits, mtu: int, own: dict[str, Any]) -> Iterator[Problem]:
    if traits.cni != "none":
        cause = f"Talos installs the CNI '{traits.cni}', and a cluster can have only one"
        yield Problem(CLUSTER, cause, "Set the cluster's kubernetes.cni to none")
    for manifest in traits.cilium_manifests:
        cause = f"Talos installs Cilium from {manifest}, and a Kubernetes upgrade would put that back over Helm's"
        yield Problem(CLUSTER, cause, "Hand Cilium over to Helm as in docs/how-to/addons.md, or do without this add-on")
    values = cilium_rules.values(traits, mtu, own)
    masquerades, through_host = (_is_true(dig(values, "bpf", key)) for key in ("masquerade", "hostLegacyRouting"))
    if traits.forwards_dns_to_host and masquerades and not through_host:
        cause = "with bpf.masquerade and without this, CoreDNS cannot reach Talos's host DNS"
        fix = "Leave it out, or patch the cluster's machine.features.hostDNS.forwardKubeDNSToHost to false"
        yield Problem(("values", "bpf", "hostLegacyRouting"), cause, fix)
    if not traits.kube_proxy and not _is_true(values.get("kubeProxyReplacement")):
        cause = "the cluster runs no kube-proxy, so no Service would work"
        yield Problem(("values", "kubeProxyReplacement"), cause, "Leave it out, or turn kubernetes.kubeProxy on")
    if mtu and isinstance(values.get("MTU"), int) and values["MTU"] > mtu:
        yield Problem(("values", "MTU"), f"the network carries at most {mtu}", "Leave it out, or give less")


def cloud_controller_problems(traits: Traits) -> Iterator[Problem]:
    if not traits.external_cloud_provider:
        cause = "its nodes do not wait for a cloud controller, which therefore would not initialise them"
        yield Problem(CLUSTER, cause, "Set the cluster's kubernetes.externalCloudProvider")
    if len(traits.outside_cloud) == traits.nodes:
        yield Problem(CLUSTER, "none of its nodes is an OpenStack server", "Do without this add-on")
    elif traits.outside_cloud:
        cause = f"Nova does not know {', '.join(traits.outside_cloud)}, so the controller would leave them tainted"
        yield Problem(CLUSTER, cause, "Patch their cluster.externalCloudProvider.enabled to false", warning=True)


def member_problems(traits: Traits) -> Iterator[Problem]:
    if traits.has_no_members:
        cause = "every node is labelled to stay out of load balancers, so no Service would get one"
        fix = f"Patch the control planes' machine.nodeLabels with {labels.NOT_BALANCED}: 'false'"
        yield Problem(CLUSTER, cause, fix, warning=True)


def octavia_problems(wanted: bool | None, *, is_on_already: bool) -> Iterator[Problem]:
    """For a cloud that lists none. A controller that looks for it there exits, and initialises no node."""
    path, cause = ("loadBalancers",), "the catalog has no load-balancer service for this region"
    if wanted is None:
        yield Problem(path, f"{cause}, so Services get no load balancers", "Set it to false", warning=True)
    elif wanted:
        # Where this run changes nothing, a refusal would only keep the program from repairing the cluster.
        yield Problem(path, f"{cause}, so the controller cannot start", "Set it to false", warning=is_on_already)


def held_credential_problems(secret: dict[str, Any], credential_id: str) -> Iterator[Problem]:
    """Under the brake the pods keep their Secret, but the engine would delete a credential that Talostack made."""
    if credential_id != rules_values.setting_in(secret, rules_values.CREDENTIAL_ID):
        yield Problem(("credential",), "the brake is on, and this change cannot wait", "Release it, or put this back")


def zone_problems(wanted: str | None, compute: Collection[str], volume: Collection[str]) -> Iterator[Problem]:
    """Left alone, the driver asks Cinder for the zone of the node, which is a name of Nova's."""
    path, choices = ("volumeZone",), ", ".join(sorted(volume))
    if not volume:
        yield Problem(path, "Cinder has no available zone", "See `openstack availability zone list --volume`")
    elif wanted and wanted not in volume:
        cause = "that is a compute zone, and Cinder has its own" if wanted in compute else "Cinder has no such zone"
        yield Problem(path, cause, suggest(wanted, volume))
    elif not wanted and (unmatched := sorted(set(compute) - set(volume))):
        cause = f"Cinder has no zone named {' or '.join(unmatched)}, so claims of nodes there would never bind"
        yield Problem(path, cause, f"Set it to one of: {choices}", warning=len(unmatched) < len(compute))


def _is_true(value: Any) -> bool:
    return value in (True, "true")
