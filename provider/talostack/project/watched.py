"""A deployed cluster, with all that it takes to look at it again and again without the engine."""

import contextlib
import functools
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Any

from talostack.errors import TalostackError
from talostack.nodes import looking, tasks, waiting
from talostack.nodes.reporting import Report
from talostack.nodes.session import Session, accepted_access, reach_kubernetes
from talostack.plan.observation import Expectation, Observation, ObservedNode
from talostack.project import files
from talostack.project.deployed import Deployed
from talostack.project.folder import Project
from talostack.spec import bundle, fields
from talostack.spec.cluster import CONTROL_PLANE, ClusterSpec
from talostack.spec.documents import dig
from talostack.spec.parse import parse
from talostack.spec.pools import NodeOverride


@dataclass(frozen=True, repr=False)
class Watched:
    project: Project
    deployed: Deployed
    """Its first update has ended."""
    declared: ClusterSpec
    """The declaration of its last update."""
    update: Report | None = None
    """The plan of the update that is running, which knows of nodes and addresses that the state does not."""
    later: Deployed | None = None
    """A state from the middle of an update. It may lack the outputs, but has the newest CAs."""

    @classmethod
    def of(cls, project: Project, deployed: Deployed) -> "Watched":
        _ = deployed.outputs  # This raises if the first update has not ended.
        given = deployed.declaration or (project.files.inputs if project.files else {})
        return cls(project, deployed, parse(given, deployed.name).spec)

    @property
    def spec(self) -> ClusterSpec:
        """The last update's declaration, with whatever stops work in the files as they are now."""
        return functools.reduce(with_stops, self._undeployed_inputs(), self.declared)

    def _undeployed_inputs(self) -> Iterator[Mapping[str, Any]]:
        if read := self.project.files:
            yield read.inputs
            # secrets.yaml is not read again, as it may be a pipe that serves its text once.
            with contextlib.suppress(TalostackError):
                if read.path.is_file():
                    yield files.read_mapping(read.path)[0]

    def session(self, log: waiting.Log = lambda _: None) -> Session:
        return Session(accepted_access(*self._access()), log)

    def look(self, previous: Observation | None = None) -> Observation:
        """Observes the cluster. Only by `previous` can it tell for how long a node has had no Node."""
        session, (access, talos_cas) = self.session(), self._access()
        kubernetes_ca = bundle.ca((self.later or self.deployed).secrets_bundle, bundle.KUBERNETES)
        connect = functools.partial(reach_kubernetes, access, talos_cas, kubernetes_ca)
        return looking.look(session, connect, self._expectation(session.limits), previous)

    def _access(self) -> tuple[tasks.Access, list[bundle.KeyPair]]:
        settings = self.deployed.access()[0].settings
        if self.update:
            settings = replace(settings, endpoints=_both(settings.endpoints, self.update.settings.endpoints))
        return (self.later or self.deployed).access(settings)

    def _expectation(self, limits: tasks.Limits) -> Expectation:
        declared = {
            name: ObservedNode(name, each["address"], each["role"] == CONTROL_PLANE, each["pool"], each["serverId"])
            for name, each in self.deployed.outputs["nodes"].items()
        }
        held = {name for name, each in self.spec.node_overrides.items() if each.hold}
        planned, rebuilt = (self.update.addresses, self.update.summary.losses) if self.update else ({}, {})
        return Expectation(declared, held, planned, rebuilt, limits.has_cni, limits.deadlines.node)


def with_stops(spec: ClusterSpec, inputs: Mapping[str, Any]) -> ClusterSpec:
    """Adds the pause and the holds of `inputs`, which may have mistakes elsewhere."""
    overrides = inputs.get("nodeOverrides")
    names = [name for name in overrides if isinstance(name, str)] if isinstance(overrides, dict) else []
    holds = {
        name: spec.node_overrides.get(name, NodeOverride()).model_copy(update={"hold": True})
        for name in names
        if _is_set(inputs, "nodeOverrides", name, "hold")
    }
    rollout = spec.rollout.model_copy(update={"paused": spec.rollout.paused or _is_set(inputs, "rollout", "paused")})
    return spec.model_copy(update={"rollout": rollout, "node_overrides": spec.node_overrides | holds})


def _is_set(inputs: Mapping[str, Any], *path: str) -> bool:
    """A value that is neither true nor false counts as set, since whoever wrote it wants something stopped."""
    try:
        return dig(inputs, *path) is not None and bool(files.setting(inputs, fields.Flag, *path))
    except TalostackError:
        return True


def _both(old: tasks.Endpoints, new: tasks.Endpoints) -> tasks.Endpoints:
    """Returns the endpoints of both, because during an update the old ones end and the new ones begin to answer."""
    return replace(
        old,
        talos=list(dict.fromkeys([*old.talos, *new.talos])),
        control_planes=list(dict.fromkeys([*old.control_planes, *new.control_planes])),
        more_kubernetes_urls=list(dict.fromkeys([*old.kubernetes_urls, *new.kubernetes_urls]))[1:],
        full_names=list(dict.fromkeys([*old.full_names, *new.full_names])),
    )
