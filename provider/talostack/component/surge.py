"""Adds the spare nodes to a run, once the probe has shown what it will drain."""

import asyncio
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping
from dataclasses import replace

from talostack import codec
from talostack.component.prepare import Run
from talostack.component.resolved import ResolvedCluster, may_change
from talostack.nodes import consent, tasks
from talostack.nodes.session import Session
from talostack.plan import surge
from talostack.plan.observed import ObservedCluster
from talostack.plan.planner import Plan, Spares
from talostack.resources.values import status_line
from talostack.spec import spares
from talostack.spec.children import Child
from talostack.spec.cluster import pool_path
from talostack.spec.nodes import Node, NodeSet
from talostack.spec.problems import Problem, format_path


def reach_through_saved(run: Run) -> None:
    """Lets the probe ask a spare control plane too, which may be the only one that is left."""
    cluster = run.cluster
    steps = (cluster.saved.children.get(node.name) for node in _saved(cluster).values() if node.is_control_plane)
    known = [codec.decode(tasks.LeaveTask, step.outputs["stdin"]).access.settings.endpoints for step in steps if step]
    if known:
        run.cluster = replace(cluster, more_endpoints=known)


async def settle(run: Run) -> None:
    """Declares the addresses of the spares that this update has. The plan removes the others."""
    cluster, live, spec = run.cluster, run.live, run.cluster.spec
    existing = _existing(cluster, live)
    if not (existing or (live and spares.at_most(spec))):
        return
    if live is None:
        await _add(run, existing, Spares(frozenset(existing)))
        return
    held = cluster.why_held(live)
    plan = cluster.plan(surge.without(live, existing), held)
    chosen = surge.choose(spec, cluster.desired.nodes, plan, live, held, existing.values())
    # One that has not joined may be replaced, which wipes it too.
    registered = existing.keys() & live.nodes.keys()
    at_risk = {name for name in registered if name not in chosen or not live.nodes[name].record}
    losses = await _losses(cluster, live, at_risk)
    chosen |= {name: existing[name] for name in losses}
    absent = tuple(name for name in existing if name not in chosen and name not in live.names)
    if existing or chosen:
        await _add(run, chosen, Spares(frozenset(existing | chosen), losses, absent))


async def recover(run: Run) -> None:
    """Declares the spares that a recovery has found. The next update decides what becomes of them."""
    cluster = run.cluster
    machines = (name for source in cluster.sources for name in source.recovered_machines())
    if found := _existing(cluster, run.live) | spares.named(cluster.spec, machines):
        await _add(run, found, Spares(frozenset(found)))


async def discard_unsaved(cluster: ResolvedCluster, plan: Plan, session: Session) -> None:
    """Deletes the machine of a removed spare that a killed run left outside the state."""
    removed = sorted(plan.spares.names & {*plan.leaving, *plan.spares.absent})
    if may_change() and (unsaved := [name for name in removed if not cluster.saved.may_have(Child.SERVER.of(name))]):
        # --target may have left out the step that takes them out of the cluster.
        present = await asyncio.to_thread(session.retry, "the nodes", lambda: _names_in(session))
        for source in cluster.sources:
            await source.discard_unsaved([name for name in unsaved if name not in present])


def _names_in(session: Session) -> set[str]:
    members = () if session.endpoints.owner else session.members()
    return {*session.kubernetes.nodes(), *(member.name for member in members)}


def _saved(cluster: ResolvedCluster) -> dict[str, Node]:
    kinds, children = (Child.PORT, Child.SERVICE, Child.SERVER), cluster.saved.children
    return spares.named(cluster.spec, filter(None, (kind.owner(name) for name in children for kind in kinds)))


def _existing(cluster: ResolvedCluster, live: ObservedCluster | None) -> dict[str, Node]:
    found = _saved(cluster)
    for name, node in spares.named(cluster.spec, live.names if live else ()).items():
        seen = live.nodes.get(name) if live else None
        # A machine of the user's may once have had such a name.
        if seen is None or (seen.ours and (not seen.record or seen.record.machine_spec.source == node.pool.source)):
            found[name] = node
    return found


async def _losses(cluster: ResolvedCluster, live: ObservedCluster, leaving: Collection[str]) -> dict[str, str]:
    """Returns why each of these spares may not go without consent. Such a spare holds no other work back."""
    if not leaving:
        return {}
    session = Session(cluster.any_access(), status_line(cluster.component))
    found = await asyncio.to_thread(
        session.retry, "the pods and volumes", lambda: consent.find(session, live.nodes, leaving, leaving, leaving)
    )
    lacking = defaultdict[str, dict[str, str]](dict)
    for loss in consent.lacking(found):
        lacking[loss.node][loss.name] = loss.description
    return {name: surge.why_not_remove(each) for name, each in lacking.items()}


async def _add(run: Run, chosen: Mapping[str, Node], known: Spares) -> None:
    cluster, nodes = run.cluster, list(chosen.values())
    new = [node for node in nodes if not cluster.saved.may_have(Child.SERVER.of(node.name))]
    refusals = await cluster.sources.add(nodes)
    if run.live and not run.creation.recovery:
        run.creation.report([*_blamed_on_surge(cluster, new or nodes, refusals), *_hard_to_place(cluster, new)])
    placement = await cluster.sources.place_added(cluster.placement, nodes)
    every = NodeSet({**cluster.nodes, **chosen})
    run.cluster = cluster = replace(cluster, nodes=every, placement=placement, spares=known, more_endpoints=())
    await asyncio.to_thread(lambda: cluster.desired)  # Rendering would block the event loop.
    if run.live and nodes:
        run.live = await cluster.sources.probe(run.live)


def _blamed_on_surge(cluster: ResolvedCluster, nodes: list[Node], problems: Iterable[Problem]) -> Iterator[Problem]:
    for problem in problems:
        cause = f"with the spare nodes {', '.join(node.name for node in nodes)}, {problem.cause}"
        fix = f"Lower it, or see to {format_path(problem.path)}: {problem.fix[0].lower()}{problem.fix[1:]}"
        yield Problem(spares.input_of(cluster.spec, nodes[0].pool_name), cause, fix)


def _hard_to_place(cluster: ResolvedCluster, new: list[Node]) -> Iterator[Problem]:
    """Warns of what no API tells in advance."""
    for node in {each.pool_name: each for each in new if each.pool.anti_affinity == "hard"}.values():
        cause = f"{node.name} needs a host that has no other node of its pool, or the roll stops before any drain"
        fix = "If there is none, set the pool's rollout.maxSurge to 0"
        yield Problem((*pool_path(node.pool_name), "antiAffinity"), cause, fix, warning=True)
