"""The component's outputs."""

import json
from typing import Any

import pulumi

from talostack import codec
from talostack.certificates.rules import renewal
from talostack.component.resolved import ResolvedCluster, Status
from talostack.machineconfig import credentials, trust
from talostack.machineconfig.network import host_of
from talostack.nodes.reporting import DECLARATION, SETTINGS_OUTPUT
from talostack.nodes.tasks import Credentials
from talostack.plan import wording
from talostack.resources.values import hidden, known, maybe
from talostack.sources.interface import Server
from talostack.spec import bundle, worker_pool
from talostack.spec.addresses import https_url
from talostack.spec.join_token import JoinToken
from talostack.spec.outputs import NO_IPV6

_UNREACHABLE = "Every change to existing nodes waits, as no control plane answers"
_EXPIRY_KEYS = {"os": "talosCa", "k8s": "kubernetesCa", "etcd": "etcdCa", "k8saggregator": "aggregatorCa"}


async def cluster_outputs(
    cluster: ResolvedCluster, servers: dict[str, Server], admin: Credentials | None, status: Status | None
) -> dict[str, Any]:
    """`status` is None in a preview that plans work, whose outcome is not known."""
    spec, identity, network = cluster.spec, cluster.identity, cluster.placement.network
    address = network and (
        host_of(cluster.kubernetes_urls[0]) if spec.tailnet else network.api_public or network.api_vip
    )
    endpoint = spec.kubernetes.endpoint or (https_url(address) if address else None)
    endpoint = endpoint if cluster.declaration.trusts(("kubernetes", "endpoint")) else None
    settled = identity if cluster.cas.is_known else None
    return {
        **await pool_outputs(cluster, servers, admin, status),
        "ipv6": NO_IPV6,
        **cluster.placement.outputs,
        **_client_files(cluster, admin, endpoint),
        "secretsBundle": hidden(settled and settled.bundle),
        "joinToken": hidden(settled and await _join_token(cluster) if spec.issue_join_token else ""),
        "certificateExpiry": maybe(settled and admin and _expiry(admin, settled.bundle)),
        "endpoint": maybe(endpoint),
        "apiAddress": maybe(address),
        "clusterId": maybe(cluster.id),
        DECLARATION: hidden(_declaration(cluster)),
        SETTINGS_OUTPUT: maybe((access := cluster.access()) and codec.encode(access.settings)),
        "podCidrs": spec.kubernetes.pod_cidrs,
    }


def _declaration(cluster: ResolvedCluster) -> str:
    return json.dumps(cluster.declaration.given, sort_keys=True, default=str)


def is_declaration_saved(cluster: ResolvedCluster) -> bool | None:
    """A WorkerPool saves none."""
    if not (cluster.owns_control_plane and cluster.id and cluster.saved.is_known):
        return True
    saved = cluster.saved.outputs_of(cluster.id).get(DECLARATION)
    return saved == _declaration(cluster) if saved else None


async def pool_outputs(
    cluster: ResolvedCluster, servers: dict[str, Server], admin: Credentials | None, status: Status | None
) -> dict[str, Any]:
    configs = {name: config.dump() for name, config in cluster.configs.items()}
    is_known = configs.keys() == cluster.nodes.keys() and cluster.cas.is_known
    return {
        "machineConfigs": hidden(configs if is_known else None),
        "nodes": {name: _node(cluster, name, servers.get(name), status) for name in cluster.nodes},
        "waiting": maybe(status and waiting(cluster, status)),
    }


def waiting(cluster: ResolvedCluster, status: Status) -> list[str]:
    plan, live = status
    return wording.waiting(plan, live, cluster.spec.kubernetes.version) if live else [_UNREACHABLE]


def _expiry(admin: Credentials, secrets: str) -> dict[str, str]:
    ends = renewal.ends(admin.kubernetes_client, admin.talos_client, secrets)
    return {_EXPIRY_KEYS.get(name, name): f"{end:%Y-%m-%dT%H:%M:%SZ}" for name, end in ends.items()}


async def _join_token(cluster: ResolvedCluster) -> str | None:
    identity, network, access = cluster.identity, cluster.placement.network, cluster.access()
    cloud, config = cluster.placement.outputs, next(iter(cluster.configs.values()), None)
    desired = (cloud["subnetId"], cloud["securityGroupIds"].get("nodes", ""), cloud.get("ipv6", NO_IPV6)["subnetId"])
    subnet, group, ipv6_subnet = ids = [await known(pulumi.Output.from_input(each)) for each in desired]
    if not (identity and network and access and config and cluster.knows_endpoints) or None in ids:
        return None
    client = credentials.lasting_talos_admin(access.talos_ca, "talostack-worker-pool")
    return JoinToken(
        cluster=cluster.spec.name,
        cluster_id=identity.cluster_id,
        inner_endpoint=network.inner_endpoint,
        kubernetes_urls=cluster.kubernetes_urls,
        endpoints=access.settings.endpoints.talos,
        control_planes=access.settings.endpoints.control_planes,
        worker_secrets=config.worker_secrets,
        client_certificate=client.crt,
        client_key=client.key,
        inherited=worker_pool.inherited(cluster.declaration, subnet or "", ipv6_subnet or ""),
        security_group=group or "",
        in_pods=cluster.spec.control_plane.traits.in_container,
    ).encode()


def _client_files(
    cluster: ResolvedCluster, admin: Credentials | None, endpoint: str | None
) -> dict[str, pulumi.Input[Any]]:
    """Builds the files from the stored certificates, so that they follow the addresses without a step."""
    name, kubeconfig, talosconfig, client = cluster.spec.name, None, None, None
    if admin and cluster.identity:
        issuer, pair = bundle.ca(cluster.identity.bundle, "os"), admin.talos_client
        ca = trust.join_pems([issuer.crt, *cluster.cas.also_trusted])
        client = {"caCertificate": ca, "clientCertificate": pair.crt, "clientKey": pair.key}
        endpoints, nodes = cluster.endpoints, cluster.control_plane_addresses[:1]
        if None not in (*endpoints, *nodes):
            talosconfig = credentials.talosconfig(
                name, ca, pair, list(filter(None, endpoints)), list(filter(None, nodes))
            )
        if endpoint:
            kubeconfig = credentials.kubeconfig(name, admin.kubernetes_ca, admin.kubernetes_client, endpoint)
    return {"kubeconfig": hidden(kubeconfig), "talosconfig": hidden(talosconfig), "clientConfiguration": hidden(client)}


def _node(cluster: ResolvedCluster, name: str, server: Server | None, status: Status | None) -> dict[str, Any]:
    node, placement = cluster.nodes[name], cluster.placement
    facts: dict[str, Any] = {
        "pool": node.pool_name,
        "role": node.role,
        "address": maybe(placement.addresses[name].primary),
        "ipv6Address": maybe(placement.addresses[name].ipv6) or None,
        "floatingIp": maybe(placement.floating_ips[name]) if name in placement.floating_ips else None,
        "serverId": server.id if server else "",
        **({"spare": True} if node.is_spare else {}),
    }
    if status is None:
        return facts | {key: maybe(None) for key in ("talosVersion", "kubernetesVersion", "inSync")}
    plan, live = status
    if live is None or name not in live.machines:
        return facts | {"inSync": False}
    return facts | {
        "talosVersion": live.machines[name].version,
        "kubernetesVersion": live.kubelet_version(name),
        "inSync": plan.is_in_sync(name, live, cluster.spec.kubernetes.version),
    }
