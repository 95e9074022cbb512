"""Rancher: look once, then run the steps that have work."""

import asyncio
from typing import Any

import pulumi
from pulumi_command import local

from talostack.addons.inputs import UNKNOWN
from talostack.addons.rancher import steps, stored
from talostack.addons.rancher.client import Rancher, RancherError
from talostack.addons.rancher.inputs import RancherSpec
from talostack.addons.rancher.steps import Survey
from talostack.addons.rancher.stored import Membership
from talostack.addons.resources.run import Run
from talostack.clients.http import HttpError
from talostack.clients.kubernetes import KubernetesError
from talostack.errors import TalostackError
from talostack.nodes import pacing, tasks
from talostack.resources.commands import Launcher
from talostack.resources.values import hidden, known, made
from talostack.spec.digest import short_digest


async def build(run: Run, spec: RancherSpec) -> dict[str, Any]:
    cluster = spec.cluster
    task = Membership.of(spec, cluster.api.name, cluster.cluster_id, cluster.kubeconfig, run.holder)
    rests = run.held
    try:
        survey = await asyncio.to_thread(_look, task)
    except TalostackError as error:
        # An outage, a key that has ended or a person who has left must not keep the program from repairing the cluster.
        is_unedited = task.repeats((await run.saved("join")).get("stdin"))
        if not (is_unedited or _is_outage(error)):
            raise
        survey = Survey(None, [], [], [f"{error} Drift in Rancher is left for the next run."])
        rests |= is_unedited
    for warning in survey.warnings:
        pulumi.log.warn(warning, run.component)
    if work := [*survey.to_import, *survey.to_join]:
        pulumi.log.info("\n".join(work), run.component)
    launcher = Launcher(None if cluster.cluster_id == UNKNOWN else f"rancher-{short_digest(cluster.cluster_id)}")
    launcher.install()

    def step(
        suffix: str, verb: str, given: Any, work: list[str], *after: pulumi.Resource, **more: Any
    ) -> local.Command:
        """It also runs when its task changes, so that the `delete` has the newest token."""
        text = tasks.encode(given)
        resting = ["environment"] * (run.held or not work) + ["stdin"] * rests
        return local.Command(
            f"{run.name}-{suffix}",
            interpreter=launcher.interpreter(in_destroy=True),
            create=verb,
            stdin=hidden(None if UNKNOWN in text else text),
            # With the time, the same drift is repaired a second time.
            environment={"PLAN": f"{'; '.join(work)} ({pacing.now():%F %T})"},
            logging=local.Logging.STDERR,
            add_previous_output_in_env=False,
            opts=run.options(*after, ignore_changes=resting or None, delete_before_replace=True),
            **more,
        )

    # Not the URL: a new one may be the same Rancher's, and a replacement would lose the cluster's projects there.
    place = run.sealed([cluster.cluster_id])
    imported = step("import", stored.IMPORT, task.entry, survey.to_import, delete=stored.REMOVE, triggers=place)
    await made(imported.create)
    await made(step("join", stored.JOIN, task, survey.to_join, imported).create)
    if survey.cluster:
        found = survey.cluster.id
    else:
        printed = await known(imported.stdout)
        found = tasks.decode(stored.Imported, printed).id if printed else UNKNOWN
    outputs: dict[str, Any] = run.sealed({"rancherClusterId": found, "dashboardUrl": f"{spec.url}/dashboard/c/{found}"})
    return outputs


def _is_outage(error: TalostackError) -> bool:
    return isinstance(error, HttpError) or (isinstance(error, KubernetesError | RancherError) and error.status >= 500)


def _look(task: Membership) -> Survey:
    entry = task.entry
    if UNKNOWN not in tasks.encode(task):
        return steps.survey(task)
    if UNKNOWN not in (entry.token, entry.ca):
        # The cluster is yet to be made, but a wrong token or name need not wait for that.
        client = Rancher(entry)
        client.own_user_id()
        steps.grants(client, task.people)
    return Survey(None, ["import the cluster"], ["install the agent, and set its members"])
