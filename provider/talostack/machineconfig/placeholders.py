"""Throwaway secrets and addresses, with which Talostack renders and checks configs before the real ones exist."""

import base64
import os
from dataclasses import asdict, replace
from datetime import datetime

from cryptography.hazmat.primitives.asymmetric import ec, ed25519

from talostack.machineconfig import credentials
from talostack.machineconfig.config import MachineConfig
from talostack.machineconfig.network import ClusterNetwork, declared_network
from talostack.spec import documents
from talostack.spec.addresses import https_url
from talostack.spec.cluster import ClusterSpec
from talostack.spec.sources.openstack import DEFAULT_CIDR

# From a range reserved for documentation, and as long as a real address can be.
API_VIP, API_FLOATING_IP, NODE_FLOATING_IP = "203.0.113.251", "203.0.113.252", "203.0.113.253"
NODE_ADDRESS = "203.0.113.254"
IPV6_CIDR = "2001:db8:ffff:ffff::/64"
# Generating a real RSA key takes a second. Only its size matters here, for the limit on user data.
_RSA_KEY_BYTES, _FILLER = 3250, b"#" * 64 + b"\n"
# What the real certificates, which have more extensions, add to a config.
_SIZE_MARGIN = 1000


def bundle(now: datetime) -> str:
    def noise(size: int) -> str:
        return base64.b64encode(os.urandom(size)).decode()

    def ca() -> dict[str, str]:
        return asdict(credentials.self_signed(ec.generate_private_key(ec.SECP256R1()), now))

    token = "abcdef.0123456789abcdef"
    certs = {name: ca() for name in ("etcd", "k8s", "k8saggregator")}
    # PEM ignores what follows the key. Its lines are as long as a real key's, as a document indents each.
    padded = base64.b64decode(ca()["key"])
    padded += _FILLER * ((_RSA_KEY_BYTES - len(padded)) // len(_FILLER) + 1)
    certs["k8sserviceaccount"] = {"key": base64.b64encode(padded).decode()}
    certs["os"] = asdict(credentials.self_signed(ed25519.Ed25519PrivateKey.generate(), now))
    secrets = {"bootstraptoken": token, "secretboxencryptionsecret": noise(32)}
    identity = {"id": noise(32), "secret": noise(32)}
    return documents.dump([{"cluster": identity, "secrets": secrets, "trustdinfo": {"token": token}, "certs": certs}])


def user_data_size(config: MachineConfig) -> int:
    """Returns an upper bound on the size of the user data once it has the real secrets and addresses."""
    return len(config.user_data().encode()) + _SIZE_MARGIN


def network(spec: ClusterSpec) -> ClusterNetwork:
    cloud, api = spec.cloud, spec.shared_addresses.get("api")
    has_servers = any(pool.traits.in_cloud_network for pool in spec.pools.values())
    common = ClusterNetwork(
        inner_endpoint=https_url(API_VIP),
        announces=False,
        subnet_cidr=(cloud.network.cidr or DEFAULT_CIDR) if has_servers else None,
        project="PROJECT",
        owner="0" * 16 if spec.join_token else "",
        claimant="0" * 16,
        ipv6_cidr=(cloud.network.ipv6.cidr or IPV6_CIDR) if has_servers and cloud.network.ipv6 else None,
    )
    if api is None:
        known = declared_network(spec) or common
        return replace(common, inner_endpoint=known.inner_endpoint, announces=known.announces)
    public = API_FLOATING_IP if cloud.wants_new_ip(api) else api.supplied_ip
    inner = https_url(api.fixed_ip or API_VIP)
    return replace(common, inner_endpoint=inner, api_public=public, announces=not api.load_balancer)
