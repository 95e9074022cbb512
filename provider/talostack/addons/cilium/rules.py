"""The values of Cilium's chart."""

from typing import Any
from urllib.parse import urlsplit

from talostack.addons.rules.charts import over
from talostack.addons.rules.traits import Traits
from talostack.spec.documents import dig

_TEN_YEARS = {"certValidityDuration": 3650}
# The chart's own lists, without SYS_MODULE, which Talos grants to no container.
_CAPABILITIES = {
    "ciliumAgent": [
        *("CHOWN", "DAC_OVERRIDE", "FOWNER", "IPC_LOCK", "KILL", "NET_ADMIN", "NET_RAW"),
        *("SETGID", "SETUID", "SYS_ADMIN", "SYS_RESOURCE"),
    ],
    "cleanCiliumState": ["NET_ADMIN", "SYS_ADMIN", "SYS_RESOURCE"],
}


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
        # The network's own: Cilium takes its tunnel's share off.
        "MTU": mtu or None,
        # Routing in BPF skips the host's stack, and with it the address where Talos answers CoreDNS.
        "bpf": {"hostLegacyRouting": True} if traits.forwards_dns_to_host else None,
        # Two never share a node.
        "operator": {"replicas": min(2, traits.nodes), "rollOutPods": True},
        # Without these, changed values would reach each node only when its pods happen to restart.
        "rollOutCiliumPods": True,
        "envoy": {"rollOutPods": True},
    }
    # Not the chart's method cronJob. Up to 1.18 its first Job starts after Helm's wait, which waits for that Job's
    # Secret, and a change of method deletes the CA.
    lasting = {"hubble": {"tls": {"auto": _TEN_YEARS}}, "tls": {"ca": _TEN_YEARS}} if relay_needs_renewal(own) else {}
    return over(ours, lasting, own)


def relay_needs_renewal(own: dict[str, Any]) -> bool:
    """Whether Hubble's relay runs on certificates that Helm signs, which it does only once."""
    tls = dig(own, "hubble", "tls")
    is_off = False in (dig(own, "hubble", "enabled"), dig(tls, "enabled"), dig(tls, "auto", "enabled"))
    return bool(dig(own, "hubble", "relay", "enabled")) and not is_off and dig(tls, "auto", "method") in (None, "helm")
