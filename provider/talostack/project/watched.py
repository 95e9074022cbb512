"""A deployed cluster, with all that it takes to look at it again and again without the engine."""

from dataclasses import dataclass, replace

from talostack.clients.kubernetes import Kubernetes
from talostack.nodes import looking, tasks, waiting
from talostack.nodes.reporting import Report
from talostack.nodes.session import Session, accepted_access, reach_kubernetes
from talostack.plan.observation import Expectation, Observation, ObservedNode
from talostack.project.deployed import Deployed
from talostack.project.folder import Project
from talostack.project.stops import with_planned_stops, with_stops
from talostack.spec import bundle
from talostack.spec.cluster import CONTROL_PLANE, ClusterSpec
from talostack.spec.parse import parse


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
    planned: Report | None = None
    """The last plan of the user's program, whether or not an update followed."""

    @classmethod
    def of(cls, project: Project, deployed: Deployed) -> "Watched":
        _ = deployed.outputs  # This raises if the first update has not ended.
        given = deployed.declaration or (project.files.inputs if project.files else {})
        return cls(project, deployed, parse(given, deployed.name).spec)

    @property
    def spec(self) -> ClusterSpec:
        """The last update's declaration, with whatever stops work in the files as they are now."""
        if self.project.files:
            return with_stops(self.declared, self.project.files)
        return with_planned_stops(self.declared, self.planned.stops if self.planned else None)

    def session(self, log: waiting.Log = lambda _: None) -> Session:
        return Session(accepted_access(*self._access()), log)

    def kubernetes(self) -> Kubernetes:
        """Logs in without Talos, unless the state's Kubernetes CA is no longer in effect."""
        kubernetes_ca = bundle.ca((self.later or self.deployed).secrets_bundle, bundle.KUBERNETES)
        return reach_kubernetes(*self._access(), kubernetes_ca)

    def look(self, previous: Observation | None = None) -> Observation:
        """Observes the cluster. Only by `previous` can it tell for how long a node has had no Node."""
        session = self.session()
        return looking.look(session, self.kubernetes, self._expectation(session.limits), previous)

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


def _both(old: tasks.Endpoints, new: tasks.Endpoints) -> tasks.Endpoints:
    """Returns the endpoints of both, because during an update the old ones end and the new ones begin to answer."""
    return replace(
        old,
        talos=list(dict.fromkeys([*old.talos, *new.talos])),
        control_planes=list(dict.fromkeys([*old.control_planes, *new.control_planes])),
        more_kubernetes_urls=list(dict.fromkeys([*old.kubernetes_urls, *new.kubernetes_urls]))[1:],
        full_names=list(dict.fromkeys([*old.full_names, *new.full_names])),
    )
