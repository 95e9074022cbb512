"""Refusing a state that does not have what the cloud and the cluster have."""

import asyncio
import contextlib
import json

from talostack.errors import TalostackError
from talostack.nodes import tasks
from talostack.nodes.session import Session
from talostack.plan import staleness
from talostack.plan.observed import ObservedCluster
from talostack.plan.staleness import Known
from talostack.resources.saved_state import SavedState
from talostack.sources.openstack import stored
from talostack.sources.openstack.resources.access import Access
from talostack.sources.pods.rules.manifests import GENERATION
from talostack.spec.documents import dig
from talostack.spec.pools import OPENSTACK


async def require_cloud(access: Access | None, cluster_id: str, *, restores: bool) -> None:
    """Before the network is declared. It needs no answer from the cluster."""
    if access is None or not (access.saved.is_known and access.listed_ports is not None):
        return
    spec, known = access.survey.declaration.spec, _known(access.saved, cluster_id)
    ports, servers = access.own_ports(cluster_id), await access.unsaved_servers(cluster_id)
    has_network = access.survey.declaration.trusts(("openstack", "network")) and not spec.cloud.network.exists
    lacking = staleness.lacking_in_cloud(known, ports, servers, spec.name * has_network)
    unsure = [each.name for each in staleness.replaced(known, ports, servers)]
    unsure = [name for name in unsure if not access.is_closed(name, cluster_id)]
    gone = staleness.removed(known, ports, [node.name for node in access.survey.nodes])
    if restores:
        gone = []
    elif gone and not lacking:
        by_hand = await asyncio.to_thread(_still_noted, access.saved, {name: known.stepped[name] for name in gone})
        gone = [name for name in gone if name not in by_hand]
    if words := staleness.refusal(lacking, gone, unsure):
        raise TalostackError(words)


async def require_cluster(saved: SavedState, access: Access | None, cluster_id: str, live: ObservedCluster) -> None:
    """After the look, and before any node is touched."""
    if saved.is_known:
        servers = [each.id for each in await access.unsaved_servers(cluster_id)] if access else []
        if words := staleness.refusal(staleness.lacking_in_cluster(_known(saved, cluster_id), live, servers), ()):
            raise TalostackError(words)


def _known(saved: SavedState, cluster_id: str) -> Known:
    """The stack's other clusters have their children among these too."""
    servers, stepped, generations = dict[str, str](), dict[str, str](), dict[str, str]()
    for name, child in saved.children.items():
        outputs, node = child.outputs, name.rpartition("-")[0]
        is_step = cluster_id in (outputs.get("interpreter") or ())
        if child.type.endswith(":Instance") and stored.id_tag(cluster_id) in (outputs.get("tags") or ()):
            servers[node] = str(outputs["id"])
        elif child.type.endswith(":StatefulSet"):
            generations[node] = str(dig(outputs, "metadata", "annotations", GENERATION) or "")
        elif is_step and outputs.get("delete") == "release":
            generations[node] = str(next(iter(outputs.get("triggers") or ()), ""))
        elif is_step and outputs.get("delete") == "leave":
            generations.setdefault(name, "")
            # Decoding each as a task would slow the preview of a large cluster.
            task = json.loads(outputs.get("stdin") or "{}")
            if task and task["target"].get("source", OPENSTACK) == OPENSTACK:
                stepped[name] = task["server"]
    return Known(saved.ids, servers, stepped, generations)


def _still_noted(saved: SavedState, servers: dict[str, str]) -> set[str]:
    """The nodes whose Nodes still name these servers, which were therefore deleted by hand."""
    task = tasks.decode(tasks.NodeTask, saved.children[next(iter(servers))].outputs["stdin"])
    with contextlib.suppress(TalostackError):
        nodes = Session(task.access, lambda _: None).kubernetes.nodes()
        return {name for name, node in nodes.items() if node.record and node.record.server == servers.get(name)}
    return set()
