"""Reads and sends one node's config."""

import contextlib
import dataclasses
import time
from collections.abc import Iterator

from talostack.clients.talos.talosctl import TalosError
from talostack.errors import TalostackError
from talostack.machineconfig import diff
from talostack.machineconfig.config import MachineConfig
from talostack.nodes import health, trial
from talostack.nodes.session import NodeEdit, Session
from talostack.nodes.tasks import Target
from talostack.plan import observed
from talostack.plan.node_work import ConfigWork
from talostack.plan.observed import KubeNode, Machine
from talostack.plan.static_pods import StaticPods
from talostack.spec.layouts.layout import Group

# Seconds until Talos has restarted what a config affects. Before that, the old processes still look healthy.
SERVICES_NOTICE = 1.5
# Seconds. Before Talos 1.14 an API server has no probe, so even one that exits on a bad flag is Ready for a moment.
API_SERVER_PROVES_ITSELF = 5


class Rejected(TalostackError):
    pass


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
        trial.try_out(session, target, work.config, previous)
    send_config(session, target, work.config, "no-reboot")
    with reverted_on_failure(session, target, previous):
        if restarts or may_lock_out:
            time.sleep(SERVICES_NOTICE)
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
    """Reverts the API server's settings if a reboot leaves it down. To revert the rest would take another reboot."""
    try:
        yield
    except TalostackError as error:
        if not (target.control_plane and (config := _with_old_api_server(session, target, previous))):
            raise
        send_config(session, target, config, "no-reboot")
        raise TalostackError(f"{error}\nThe API server on {target.name} has its previous settings again.") from None


def _with_old_api_server(session: Session, target: Target, previous: MachineConfig) -> MachineConfig | None:
    """Returns the running config with the previous API server settings, or None unless new ones have it down."""
    try:
        running, pods = session.talos.config(target.address), session.talos.static_pods(target.address)
    except TalosError:
        return None
    config = running.with_api_server_of(previous)
    return config if diff.changes(running, config) and not pods.api_server_is_ready else None


def wait_for_changed_services(
    session: Session, target: Target, work: ConfigWork, before: StaticPods | None = None
) -> None:
    health.wait_for_kubelet(session, target)
    if target.control_plane:
        has_new_settings = diff.touches(work.changes, Group.API_SERVER)
        steady_for = API_SERVER_PROVES_ITSELF if has_new_settings else 0
        health.wait_for_static_pods(session, target, work.config, steady_for, before)


def record_staged(session: Session, target: Target, digest: str | None) -> None:
    def edit(node: KubeNode) -> NodeEdit:
        if node.record is None or node.record.staged == digest:
            return {}, {}
        return {}, {observed.RECORD: dataclasses.replace(node.record, staged=digest).encode()}

    session.edit_node(target.name, edit)
