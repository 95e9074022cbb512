"""Plans and updates although the OpenStack provider cannot read some servers."""

import contextlib
import functools
from collections.abc import Collection, Mapping
from dataclasses import replace
from typing import Any

from talostack.clients.http import HttpError
from talostack.errors import BadInput, TalostackError
from talostack.nodes import health, tasks, waiting
from talostack.plan import repairs
from talostack.project import targets
from talostack.project.deployed import Deployed
from talostack.project.folder import Project
from talostack.project.provider_errors import Unreadable
from talostack.project.reporter import StackResult
from talostack.project.stacks import Run
from talostack.project.state import Snapshot
from talostack.sources.commands import Attempt
from talostack.sources.openstack.client.cloud import Cloud
from talostack.sources.openstack.commands import cloud
from talostack.sources.openstack.rules.servers import RUNNING, SOFT_DELETED, UNCONFIRMED, Flavor, NovaServer
from talostack.spec.cluster import CONTROL_PLANE
from talostack.spec.nodes import declared_nodes

RESIZING = {"RESIZE", UNCONFIRMED}
# Seconds. A resize copies the disk to another host.
_RESIZE_TIMEOUT = 1800
# Seconds, for Nova to finish with all of them, and then for each node.
_TIMEOUT = 300
# Further servers may turn unreadable meanwhile, as when an operator empties a host.
_ROUNDS = 4


def run_past_unreadable(
    project: Project, result: StackResult, attempt: Attempt, run: Run, saved: Snapshot | None
) -> None:
    """Calls the attempt. It waits for a transient status, and leaves a server in a lasting one out of the refresh."""
    lasting: dict[str, NovaServer] = {}
    for left in reversed(range(_ROUNDS)):
        try:
            return _without(project, run, saved, lasting, attempt)
        except Unreadable as failure:
            if not left:
                raise
            found = _wait_until_readable(project, run, failure.statuses)
        lasting |= {each.id: each for each in found}
        result.warnings += [each.unreadable_warning for each in found]
    return None


def _without(project: Project, run: Run, saved: Snapshot | None, servers: Collection[str], attempt: Attempt) -> None:
    urns, others = (saved.urns_of(servers), targets.others(saved)) if saved else ([], [])
    if run.dry_run or not urns:
        attempt(replace(run, excluded=urns), saved)
        return
    # An update that left them out could not rebuild or remove them either, so the refresh is a run of its own.
    with run.reporter.waiting("Reading the cloud"):
        project.engine.refresh(project.stack, exclude=[*urns, *others])
    attempt(replace(run, refresh=False), project.engine.snapshot(project.stack))


def _wait_until_readable(project: Project, run: Run, statuses: Mapping[str, str]) -> list[NovaServer]:
    """Waits for the servers, and returns those that stay unreadable."""
    try:
        api = cloud.sign_in(project).client
    except BadInput:
        if project.files:
            raise
        return _foreign_servers(statuses, statuses)
    if not run.dry_run and RESIZING & set(statuses.values()):
        finish_resizes(project, api, statuses)
    unseen = [] if project.files else [each for each in statuses if not api.find_server(each)]
    awaited = statuses.keys() - _condemned(project)
    with contextlib.suppress(TalostackError):
        waiting.until(project.log, "Nova", _TIMEOUT, functools.partial(_require_idle, api, awaited))
    found = list(filter(None, map(api.find_server, statuses)))
    _wait_for_nodes(project, [each.name for each in found if each.status == RUNNING])
    return [*_foreign_servers(unseen, statuses), *(each for each in found if not each.is_readable)]


def _condemned(project: Project) -> set[str]:
    """Returns the servers that a repair has given up. On a host that is down, their reboot never ends."""
    with contextlib.suppress(TalostackError):
        if (deployed := project.find()) and deployed.is_complete:
            records = repairs.decode(deployed.session(project.log).kubernetes.cluster_annotations()).values()
            return {each.server for each in records if each.stage == repairs.TO_REBUILD}
    return set()


def _foreign_servers(servers: Collection[str], statuses: Mapping[str, str]) -> list[NovaServer]:
    """Returns placeholders for servers that a user's program has under another credential."""
    return [NovaServer(each, each, Flavor("", 0, 0), statuses[each]) for each in servers]


def _require_idle(api: Cloud, servers: Collection[str]) -> None:
    if busy := [each for each in map(api.find_server, servers) if each and each.is_transient]:
        raise waiting.NotYet(", ".join(f"{each.name} is in {each.status}" for each in busy))


def _wait_for_nodes(project: Project, names: list[str]) -> None:
    """Waits for the nodes, because Nova is done once the power is on. The plan reports one that stays unreachable."""
    with contextlib.suppress(TalostackError):
        if not (names and (deployed := project.find())):
            return
        nodes, settings = deployed.outputs["nodes"], deployed.access()[0].settings
        deadlines = replace(settings.limits.deadlines, node=min(settings.limits.deadlines.node, _TIMEOUT))
        session = deployed.session(project.log, replace(settings, limits=replace(settings.limits, deadlines=deadlines)))
        for name in filter(nodes.__contains__, names):
            target = tasks.Target(name, nodes[name]["address"], nodes[name]["role"] == CONTROL_PLANE)
            health.wait_until_serving(session, target)


def wait_until_gone(project: Project, servers: Collection[str]) -> None:
    api = cloud.sign_in(project).client

    def attempt() -> None:
        for each in filter(None, map(api.find_server, servers)):
            if each.status != SOFT_DELETED:
                raise waiting.NotYet(f"{each.name} is in {each.status}")

    waiting.until(project.log, "Nova's deletion", _TIMEOUT, attempt)


def finish_resizes(project: Project, api: Cloud, servers: Collection[str]) -> None:
    """Waits for resizes, and confirms those to a flavor that is declared or that a run asked for. That is final."""
    deployed = next(iter(Deployed.every(project.engine.snapshot(project.stack), *targets.WITH_NODES)), None)
    project.require_unlocked(deployed := deployed or project.deployed())
    saved, nodes = deployed.snapshot, declared_nodes(project.files.declaration.spec) if project.files else ()
    desired: set[tuple[Any, Any]] = {(node.name, node.pool.flavor) for node in nodes}
    desired |= {
        (each.inputs.get("name"), each.inputs.get("flavorName")) for each in (*saved.resources, *saved.changing)
    }

    def attempt(server: str) -> None:
        if not (now := api.find_server(server)) or now.status not in RESIZING:
            return
        if now.status == UNCONFIRMED:
            flavor, asked = now.flavor.name, [each for name, each in desired if name == now.name and each]
            if flavor not in asked and flavor not in (api.flavor(each).get("name") for each in asked):
                return
            try:
                api.act(server, "confirmResize")
            except HttpError as error:
                raise waiting.NotYet(str(error), within=60) from None
        raise waiting.NotYet("Nova is still resizing it")

    for server in filter(None, map(api.find_server, servers)):
        what = f"the resize of {server.name} to end"
        try:
            waiting.until(project.log, what, _RESIZE_TIMEOUT, functools.partial(attempt, server.id))
        except TalostackError as error:
            project.log(f"warning: {error}")
