"""The steps that run once for a new cluster: one creates its secrets, and one bootstraps etcd."""

import secrets
import time

from talostack.clients.parallel import in_parallel
from talostack.clients.talos.snapshots import is_blank
from talostack.clients.talos.talosctl import Talosctl, TalosError
from talostack.errors import TalostackError
from talostack.nodes import early_config, health, manifests
from talostack.nodes.services import ServiceWatch
from talostack.nodes.session import Session
from talostack.nodes.tasks import BootstrapTask, Identity, SecretsTask, Target
from talostack.nodes.waiting import NotYet
from talostack.plan import services


def create_secrets(task: SecretsTask) -> Identity:
    if task.recovered:
        return task.recovered
    bundle = "" if task.is_worker_pool else task.supplied or Talosctl.suiting(task.talos).gen_secrets(task.contract)
    return Identity(secrets.token_hex(8), time.time(), bundle, task.generations)


def keep_secrets() -> None:
    raise TalostackError("The secrets go only with the whole cluster: no node would accept new ones.")


def bootstrap(session: Session, task: BootstrapTask) -> None:
    """Bootstraps etcd if no control plane has its data. Talos itself checks only the node that gets the call."""
    targets, first = task.control_planes, task.control_planes[0]
    for target in targets:
        health.wait_for_tailnet_name(session, target)
        health.wait_until_reachable(session, target)

    def all_blank() -> bool:
        return all(in_parallel(lambda target: is_blank(session.talos, target.address), targets))

    seed = first if session.retry("the state of etcd", all_blank) else None
    if seed or not session.retry("the control planes' status", lambda: _has_served(session, targets)):
        early_config.send(session, dict(zip(targets, [task.config, *task.other_configs], strict=True)), seed)
    if seed:
        health.wait_for_clock(session, first)

        def attempt() -> None:
            try:
                if all_blank():
                    session.talos.bootstrap(first.address)
            except TalosError as error:
                if error.code != "AlreadyExists":
                    raise

        session.log(f"bootstrapping etcd on {first.name}")
        session.until(f"{first.name} to bootstrap etcd", attempt)
    _wait_for_services(session, targets)
    session.until("etcd to start", session.members)
    health.wait_for_api(session)
    manifests.record_first(session, first)


def _has_served(session: Session, targets: list[Target]) -> bool:
    found = in_parallel(lambda target: session.talos.status(target.address), targets)
    return any(services.has_reached_the_api(status.unmet) for status in found)


def _wait_for_services(session: Session, targets: list[Target]) -> None:
    """Waits until a control plane runs its kubelet and etcd, without which none takes the API's address."""

    def obstacle(watch: ServiceWatch) -> NotYet | TalosError | None:
        try:
            watch.require(services.KUBELET)
            watch.require(services.ETCD)
        except (NotYet, TalosError) as reason:
            return reason
        return None

    def attempt() -> None:
        first, *others = in_parallel(obstacle, watches)
        if first and all(others):
            raise first

    watches = [ServiceWatch(session, target) for target in targets]
    session.until("a control plane to run its kubelet and etcd", attempt)
