"""Refuses a state that lacks what the cloud has."""

import asyncio
import contextlib
import json
from typing import Any

from talostack import codec
from talostack.errors import TalostackError
from talostack.nodes import tasks
from talostack.nodes.session import Session
from talostack.plan.staleness import refusal
from talostack.resources.saved_state import SavedState
from talostack.sources.openstack import stored
from talostack.sources.openstack.resources.access import Access
from talostack.sources.openstack.rules import staleness
from talostack.spec.children import Child, Verb
from talostack.spec.sources.openstack import NETWORK, OPENSTACK


def saved_servers(saved: SavedState, cluster_id: str) -> dict[str, dict[str, Any]]:
    """Returns the outputs of the cluster's servers by node. The stack's other clusters have theirs in `saved` too."""
    servers = {Child.SERVER.owner(name) or name: each.outputs for name, each in saved.of_type(":Instance").items()}
    return {node: each for node, each in servers.items() if stored.id_tag(cluster_id) in (each.get("tags") or ())}


def known(saved: SavedState, cluster_id: str) -> staleness.Known:
    # Decoding each stdin as a task would slow the preview of a large cluster.
    steps = ((name, step) for name, step in saved.steps_of(cluster_id).items() if step.get("delete") == Verb.LEAVE)
    stdins = ((name, json.loads(step.get("stdin") or "{}")) for name, step in steps)
    joined = {name: t["server"] for name, t in stdins if t and t["target"].get("source", OPENSTACK) == OPENSTACK}
    servers = {node: str(each["id"]) for node, each in saved_servers(saved, cluster_id).items()}
    return staleness.Known(saved.ids, servers, joined)


async def require_current(access: Access, cluster_id: str, *, restores: bool) -> None:
    if not access.saved.is_known or access.listed_ports is None:
        return
    survey, state = access.survey, known(access.saved, cluster_id)
    ports, servers = access.own_ports(cluster_id), await access.unsaved_servers(cluster_id)
    has_network = survey.declaration.trusts(NETWORK) and not survey.spec.cloud.network.exists
    lacking = staleness.lacking_in_cloud(state, ports, servers, survey.spec.name if has_network else "")
    replaced = staleness.replaced(state, ports, servers)
    unsure = [each.name for each in replaced if not access.is_closed(each.name, cluster_id)]
    gone = [] if restores else staleness.removed(state, ports, [node.name for node in survey.nodes])
    if gone and not lacking:
        by_hand = await asyncio.to_thread(_still_recorded, access.saved, {name: state.joined[name] for name in gone})
        gone = [name for name in gone if name not in by_hand]
    if message := refusal(lacking, gone, unsure):
        raise TalostackError(message)


def _still_recorded(saved: SavedState, servers: dict[str, str]) -> set[str]:
    """Returns the nodes whose Nodes still name these servers, which were therefore deleted by hand."""
    task = codec.decode(tasks.LeaveTask, saved.children[next(iter(servers))].outputs["stdin"])
    with contextlib.suppress(TalostackError):
        nodes = Session(task.access, lambda _: None).kubernetes.nodes()
        return {name for name, node in nodes.items() if node.record and node.record.server == servers.get(name)}
    return set()
