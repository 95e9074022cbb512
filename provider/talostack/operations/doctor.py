"""`talostack doctor`: checks each link between this machine and the nodes, in order."""

import contextlib
from collections.abc import Iterator
from functools import partial

from talostack.clients.http import HttpError
from talostack.clients.parallel import in_parallel
from talostack.clients.talos.talosctl import Talosctl, TalosError
from talostack.errors import TalostackError
from talostack.nodes.probe import etcd_is_full
from talostack.nodes.reporting import Report
from talostack.nodes.session import Session
from talostack.operations import converge, projects, validate
from talostack.plan import diagnosis, etcd
from talostack.project.deployed import Deployed
from talostack.project.files import Files
from talostack.project.folder import Project, ProjectOptions
from talostack.project.reporter import CLUSTER
from talostack.sources import table
from talostack.sources.commands import Link
from talostack.spec.children import Verb
from talostack.spec.sources.openstack import OPENSTACK


def examine(options: ProjectOptions) -> Iterator[object]:
    """Yields each Link, and the sources' facts. Stops at a broken link that all the others depend on."""
    with contextlib.ExitStack() as stack:
        try:
            project = stack.enter_context(projects.opened(options))
        except TalostackError as error:
            yield Link("files and Pulumi", False, str(error))
            return
        yield Link("Pulumi", True, f"{project.engine.pulumi[1]}, {project.engine.pulumi[0]}")
        yield from _links(project)


def _links(project: Project) -> Iterator[object]:
    if files := project.files:
        for name, check in (("talosctl", _talosctl), ("declaration", _declaration)):
            yield (link := Link.of(name, partial(check, files)))
            if not link.ok:
                return
    try:
        deployed = _deployed(project)
    except TalostackError as error:
        yield Link("state", False, str(error))
        return
    yield Link("state", True, f"{len(deployed.children)} resources" if deployed else "it has no cluster yet")
    logins, report = [], None
    for source in table.commands():
        for found in source.examine(project, deployed):
            yield found
            if isinstance(found, Link):
                logins.append(found.ok)
    if all(logins):
        link, report = _plan(project, "quota and plan" if logins else "plan")
        yield link
    if deployed and (deployed.is_complete or (report and deployed.step(Verb.SECRETS))):
        yield from _paths(deployed, report)


def _deployed(project: Project) -> Deployed | None:
    """Returns the cluster. Only a folder with a cluster.yaml may have none."""
    if (deployed := project.find()) or project.files:
        return deployed
    projects.require_no_cluster(project)
    return project.deployed()


def _plan(project: Project, name: str) -> tuple[Link, Report | None]:
    """Previews the cluster. That checks names, quota and machines, and finds a half-created cluster's addresses."""
    try:
        result = converge.preview(project, only=CLUSTER, refresh=False).results[0]
    except TalostackError as error:
        return Link(name, False, str(error)), None
    detail = " ".join(["nothing stands in its way", *(f"({each})" for each in result.warnings)])
    return Link(name, True, detail), result.report


def _paths(deployed: Deployed, report: Report | None) -> Iterator[Link]:
    session = deployed.session(settings=report.settings if report else None)
    addresses, sources = (report or deployed).addresses, (report or deployed).sources
    control_planes = (name for name, address in addresses.items() if address in session.endpoints.control_planes)
    # A WorkerPool does not know where its control planes run, so the default is a guess.
    source = next((sources[name] for name in control_planes), OPENSTACK if deployed.cloud_provider else "")
    endpoints = in_parallel(partial(_endpoint, session, source), session.endpoints.talos)
    yield from endpoints
    if not any(link.ok for link in endpoints):
        return
    yield from in_parallel(lambda name: _node(session, sources[name], name, addresses[name]), sorted(addresses))
    yield Link.of("etcd", partial(_etcd, session))
    yield Link.of("Kubernetes API", partial(_kubernetes, session, source))


def _talosctl(files: Files) -> str:
    found = Talosctl.suiting(files.declaration.spec.talos_versions[-1])
    return f"{found.version}, {found.binary}"


def _declaration(files: Files) -> str:
    return " ".join(["valid.", *validate.validate(files)[1]]).removesuffix(".")


def _endpoint(session: Session, source: str, endpoint: str) -> Link:
    """Asks for every control plane through the endpoint, because a node does not know its floating IP or DNS name."""
    talos, name = session.talos.through(endpoint), f"Talos API at {endpoint}"

    def failure(address: str) -> TalosError | None:
        try:
            talos.status(address)
        except TalosError as error:
            return error
        return None

    errors = in_parallel(failure, session.endpoints.control_planes)
    if not (all(errors) and (error := errors[0])):
        return Link(name, True, "answers")
    if session.endpoints.tailnet:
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
    if unhealthy := [member.name or member.id for member in members if member.id not in healthy]:
        raise TalostackError(f"not healthy: {', '.join(unhealthy)}. `talosctl logs etcd` tells more.")
    if etcd_is_full(session):
        raise TalostackError(etcd.advice(etcd.Etcd(alarms=(etcd.NO_SPACE,))))
    return f"{len(members)} of {len(members)} members healthy"


def _kubernetes(session: Session, source: str) -> str:
    try:
        session.kubernetes.check_ready()
    except TalostackError as error:
        contact = error.contact if isinstance(error, HttpError) else diagnosis.Contact.ANSWERED
        raise TalostackError(f"{error}. {diagnosis.kubernetes_cause(contact, source)}") from None
    return f"ready, at {session.kubernetes.url}"
