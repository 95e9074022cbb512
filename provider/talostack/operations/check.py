"""check: all that needs an operator's attention."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from datetime import timedelta

from talostack.clients import releases
from talostack.clients.factory import Factory
from talostack.errors import TalostackError
from talostack.machineconfig import trust
from talostack.nodes import pacing
from talostack.nodes.probe import etcd_is_full, probe
from talostack.operations import addon_views
from talostack.operations.converge import Outcome, converge
from talostack.plan import condition, newer, rescue
from talostack.plan.observed import ObservedCluster
from talostack.project.deployed import Deployed
from talostack.project.events import STEP
from talostack.project.folder import Project
from talostack.project.stacks import CLUSTER, Run, StackResult
from talostack.sources.openstack.commands import cloud
from talostack.sources.openstack.rules import exposure, tags, untracked
from talostack.spec import versions
from talostack.spec.parse import parse


@dataclass
class Verdict:
    findings: list[dict[str, str]] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)

    def add(self, kind: str, *messages: str) -> None:
        self.findings += [{"kind": kind, "message": message} for message in messages]


def check(place: Project, run: Run, margin: timedelta, *, with_releases: bool) -> Verdict:
    deployed, verdict = place.deployed(), Verdict()
    for name, words in condition.expiring(deployed.certificate_ends, pacing.now(), margin).items():
        verdict.add("certificate", f"{words} {_renewal(place, name)}")
    if exposed := deployed.servers_with_keys:
        words = exposure.keys_in_user_data(exposed)
        if parse(deployed.declaration, deployed.name).spec.control_plane.expose_keys_in_user_data:
            verdict.warnings.append(words)
        else:
            verdict.add("keys", words)
    try:
        outcome = converge(place, run)
    except TalostackError as error:
        outcome = Outcome([StackResult.failed("plan", error)], deployed)
    for part in outcome.parts:
        findings = part.report.findings if part.report else []
        verdict.warnings += [each for each in part.warnings if each not in map(place.engine.tidy, findings)]
        verdict.add("cloud", *map(place.engine.tidy, findings))
        if part.error:
            verdict.add("health" if part.name == CLUSTER else part.name, str(part.error))
        else:
            verdict.add("drift", *drift(part))
    if outcome.parts[0].report is None:
        verdict.add("cloud", *_namesakes(place, deployed))
    if outcome.parts[0].error and outcome.parts[0].name == CLUSTER:
        return verdict
    try:
        live = probe(session := deployed.session(), deployed.addresses)
    except TalostackError as error:
        verdict.add("health", f"The cluster does not answer ({error}).")
        return verdict
    if etcd_is_full(session):
        verdict.add("health", rescue.FULL_WITH_ADVICE)
    verdict.add("cordon", *condition.cordons(live))
    for name, node in sorted(live.nodes.items()):
        if node.ready is None or (not node.ready and session.terms.has_cni):
            verdict.add("health", f"{name} is not Ready: {node.not_ready_because}")
    if with_releases:
        report = outcome.parts[0].report
        look_for_releases(verdict, live, report.factory if report else None)
    settled = {part.name for part in outcome.parts if not part.error and part.state != "skipped"}
    for name, found in addon_views.ask_each(place, deployed, lambda addon, context: list(addon.check(context))).items():
        if name in settled:
            verdict.add(name, *([found] if isinstance(found, str) else found))
    return verdict


def _namesakes(place: Project, deployed: Deployed) -> list[str]:
    """A plan names them too, unless it is refused, as it may be because of them."""
    if not (deployed.cloud_provider and deployed.step("secrets")):
        return []
    try:
        servers = cloud.sign_in(place).client.servers([tags.id_tag(deployed.identity.cluster_id)])
    except TalostackError:
        return []  # The plan's own failure says why.
    return list(untracked.namesakes(servers, {each.id for each in deployed.children if each.id}))


def _renewal(place: Project, certificate: str) -> str:
    if (kind := certificate.removesuffix(" CA")) == certificate:
        return f"`{'talostack converge' if place.files else 'pulumi up'}` renews it in the second half of its life."
    if kind in trust.GENERATION_FIELDS:
        return f"Raise {'.'.join(trust.GENERATION_FIELDS[kind])} before then."
    return "Talos cannot rotate it, so move to a new cluster before then."


def drift(part: StackResult) -> list[str]:
    """Each way in which it differs from its declaration, whether or not a hold keeps the repair back."""

    def lines() -> Iterator[str]:
        if summary := part.summary:
            yield from (*summary.work, *summary.waiting)
            silent = (name for name, node in summary.nodes.items() if not (node.talos or node.does or node.waits))
            yield from (f"{name}: does not answer" for name in silent if summary.answers)
        # The plan's own words say more than its steps' names.
        explained = bool(summary and (summary.work or any(not node.talos for node in summary.nodes.values())))
        yield from (f"{part.name}: {each}" for each in part.changes if not (explained and each.type == STEP))

    if part.state == "skipped":
        return [f"{part.name}: waits, as {part.reason}"]
    pending = part.state in ("planned", "waiting") and part.name != CLUSTER
    return list(lines()) or [f"{part.name}: {next(iter(part.deletions), 'update its results')}"] * pending


def look_for_releases(verdict: Verdict, live: ObservedCluster, factory: str | None) -> None:
    running = {name: machine.version for name, machine in live.machines.items()}
    kubernetes = goal = live.control_plane_versions[0]
    released: list[str] = []
    try:
        released = Factory(factory).versions() if factory else []
    except TalostackError as error:
        verdict.warnings.append(f"Newer Talos releases are not known: {error}")
    talos = newer.newest_talos(running.values(), released)
    try:
        goal = releases.newest_kubernetes(versions.kubernetes_range(talos)[1])
    except TalostackError as error:
        verdict.warnings.append(f"Newer Kubernetes releases are not known: {error}")
    if words := newer.advice(running, kubernetes, talos, goal):
        verdict.add("release", words)
