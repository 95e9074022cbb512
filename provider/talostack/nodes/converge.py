"""A node's own step, which makes the node match its declaration."""

from dataclasses import replace

from talostack.errors import TalostackError
from talostack.machineconfig.config import MachineConfig
from talostack.machineconfig.labels import SPARE
from talostack.nodes import configure, disks, encryption, health, installing, leave, maintenance, rebuild, spares
from talostack.nodes.restart import restart_drained
from talostack.nodes.session import NodeEdit, Session
from talostack.nodes.tasks import NodeTask
from talostack.nodes.waiting import NotYet, meanwhile
from talostack.plan import safety
from talostack.plan.node_work import ConfigWork, config_work, labels_and_taints_patch
from talostack.plan.observed import KubeNode, Machine
from talostack.plan.stored import RECORD, Record
from talostack.spec import versions


def converge(session: Session, task: NodeTask) -> None:
    if SPARE in task.labels:
        spares.join(session, task, _converge)
    else:
        _converge(session, task)


def _converge(session: Session, task: NodeTask) -> None:
    target = task.target
    with meanwhile(session.warm_up):
        health.wait_for_tailnet_name(session, target)
        health.wait_until_reachable(session, target)
    installing.wait_until_installed(session, target, task.config)
    if task.adopts:
        _adopt(session, task)
    encryption.wait_for_kms(session, target, task.config)
    disks.provide(session, target, task.ephemeral)
    if task.was_unreachable and target.control_plane:
        health.require_etcd(session, target)
    node = session.node(target.name)
    record = node.record if node and node.record and node.record.server == task.server else None
    # A node that has not joined from this server is not in service, whatever the plan saw, so it may be disrupted.
    # A Node that only lost its record is in service if the plan saw it serve, or if the run is held.
    is_new = record is None and (node is None or node.record is not None or not (session.run.held or task.was_serving))
    if node and record is None:
        rebuild.return_to_service(session, target.name)
    if record is None and target.control_plane:
        leave.drop_dead_members(session)

    seen = configure.read_machine(session, target)
    if record and record.machine_spec != task.machine_spec and task.software.in_container:
        seen = _wait_for_image(session, task)
    work = _work(task, seen, record)
    upgrades = (task.may_upgrade or is_new) and not task.software.in_container and not task.software.runs_on(seen)
    reboots = (task.may_disrupt or is_new) and work.method == "reboot"
    moves = (task.may_wipe or is_new) and disks.must_move(session, target, task.ephemeral)
    if record and record.machine_spec != task.machine_spec:
        health.wait_until_serving(session, target)  # It has just restarted for a resize.
    if upgrades or reboots or moves:
        work = _disrupt(session, task, seen, work, upgrades=upgrades, moves=moves, joined=record is not None)
    elif work.method == "apply" and work.changes and record and node and _serves(session, node):
        configure.apply_or_revert(session, target, work, seen.config)
    else:
        if work.method == "stage":
            encryption.require_remaining_keys(session, target, seen.config, work.config)
        if work.method != "reboot":
            _send(session, task, work, before_upgrade=False)
        health.wait_until_serving(session, target)
        if is_new:
            encryption.prove_second_boot(session, target, work.config)
    _update_node(session, task, work)
    maintenance.uncordon(session, target)
    session.close()


def _adopt(session: Session, task: NodeTask) -> None:
    """Writes an adopted node's first record. From then on it is rebooted only by plan, and a bad config is reverted."""
    target = task.target
    # Its config may hold no name, so Talos is asked.
    found = session.retry(f"the name of {target.name}", lambda: session.talos.get(target.address, "nodename"))
    if (name := next((each["nodename"] for each in found), "a node without a name")) != target.name:
        raise configure.wrong_node(target, name)
    session.edit_node(target.name, lambda _: ({}, {RECORD: _first_record(task).encode()}))


def _first_record(task: NodeTask) -> Record:
    return Record(task.server, task.target.address, task.machine_spec, adopter=task.adopter)


def _serves(session: Session, node: KubeNode) -> bool:
    """Returns whether the node serves. Until the user installs their own CNI, it does so without being Ready."""
    if node.ready or session.limits.has_cni:
        return bool(node.ready)
    return safety.serving(node, safety.expects_ready(session.retry("the Nodes", session.staying_nodes), False))


def _wait_for_image(session: Session, task: NodeTask) -> Machine:
    """Waits until the host cluster has replaced the node's pod with one that runs the new Talos."""

    def attempt() -> Machine:
        if not task.software.runs_on(seen := session.talos.machine(task.target.address)):
            raise NotYet(f"it runs Talos {seen.version}", f"{task.target.traits.console(task.target.name)} tells why.")
        return seen

    return session.until(f"{task.target.name} to start with Talos {task.software.version}", attempt)


