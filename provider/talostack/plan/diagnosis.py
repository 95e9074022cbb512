"""Explains why a call failed or a wait timed out, and what to do about it."""

import enum
import re
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from talostack.spec.cluster import ClusterSpec


class Contact(enum.Enum):
    """How a call failed."""

    SILENT = enum.auto()
    REFUSED = enum.auto()
    UNTRUSTED = enum.auto()
    WRONG_NAME = enum.auto()
    ANSWERED = enum.auto()
    """The server was reached, and rejected the call."""


UPDATE_AGAIN = "run `pulumi up` again"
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
    Contact.SILENT: (
        r"timeout|timed out|deadline exceeded|no route to host|unreachable|no answer|connect handshake"
        r"|tunnel connection|no such host|produced zero addresses|name resolution|name or service not known"
    ),
}


def classify(message: str) -> Contact:
    found = (contact for contact, sign in _SIGNS.items() if re.search(sign, message, re.IGNORECASE))
    return next(found, Contact.ANSWERED)


def console(node: str, source: str) -> str:
    commands = {"openstack": f"openstack console log show {node}", "pods": f"kubectl describe pod {node}-0"}
    return f"`{commands[source]}`" if source in commands else "the machine's console"


def tailnet_cause(contact: Contact, name: str, then: str = UPDATE_AGAIN) -> str:
    remedy = (
        "While an older machine holds a name, the tailnet gives a new node that name with -1 added. Remove the old "
        f"machine from the tailnet, rename the new one to {name.partition('.')[0]}, and {then}."
    )
    if contact in (Contact.UNTRUSTED, Contact.WRONG_NAME):
        return f"The name {name} is stale: it leads to a machine of another cluster, which is not touched. {remedy}"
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
    if contact is Contact.SILENT and (spec.join_token or spec.control_plane.flavor):
        return f"Is this machine in the allowlist openstack.allow.{api}?"
    if contact is Contact.WRONG_NAME and spec.exposed_nodes != "none":
        return "Its certificates lack a floating IP that was replaced, which `pulumi up` adds."
    if contact is Contact.WRONG_NAME:
        return f"Its certificates lack the address that it is reached by. Add that to {api}.certSans."
    return ""


def talos_cause(contact: Contact, node: str, through_control_plane: bool, source: str = "openstack") -> str:
    boot = f"See how it booted: {console(node, source)}"
    if source != "openstack" and contact is not Contact.WRONG_NAME:
        if contact is Contact.UNTRUSTED:
            return f"It is in maintenance mode, as after a failed installation, or another has its address. {boot}."
        return (
            "It may be unable to pull its image, or have lost its address, or be out of the control planes' reach on "
            f"port 50000. A worker serves no API until it has reached port 50001 on them. {boot}."
        )
    if contact is Contact.UNTRUSTED:
        return (
            "It answers with a certificate that is not this cluster's: it got no user data and is in "
            f"maintenance mode, or another machine has its address, or a clock is wrong. {boot}."
        )
    if contact is Contact.WRONG_NAME:
        return "Its certificate lacks the address that it is reached by. Add that to talos.certSans."
    if contact is Contact.SILENT and not through_control_plane:
        return (
            "Nothing comes back, as when a security group drops the packets. Check that the allowlist "
            "openstack.allow.talos holds the address that Pulumi runs from (its proxy's, if it uses one), and "
            f"that the server is running. {boot}."
        )
    if contact is Contact.SILENT:
        return f"The control planes cannot reach it. Check that the server is running. {boot}."
    return (
        "The server is up, but Talos serves no API. It may be unable to read its user data from the metadata "
        "service (keep openstack.configDrive on), or, if it is a worker, to get a certificate from the control "
        f"planes (check talos.proxy and talos.time). {boot}."
    )


def kubernetes_cause(contact: Contact, source: str = "openstack") -> str:
    if contact is Contact.SILENT:
        lists = {"openstack": "openstack.allow.kubernetes", "pods": "controlPlane.pods.allow"}
        gate = f"the allowlist {lists[source]} holds" if source in lists else "port 6443 is open to"
        return (
            f"Nothing comes back. Check that {gate} the address that "
            "Pulumi runs from, and that etcd has quorum: without it no control plane holds the API's address."
        )
    return (
        "The API server is not serving. Nodes may be unable to pull images (check talos.nameservers, "
        "talos.proxy and talos.registries); `talosctl logs kubelet` and `talosctl containers -k` tell more."
    )


CLOCK_CAUSE = (
    "Its clock is not in sync, and Talos starts neither etcd nor the kubelet until it is. It cannot reach NTP, "
    "or cannot resolve the server's name: set talos.time.servers or talos.time.hypervisorClock, or "
    "talos.nameservers if the subnet offers no DNS."
)


def stage_cause(stage: str, unmet: str) -> str:
    if stage == "booting":
        return (
            f"Talos is still booting ({unmet or 'no reason given'}). An extension's service may lack what it "
            "needs, such as the guest agent's device or a key: `talosctl services` shows which one waits."
        )
    return f"Talos is {stage} ({unmet or 'no reason given'}); `talosctl dmesg` tells more."
