"""A Helm release, and the step that waits for its pods."""

import asyncio
import os
from collections.abc import Sequence
from datetime import timedelta
from typing import Any

import pulumi
from pulumi_command import local

from talostack.addons.client import chart_repository
from talostack.addons.client.kubeconfig import Reader
from talostack.addons.client.objects import Objects
from talostack.addons.inputs import UNKNOWN, HelmSettings
from talostack.addons.resources.kubernetes import Destination, Release
from talostack.addons.resources.run import Run
from talostack.addons.rules.charts import NAMESPACE, Upstream
from talostack.addons.rules.releases import Repair, clearing, obstacle
from talostack.addons.stored import WAIT, WaitTask
from talostack.nodes import pacing, reporting, tasks
from talostack.resources import engine
from talostack.resources.values import hidden, made, maybe, status_line
from talostack.spec import documents, fields
from talostack.spec.documents import dig

_PAUSE = 5


async def install(
    run: Run,
    destination: Destination,
    upstream: Upstream,
    settings: HelmSettings,
    values: dict[str, Any] | None,
    *after: pulumi.Resource,
    repairs: Sequence[Repair] = (),
) -> dict[str, Any]:
    """Returns the outputs. `values` is None if this preview cannot work them out.

    Helm itself refuses a release, or an object, that someone else made.
    """
    if not run.knows(("values",)) or any(UNKNOWN in text for text in documents.scalars(values)):
        values = None
    name, seconds = f"{run.name}-release", fields.seconds(settings.timeout)
    missing = await run.view.ask(lambda _: Objects(run.cluster.kubeconfig).missing(NAMESPACE, upstream.name))
    repairs = [*repairs, *(Repair(f"put back {each}") for each in missing or ())]
    repairs += await _left_pending(run, upstream.name, values, seconds)
    # Only an upgrade makes them. With the time, the same drift is repaired a second time.
    forced: dict[str, Any] = (
        {"description": f"{await _prepare(run, repairs)} ({pacing.now():%F %T})"} if repairs else {}
    )
    if await _cannot_be_previewed(run, upstream, settings):
        # The plugin fetches the chart even for an unchanged release, unless one of the inputs is unknown.
        forced = {"description": maybe(None)}
    properties = {
        **forced,
        "version": None,
        **run.sealed(upstream.location(settings.chart)),
        "name": upstream.name,
        "namespace": NAMESPACE,
        "values": hidden(values) if run.is_secret(("values",)) else maybe(values),
        # Without it the plugin drops empty lists, which are how a chart's default is turned off.
        "allowNullValues": True,
        "maxHistory": 10,
        "skipAwait": not settings.wait,
        "timeout": seconds,
    }
    options = destination.options(name, *after, resting=[] if forced else ["description"])
    release = Release("kubernetes:helm.sh/v3:Release", name, properties, options)
    await made(release.name)
    await _wait(run, upstream.name, seconds * settings.wait, release)
    return {"release": release.name, "version": release.version}


async def _cannot_be_previewed(run: Run, upstream: Upstream, settings: HelmSettings) -> bool:
    """A failed preview would keep a program from repairing its cluster. The command has a stack for each add-on."""
    if not pulumi.runtime.is_dry_run() or reporting.WANTED in os.environ:
        return False
    saved, location = await run.saved("release"), upstream.location(settings.chart)
    places = [(each.get("chart"), dig(each, "repositoryOpts", "repo") or None) for each in (saved, location)]
    if places[0] != places[1]:
        return False
    if why := await asyncio.to_thread(chart_repository.why_silent, settings.chart.source or upstream.repository):
        pulumi.log.warn(
            f"The chart's repository is out of reach: {why}. An update does the cluster's work, and then fails here, "
            f"before its deletions. To leave the release as it is, give --exclude '**::{run.name}-release'.",
            run.component,
        )
    return bool(why)


def _may_write(run: Run) -> bool:
    return not (run.held or pulumi.runtime.is_dry_run() or engine.only_reads_the_program())


async def _left_pending(run: Run, name: str, values: dict[str, Any] | None, seconds: int) -> list[Repair]:
    """Until `timeout` has passed, a Helm may still be at work on it, as a plugin outlives a killed Pulumi."""
    while pending := await run.view.ask(lambda _: Objects(run.cluster.kubeconfig).pending(NAMESPACE, name)):
        if not pending.is_ours(values, is_saved=bool(await run.saved("release"))):
            run.report([obstacle(pending)] if values else [])
            break
        end = pending.began + timedelta(seconds=seconds)
        if pacing.now() >= end or not _may_write(run):
            return [clearing(pending)]
        status_line(run.component)(f"waiting until {end:%T} UTC, in case Helm is still at work on {pending.secret}")
        await asyncio.sleep(_PAUSE)
    return []


async def _prepare(run: Run, repairs: Sequence[Repair]) -> str:
    """Returns them in words."""
    pulumi.log.info(words := "; ".join(each.words for each in repairs), run.component)
    if _may_write(run):
        for name in filter(None, (each.in_the_way for each in repairs)):
            await asyncio.to_thread(Objects(run.cluster.kubeconfig).delete_secret, NAMESPACE, name)
    return words


async def _wait(run: Run, name: str, seconds: int, release: Release) -> None:
    """A step of its own, so that after a failure the next run has it to do again."""

    def deployed(reader: Reader) -> str:
        selector = f"owner=helm,name={name},status=deployed"
        records = reader.items(f"/api/v1/namespaces/{NAMESPACE}/secrets", labelSelector=selector)
        return " ".join(sorted(each["metadata"]["uid"] for each in records))

    cluster, rests = run.cluster, run.held or bool(run.view.failure)
    record = await run.view.ask(deployed)
    task = tasks.encode(WaitTask(cluster.kubeconfig, NAMESPACE, name, seconds))
    step = local.Command(
        f"{run.name}-ready",
        interpreter=run.launcher().interpreter(in_destroy=False),
        create=WAIT,
        stdin=hidden(None if UNKNOWN in task else task),
        environment={"PLAN": f"wait for the pods ({f'{pacing.now():%F %T}' if run.view.failure else record})"},
        logging=local.Logging.STDERR,
        add_previous_output_in_env=False,
        opts=run.options(release, ignore_changes=["environment", "stdin"] if rests else None),
    )
    await made(step.create)