def _disrupt(
    session: Session, task: NodeTask, seen: Machine, work: ConfigWork, *, upgrades: bool, moves: bool, joined: bool
) -> ConfigWork:
    """Drains the node, and then upgrades it, reboots it or moves its EPHEMERAL. Returns the remaining config work."""
    target = task.target
    if upgrades:
        _require_one_minor(task, seen)
    if (upgrades or moves) and not joined:
        # Let it join first, so that its Node can be cordoned like any other.
        _send(session, task, work, before_upgrade=upgrades)
        health.wait_until_serving(session, target)
    maintenance.cordon_and_drain(session, target, timeout=None if joined else session.deadlines.node)
    encryption.enrol_remaining_keys(session, target, seen.config, work.config)
    with maintenance.uncordoned_on_failure(session, target):
        if upgrades and installing.prepare_upgrade(session, target, task.software, work.for_installer):
            work = replace(work, method=work.method or "stage")
        # Staged even if it needs no reboot, so that no service restarts just before the node does.
        staged = replace(work, method="stage") if work.method == "apply" else work
        _send(session, task, staged, before_upgrade=upgrades)
    # A move's own reboot takes the staged config. An upgrade comes first, as an older Talos cannot move.
    if upgrades or not moves:
        with configure.api_server_reverted_on_failure(session, target, seen.config):
            seen = restart_drained(session, target, task.software if upgrades else None)
            if target.control_plane:
                configure.wait_for_changed_services(session, target, replace(work, config=seen.config))
        work = _after_restart(session, task, seen)
    if moves and task.ephemeral:
        work = _after_restart(session, task, disks.move(session, target, task.ephemeral))
    return work


def _work(task: NodeTask, seen: Machine, record: Record | None) -> ConfigWork:
    work = config_work(MachineConfig.parse(task.config), seen, record, task.apply_mode if record else "auto")
    work = replace(work, oidc_issuer=task.oidc_issuer)
    # Such a config follows the upgrade, in this run or in the one after a hold.
    return work if work.is_readable_to(seen) else replace(work, method=None)


def _require_one_minor(task: NodeTask, seen: Machine) -> None:
    """Refuses an upgrade that skips a version. An earlier step installs those, but `--target` can leave it out."""
    desired, kubelet = task.software.version, seen.config.kubelet_version
    far = abs(versions.series(desired)[1] - versions.series(seen.version)[1]) > 1
    if far or (kubelet and not versions.supports(desired, kubelet)):
        raise TalostackError(
            f"{task.target.name} runs Talos {seen.version} with Kubernetes {kubelet}, and cannot go straight to "
            f"{desired}. Run `pulumi up` again, without --target: it upgrades one minor at a time."
        )


def _send(session: Session, task: NodeTask, work: ConfigWork, *, before_upgrade: bool) -> None:
    if work.method in (None, "refuse"):
        return
    if work.method != "apply":
        # Record it first, so that a killed run leaves no staged config that the next run cannot see.
        configure.record_staged(session, task.target, work.config.digest())
    try:
        configure.send_config(session, task.target, work.config, "no-reboot" if work.method == "apply" else "staged")
    except configure.Rejected:
        # Only the new Talos may know a new setting. It is sent again afterwards.
        if not before_upgrade:
            raise


def _after_restart(session: Session, task: NodeTask, seen: Machine) -> ConfigWork:
    """Sends the settings that the old Talos rejected."""
    work = replace(config_work(MachineConfig.parse(task.config), seen, None, "auto"), oidc_issuer=task.oidc_issuer)
    if work.changes and task.apply_mode != "staged":
        if work.reboot_for:
            configure.send_config(session, task.target, work.config, "staged")
            maintenance.cordon_and_drain(session, task.target)
            restart_drained(session, task.target, None)
        else:
            configure.apply_or_revert(session, task.target, work, seen.config)
        return ConfigWork(work.config)
    if work.changes:
        configure.send_config(session, task.target, work.config, "staged")
    return replace(work, method="stage" if work.changes else None)


def _update_node(session: Session, task: NodeTask, work: ConfigWork) -> None:
    """Sets labels and taints, which a kubelet may not, and records what the next plan needs to know."""
    pending = bool(work.changes) and work.method != "apply"

    def edit(node: KubeNode) -> NodeEdit:
        old = node.record if pending else None
        staged = work.config.digest() if work.method == "stage" else old and old.staged
        marks = tuple(sorted({*task.secret_marks, *(old.secret_marks if old else ())}))
        record = replace(_first_record(task), secret_marks=marks, staged=staged or None, ca_digest=task.ca_digest)
        record = replace(record, labels=tuple(sorted(task.labels)), taints=tuple(sorted(task.taints)))
        return labels_and_taints_patch(node, task.labels, task.taints), {RECORD: record.encode()}

    session.edit_node(task.target.name, edit)
