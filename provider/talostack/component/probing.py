"""Observing the cluster before the plan, and bringing Kubernetes back if only Talos is reachable."""

import asyncio
import contextlib
import time
from dataclasses import replace

import pulumi

from talostack import codec
from talostack.backup.resources import backups, recovery
from talostack.backup.steps.recovery import Recovery
from talostack.clients.http import HttpError
from talostack.clients.talos.talosctl import TalosError
from talostack.component import protection
from talostack.component.prepare import Run
from talostack.component.resolved import ResolvedCluster, may_change
from talostack.errors import TalostackError
from talostack.nodes import health, new_address
from talostack.nodes import rescue as rescue_steps
from talostack.nodes.probe import OnlyTalosAnswers, etcd_is_full, probe_with_retries
from talostack.nodes.session import Session
from talostack.nodes.tasks import Target
from talostack.nodes.waiting import contact_of
from talostack.plan import diagnosis, wording
from talostack.plan.full_etcd import Rules
from talostack.plan.observed import ObservedCluster
from talostack.plan.rescue import Rescue
from talostack.resources import engine
from talostack.resources.values import status_line


class Unreachable(TalostackError):
    """A cluster that takes no writes counts as unreachable too, since no step could finish."""

    def __init__(self, message: str, rescue: Rescue) -> None:
        super().__init__(message)
        self.rescue = rescue


async def observe(run: Run) -> None:
    """Probes the cluster. If it is unreachable and no rescue helps, the run may still create what is missing."""
    if run.cluster.bootstraps and run.creation.is_new:
        await asyncio.to_thread(lambda: run.cluster.desired)  # Rendering would block the event loop.
        return
    await find_accepted_ca(run)
    try:
        await _probe_and_record(run, adds_floating_ips=may_change())
    except Unreachable as error:
        run.live, run.rescue = None, error.rescue
        if error.rescue.proceeds:
            await _rescue(run)
        else:
            _warn_or_stop(run.cluster, error)
            run.lacks_floating_ip = _lacks_floating_ip(run.cluster, error)
    if not run.live:
        await assume_unreachable(run)


async def observe_for_recovery(run: Run, given: Recovery) -> None:
    try:
        await _probe_and_record(run)
    except Unreachable as error:
        recovery.require_expected(given, error.__cause__)


async def find_accepted_ca(run: Run) -> None:
    """Switches to the Talos CA that the control planes accept, which is enough for a probe."""
    if run.ca_manager:
        run.cluster = replace(run.cluster, cas=await run.ca_manager.accepted(run.cluster.access()))


async def assume_unreachable(run: Run) -> None:
    """Switches to the CAs and keys that were last recorded. One that was never rolled out must not take over."""
    if run.ca_manager:
        cas = await run.ca_manager.as_recorded(run.cluster.any_access(), run.cluster.pacing)
        run.cluster = replace(run.cluster, cas=cas)
    if run.key_manager:
        keys = await run.key_manager.as_recorded(run.cluster.any_access(), run.cluster.pacing)
        run.cluster = replace(run.cluster, keys=keys)


async def probe_again(cluster: ResolvedCluster, expected: set[str]) -> ObservedCluster:
    """Probes after some work. It waits for the `expected` nodes, which were reachable moments ago."""
    deadline = time.monotonic() + (cluster.any_access().settings.limits.deadlines.safe if expected else 0)
    while True:
        try:
            live = await _probe(cluster)
            assert live
            if expected <= live.machines.keys() or time.monotonic() >= deadline:
                return live
        except Unreachable:
            if time.monotonic() >= deadline:
                raise
        await asyncio.sleep(1)


async def _probe_and_record(run: Run, **options: bool) -> None:
    cluster = run.cluster
    # The configs are rendered meanwhile, unless they depend on which CAs and keys the probe finds.
    live, _ = await asyncio.gather(
        _probe(cluster, **options), asyncio.to_thread(lambda: run.ca_manager or run.key_manager or cluster.desired)
    )
    if live:
        run.observed(live)


