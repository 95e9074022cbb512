"""`talostack status` and `talostack check`: the state of a running cluster, and what needs attention."""

from collections import Counter
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field, replace
from datetime import timedelta
from typing import Any, TypeVar

from talostack.addons import api
from talostack.backup.commands import backup as backups
from talostack.certificates.commands import certificate_ends
from talostack.clients import releases
from talostack.clients.factory import Factory
from talostack.errors import TalostackError
from talostack.machineconfig import labels, trust
from talostack.nodes import pacing
from talostack.nodes.probe import probe
from talostack.operations import tasks, validate
from talostack.operations.converge import Outcome, preview
from talostack.plan import condition, etcd
from talostack.plan.etcd import EtcdMember
from talostack.plan.findings import Finding
from talostack.plan.observation import Observation, ObservedNode
from talostack.plan.observed import Machine, ObservedCluster
from talostack.project.deployed import Deployed
from talostack.project.events import STEP, kind_of
from talostack.project.folder import Project
from talostack.project.reporter import CLUSTER, StackResult
from talostack.project.watched import Watched
from talostack.sources import table
from talostack.spec import versions
from talostack.spec.parse import parse

T = TypeVar("T")


def observe(project: Project, deployed: Deployed) -> tuple[Observation, list[Finding], list[str]]:
    """Looks at the cluster and its backups as `watch` does. It also returns warnings of what it cannot tell."""
    watched, warnings = Watched.of(project, deployed), []
    seen = watched.look()
    try:
        seen = replace(seen, backup=backups.scheduled(project, deployed))
    except TalostackError as error:
        warnings.append(f"The age of the scheduled backups is not known: {str(error).rstrip('.')}.")
    return seen, tasks.all_findings(seen, watched.spec), warnings


def status(project: Project) -> dict[str, Any]:
    deployed = project.deployed()
    outputs, session, live, problem = deployed.outputs, deployed.session(), None, None
    with ThreadPoolExecutor(1) as pool:
        observing = pool.submit(observe, project, deployed)
        try:
            live = probe(session, deployed.addresses)
        except TalostackError as error:
            problem = f"The cluster does not answer ({error}). `talostack doctor` names the broken link."
        seen, findings, warnings = observing.result()
    if live and seen.etcd.alarms:
        problem = etcd.advice(seen.etcd, seen.brake)
    addons = _ask_addons(project, deployed, lambda addon, context: dict(addon.status(context)))
    ingress = outputs.get("ingressFloatingIp") or outputs.get("ingressFixedIp") or None
    return {
        "name": deployed.name,
        "stack": project.stack,
        "problem": problem,
        "findings": [{"kind": each.kind.value, "subject": each.subject, "message": each.message} for each in findings],
        "warnings": warnings,
        "cloud": next(filter(None, (source.account(project, deployed, live) for source in table.commands())), None),
        "endpoints": {"kubernetes": outputs["endpoint"], "talos": session.endpoints.talos, "ingress": ingress},
        "resources": dict(sorted(Counter(kind_of(each.type) for each in deployed.children if each.is_real).items())),
        "etcd": list(map(_member, seen.etcd.members)),
        "nodes": _nodes(deployed, seen, live),
        "waiting": outputs.get("waiting") or [],
        "addons": {name: {"problem": each} if isinstance(each, str) else each for name, each in addons.items()},
    }


def _member(member: EtcdMember) -> dict[str, Any]:
    role = {"name": member.name, "healthy": member.votes, "leader": member.is_leader, "learner": member.learner}
    sizes = {"size": member.size, "inUse": member.in_use, "quota": member.quota}
    return role | (sizes if member.answers else dict.fromkeys(sizes))


def _nodes(deployed: Deployed, observed: Observation, live: ObservedCluster | None) -> list[dict[str, Any]]:
    declared = deployed.outputs["nodes"]

    def row(name: str) -> dict[str, Any]:
        node, saved = live.nodes.get(name) if live else None, declared.get(name, {})
        seen: Machine | None = live.machines.get(name) if live else None
        address = saved.get("address") or (node and node.address)
        control_plane = saved.get("role") == "controlplane" or bool(node and node.control_plane)
        health = observed.nodes.get(name) or ObservedNode(name)
        return {
            "name": name,
            "role": "controlplane" if control_plane else "worker",
            "pool": saved.get("pool") or (node and node.labels.get(labels.POOL)),
            "address": address,
            "phase": condition.phase(live, name, health.stage or None),
            "downSeconds": health.down_for and round(health.down_for),
            "held": health.held,
            "talos": seen.version if seen else (node and node.talos) or None,
            "kubernetes": (node and node.kubelet) or None,
        }

    rows = map(row, {*declared, *(live.nodes if live else ())})
    return sorted(rows, key=lambda each: (each["role"], len(each["name"]), each["name"]))


def _ask_addons(project: Project, deployed: Deployed, ask: Callable[[api.Addon, api.Context], T]) -> dict[str, T | str]:
    """Calls `ask` for each add-on in use. Returns its result, or else a text that says why it has none."""
    answers: dict[str, T | str] = {}
    results: dict[str, dict[str, Any]] = {}
    if not (files := project.files):
        return answers
    installed = validate.installed_addons()
    for name in files.addons_in_use:
        try:
            validate.check_addon(files, installed, name)
            if not (saved := project.engine.snapshot(project.addon_stack(name))):
                raise TalostackError("it is not created yet")
            results[name] = saved.outputs
            context = api.Context(files.name, deployed.outputs, validate.section(files, name), dict(results))
            answers[name] = _tidied(ask(installed.addons[name], context), project.engine.tidy)
        except Exception as error:  # An add-on may raise anything.
            kind = "" if isinstance(error, TalostackError) else f"{type(error).__name__}: "
            answers[name] = project.engine.tidy(f"{kind}{error}")
    return answers


