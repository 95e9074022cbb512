"""The values of Cilium's chart, the checks against the cluster, and the renewal of Hubble's certificates."""

import base64
from collections.abc import Iterator, Mapping
from datetime import datetime, timedelta
from typing import Any
from urllib.parse import urlsplit

from cryptography import x509

from talostack.addons.inputs import CLUSTER
from talostack.addons.rules import NAMESPACE, Manifest, Repair, Upstream, merge_values
from talostack.machineconfig.traits import Traits
from talostack.spec.documents import dig
from talostack.spec.problems import Problem

_TEN_YEARS = {"certValidityDuration": 3650}
# The chart's own lists, without SYS_MODULE, which Talos grants to no container.
_CAPABILITIES = {
    "ciliumAgent": [
        *("CHOWN", "DAC_OVERRIDE", "FOWNER", "IPC_LOCK", "KILL", "NET_ADMIN", "NET_RAW"),
        *("SETGID", "SETUID", "SYS_ADMIN", "SYS_RESOURCE"),
    ],
    "cleanCiliumState": ["NET_ADMIN", "SYS_ADMIN", "SYS_RESOURCE"],
}
CILIUM = Upstream("cilium", "https://helm.cilium.io", "1.18.12")

LEFTOVER_FLANNEL = Problem(
    CLUSTER,
    "Flannel still runs, as Talos does not remove what it has installed",
    "Run `kubectl -n kube-system delete daemonset kube-flannel`, and reboot the nodes once Cilium is there",
)

CILIUM_CA = "cilium-ca"
_EXPIRY_NOTICE = timedelta(days=90)


def values(traits: Traits, mtu: int, own: dict[str, Any]) -> dict[str, Any]:
    api = urlsplit(f"//localhost:{traits.kube_prism_port}" if traits.kube_prism_port else traits.endpoint)
    ours = {
        "ipam": {"mode": "kubernetes"},
        "ipv6": {"enabled": traits.has_ipv6},
        "securityContext": {"capabilities": _CAPABILITIES},
        "cgroup": {"autoMount": {"enabled": False}, "hostRoot": "/sys/fs/cgroup"},
        "kubeProxyReplacement": not traits.kube_proxy,
        "k8sServiceHost": api.hostname,
        "k8sServicePort": api.port or 443,
        # This is the network's MTU. Cilium subtracts its tunnel's overhead itself.
        "MTU": mtu or None,
        # Routing in BPF skips the host's stack, and with it the address where Talos answers CoreDNS.
        "bpf": {"hostLegacyRouting": True} if traits.forwards_dns_to_host else None,
        # The operator's replicas cannot share a node.
        "operator": {"replicas": min(2, traits.nodes), "rollOutPods": True},
        # Without these, changed values would reach each node only when its pods happen to restart.
        "rollOutCiliumPods": True,
        "envoy": {"rollOutPods": True},
    }
    # The chart's method cronJob is no alternative. Up to 1.18 its first Job starts after Helm's wait, which waits for
    # that Job's Secret, and changing the method deletes the CA.
    if relay_needs_renewal(own):
        ours |= {"hubble": {"tls": {"auto": _TEN_YEARS}}, "tls": {"ca": _TEN_YEARS}}
    return merge_values(ours, own)


def relay_needs_renewal(own: dict[str, Any]) -> bool:
    """Returns whether Hubble's relay uses certificates that Helm signs. Helm never renews them."""
    tls = dig(own, "hubble", "tls")
    is_off = False in (dig(own, "hubble", "enabled"), dig(tls, "enabled"), dig(tls, "auto", "enabled"))
    return bool(dig(own, "hubble", "relay", "enabled")) and not is_off and dig(tls, "auto", "method") in (None, "helm")


def cilium_problems(traits: Traits, mtu: int, own: dict[str, Any]) -> Iterator[Problem]:
    if traits.cni != "none":
        cause = f"Talos installs the CNI '{traits.cni}', and a cluster can have only one"
        yield Problem(CLUSTER, cause, "Set the cluster's kubernetes.cni to none")
    for manifest in traits.cilium_manifests:
        cause = f"Talos installs Cilium from {manifest}, and a Kubernetes upgrade would put that back over Helm's"
        yield Problem(CLUSTER, cause, "Hand Cilium over to Helm as in docs/how-to/addons.md, or do without this add-on")
    merged = values(traits, mtu, own)
    masquerades, through_host = (_is_true(dig(merged, "bpf", key)) for key in ("masquerade", "hostLegacyRouting"))
    if traits.forwards_dns_to_host and masquerades and not through_host:
        cause = "with bpf.masquerade and without this, CoreDNS cannot reach Talos's host DNS"
        fix = "Leave it out, or patch the cluster's machine.features.hostDNS.forwardKubeDNSToHost to false"
        yield Problem(("values", "bpf", "hostLegacyRouting"), cause, fix)
    if not traits.kube_proxy and not _is_true(merged.get("kubeProxyReplacement")):
        cause = "the cluster runs no kube-proxy, so no Service would work"
        yield Problem(("values", "kubeProxyReplacement"), cause, "Leave it out, or turn kubernetes.kubeProxy on")
    if mtu and isinstance(merged.get("MTU"), int) and merged["MTU"] > mtu:
        yield Problem(("values", "MTU"), f"the network carries at most {mtu}", "Leave it out, or give less")


def _is_true(value: Any) -> bool:
    return value in (True, "true")


def renewals(secrets: Mapping[str, Manifest | None], now: datetime) -> Iterator[Repair]:
    """Yields a repair for each of Hubble's certificates that is missing or expires soon.

    `secrets` are those of Cilium's release. The chart signs a certificate only if its Secret is missing.
    """
    for name, live in secrets.items():
        if not (name.startswith("hubble-") and name.endswith("-certs")):
            continue
        if live is None:
            yield Repair(f"put back {name}")
        elif end := _expiry_if_near(live, "tls.crt", now):
            yield Repair(f"renew {name}, which expires on {end:%F}", name)


def ca_problems(secrets: Mapping[str, Manifest | None], now: datetime) -> Iterator[Problem]:
    """Yields a warning if Cilium's CA expires soon. It is not renewed, as other clusters of a mesh may trust it."""
    if end := _expiry_if_near(secrets.get(CILIUM_CA), "ca.crt", now):
        fix = f"Delete the Secrets {CILIUM_CA} and hubble-*-certs in {NAMESPACE}, and run again"
        yield Problem((), f"the CA of Hubble's certificates expires on {end:%F}", fix, warning=True)


def _expiry_if_near(secret: Manifest | None, key: str, now: datetime) -> datetime | None:
    try:
        certificate = x509.load_pem_x509_certificate(base64.b64decode(dig(secret, "data", key) or ""))
    except ValueError:
        return None
    start, end = certificate.not_valid_before_utc, certificate.not_valid_after_utc
    return end if end - now < min(_EXPIRY_NOTICE, (end - start) / 3) else None
