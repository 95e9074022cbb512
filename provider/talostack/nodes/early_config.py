"""Updates the control planes' configs before the first API server is up, when the nodes' own steps cannot run."""

from collections.abc import Mapping

from talostack.clients.parallel import in_parallel
from talostack.clients.talos.snapshots import is_blank
from talostack.machineconfig import diff
from talostack.machineconfig.config import MachineConfig
from talostack.nodes import restart, services
from talostack.nodes.configure import read_machine, send_config
from talostack.nodes.session import Session
from talostack.nodes.tasks import Target
from talostack.nodes.waiting import NotYet
from talostack.plan.node_work import ConfigWork, config_work
from talostack.plan.services import ETCD, KUBELET, PULL_ADVICE, has_reached_the_api
from talostack.spec.layouts.layout import Group


def send(session: Session, configs: Mapping[Target, str], seed: Target | None) -> None:
    """Sends the whole configs. User data lacks the inline manifests, and any fix made since an earlier try.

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
            _wait_for_the_others(session, target, targets)
            restart.reboot_undrained(session, target, work.config)
            _wait_for_kubelet(session, target)
        else:
            _apply(session, target, work)


def _apply(session: Session, target: Target, work: ConfigWork) -> None:
    if work.changes:
        send_config(session, target, work.config, "no-reboot")
    if diff.touches(work.changes, Group.PULLS):
        services.unstick_kubelet(session, target, can_pull_now=True)


def _wait_for_the_others(session: Session, target: Target, targets: list[Target]) -> None:
    others = [each.address for each in targets if each != target]

    def attempt() -> None:
        if len(session.talos.healthy_voters(others)) < len(others):
            raise NotYet("another control plane does not vote in etcd", PULL_ADVICE)

    session.until(f"a safe moment to reboot {target.name}", attempt)


def _wait_for_kubelet(session: Session, target: Target) -> None:
    """Waits for the rebooted member, so that only one is down at a time, and a wrong setting stops at the first."""
    watch = services.ServiceWatch(session, target)

    def attempt() -> None:
        watch.require(KUBELET)
        if not has_reached_the_api(session.talos.status(target.address).unmet):
            raise NotYet("it has not reached an API server", "`talosctl logs kubelet` tells why.")

    session.until(f"the kubelet of {target.name}", attempt)
