"""What a provisioner, a load balancer and kube-proxy derive from a host cluster's objects."""

from collections.abc import Iterable, Iterator
from ipaddress import IPv4Network

from lab.kubernetes.client import key_of
from lab.network.topology import Backend, Forward
from lab.talos.config import Json, dig

PROVISIONER = "lab.talostack.io/folders"


def volume_for(claim: Json) -> Json | None:
    """Returns a volume for the claim, or None unless the real binder has assigned it to the lab's provisioner."""
    metadata, spec = claim["metadata"], claim["spec"]
    provisioner = metadata.get("annotations", {}).get("volume.kubernetes.io/storage-provisioner")
    if provisioner != PROVISIONER or spec.get("volumeName") or "deletionTimestamp" in metadata:
        return None
    return {
        "metadata": {"name": f"pvc-{metadata['uid']}"},
        "spec": {
            "accessModes": spec["accessModes"],
            "capacity": spec["resources"]["requests"],
            "claimRef": {key: metadata[key] for key in ("namespace", "name", "uid")},
            "storageClassName": spec["storageClassName"],
            "hostPath": {"path": f"/var/mnt/{metadata['uid']}"},
        },
    }


def needs_balancer(service: Json) -> bool:
    return bool(service["spec"]["type"] == "LoadBalancer" and not dig(service, "status.loadBalancer.ingress"))


def expected_pods(sets: Iterable[Json]) -> set[str]:
    return {
        f"{each['metadata']['namespace']}/{each['metadata']['name']}-{ordinal}"
        for each in sets
        if "deletionTimestamp" not in each["metadata"]
        for ordinal in range(each["spec"]["replicas"])
    }


def forwards(services: Iterable[Json], slices: Iterable[Json]) -> list[Forward]:
    by_service: dict[str, list[Json]] = {}
    for each in slices:
        owner = dig(each, "metadata.labels", {}).get("kubernetes.io/service-name")
        by_service.setdefault(f"{each['metadata']['namespace']}/{owner}", []).append(each)
    return [
        forward
        for service in services
        if dig(service, "spec.selector") and dig(service, "spec.clusterIP", "None") != "None"
        for forward in _forwards(service, by_service.get(key_of(service), []))
    ]


def _forwards(service: Json, slices: list[Json]) -> Iterator[Forward]:
    spec = service["spec"]
    sources = tuple(map(IPv4Network, spec.get("loadBalancerSourceRanges") or ["0.0.0.0/0"]))
    for port in (port for port in spec["ports"] if port["protocol"] == "TCP"):
        backends = tuple(
            Backend(endpoint["addresses"][0], target["port"])
            for each in slices
            for target in each.get("ports") or []
            if target.get("name", "") == port.get("name", "")
            for endpoint in each.get("endpoints") or []
            if dig(endpoint, "conditions.ready")
        )
        yield Forward(spec["clusterIP"], port["port"], backends)
        for ingress in dig(service, "status.loadBalancer.ingress", []):
            yield Forward(ingress["ip"], port["port"], backends, sources=sources)
