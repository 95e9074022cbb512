"""Reads Rancher once, and declares the steps that import the cluster and set its members."""

import asyncio
from typing import Any

import pulumi
from pulumi_command.local import Command

from talostack import codec
from talostack.addons.inputs import UNKNOWN
from talostack.addons.rancher import steps, stored
from talostack.addons.rancher.client import Rancher
from talostack.addons.rancher.inputs import RancherSpec
from talostack.addons.rancher.steps import Survey
from talostack.addons.rancher.stored import Membership
from talostack.addons.resources.run import Run
from talostack.clients.http import ApiError, HttpError
from talostack.errors import TalostackError
from talostack.nodes import pacing
from talostack.resources.values import created, known


async def build(run: Run, spec: RancherSpec) -> dict[str, Any]:
    cluster = spec.cluster
    task = Membership.of(spec, cluster.api.name, cluster.cluster_id, cluster.kubeconfig, run.holder)
    keeps_task = run.held
    try:
        survey = await asyncio.to_thread(_probe, task)
    except TalostackError as error:
        # An outage, an expired key or a deleted user must not stop the program from repairing the cluster.
        is_unedited = task.repeats((await run.saved("join")).get("stdin"))
        if not (is_unedited or _is_outage(error)):
            raise
        survey = Survey(None, [], [], [f"{error} Drift in Rancher is left for the next run."])
        keeps_task |= is_unedited
    for warning in survey.warnings:
        pulumi.log.warn(warning, run.component)
    if work := [*survey.to_import, *survey.to_join]:
        pulumi.log.info("\n".join(work), run.component)
    interpreter = run.launcher("rancher").interpreter(in_destroy=True)

    def step(suffix: str, verb: str, given: Any, work: list[str], *after: pulumi.Resource, **more: Any) -> Command:
        """Declares a step. It also runs when its task changes, so that the `delete` has the newest token."""
        ignored = ["environment"] if run.held or not work else []
        if keeps_task:
            ignored.append("stdin")
        options = run.options(*after, ignore_changes=ignored or None, delete_before_replace=True)
        # The timestamp lets the same drift be repaired again.
        reason = f"{'; '.join(work)} ({pacing.now():%F %T})"
        return run.command(suffix, verb, given, reason, interpreter=interpreter, opts=options, **more)

    # The URL is no trigger. A new one may lead to the same Rancher, where a replacement would lose the projects.
    triggers = run.as_input([cluster.cluster_id])
    imported = step("import", stored.IMPORT, task.entry, survey.to_import, delete=stored.REMOVE, triggers=triggers)
    await created(imported.create)
    await created(step("join", stored.JOIN, task, survey.to_join, imported).create)
    if survey.cluster:
        found = survey.cluster.id
    else:
        printed = await known(imported.stdout)
        found = codec.decode(stored.Imported, printed).id if printed else UNKNOWN
    return dict(run.as_input({"rancherClusterId": found, "dashboardUrl": f"{spec.url}/dashboard/c/{found}"}))


def _is_outage(error: TalostackError) -> bool:
    return isinstance(error, HttpError) or (isinstance(error, ApiError) and error.status >= 500)


def _probe(task: Membership) -> Survey:
    entry = task.entry
    if UNKNOWN not in codec.encode(task):
        return steps.survey(task)
    if UNKNOWN not in (entry.token, entry.ca):
        # The cluster does not exist yet, but the token and the names can already be checked.
        client = Rancher(entry)
        client.own_user_id()
        steps.grants(client, task.people)
    return Survey(None, ["import the cluster"], ["install the agent, and set its members"])
