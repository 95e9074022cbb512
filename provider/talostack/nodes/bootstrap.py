"""The steps that run once for a new cluster: one creates its secrets, and one bootstraps etcd."""

import secrets
import time
from collections.abc import Mapping

from talostack.clients.parallel import in_parallel
from talostack.clients.talos.snapshots import is_blank
from talostack.clients.talos.talosctl import Talosctl, TalosError
from talostack.errors import TalostackError
from talostack.machineconfig import diff
from talostack.machineconfig.config import MachineConfig
from talostack.nodes import encryption, health, installing, manifests, restart
from talostack.nodes.configure import read_machine, send_config
from talostack.nodes.session import Session
from talostack.nodes.tasks import BootstrapTask, Identity, SecretsTask, Target
from talostack.nodes.waiting import NotYet
from talostack.plan.node_work import ConfigWork, config_work
from talostack.plan.services import ETCD, KUBELET, PULL_ADVICE, has_reached_the_api
from talostack.spec.layouts.layout import Group


def create_secrets(task: SecretsTask) -> Identity:
    if task.recovered:
        return task.recovered
    bundle = "" if task.is_worker_pool else task.supplied or Talosctl.suiting(task.talos).gen_secrets(task.contract)
    return Identity(secrets.token_hex(8), time.time(), bundle, task.generations)


def keep_secrets() -> None:
    raise TalostackError("The secrets are deleted only with the whole cluster, as no node would accept new ones.")


def bootstrap(session: Session, task: BootstrapTask) -> None:
    """Bootstraps etcd if no control plane has its data. Talos itself checks only the node that gets the call."""
    targets, first = task.control_planes, task.control_planes[0]
    configs = dict(zip(targets, [task.config, *task.other_configs], strict=True))
    for target in targets:
        health.wait_for_tailnet_name(session, target)
        health.wait_until_reachable(session, target)
        installing.wait_until_installed(session, target, configs[target])
        encryption.wait_for_kms(session, target, task.config)

    def all_blank() -> bool:
        return all(in_parallel(lambda target: is_blank(session.talos, target.address), targets))

    seed = first if session.retry("the state of etcd", all_blank) else None
    if seed or not session.retry("the control planes' status", lambda: _has_served(session, targets)):
        send_early_configs(session, configs, seed)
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
    return any(has_reached_the_api(status.unmet) for status in found)


def _wait_for_services(session: Session, targets: list[Target]) -> None:
    """Waits until a control plane runs its kubelet and etcd, without which none takes the API's address."""

    def obstacle(watch: health.ServiceWatch) -> NotYet | TalosError | None:
        try:
            watch.require(KUBELET)
            watch.require(ETCD)
        except (NotYet, TalosError) as reason:
            return reason
        return None

    def attempt() -> None:
        first, *others = in_parallel(obstacle, watches)
        if first and all(others):
            raise first

    watches = [health.ServiceWatch(session, target) for target in targets]
    session.until("a control plane to run its kubelet and etcd", attempt)


def send_early_configs(session: Session, configs: Mapping[Target, str], seed: Target | None) -> None:
    """Sends the control planes their whole configs, as their own steps cannot run before an API server is up.

    User data lacks the inline manifests, and any fix made since an earlier try.
    `seed` is the node to be bootstrapped next, which restarts its etcd. It is given only if no node has etcd's data.
    """
    targets = list(configs)

    def work_for(target: Target) -> ConfigWork:
        return config_work(MachineConfig.parse(configs[target]), read_machine(session, target), None, "auto")

    def holds_data(target: Target) -> bool:
        return not (seed or session.retry("the state of etcd", lambda: is_blank(session.talos, target.address)))

    def configure_blank(target: Target) -> None:
        work = work_for(target)
        etcd = session.retry(f"the Talos API of {target.name}", lambda: session.talos.service(target.address, ETCD))
        # No call restarts etcd.
        if work.reboot_for or (target != seed and etcd.is_stuck(can_pull_now=diff.touches(work.changes, Group.PULLS))):
            restart.reboot_undrained(session, target, work.config)
        else:
            _apply(session, target, work)

    members = [target for target in targets if holds_data(target)]
    in_parallel(configure_blank, [target for target in targets if target not in members])
    for target in members:
        if (work := work_for(target)).reboot_for:
            _reboot_member(session, target, work.config, [each.address for each in targets if each != target])
        else:
            _apply(session, target, work)


def _apply(session: Session, target: Target, work: ConfigWork) -> None:
    if work.changes:
        send_config(session, target, work.config, "no-reboot")
    if diff.touches(work.changes, Group.PULLS):
        health.unstick_kubelet(session, target, can_pull_now=True)


def _reboot_member(session: Session, target: Target, config: MachineConfig, others: list[str]) -> None:
    """Reboots a member and waits for it, so that only one is down at a time, and a wrong setting stops at the first."""
    watch = health.ServiceWatch(session, target)

    def others_vote() -> None:
        if len(session.talos.healthy_voters(others)) < len(others):
            raise NotYet("another control plane does not vote in etcd", PULL_ADVICE)

    def kubelet_is_back() -> None:
        watch.require(KUBELET)
        if not has_reached_the_api(session.talos.status(target.address).unmet):
            raise NotYet("it has not reached an API server", health.KUBELET_CAUSE)

    session.until(f"a safe moment to reboot {target.name}", others_vote)
    restart.reboot_undrained(session, target, config)
    session.until(f"the kubelet of {target.name}", kubelet_is_back)
