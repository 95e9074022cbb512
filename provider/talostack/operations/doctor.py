"""doctor: each link between this machine and the nodes, in order."""

import contextlib
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import partial

from talostack.clients.parallel import in_parallel
from talostack.clients.talos.talosctl import Talosctl, TalosError
from talostack.errors import TalostackError
from talostack.nodes.probe import etcd_is_full
from talostack.nodes.reporting import Report
from talostack.nodes.session import Session
from talostack.operations.converge import converge
from talostack.plan import diagnosis, rescue
from talostack.project import folder
from talostack.project.deployed import Deployed
from talostack.project.folder import Choice, Project
from talostack.project.stacks import CLUSTER, Reporter, Run
from talostack.sources.openstack.commands import cloud
from talostack.sources.openstack.rules.offer import Offer
from talostack.spec.pools import METAL, OPENSTACK


@dataclass(frozen=True)
class Link:
    name: str
    ok: bool
    detail: str


@dataclass(frozen=True)
class CloudFacts:
    """For a bug report, so with nothing secret."""

    project: str
    region: str
    roles: tuple[str, ...]
    offer: Offer


def _try(name: str, probe: Callable[[], str]) -> Link:
    try:
        return Link(name, True, probe())
    except TalostackError as error:
        return Link(name, False, str(error))


def examine(choice: Choice, say: Callable[[str], None]) -> Iterator[Link | CloudFacts]:
    """It ends at a broken link that all the rest depend on."""
    with contextlib.ExitStack() as stack:
        try:
            place = stack.enter_context(folder.opened(choice, say))
        except TalostackError as error:
            yield Link("files and Pulumi", False, str(error))
            return
        yield Link("Pulumi", True, f"{place.engine.pulumi[1]}, {place.engine.pulumi[0]}")
        yield from _Examination(place).links()


@dataclass(repr=False)
class _Examination:
    place: Project
    deployed: Deployed | None = None
    report: Report | None = None
    login: cloud.Login | None = None

    def links(self) -> Iterator[Link | CloudFacts]:
        files = self.place.files
        needed = {"talosctl": self._talosctl, "declaration": self._declaration} if files else {}
        for name, probe in (needed | {"state": self._state}).items():
            yield (link := _try(name, probe))
            if not link.ok:
                return
        on_cloud = (
            files.declaration.spec.pools_of(OPENSTACK) if files else self.deployed and self.deployed.cloud_provider
        )
        link = Link("", True, "")
        if on_cloud:
            yield (link := _try("credentials", self._credentials))
        if login := self.login:
            offer = login.client.offer()
            unread = {part: self.place.engine.tidy(why) for part, why in offer.unread.items()}
            yield CloudFacts(login.project, login.region, login.roles, replace(offer, unread=unread))
        if link.ok:
            yield _try("quota and plan" if on_cloud else "plan", self._plan)
        if self.deployed and (self.deployed.is_whole or (self.report and self.deployed.step("secrets"))):
            yield from self._paths(self.deployed)

    def _talosctl(self) -> str:
        assert self.place.files
        found = Talosctl.suiting(self.place.files.declaration.spec.talos_versions[-1])
        return f"{found.version}, {found.binary}"

    def _declaration(self) -> str:
        assert self.place.files
        return " ".join(["valid.", *self.place.files.validate()[1]]).removesuffix(".")

    def _state(self) -> str:
        self.deployed = self.place.find() if self.place.files else self.place.deployed()
        return f"{len(self.deployed.children)} resources" if self.deployed else "it has no cluster yet"

    def _credentials(self) -> str:
        self.login = cloud.sign_in(self.place)
        return f"the project {self.login.project}"

    def _plan(self) -> str:
        """The component checks names, quota and machines, and knows the addresses of a half-made cluster."""
        part = converge(self.place, Run(self.place.engine, Reporter(), dry_run=True, refresh=False), CLUSTER).parts[0]
        self.report = part.report
        return " ".join(["nothing stands in its way", *(f"({each})" for each in part.warnings)])

    def _paths(self, deployed: Deployed) -> Iterator[Link]:
        session = deployed.session(terms=self.report.terms if self.report else None)
        addresses = self.report.addresses if self.report else deployed.addresses
        sources = self.report.sources if self.report else deployed.sources
        # A WorkerPool does not know where its control planes run.
        heads = (sources[name] for name, address in addresses.items() if address in session.terms.control_planes)
        source = next(heads, OPENSTACK if deployed.cloud_provider else METAL)
        doors = in_parallel(partial(_door, session, source), session.terms.endpoints)
        yield from doors
        if not any(door.ok for door in doors):
            return
        yield from in_parallel(lambda name: _node(session, sources[name], name, addresses[name]), sorted(addresses))
        yield _try("etcd", partial(_etcd, session))
        yield _try("Kubernetes API", partial(_kubernetes, session, source))


def _door(session: Session, source: str, endpoint: str) -> Link:
    """A node does not know itself by a floating IP or a name, so any control plane's answer through it will do."""
    talos, name = session.talos.through(endpoint), f"Talos API at {endpoint}"

    def failure(address: str) -> TalosError | None:
        try:
            talos.status(address)
        except TalosError as error:
            return error
        return None

    errors = in_parallel(failure, session.terms.control_planes)
    if not (all(errors) and (error := errors[0])):
        return Link(name, True, "answers")
    if session.terms.tailnet:
        return Link(name, False, f"{error}. {diagnosis.tailnet_cause(error.contact, endpoint)}")
    return Link(name, False, f"{error}. {diagnosis.talos_cause(error.contact, 'NODE', False, source)}")


def _node(session: Session, source: str, name: str, address: str) -> Link:
    try:
        found = session.talos.status(address)
    except TalosError as error:
        return Link(name, False, f"{error}. {diagnosis.talos_cause(error.contact, name, True, source)}")
    if found.stage != "running":
        return Link(name, False, diagnosis.stage_cause(found.stage, "; ".join(found.unmet.values())))
    return Link(name, True, f"running, at {address}")


def _etcd(session: Session) -> str:
    members, healthy = session.etcd()
    if sick := [member.name or member.id for member in members if member.id not in healthy]:
        raise TalostackError(f"not healthy: {', '.join(sick)}. `talosctl logs etcd` tells more.")
    if etcd_is_full(session):
        raise TalostackError(rescue.FULL_WITH_ADVICE)
    return f"{len(members)} of {len(members)} members healthy"


def _kubernetes(session: Session, source: str) -> str:
    try:
        session.kubernetes.check_ready()
    except TalostackError as error:
        cause = diagnosis.kubernetes_cause(diagnosis.classify(str(error)), source)
        raise TalostackError(f"{error}. {cause}") from None
    return f"ready, at {session.kubernetes.url}"
