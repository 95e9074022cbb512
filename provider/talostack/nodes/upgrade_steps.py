"""The step that takes the whole cluster through intermediate Talos versions, and upgrades Kubernetes."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

from talostack.clients.parallel import in_parallel
from talostack.clients.talos.talosctl import Talosctl, TalosError
from talostack.errors import TalostackError
from talostack.machineconfig.config import CONTROL_PLANE_COMPONENTS
from talostack.machineconfig.manifests import digests
from talostack.nodes import canary, health, image_age, kubelets, maintenance, manifests, pacing, restart, static_pods
from talostack.nodes.configure import read_machine
from talostack.nodes.installing import pull_if_reachable
from talostack.nodes.session import Session
from talostack.nodes.tasks import Progress, Target, UpgradeTask
from talostack.nodes.waiting import NotYet
from talostack.plan import canaries, safety
from talostack.plan.canaries import Soak
from talostack.plan.node_work import Software
from talostack.plan.observed import Machine
from talostack.spec import versions
from talostack.spec.images import with_tag

# upgrade-k8s gives up on a short API outage, or if kube-proxy cannot roll out on a dead worker. It is safe to repeat.
_UPGRADE_ATTEMPTS = 3
_NONE_UPGRADED = "No node was upgraded. To correct a setting, first run an update that keeps the Talos version."


def upgrade_cluster(session: Session, task: UpgradeTask) -> Progress:
    if not (task.steps or task.pulls or task.manifests):
        return Progress()
    progress = Progress()
    try:
        _pull_installers(session, task)
        if task.steps:
            maintenance.uncordon_leftovers(session, [target.name for target in task.targets])
        for step in task.steps:
            soaks = canaries.in_step(task.soaks, step)
            if step.kubernetes:
                kubelets.pull_everywhere(session, task.targets, step.kubernetes, task.pins)
                _move_control_plane(session, task, step.kubernetes)
                progress = Progress(kubernetes=step.kubernetes)
                _move_kubelets(session, task, step.kubernetes, soaks)
            else:
                _move_talos(session, task, step.talos, soaks)
        if task.manifests:
            control_planes = [target for target in task.targets if target.control_plane]
            pacing.before_disrupting(session, task.pacing, [target.name for target in control_planes])
            manifests.sync(session, control_planes, task.manifests)
    except pacing.Held as reason:
        progress = canary.stopped(reason, progress)
    session.close()
    return progress


def _software_at(task: UpgradeTask, name: str, version: str) -> Software:
    final = task.software[name]
    if version == final.version:
        return final
    return replace(final, version=version, installer=with_tag(final.installer, version))


def _pull_installers(session: Session, task: UpgradeTask) -> None:
    targets = {target.name: target for target in task.targets}
    on_the_way = [(n, _software_at(task, n, to).installer) for step in task.steps for n, to in step.talos.items()]
    if pulls := [*task.pulls.items(), *on_the_way]:
        session.log("pulling the installers")
        jobs = [(targets[name], image) for name, image in pulls if name in targets]
        in_parallel(lambda job: pull_if_reachable(session, *job, _NONE_UPGRADED), jobs)


def _machine(session: Session, target: Target) -> Machine:
    health.wait_until_reachable(session, target)
    return read_machine(session, target)


def _move_talos(session: Session, task: UpgradeTask, versions: Mapping[str, str], soaks: Sequence[Soak]) -> None:
    def upgrade(target: Target) -> None:
        if _machine(session, target).version != versions[target.name]:
            restart.upgrade(session, target, _software_at(task, target.name, versions[target.name]))

    due = [each for each in task.targets if each.name in versions]
    canary.disrupt_in_turn(session, task.pacing, due, upgrade, soaks)


def _move_control_plane(session: Session, task: UpgradeTask, desired: str) -> None:
    targets = [target for target in task.targets if target.control_plane]

    def observe() -> tuple[list[Machine], list[str]]:
        seen = in_parallel(lambda target: _machine(session, target), targets)
        return seen, sorted({v for each in seen for v in each.config.control_plane_versions}, key=versions.parse)

    def etcd_is_whole() -> None:
        if reason := safety.trouble(*session.etcd()):
            raise NotYet(reason, maintenance.UNSAFE)

    seen, running = observe()
    # The kubelets follow the manifests, so one at the new version shows that an earlier run got all the way.
    done = running == [desired] and any(each.config.kubelet_version == desired for each in seen)
    if done or not targets:
        return
    pacing.before_disrupting(session, task.pacing, [target.name for target in targets])
    session.until("a safe moment to upgrade Kubernetes", etcd_is_whole, session.deadlines.safe)
    newest = max((each.version for each in seen), key=versions.parse)
    talos = replace(session.talos, talosctl=Talosctl.suiting(newest, at_least=True))
    pinned = any(name in task.pins.get(target.name, {}) for target in targets for name in CONTROL_PLANE_COMPONENTS)
    for attempt in range(1, _UPGRADE_ATTEMPTS + 1):
        session.log(f"upgrading the control plane to Kubernetes {desired}")
        try:
            url, seconds = session.kubernetes.url, session.deadlines.node * len(targets)
            with image_age.keeping_images(session, targets, seconds + session.deadlines.node):
                call = (targets[0].address, seen[0].config, (running[0], desired), url, seconds)
                talos.upgrade_kubernetes(*call, only_check=True)
                static_pods.move(session, targets, desired, task.pins)
                # Only the manifests are left. upgrade-k8s knows Talos's own too, but would drop the digests.
                if pinned:
                    manifests.sync(session, targets, digests(each.config for each in observe()[0]))
                else:
                    talos.upgrade_kubernetes(*call)
            break
        except TalosError as error:
            if attempt == _UPGRADE_ATTEMPTS:
                raise TalostackError(f"upgrade-k8s to {desired} failed: {error}") from None
            session.retry("the Kubernetes API", session.kubernetes.check_ready)
    if (running := observe()[1]) != [desired]:
        raise TalostackError(
            f"upgrade-k8s ended, but the control plane runs {', '.join(running)} instead of {desired}."
        )
    in_parallel(lambda target: health.wait_until_serving(session, target), targets)


def _move_kubelets(session: Session, task: UpgradeTask, desired: str, soaks: Sequence[Soak]) -> None:
    """Upgrades the kubelets in turn. upgrade-k8s could, but it ignores holds, and fails on one dead worker."""
    nodes = session.retry("the Kubernetes API", session.kubernetes.nodes)
    seen = session.talos.machines([target.address for target in task.targets])

    def behind(target: Target) -> bool:
        declared = target.address in seen and seen[target.address].config.kubelet_version
        return target.name in nodes and {nodes[target.name].kubelet, declared} != {desired}

    def move(target: Target) -> None:
        kubelets.move(session, target, desired, task.pins)

    due = [each for each in task.targets if behind(each) or any(soak.node == each.name for soak in soaks)]
    canary.disrupt_in_turn(session, task.pacing, due, move, soaks)
