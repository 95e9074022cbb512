"""The component's look at its cluster, and what it says when there is no answer."""

import asyncio
import contextlib
import time

import pulumi

from talostack.clients.http import HttpError
from talostack.components import engine, recovery
from talostack.components.blueprint import Blueprint
from talostack.components.values import status_line
from talostack.errors import TalostackError
from talostack.policy import adoption, diagnosis, restore
from talostack.policy.live import Cluster
from talostack.spec.worker_pool import TOKEN
from talostack.steps import new_address
from talostack.steps.probe import patient_probe
from talostack.steps.session import Session

_BUNDLE = ("talos", "secretsBundle")


class NoAnswer(TalostackError):
    """With the likely cause."""


async def first_look(cluster: pulumi.Resource, blueprint: Blueprint) -> tuple[Cluster | None, bool]:
    """Without an answer the run goes on, where it can still make what is missing.

    It also tells whether the way in is only a floating IP that the certificates lack, which an update adds.
    """
    mends = not (pulumi.runtime.is_dry_run() or blueprint.recovery or engine.only_reads_the_program())
    try:
        return await _look(cluster, blueprint, mends=mends), False
    except NoAnswer as silence:
        declaration = blueprint.declaration
        if blueprint.recovery:
            assert isinstance(silence.__cause__, TalostackError)
            recovery.require_explanation(blueprint.recovery, silence.__cause__)
            return None, False
        if blueprint.spec.invitation and TOKEN not in declaration.unknown:
            # No node could join, and no version could be checked against the control plane's.
            fix = "Check that joinToken is the cluster's latest. No node is changed."
            raise TalostackError(f"{silence} {fix}") from None
        if blueprint.stance and not declaration.unknown:
            fix = "Check talos.secretsBundle, the control planes' addresses and adoption.talosEndpoints."
            raise TalostackError(f"{silence} {fix} An adopted cluster is never made anew.") from None
        pulumi.log.warn(f"{silence} What is missing is made, and no node is changed. {restore.ADVICE}", cluster)
        return None, _lacks_floating_ip(blueprint, silence)


async def look_again(cluster: pulumi.Resource, blueprint: Blueprint, served: set[str]) -> Cluster:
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


async def _look(cluster: pulumi.Resource, blueprint: Blueprint, *, mends: bool) -> Cluster | None:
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
        contact, api = diagnosis.classify(str(error)), "kubernetes" if isinstance(error, HttpError) else "talos"
        if mends and _lacks_floating_ip(blueprint, error):
            await asyncio.to_thread(_add_floating_ips, session, blueprint, addresses)
            return await _look(cluster, blueprint, mends=False)
        hint = diagnosis.cluster_cause(contact, api, blueprint.spec, blueprint.endpoints[0])
        raise NoAnswer(f"The cluster does not answer ({error}). {hint}".rstrip()) from error
    live = await blueprint.sources.look(live)
    return adoption.view(live, blueprint.wanted, stance) if stance else live


def _lacks_floating_ip(blueprint: Blueprint, error: TalostackError) -> bool:
    return diagnosis.classify(str(error)) is diagnosis.Contact.WRONG_NAME and bool(blueprint.placement.floating_ips)


def _add_floating_ips(session: Session, blueprint: Blueprint, addresses: dict[str, str]) -> None:
    """They were made anew. If this fails, the look that follows says what is still wrong."""
    for name, floating_ip in blueprint.placement.floating_ips.items():
        with contextlib.suppress(TalostackError):
            if floating_ip and (target := blueprint.target(name)):
                new_address.add_to_talos(session, target, floating_ip)
    if (site := blueprint.placement.site) and site.api_public:
        control_planes = {name: at for name, at in addresses.items() if blueprint.nodes[name].is_control_plane}
        with contextlib.suppress(TalostackError):
            new_address.add_to_kubernetes(session, control_planes, site.api_public)
