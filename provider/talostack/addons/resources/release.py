"""Declares a Helm release, and the step that waits for its pods."""

import asyncio
import contextlib
import os
from collections.abc import Sequence
from datetime import timedelta
from typing import Any
from urllib.parse import urlsplit

import pulumi

from talostack.addons.client.kubeconfig import Reader
from talostack.addons.client.objects import Objects
from talostack.addons.inputs import UNKNOWN, HelmSettings
from talostack.addons.resources.kubernetes import Destination, Release
from talostack.addons.resources.run import Run
from talostack.addons.rules import NAMESPACE, Repair, Upstream, pending_warning
from talostack.addons.stored import WAIT, WaitTask
from talostack.clients import http
from talostack.nodes import pacing, reporting
from talostack.resources import engine
from talostack.resources.values import created, hidden, maybe, status_line
from talostack.spec import documents, fields
from talostack.spec.documents import dig

_PAUSE = 5
_TIMEOUT = 10


async def install(
    run: Run,
    destination: Destination,
    upstream: Upstream,
    settings: HelmSettings,
    values: dict[str, Any] | None,
    *after: pulumi.Resource,
    repairs: Sequence[Repair] = (),
) -> dict[str, Any]:
    """Declares the release, and returns its outputs. `values` is None if this preview does not know them.

    Helm itself refuses to take over a release or an object that someone else created.
    """
    if not run.knows(("values",)) or any(UNKNOWN in text for text in documents.scalars(values)):
        values = None
    name, seconds = f"{run.name}-release", fields.seconds(settings.timeout)
    missing = await run.view.read(lambda _: Objects(run.cluster.kubeconfig).missing(NAMESPACE, upstream.name))
    repairs = [*repairs, *(Repair(f"put back {each}") for each in missing or ())]
    repairs += await _left_pending(run, upstream.name, values, seconds)
    # A new description forces the upgrade that repairs it. The timestamp lets the same drift be repaired again.
    forced: dict[str, Any] = (
        {"description": f"{await _prepare(run, repairs)} ({pacing.now():%F %T})"} if repairs else {}
    )
    if await _cannot_be_previewed(run, upstream, settings):
        # The plugin fetches the chart even for an unchanged release, unless one of the inputs is unknown.
        forced = {"description": maybe(None)}
    properties = {
        **forced,
        "version": None,
        **run.as_input(upstream.location(settings.chart)),
        "name": upstream.name,
        "namespace": NAMESPACE,
        "values": hidden(values) if run.is_secret(("values",)) else maybe(values),
        # Without it the plugin drops empty lists, which are how a chart's default is turned off.
        "allowNullValues": True,
        "maxHistory": 10,
        "skipAwait": not settings.wait,
        "timeout": seconds,
    }
    options = destination.options(name, *after, ignored=[] if forced else ["description"])
    release = Release("kubernetes:helm.sh/v3:Release", name, properties, options)
    await created(release.name)
    await _wait(run, upstream.name, seconds if settings.wait else 0, release)
    return {"release": release.name, "version": release.version}


async def _cannot_be_previewed(run: Run, upstream: Upstream, settings: HelmSettings) -> bool:
    """Returns whether the chart's repository is unreachable in a program's preview, and warns if so.

    A failed preview would stop the program from repairing its cluster. The command needs no such check, because it has
    a stack for each add-on.
    """
    if not pulumi.runtime.is_dry_run() or reporting.WANTED in os.environ:
        return False
    saved, location = await run.saved("release"), upstream.location(settings.chart)
    places = [(each.get("chart"), dig(each, "repositoryOpts", "repo") or None) for each in (saved, location)]
    if places[0] != places[1]:
        return False
    if why := await asyncio.to_thread(why_unreachable, settings.chart.source or upstream.repository):
        pulumi.log.warn(
            f"The chart's repository is out of reach: {why}. An update does the cluster's work, and then fails here, "
            f"before its deletions. To leave the release as it is, give --exclude '**::{run.name}-release'.",
            run.component,
        )
    return bool(why)


def _may_write(run: Run) -> bool:
    return not (run.held or pulumi.runtime.is_dry_run() or engine.only_reads_the_program())


async def _left_pending(run: Run, name: str, values: dict[str, Any] | None, seconds: int) -> list[Repair]:
    """Returns the repair for a release that a killed run left pending.

    It first waits for the rest of `timeout`, because the plugin outlives a killed Pulumi and may still be working.
    """
    while pending := await run.view.read(lambda _: Objects(run.cluster.kubeconfig).pending(NAMESPACE, name)):
        if not pending.is_ours(values, is_saved=bool(await run.saved("release"))):
            run.report([pending_warning(pending)] if values else [])
            break
        end = pending.began + timedelta(seconds=seconds)
        if pacing.now() >= end or not _may_write(run):
            return [Repair(f"clear {pending.secret}, which a killed run left pending", pending.secret)]
        status_line(run.component)(f"waiting until {end:%T} UTC, in case Helm is still at work on {pending.secret}")
        await asyncio.sleep(_PAUSE)
    return []


async def _prepare(run: Run, repairs: Sequence[Repair]) -> str:
    """Logs the repairs, deletes the Secrets that block them, and returns the logged message."""
    pulumi.log.info(message := "; ".join(each.message for each in repairs), run.component)
    if _may_write(run):
        for name in filter(None, (each.blocking_secret for each in repairs)):
            await asyncio.to_thread(Objects(run.cluster.kubeconfig).delete_secret, NAMESPACE, name)
    return message


async def _wait(run: Run, name: str, seconds: int, release: Release) -> None:
    """Declares the wait for the pods. It is a separate step, so that the next run repeats it after a failure."""

    def deployed(reader: Reader) -> str:
        selector = f"owner=helm,name={name},status=deployed"
        records = reader.items(f"/api/v1/namespaces/{NAMESPACE}/secrets", labelSelector=selector)
        return " ".join(sorted(each["metadata"]["uid"] for each in records))

    is_idle, record = run.held or bool(run.view.failure), await run.view.read(deployed)
    task = WaitTask(run.cluster.kubeconfig, NAMESPACE, name, seconds)
    reason = f"wait for the pods ({f'{pacing.now():%F %T}' if run.view.failure else record})"
    interpreter = run.launcher().interpreter(in_destroy=False)
    options = run.options(release, ignore_changes=["environment", "stdin"] if is_idle else None)
    await created(run.command("ready", WAIT, task, reason, interpreter=interpreter, opts=options).create)


def why_unreachable(source: str) -> str | None:
    """Returns why the source is unreachable, or None. It is a repository's URL, an oci:// reference or a path."""
    parts = urlsplit(source)
    if not parts.scheme:
        return None
    is_registry = parts.scheme == "oci"
    url = f"https://{parts.netloc}/v2/" if is_registry else f"{source.rstrip('/')}/index.yaml"
    try:
        with contextlib.closing(http.request("GET", url, read_timeout=_TIMEOUT)) as response:
            # A working registry answers an anonymous client with 401.
            works = response.status == 200 or (is_registry and response.status == 401)
            return None if works else f"GET {url}: {response.status}"
    except http.HttpError as error:
        return str(error)
