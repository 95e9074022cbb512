"""Reads and sends one node's config."""

import contextlib
import dataclasses
import itertools
import time
from collections.abc import Iterator

from talostack.clients.parallel import in_parallel
from talostack.clients.talos.talosctl import TalosError
from talostack.errors import TalostackError
from talostack.machineconfig import diff, oidc
from talostack.machineconfig.config import MachineConfig
from talostack.nodes import health, issuers
from talostack.nodes.session import NodeEdit, Session
from talostack.nodes.tasks import Target
from talostack.nodes.waiting import NotYet
from talostack.plan.node_work import ConfigWork
from talostack.plan.observed import KubeNode, Machine
from talostack.plan.services import StaticPods
from talostack.plan.stored import RECORD
from talostack.spec.layouts.layout import Group

# Seconds until Talos has restarted what a config affects. Before that, the old processes still look healthy.
SERVICES_NOTICE = 1.5
# Seconds. Before Talos 1.14 an API server has no probe, so even one that exits on a bad flag is Ready for a moment.
API_SERVER_PROVES_ITSELF = 5
# Seconds until Talos has changed its links, routes and firewall.
_TAKES_EFFECT = 3


class Rejected(TalostackError):
    """Talos finds the config invalid."""


def read_machine(session: Session, target: Target) -> Machine:
    seen = session.retry(f"the config of {target.name}", lambda: session.talos.machine(target.address))
    if (name := seen.config.node_name) not in (None, target.name):
        raise wrong_node(target, name)
    return seen


def wrong_node(target: Target, name: str) -> TalostackError:
    return TalostackError(f"{name} answers at the address of {target.name}, {target.address}. It is not touched.")


def read_static_pods(session: Session, target: Target) -> StaticPods:
    return session.retry(f"the Talos API of {target.name}", lambda: session.talos.static_pods(target.address))


def send_config(session: Session, target: Target, config: MachineConfig, mode: str) -> None:
    """Sends a config in the mode `no-reboot` or `staged`. Talos's other modes reboot without a drain."""

    def attempt() -> None:
        try:
            session.talos.apply(target.address, config, mode)
        except TalosError as error:
            if error.code == "InvalidArgument":
                raise Rejected(f"{target.name} rejects its config: {error}") from None
            raise

    session.require_lease()
    session.log(f"{'staging' if mode == 'staged' else 'applying'} the config of {target.name}")
    session.retry(f"{target.name} to take its config", attempt)


def apply_or_revert(session: Session, target: Target, work: ConfigWork, previous: MachineConfig) -> None:
    """Applies a config to a serving node. Reverts one that breaks it, as that could also block the next plan."""
    restarts = diff.touches(work.changes, Group.KUBERNETES)
    before = read_static_pods(session, target) if restarts and target.control_plane else None
    may_lock_out = diff.touches(work.changes, Group.NETWORK, Group.API_ACCESS)
    if diff.touches(work.changes, Group.NETWORK):
        _try_first(session, target, work.config, previous)
    send_config(session, target, work.config, "no-reboot")
    with reverted_on_failure(session, target, previous):
        if restarts or may_lock_out or work.restarts_containerd:
            time.sleep(SERVICES_NOTICE)
        if work.restarts_containerd:
            health.wait_for_containerd(session, target)
            health.wait_for_kubelet(session, target)
        if restarts:
            wait_for_changed_services(session, target, work, before)
        if may_lock_out:
            health.wait_for_heartbeat(session, target)
        health.wait_until_serving(session, target)


@contextlib.contextmanager
def reverted_on_failure(session: Session, target: Target, previous: MachineConfig) -> Iterator[None]:
    try:
        yield
    except TalostackError as error:
        send_config(session, target, previous, "no-reboot")
        raise TalostackError(f"{error}\n{target.name} has its previous config again.") from None