def _tidied(value: Any, tidy: Callable[[str], str]) -> Any:
    """Returns an add-on's result as plain data, with `tidy` applied to each text."""
    if isinstance(value, dict):
        return {str(key): _tidied(item, tidy) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_tidied(item, tidy) for item in value]
    return value if value is None or isinstance(value, bool | int | float) else tidy(str(value))


@dataclass
class Verdict:
    findings: list[dict[str, str]] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)

    def add(self, kind: str, *messages: str) -> None:
        self.findings += [{"kind": kind, "message": message} for message in messages]


def check(project: Project, margin: timedelta, *, with_releases: bool) -> Verdict:
    """Returns the findings. A certificate is one if it expires within `margin`."""
    deployed, verdict = project.deployed(), Verdict()
    for name, message in condition.expiring(certificate_ends(deployed), pacing.now(), margin).items():
        verdict.add("certificate", f"{message} {_renewal(project, name)}")
    for message in filter(None, (source.exposed_keys(deployed) for source in table.commands())):
        if parse(deployed.declaration, deployed.name).spec.control_plane.expose_keys_in_user_data:
            verdict.warnings.append(message)
        else:
            verdict.add("keys", message)
    # This comes first and needs no engine, so that it is reported whatever becomes of the preview.
    seen, problems, warnings = observe(project, deployed)
    verdict.add("health", *(each.message for each in problems))
    verdict.warnings += warnings
    try:
        outcome = preview(project)
    except TalostackError as error:
        outcome = Outcome([StackResult.failed("plan", error)], deployed)
    for result in outcome.results:
        findings = result.report.findings if result.report else []
        verdict.warnings += [each for each in result.warnings if each not in map(project.engine.tidy, findings)]
        verdict.add("cloud", *map(project.engine.tidy, findings))
        if result.error:
            verdict.add("health" if result.name == CLUSTER else result.name, str(result.error))
        else:
            verdict.add("drift", *drift(result))
    if outcome.results[0].report is None:
        # A plan reports duplicate machines too, but they may be why it was refused.
        for source in table.commands():
            verdict.add("cloud", *source.duplicate_machines(project, deployed))
    if outcome.results[0].error and outcome.results[0].name == CLUSTER:
        return verdict
    try:
        live = probe(deployed.session(), deployed.addresses)
    except TalostackError as error:
        if not seen.is_blind:
            verdict.add("health", f"The cluster does not answer ({error}).")
        return verdict
    verdict.add("cordon", *condition.cordons(live))
    if with_releases:
        report = outcome.results[0].report
        check_releases(verdict, live, report.factory if report else None)
    settled = {result.name for result in outcome.results if not result.error and result.state != "skipped"}
    for name, found in _ask_addons(project, deployed, lambda addon, context: list(addon.check(context))).items():
        if name in settled:
            verdict.add(name, *([found] if isinstance(found, str) else found))
    return verdict


def _renewal(project: Project, certificate: str) -> str:
    """Returns the advice for a certificate that expires soon."""
    if (kind := certificate.removesuffix(" CA")) == certificate:
        return f"`{'talostack converge' if project.files else 'pulumi up'}` renews it in the second half of its life."
    if kind in trust.GENERATION_FIELDS:
        return f"Raise {'.'.join(trust.GENERATION_FIELDS[kind])} before then."
    return "Talos cannot rotate it, so move to a new cluster before then."


def drift(result: StackResult) -> list[str]:
    """Returns each difference between a stack and its declaration, also if a hold delays the repair."""
    if result.state == "skipped":
        return [f"{result.name}: waits, as {result.reason}"]
    lines, is_explained = [], False
    if summary := result.summary:
        unseen = {name: node for name, node in summary.nodes.items() if not node.talos}
        lines, is_explained = [*summary.work, *summary.waiting], bool(summary.work or unseen)
        if summary.reachable:
            lines += [
                f"{name}: does not answer" for name, node in unseen.items() if not (node.actions or node.deferred)
            ]
    # The steps are left out if the plan's lines explain them better.
    lines += [f"{result.name}: {each}" for each in result.changes if not (is_explained and each.type == STEP)]
    if not lines and result.state in ("planned", "waiting") and result.name != CLUSTER:
        return [f"{result.name}: {next(iter(result.deletions), 'update its results')}"]
    return lines


def check_releases(verdict: Verdict, live: ObservedCluster, factory: str | None) -> None:
    running = {name: machine.version for name, machine in live.machines.items()}
    kubernetes = desired = live.control_plane_versions[0]
    released: list[str] = []
    try:
        released = Factory(factory).versions() if factory else []
    except TalostackError as error:
        verdict.warnings.append(f"Newer Talos releases are not known: {error}")
    talos = condition.newest_talos(running.values(), released)
    try:
        desired = releases.newest_kubernetes(versions.kubernetes_range(talos)[1])
    except TalostackError as error:
        verdict.warnings.append(f"Newer Kubernetes releases are not known: {error}")
    if message := condition.advice(running, kubernetes, talos, desired):
        verdict.add("release", message)
