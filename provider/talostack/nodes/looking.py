"""Takes an Observation of a cluster. It asks Kubernetes and Talos apart, so that either tells what it can."""

import time
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import replace

from talostack.clients.kubernetes import Kubernetes
from talostack.clients.parallel import in_parallel
from talostack.errors import TalostackError
from talostack.nodes import etcd
from talostack.nodes.session import Session
from talostack.plan import observation
from talostack.plan.etcd import Etcd, EtcdMember
from talostack.plan.observation import Expectation, Observation, ObservedNode


def look(
    session: Session, connect: Callable[[], Kubernetes], expected: Expectation, previous: Observation | None
) -> Observation:
    """`connect` logs in to Kubernetes, if possible without Talos."""
    try:
        api = connect()
        found, annotations = api.nodes(), api.cluster_annotations()
        seen = Observation(api.time, observation.nodes_of(expected, found, api.time, previous), annotations)
    except TalostackError as error:
        nodes = observation.nodes_of(expected, None, now := time.time(), previous)
        seen = Observation(now, nodes, kubernetes_problem=str(error))
    asked = {node.address: node for node in seen.nodes.values() if node.address and observation.runs_talos(node)}
    control_planes = {at: node for at, node in asked.items() if node.control_plane}
    silent_before = {node.address for node in previous.nodes.values() if node.answers is False} if previous else ()
    suspects = {at for at, node in asked.items() if node.down_for is not None or at in silent_before}
    try:
        stages, endpoint = _stages(session, list(asked), {*suspects, *control_planes})
    except TalostackError as error:
        return observation.with_outage(replace(seen, talos_problem=str(error)), previous)
    told = {node.name: replace(node, answers=at in stages, stage=stages.get(at, "")) for at, node in asked.items()}
    seen = replace(seen, nodes={**seen.nodes, **told}, etcd=_etcd(session, endpoint, control_planes, stages))
    return observation.with_outage(seen, previous)


def _stages(session: Session, addresses: Sequence[str], for_all: Collection[str]) -> tuple[dict[str, str], str]:
    """Returns the stage of each node that answers, and the endpoint that reaches the most. Raises if none answers.

    An endpoint may itself be cut off from the others, so a node is silent only once every endpoint has tried it. They
    all try the addresses in `for_all` at once, which saves a timeout.
    """
    talos, endpoints = session.talos, session.endpoints.talos

    def ask(jobs: Sequence[tuple[str | None, list[str]]]) -> list[dict[str, str]]:
        return in_parallel(lambda job: replace(talos, endpoint=job[0]).stages(job[1]), jobs, len(jobs))

    first, rest = [at for at in addresses if at in for_all], [at for at in addresses if at not in for_all]
    stages, *by_endpoint = ask([(None, rest), *((each, first) for each in endpoints)])
    reach = {endpoint: len(found) for endpoint, found in zip(endpoints, by_endpoint, strict=True)}
    if working := [each for each in endpoints if reach[each]]:
        by_endpoint += ask([(each, [at for at in rest if at not in stages]) for each in working])
    for found in by_endpoint:
        stages |= found
    if not stages:
        talos.status(session.endpoints.control_planes[0])  # For its error.
        raise TalostackError("no node answers")
    return stages, max(endpoints, key=reach.__getitem__)


def _etcd(session: Session, endpoint: str, control_planes: Mapping[str, ObservedNode], up: Collection[str]) -> Etcd:
    """Reads etcd through that endpoint, from the control planes that are up."""
    settings, silent = session.access.settings, [at for at in control_planes if at not in up]
    endpoints = replace(settings.endpoints, talos=[endpoint], control_planes=[at for at in control_planes if at in up])
    narrowed = Session(replace(session.access, settings=replace(settings, endpoints=endpoints)), session.log)
    try:
        return etcd.read(narrowed, silent=silent)
    except TalostackError:
        return Etcd(tuple(EtcdMember(node.name, at) for at, node in control_planes.items()))