@contextlib.contextmanager
def api_server_reverted_on_failure(session: Session, target: Target, previous: MachineConfig) -> Iterator[None]:
    """Reverts the API server's settings if they fail after a reboot. To revert the rest would take another reboot."""
    try:
        yield
    except TalostackError as error:
        if not (target.control_plane and (config := _with_old_api_server(session, target, previous, error))):
            raise
        send_config(session, target, config, "no-reboot")
        raise TalostackError(f"{error}\nThe API server on {target.name} has its previous settings again.") from None


def _with_old_api_server(
    session: Session, target: Target, previous: MachineConfig, error: TalostackError
) -> MachineConfig | None:
    """Returns the running config with the previous API server settings, or None unless new ones are at fault."""
    try:
        running, pods = session.talos.config(target.address), session.talos.static_pods(target.address)
    except TalosError:
        return None
    config = running.with_api_server_of(previous)
    is_broken = isinstance(error, issuers.UnusableIssuer) or not pods.api_server_is_ready
    return config if diff.changes(running, config) and is_broken else None


def wait_for_changed_services(
    session: Session, target: Target, work: ConfigWork, before: StaticPods | None = None
) -> None:
    health.wait_for_kubelet(session, target)
    if target.control_plane:
        has_new_settings = diff.touches(work.changes, Group.API_SERVER)
        steady_for = API_SERVER_PROVES_ITSELF if has_new_settings else 0
        health.wait_for_static_pods(session, target, work.config, steady_for, before)
        if work.oidc_issuer and oidc.is_changed(work.changes):
            issuers.require_usable(session, target, work.config, work.oidc_issuer)


def record_staged(session: Session, target: Target, digest: str | None) -> None:
    def edit(node: KubeNode) -> NodeEdit:
        if node.record is None or node.record.staged == digest:
            return {}, {}
        return {}, {RECORD: dataclasses.replace(node.record, staged=digest).encode()}

    session.edit_node(target.name, edit)


def _try_first(session: Session, target: Target, config: MachineConfig, previous: MachineConfig) -> None:
    """Tries a config that may cut the node off, and raises unless each endpoint still reaches it.

    No call could undo a cut, but Talos reverts a tried config by itself, unless it is applied next.
    """
    endpoints, lasts = _reachable_endpoints(session, target), session.deadlines.reach

    def wait_for(desired: MachineConfig, what: str, seconds: float) -> None:
        def check(endpoint: str) -> None:
            try:
                running = session.talos.through(endpoint).config(target.address)
            except TalosError:
                raise NotYet(f"it does not answer through {endpoint}") from None
            if diff.changes(running, desired):
                raise NotYet("it runs another config")

        session.until(f"{target.name} to answer with {what}", lambda: in_parallel(check, endpoints), seconds)

    session.require_lease()
    session.log(f"trying the config of {target.name}")
    # Try only once, as a second try would revert to the first. The config may cut off its own answer.
    with contextlib.suppress(TalosError):
        session.talos.try_config(target.address, config, lasts)
    time.sleep(_TAKES_EFFECT)
    try:
        wait_for(config, "its new config", lasts / 2)
    except TalostackError as error:
        wait_for(previous, "its previous config, which a reboot also restores", 2 * lasts)
        advice = "Check the patches of its links and its firewall."
        raise TalostackError(f"{error}\n{target.name} has its previous config again. {advice}") from None


def _reachable_endpoints(session: Session, target: Target) -> list[str]:
    # A claimed machine was given its first config at its own address, so this computer may reach it there.
    direct = [target.address] if target.traits.installs_itself else []
    endpoints = list(dict.fromkeys([*session.endpoints.talos, *direct]))

    def is_open(endpoint: str) -> bool:
        with contextlib.suppress(TalosError):
            return bool(session.talos.through(endpoint).status(target.address))
        return False

    def attempt() -> list[str]:
        if found := list(itertools.compress(endpoints, in_parallel(is_open, endpoints))):
            return found
        raise NotYet("no answer")

    return session.retry(f"the Talos API of {target.name}", attempt)
