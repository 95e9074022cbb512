"""Explains why a call failed or a wait timed out, and what to do about it."""

import enum
import re
from typing import TYPE_CHECKING

from talostack.spec.pools import traits_of
from talostack.spec.sources.openstack import OPENSTACK

if TYPE_CHECKING:
    from talostack.spec.cluster import ClusterSpec


class Contact(enum.Enum):
    """How a call failed."""

    UNREACHABLE = enum.auto()
    REFUSED = enum.auto()
    UNTRUSTED = enum.auto()
    WRONG_NAME = enum.auto()
    ANSWERED = enum.auto()
    """The server was reached, and rejected the call."""


UPDATE_AGAIN = "run `pulumi up` again"
NO_ANSWER = "no answer"
"""What the Talos client reports when a call times out. The other signs are from Talos, Go and Python."""
_SIGNS = {
    # A node that refuses an upgrade quotes its own trouble in reaching a registry or etcd.
    Contact.ANSWERED: r"error validating (installer image|etcd)|failed to acquire upgrade mutex|error pulling upgrade",
    Contact.WRONG_NAME: r"certificate is valid for|address mismatch|hostname mismatch",
    Contact.UNTRUSTED: (
        r"x509:|certificate verify failed|tls: (bad|unknown|expired) certificate"
        r"|tls: (unknown ca|certificate (expired|unknown)|decrypt error)"
    ),
    Contact.REFUSED: (
        r"connection (refused|reset|aborted)|\bEOF\b|502 Bad Gateway|broken pipe|transport is closing|goaway"
        r"|closed connection"
    ),
    Contact.UNREACHABLE: (
        rf"timeout|timed out|deadline exceeded|no route to host|unreachable|{NO_ANSWER}|connect handshake"
        r"|tunnel connection|no such host|produced zero addresses|name resolution|name or service not known"
    ),
}


def classify(message: str) -> Contact:
    found = (contact for contact, sign in _SIGNS.items() if re.search(sign, message, re.IGNORECASE))
    return next(found, Contact.ANSWERED)


def tailnet_cause(contact: Contact, name: str, then: str = UPDATE_AGAIN) -> str:
    remedy = (
        "While an older machine holds a name, the tailnet gives a new node that name with -1 added. Remove the old "
        f"machine from the tailnet, rename the new one to {name.partition('.')[0]}, and {then}."
    )
    if contact in (Contact.UNTRUSTED, Contact.WRONG_NAME):
        return f"The name {name} is stale: it points to another cluster's machine, which was not touched. {remedy}"
    return (
        "Check that this machine is on the tailnet with MagicDNS, that its ACLs allow ports 50000 and 6443, and that "
        f"tailscale.authKey is reusable and has not expired. {remedy}"
    )


def cluster_cause(contact: Contact, api: str, spec: "ClusterSpec", endpoint: str | None) -> str:
    """Explains why an existing cluster is unreachable. `api` is `talos` or `kubernetes`."""
    if spec.tailnet:
        return tailnet_cause(contact, endpoint or "")
    if contact is Contact.UNTRUSTED and not (spec.join_token or spec.adoption):
        return "Was certificates.talosCaGeneration lowered, or the CA rotated by hand?"
    # A WorkerPool does not know its control planes' source, so this is then the default source.
    traits = spec.control_plane.traits
    if contact is Contact.UNREACHABLE and traits.in_cloud_network:
        return f"Is this machine in the allowlist {traits.allowlists[api]}?"
    if contact is Contact.WRONG_NAME and spec.exposed_nodes != "none":
        return "Its certificates lack a floating IP that was replaced, which `pulumi up` adds."
    if contact is Contact.WRONG_NAME:
        return f"Its certificates lack the address used to reach it. Add that address to {api}.certSans."
    return ""


def talos_cause(contact: Contact, node: str, through_control_plane: bool, source: str = OPENSTACK) -> str:
    if contact is Contact.WRONG_NAME:
        return "Its certificate lacks the address used to reach it. Add that address to talos.certSans."
    hints = (traits := traits_of(source)).talos_hints
    unreachable = hints.unreachable_from_control_planes if through_control_plane else hints.unreachable
    hint = {Contact.UNTRUSTED: hints.untrusted, Contact.UNREACHABLE: unreachable}.get(contact, hints.refused)
    return f"{hint} See how it booted: {traits.console(node)}."


def kubernetes_cause(contact: Contact, source: str = OPENSTACK) -> str:
    if contact is Contact.UNREACHABLE:
        allowlist = traits_of(source).allowlists.get("kubernetes")
        gate = f"the allowlist {allowlist} holds" if allowlist else "port 6443 is open to"
        return (
            f"The Kubernetes API does not respond. Check that {gate} the address that "
            "Pulumi runs from, and that etcd has quorum: without it no control plane holds the API's address."
        )
    return (
        "The API server is not serving. Nodes may be unable to pull images (check talos.nameservers, "
        "talos.proxy and talos.registries); `talosctl logs kubelet` and `talosctl containers -k` tell more."
    )


CLOCK_CAUSE = (
    "Its clock is not in sync, and Talos starts neither etcd nor the kubelet until it is. It cannot reach NTP, "
    "or cannot resolve the server's name: set talos.time.servers or talos.time.hypervisorClock, or "
    "talos.nameservers if the subnet offers no DNS. From Talos 1.14 the default server also needs outbound TCP port "
    "4460, for NTS. A server that talos.time.servers names does not."
)


def stage_cause(stage: str, unmet: str) -> str:
    if stage == "booting":
        return (
            f"Talos is still booting ({unmet or 'no reason given'}). An extension's service may be waiting for "
            "something, such as the guest agent's device or a key: `talosctl services` shows which one waits."
        )
    return f"Talos is {stage} ({unmet or 'no reason given'}); `talosctl dmesg` tells more."
