"""The component's look at its cluster, and what it says when there is no answer."""

import asyncio
import contextlib
import time
from dataclasses import dataclass, field

import pulumi

from talostack.adoption.rules import lock
from talostack.backup.resources import recovery
from talostack.backup.rules import restore
from talostack.clients.http import HttpError
from talostack.clients.talos.talosctl import TalosError
from talostack.component.resolved import ResolvedCluster
from talostack.errors import TalostackError
from talostack.nodes import new_address, pacing
from talostack.nodes import rescue as rescue_steps
from talostack.nodes.probe import OnlyTalosAnswers, etcd_is_full, patient_probe
from talostack.nodes.session import Session
from talostack.plan import diagnosis, holds
from talostack.plan.observed import ObservedCluster
from talostack.plan.rescue import Rescue, changes_quota
from talostack.resources import engine
from talostack.resources.values import status_line
from talostack.spec.worker_pool import TOKEN

_BUNDLE = ("talos", "secretsBundle")


class NoAnswer(TalostackError):
    """With the likely cause. A cluster that takes no writes counts as silent, since no step could end."""

    def __init__(self, words: str, rescue: Rescue) -> None:
        super().__init__(words)
        self.rescue = rescue


@dataclass(frozen=True, repr=False)
class Look:
    live: ObservedCluster | None = None
    lacks_floating_ip: bool = False
    """The way in is only a floating IP that the certificates lack, which an update adds."""
    rescue: Rescue = field(default_factory=Rescue)


async def first_look(cluster: pulumi.Resource, blueprint: ResolvedCluster, *, asks_etcd: bool = False) -> Look:
    """Without an answer the run goes on, where it can still make what is missing."""
    mends = not (pulumi.runtime.is_dry_run() or blueprint.recovery or engine.only_reads_the_program())
    try:
        return Look(await _look(cluster, blueprint, mends=mends, asks_etcd=asks_etcd))
    except NoAnswer as silence:
        declaration = blueprint.declaration
        if blueprint.recovery:
            assert isinstance(silence.__cause__, TalostackError)
            recovery.require_explanation(blueprint.recovery, silence.__cause__)
            return Look()
        if silence.rescue.goes:
            return Look(rescue=silence.rescue)
        if blueprint.spec.invitation and TOKEN not in declaration.unknown:
            # No node could join, and no version could be checked against the control plane's.
            fix = "Check that joinToken is the cluster's latest. No node is changed."
            raise TalostackError(f"{silence} {fix}") from None
        if blueprint.stance and not declaration.unknown:
            fix = "Check talos.secretsBundle, the control planes' addresses and adoption.talosEndpoints."
            advice = f" {fix} An adopted cluster is never made anew." * (not silence.rescue.cause)
            raise TalostackError(f"{silence}{advice}") from None
        advice = f" {restore.ADVICE}" * (not silence.rescue.cause)
        pulumi.log.warn(f"{silence} What is missing is made, and no node is changed.{advice}", cluster)
        return Look(None, _lacks_floating_ip(blueprint, silence), silence.rescue)


async def with_etcd_asked(cluster: pulumi.Resource, blueprint: ResolvedCluster, seen: Look) -> Look:
    """Every update asks whether etcd is full. A preview does only where that changes its plan."""
    if seen.live and pulumi.runtime.is_dry_run():
        wanted = await asyncio.to_thread(lambda: blueprint.configs)
        if changes_quota(wanted, seen.live.machines):
            return await first_look(cluster, blueprint, asks_etcd=True)
    return seen


async def look_again(cluster: pulumi.Resource, blueprint: ResolvedCluster, served: set[str]) -> ObservedCluster:
    """After the work. `served` are the nodes that have only just answered, so one missed answer means nothing."""
    deadline = time.monotonic() + blueprint.any_access().terms.deadlines.safe * bool(served)
    while True:
        try:
            live = await _look(cluster, blueprint, mends=False)
            assert live
            if served <= live.machines.keys() or time.monotonic() >= deadline:
                return live
        except NoAnswer:
            if time.monotonic() >= deadline:
                raise
        await asyncio.sleep(1)


async def _look(
    cluster: pulumi.Resource, blueprint: ResolvedCluster, *, mends: bool, asks_etcd: bool = False
) -> ObservedCluster | None:
    """None in a preview that does not know the way there."""
    guest, stance = blueprint.spec.invitation, blueprint.stance
    is_known = blueprint.declaration.trusts(_BUNDLE) and all(blueprint.control_plane_addresses)
    if (access := blueprint.any_access() if guest or (stance and is_known) else blueprint.access()) is None:
        return None
    addresses = {name: address for name, address in blueprint.placement.addresses.items() if address}
    session = Session(access, status_line(cluster))
    try:
        live = await asyncio.to_thread(patient_probe, session, addresses)
    except TalostackError as error:
        failure = error.__cause__ if isinstance(error, OnlyTalosAnswers) else error
        contact, api = diagnosis.classify(str(error)), "kubernetes" if isinstance(failure, HttpError) else "talos"
        if mends and _lacks_floating_ip(blueprint, error):
            await asyncio.to_thread(_add_floating_ips, session, blueprint, addresses)
            return await _look(cluster, blueprint, mends=False)
        rescue = await _ask_talos(session, blueprint) if isinstance(error, OnlyTalosAnswers) else Rescue()
        hint = rescue.cause or diagnosis.cluster_cause(contact, api, blueprint.spec, blueprint.endpoints[0])
        raise NoAnswer(f"The cluster does not answer ({error}). {hint}".rstrip(), rescue) from error
    is_full = (asks_etcd or not pulumi.runtime.is_dry_run()) and await asyncio.to_thread(etcd_is_full, session)
    if is_full and (rescue := await _ask_talos(session, blueprint)).cause:
        raise NoAnswer(rescue.cause, rescue)
    live = await blueprint.sources.look(live)
    return lock.view(live, blueprint.wanted, stance) if stance else live


async def _ask_talos(session: Session, blueprint: ResolvedCluster) -> Rescue:
    is_locked, rollout = blueprint.stance and blueprint.stance.locked, blueprint.spec.rollout
    if blueprint.spec.invitation or blueprint.recovery or is_locked or engine.only_reads_the_program():
        return Rescue()
    # The brake is no hold here, as only a write could lift it.
    held = holds.why_held(rollout.paused, holds.windows_of(rollout), None, pacing.now())
    goal = await asyncio.to_thread(lambda: blueprint.goal)
    try:
        return await asyncio.to_thread(rescue_steps.look, session, goal.nodes, held, goal.apply_mode)
    except TalosError:
        return Rescue()


def _lacks_floating_ip(blueprint: ResolvedCluster, error: TalostackError) -> bool:
    return diagnosis.classify(str(error)) is diagnosis.Contact.WRONG_NAME and bool(blueprint.placement.floating_ips)


def _add_floating_ips(session: Session, blueprint: ResolvedCluster, addresses: dict[str, str]) -> None:
    """They were made anew. If this fails, the look that follows says what is still wrong."""
    for name, floating_ip in blueprint.placement.floating_ips.items():
        with contextlib.suppress(TalostackError):
            if floating_ip and (target := blueprint.target(name)):
                new_address.add_to_talos(session, target, floating_ip)
    if (site := blueprint.placement.site) and site.api_public:
        control_planes = {name: at for name, at in addresses.items() if blueprint.nodes[name].is_control_plane}
        with contextlib.suppress(TalostackError):
            new_address.add_to_kubernetes(session, control_planes, site.api_public)