async def _probe(cluster: ResolvedCluster, *, adds_floating_ips: bool = False) -> ObservedCluster | None:
    """Returns None in a preview that does not know the way to the cluster."""
    if (access := cluster.probe_access()) is None:
        return None
    session = Session(access, status_line(cluster.component))
    try:
        live = await asyncio.to_thread(probe_with_retries, session, cluster.addresses)
    except codec.BadRecord:
        raise
    except TalostackError as error:
        if adds_floating_ips and _lacks_floating_ip(cluster, error):
            await asyncio.to_thread(_add_floating_ips, session, cluster)
            return await _probe(cluster)
        failure = error.__cause__ if isinstance(error, OnlyTalosAnswers) else error
        contact, api = contact_of(error), "kubernetes" if isinstance(failure, HttpError) else "talos"
        rescue = await _plan_rescue(session, cluster, None) if isinstance(error, OnlyTalosAnswers) else Rescue()
        hint = rescue.cause or diagnosis.cluster_cause(contact, api, cluster.spec, cluster.endpoints[0])
        raise Unreachable(f"The cluster does not answer ({error}). {hint}".rstrip(), rescue) from error
    is_full = await asyncio.to_thread(etcd_is_full, session)
    if is_full and (rescue := await _plan_rescue(session, cluster, live)).cause:
        raise Unreachable(rescue.cause, rescue)
    return cluster.view(await cluster.sources.probe(live))


def _warn_or_stop(cluster: ResolvedCluster, error: Unreachable) -> None:
    stops = cluster.advice_if_unreachable()
    advice = "" if error.rescue.cause else f" {stops or health.RESTORE_ADVICE}"
    if stops:
        raise TalostackError(f"{error}{advice}") from None
    pulumi.log.warn(f"{error} What is missing is created, and no node is changed.{advice}", cluster.component)


async def _plan_rescue(session: Session, cluster: ResolvedCluster, live: ObservedCluster | None) -> Rescue:
    is_read_only = cluster.is_locked or cluster.sources.is_recovering or engine.only_reads_the_program()
    if is_read_only or not cluster.owns_control_plane:
        return Rescue()
    rules = Rules.of(cluster.spec, braked=live.brake is not None if live else None)
    desired = await asyncio.to_thread(lambda: cluster.desired)
    try:
        return await asyncio.to_thread(rescue_steps.observe, session, desired.nodes, rules, desired.held_names)
    except TalosError:
        return Rescue()


async def _rescue(run: Run) -> None:
    """Brings Kubernetes back, one control plane at a time. A preview only shows the work.

    This is no step: steps follow from a plan, and the plan needs the records on the Nodes.
    """
    cluster, rescue = run.cluster, run.rescue
    run.shown.require_rescue(rescue)
    rest = "Any other change takes a second run, unless the preview is skipped."
    pulumi.log.info("\n".join([rescue.cause, *wording.of_rescue(rescue), *rescue.diffs, rest]), cluster.component)
    if pulumi.runtime.is_dry_run():
        return
    session = Session(cluster.any_access(), status_line(cluster.component))
    await run.guard.after_probe(cluster, None)
    if rescue.frees_etcd:
        targets = await _free_etcd(run, session)
    else:
        for target in (targets := list(filter(None, map(cluster.target, rescue.configs)))):
            await run.guard.retry_lease()
            await asyncio.to_thread(rescue_steps.repair_api_server, session, target, rescue.configs[target.name])
    await asyncio.to_thread(rescue_steps.wait_for_kubernetes, session, targets)
    run.observed(await probe_again(cluster, set(rescue.configs)))


async def _free_etcd(run: Run, session: Session) -> list[Target]:
    cluster, rescue, loop = run.cluster, run.rescue, asyncio.get_running_loop()
    await run.guard.retry_lease()
    if rescue.changes_members and (contents := protection.backup_contents(cluster)):
        await backups.before_rescue(session, cluster.spec, contents, cluster.component)

    def retry_lease() -> None:
        asyncio.run_coroutine_threadsafe(run.guard.retry_lease(), loop).result()

    source = cluster.spec.control_plane.source
    return await asyncio.to_thread(rescue_steps.free_etcd, session, rescue, source, retry_lease)


def _lacks_floating_ip(cluster: ResolvedCluster, error: TalostackError) -> bool:
    return contact_of(error) is diagnosis.Contact.WRONG_NAME and bool(cluster.placement.floating_ips)


def _add_floating_ips(session: Session, cluster: ResolvedCluster) -> None:
    """Adds floating IPs that were created again to the certificates. The next probe reports any failure."""
    for name, floating_ip in cluster.placement.floating_ips.items():
        with contextlib.suppress(TalostackError):
            if floating_ip and (target := cluster.target(name)):
                new_address.add_to_talos(session, target, floating_ip)
    if (network := cluster.placement.network) and network.api_public:
        control_planes = {name: at for name, at in cluster.addresses.items() if cluster.nodes[name].is_control_plane}
        with contextlib.suppress(TalostackError):
            new_address.add_to_kubernetes(session, control_planes, network.api_public)
