"""A node's Kubernetes credentials, and the endpoints at which it uses them."""

import asyncio
import base64
import contextlib
import ssl
from urllib.parse import urlsplit

import yaml

from lab.kubernetes.client import Client
from lab.talos import pki
from lab.talos.config import MachineConfig, dig
from lab.talos.https import Https, Target
from lab.talos.system import System

_REQUESTS = "/apis/certificates.k8s.io/v1/certificatesigningrequests"


def render_kubeconfig(config: MachineConfig, server: str, identity: pki.Identity) -> bytes:
    cluster = config.get("cluster.clusterName", "")
    name = f"admin@{cluster}"
    trust = {"server": server, "certificate-authority-data": _base64(config.accepted_authorities("cluster"))}
    user = {
        "client-certificate-data": _base64(identity.certificate),
        "client-key-data": _base64(identity.key),
    }
    kubeconfig = {
        "apiVersion": "v1",
        "kind": "Config",
        "clusters": [{"name": cluster, "cluster": trust}],
        "users": [{"name": name, "user": user}],
        "contexts": [{"context": {"cluster": cluster, "namespace": "default", "user": name}, "name": name}],
        "current-context": name,
    }
    return yaml.safe_dump(kubeconfig, sort_keys=False).encode()


def admin_identity(config: MachineConfig, name: str = "talos:admin") -> pki.Identity:
    return config.authority("cluster.ca").issue(name, pki.CLIENT, groups=["system:masters"])


def local_admin(system: System) -> Client:
    https = Https(system.host, lambda: _local(system), _tls(system, admin_identity(system.config)))
    return Client(https)


def local_anonymous(system: System) -> Client:
    return Client(Https(system.host, lambda: _local(system), _tls(system, None)))


def endpoint_admin(system: System, instead: str = "") -> Client:
    return Client(Https(system.host, lambda: _endpoint(system, instead), _tls(system, admin_identity(system.config))))


def kubelet_client(system: System, identity: pki.Identity | None, token: str | None = None) -> Client:
    return Client(Https(system.host, lambda: _kubelet_targets(system), _tls(system, identity)), token)


async def kubelet_identity(system: System, name: str) -> pki.Identity:
    """Trades the cluster's join token for a certificate, which the controller manager signs."""
    known = system.disk.ephemeral.kubelet_identities
    # Talos keeps a kubelet's certificate for as long as one of the accepted CAs vouches for it.
    if name in known and not pki.is_issued_by(known[name].certificate, system.config.accepted_authorities("cluster")):
        del known[name]
    request, key = pki.signing_request(
        system.config.decoded("cluster.ca.crt"), f"system:node:{name}", groups=["system:nodes"]
    )
    spec = {
        "request": _base64(request),
        "signerName": "kubernetes.io/kube-apiserver-client-kubelet",
        "usages": ["digital signature", "client auth"],
    }
    with kubelet_client(system, None, system.config.get("cluster.token")) as client:
        submitted = None
        while name not in known:
            with contextlib.suppress(OSError):
                body = {"metadata": {"generateName": "node-csr-"}, "spec": spec}
                submitted = submitted or (await client.call("POST", _REQUESTS, body))["metadata"]["name"]
                answer = await client.find(f"{_REQUESTS}/{submitted}")
                submitted = submitted if answer else None
                if certificate := dig(answer, "status.certificate"):
                    known[name] = pki.Identity(base64.b64decode(certificate), key)
                    break
            await asyncio.sleep(0.5 if submitted else 1)
    return known[name]


def _tls(system: System, identity: pki.Identity | None) -> ssl.SSLContext:
    return pki.client_context(system.config.accepted_authorities("cluster"), identity)


def _local(system: System) -> list[Target]:
    return [Target("127.0.0.1", system.config.api_server_port, "localhost")]


def _endpoint(system: System, instead: str = "") -> list[Target]:
    name, port = system.config.endpoint_target
    if instead:
        url = urlsplit(f"//{instead.removeprefix('https://')}")
        name, port = (instead, 6443) if pki.is_address(instead) else (url.hostname or "", url.port or 6443)
    address = system.resolve(name)
    return [Target(address, port, name)] if address else []


def _kubelet_targets(system: System) -> list[Target]:
    """KubePrism, where it is on, balances over every API server that the node knows of."""
    if not system.config.get("machine.features.kubePrism.enabled"):
        return _endpoint(system)
    control_planes = [member for member in system.members if member.role == "controlplane"]
    others = [(address, member.api_server_port) for member in control_planes for address in member.addresses]
    others += [(target.address, target.port) for target in _endpoint(system)]
    local = _local(system) if system.config.control_plane else []
    return local + [Target(address, port, "localhost") for address, port in others]


def _base64(data: bytes) -> str:
    return base64.b64encode(data).decode()
