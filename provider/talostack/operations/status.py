"""`talostack status`: the state, and one probe of the cluster."""

from collections import Counter
from collections.abc import Callable
from typing import Any, TypeVar

from talostack.addons import api
from talostack.clients.parallel import in_parallel
from talostack.errors import TalostackError
from talostack.machineconfig import labels
from talostack.nodes.probe import etcd_is_full, probe
from talostack.nodes.session import Session
from talostack.operations import validate
from talostack.plan import condition, rescue
from talostack.plan.observed import Machine, ObservedCluster
from talostack.project.deployed import Deployed
from talostack.project.events import kind_of
from talostack.project.folder import Project
from talostack.sources import table

T = TypeVar("T")


def status(project: Project) -> dict[str, Any]:
    deployed = project.deployed()
    outputs, session, live, problem = deployed.outputs, deployed.session(), None, None
    try:
        live = probe(session, deployed.addresses)
    except TalostackError as error:
        problem = f"The cluster does not answer ({error}). `talostack doctor` names the broken link."
    if live and etcd_is_full(session):
        problem = rescue.FULL_WITH_ADVICE
    addons = ask_addons(project, deployed, lambda addon, context: dict(addon.status(context)))
    ingress = outputs.get("ingressFloatingIp") or outputs.get("ingressFixedIp") or None
    return {
        "name": deployed.name,
        "stack": project.stack,
        "problem": problem,
        "cloud": next(filter(None, (source.account(project, deployed, live) for source in table.commands())), None),
        "endpoints": {"kubernetes": outputs["endpoint"], "talos": session.endpoints.talos, "ingress": ingress},
        "resources": dict(sorted(Counter(kind_of(each.type) for each in deployed.children if each.is_real).items())),
        "etcd": _etcd(session),
        "nodes": _nodes(deployed, session, live),
        "waiting": outputs.get("waiting") or [],
        "addons": {name: {"problem": each} if isinstance(each, str) else each for name, each in addons.items()},
    }


def _etcd(session: Session) -> list[dict[str, Any]]:
    """Returns etcd's members. It asks only Talos, so it also works when Kubernetes is down."""
    try:
        members = session.members()
        leads = session.talos.healthy_voters([member.address for member in members])
    except TalostackError:
        return []
    return [
        {"name": each.name, "healthy": each.id in leads, "leader": leads.get(each.id, False), "learner": each.learner}
        for each in sorted(members, key=lambda member: member.name)
    ]


def _nodes(deployed: Deployed, session: Session, live: ObservedCluster | None) -> list[dict[str, Any]]:
    declared = deployed.outputs["nodes"]

    def row(name: str) -> dict[str, Any]:
        node, saved = live.nodes.get(name) if live else None, declared.get(name, {})
        seen: Machine | None = live.machines.get(name) if live else None
        address = saved.get("address") or (node and node.address)
        control_plane = saved.get("role") == "controlplane" or bool(node and node.control_plane)
        return {
            "name": name,
            "role": "controlplane" if control_plane else "worker",
            "pool": saved.get("pool") or (node and node.labels.get(labels.POOL)),
            "address": address,
            "phase": condition.phase(live, name, _stage(session, address) if seen and address else None),
            "talos": seen.version if seen else (node and node.talos) or None,
            "kubernetes": (node and node.kubelet) or None,
        }

    rows = in_parallel(row, list({*declared, *(live.nodes if live else ())}))
    return sorted(rows, key=lambda each: (each["role"], len(each["name"]), each["name"]))


def _stage(session: Session, address: str) -> str | None:
    try:
        return session.talos.status(address).stage
    except TalostackError:
        return None


def ask_addons(project: Project, deployed: Deployed, ask: Callable[[api.Addon, api.Context], T]) -> dict[str, T | str]:
    """Calls `ask` for each add-on in use. Returns its result, or else a text that says why it has none."""
    answers: dict[str, T | str] = {}
    results: dict[str, dict[str, Any]] = {}
    if not (files := project.files):
        return answers
    installed = validate.installed_addons()
    for name in files.addons_in_use:
        try:
            files.refuse(validate.addon_problems(files, installed, name))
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
