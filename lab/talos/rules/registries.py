"""Whether a node's mirrors, proxy and name servers lead to an image."""

from urllib.parse import urlsplit

from lab.talos.config import MachineConfig
from lab.talos.pki import is_address
from lab.talos.rules import network
from lab.talos.rules.versions import etcd_version, kubernetes_version, minor

# No other mirror or proxy exists. This mirror holds every image, and so does the registry that a reference names.
MIRROR, PROXY = "mirror.example", "proxy.example"


def kubelet_image(config: MachineConfig, talos: str) -> str:
    return str(config.get("machine.kubelet.image") or f"ghcr.io/siderolabs/kubelet:{kubernetes_version(None, talos)}")


def etcd_image(config: MachineConfig, talos: str) -> str:
    default = "registry.k8s.io/etcd" if minor(talos) >= 12 else "gcr.io/etcd-development/etcd"
    return str(config.get("cluster.etcd.image") or f"{default}:v{etcd_version(talos)}")


def is_kubelet(reference: str) -> bool:
    return "kubelet" in reference.rpartition("/")[2]


def obstacle(config: MachineConfig, reference: str, *, has_dns: bool) -> str | None:
    """Why the pull fails. The registry itself is tried after its mirrors, unless the config says not to."""
    registry = _registry(reference)
    mirrors, falls_back = _mirrors(config, registry)
    problems = [_unreachable(config, url, _host(url) == MIRROR, has_dns) for url in mirrors]
    problems += [_unreachable(config, f"https://{registry}", True, has_dns)] * falls_back
    return next(iter(problems), "no hosts to pull from") if all(problems) else None


def _registry(reference: str) -> str:
    first, slash, _ = reference.partition("/")
    return first if slash and ("." in first or ":" in first or first == "localhost") else "docker.io"


def _mirrors(config: MachineConfig, registry: str) -> tuple[list[str], bool]:
    for name in (registry, "*"):
        if entry := config.document("RegistryMirrorConfig", name):
            return [each["url"] for each in entry.get("endpoints") or []], not entry.get("skipFallback")
        if entry := config.get("machine.registries.mirrors", {}).get(name):
            return list(entry.get("endpoints") or []), not entry.get("skipFallback")
    return [], True


def _unreachable(config: MachineConfig, url: str, exists: bool, has_dns: bool) -> str | None:
    def dial(host: str, is_there: bool) -> str | None:
        if is_address(host) or host in network.static_hosts(config):
            return None if is_there else f"dial tcp {host}: i/o timeout"
        if not has_dns:
            return f"dial tcp: lookup {host}: i/o timeout"
        return None if is_there else f"dial tcp: lookup {host}: no such host"

    environment = config.get("machine.env", {})
    if not network.goes_through_proxy(environment, _host(url), 443):
        problem = dial(_host(url), exists)
    else:
        proxy = _host(environment.get("HTTPS_PROXY") or environment["https_proxy"])
        # The proxy looks the registry's name up, so the node needs only the proxy's.
        problem = dial(proxy, proxy == PROXY)
        problem = f"proxyconnect tcp: {problem}" if problem else None if exists else "Bad Gateway"
    return problem and f'failed to do request: Head "{url}/v2/": {problem}'


def _host(url: str) -> str:
    return urlsplit(url if "//" in url else f"//{url}").hostname or ""
