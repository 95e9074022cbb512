"""Creating a new CA, and moving every node to it: all accept it, then all issue with it, then all drop the old one.

Each stage reads each node's own config, so an interrupted run continues where it stopped.
"""

import base64
import time
from collections.abc import Callable, Sequence
from dataclasses import replace

from talostack.certificates.steps import extensions, network_pods
from talostack.clients.parallel import in_parallel
from talostack.errors import TalostackError
from talostack.machineconfig import credentials
from talostack.machineconfig.trust import GENERATION_FIELDS, Trust
from talostack.nodes import health, maintenance, pacing, restart
from talostack.nodes.configure import (
    API_SERVER_PROVES_ITSELF,
    SERVICES_NOTICE,
    read_machine,
    record_staged,
    send_config,
)
from talostack.nodes.session import Session
from talostack.nodes.tasks import CaTask, NewCa, Pacing, Rotated, RotateTask, Target
from talostack.nodes.waiting import NotYet, steadily
from talostack.plan.rotation import CaHistory
from talostack.plan.stored import RESTARTED_FOR, ROTATING
from talostack.spec.bundle import KUBERNETES, TALOS, KeyPair
from talostack.spec.digest import short_digest

Stage = Callable[[Trust], Trust]

RETIRED = (
    "What answers at the control planes' addresses uses a Talos CA that was retired, so it is told nothing. If you put "
    "the nodes' old disks back yourself, run `pulumi up --replace '**::{cluster}-rotate'`."
)


def create_ca(task: CaTask) -> NewCa:
    return NewCa(task.kind, task.generation, task.supplied or credentials.new_ca(task.kind, pacing.now()))


def keep_ca(task: CaTask) -> None:
    field = ".".join(GENERATION_FIELDS[task.kind])
    raise TalostackError(f"Nodes may hold this CA, so it is kept. Put {field} back to {task.generation} or more.")


def rotate(session: Session, task: RotateTask, previous: Rotated | None) -> Rotated:
    reached = dict(task.in_effect)
    if previous and previous.generations[TALOS] > reached[TALOS]:
        raise TalostackError(RETIRED.format(cluster=session.access.cluster))
    if not task.histories:
        return Rotated(reached)
    # Until the end, a node's own certificate may come from any of them.
    talos_cas = [pair.crt for history in task.histories if history.kind == TALOS for pair in history.pairs]
    session = Session(replace(session.access, also_trusted=talos_cas), session.log)
    targets = every_node(session)
    _record_rotating(session, [history.kind for history in task.histories])
    try:
        for index, history in enumerate(task.histories):
            if history.kind == TALOS:
                session = _rotate_talos(session, targets, history)
            else:
                session = _switch_kubernetes(session, targets, history.pairs[-1], task)
                # It is in effect, even if a hold stops the rest.
                reached[history.kind] = history.newest
                session = _finish_kubernetes(session, targets, history, task)
            reached[history.kind] = history.newest
            _record_rotating(session, [later.kind for later in task.histories[index + 1 :]])
    except pacing.Held as reason:
        session.close()
        return Rotated(reached, str(reason))
    session.close()
    return Rotated(reached)


def _record_rotating(session: Session, kinds: Sequence[str]) -> None:
    """Records the unfinished rotations. WorkerPools then leave their CAs alone, and an interrupted one resumes."""
    value = ",".join(kinds) or None
    session.retry("the Kubernetes API", lambda: session.kubernetes.annotate_cluster(ROTATING, value))


def every_node(session: Session) -> list[Target]:
    """Returns every node, those of WorkerPools too, once all of them are reachable."""
    nodes = session.retry("the Kubernetes API", session.kubernetes.nodes).values()
    targets = [
        Target.of(node, node.address)
        for node in sorted(nodes, key=lambda node: not node.maintenance)
        if node.address and node.talos
    ]
    in_parallel(lambda target: health.wait_until_reachable(session, target), targets)
    return targets


def _advance(session: Session, target: Target, kind: str, stage: Stage) -> bool:
    """Moves the node to this stage. Returns False if it was there already."""
    config = read_machine(session, target).config
    if (desired := stage(config.trust(kind))) == config.trust(kind):
        return False
    # Applying a config drops a staged one, which the next plan has to stage again.
    record_staged(session, target, None)
    send_config(session, target, config.with_trust(kind, desired), "no-reboot")
    return True


def _only_newest(now: Trust, history: CaHistory) -> Trust:
    *old, new = history.pairs
    return now.issuing_with(new).without([pair.crt for pair in old])


def _rotate_talos(session: Session, targets: Sequence[Target], history: CaHistory) -> Session:
    """Rotates the Talos CA. Control planes go first in each stage, as a worker learns the CAs from them."""
    new = history.pairs[-1]
    renewed = Session(replace(session.access, talos_ca=new), session.log)
    only_new = Session(replace(renewed.access, also_trusted=[]), session.log)

    def roll(message: str, stage: Stage, by: Session, proof: Session) -> None:
        session.log(f"Talos CA: {message}")
        for control_planes in (True, False):
            wave = [target for target in targets if target.control_plane == control_planes]
            in_parallel(lambda target: _advance(by, target, TALOS, stage), wave, 1 if control_planes else 8)
            in_parallel(lambda target: health.wait_until_reachable(proof, target), wave)

    roll("every node accepts the new one", lambda now: now.accepting(new), session, renewed)
    roll("every node issues with the new one", lambda now: now.issuing_with(new), renewed, only_new)
    roll("every node drops the old one", lambda now: _only_newest(now, history), only_new, only_new)
    return only_new


def _roll_kubernetes(session: Session, message: str, stage: Stage, waves: Sequence[Sequence[Target]]) -> Session:
    session.log(f"Kubernetes CA: {message}")
    for wave in waves:
        in_parallel(lambda target: _advance_kubernetes(session, target, stage), wave, len(wave))
    # A login holds the CAs of the moment when it was issued.
    return Session(session.access, session.log)


def _switch_kubernetes(session: Session, targets: Sequence[Target], new: KeyPair, task: RotateTask) -> Session:
    """Makes the new CA the issuer. Talos gives pods only that one, so no pod can verify the API until it restarts."""
    control_planes = [target for target in targets if target.control_plane]
    waves = pacing.waves(session, targets)
    session = _roll_kubernetes(session, "every node accepts the new one", lambda now: now.accepting(new), waves)
    issuers = in_parallel(lambda target: read_machine(session, target).config.trust(KUBERNETES).issuer, control_planes)
    if task.restart_pods and new.crt not in (issuer.crt for issuer in issuers):
        # The last moment at which a hold costs nothing.
        pacing.before_disrupting(session, task.pacing, [target.name for target in control_planes])
    message = "the control planes issue with the new one"
    return _roll_kubernetes(
        session, message, lambda now: now.issuing_with(new), [[target] for target in control_planes]
    )


def _finish_kubernetes(session: Session, targets: Sequence[Target], history: CaHistory, task: RotateTask) -> Session:
    new, waves = history.pairs[-1], pacing.waves(session, targets)
    if task.restart_pods:
        _restart_pods(session, targets, new, task)
    workers = [wave for wave in waves if not wave[0].control_plane]
    session = _roll_kubernetes(session, "the workers move to the new one", lambda now: now.issuing_with(new), workers)
    # A kubelet trades its old certificate only now, so the API servers have to accept that until the last has.
    message = "every node drops the old one"
    session = _roll_kubernetes(session, message, lambda now: _only_newest(now, history), waves[::-1])
    trusted = [read_machine(session, each).config.trust(KUBERNETES) for each in targets if each.control_plane]
    accepted = (base64.b64decode(crt).decode() for each in trusted for crt in each.accepted)
    extensions.trust_only(session, extensions.CLIENTS, accepted)
    return session


def _advance_kubernetes(session: Session, target: Target, stage: Stage) -> None:
    """Moves the node to this stage, and waits for the kubelet or the API server, which Talos restarts later."""
    kubernetes, name = session.kubernetes, target.name

    def api_server_is_ready(*not_with: str) -> str:
        version = kubernetes.ready_pod_versions("kube-apiserver", name).get("secrets")
        if version is None or version in not_with:
            raise NotYet("it is not Ready with its new certificates", "`talosctl logs -k` tells why.")
        return version

    what = f"the API server on {name}"
    before = session.until(what, api_server_is_ready) if target.control_plane else ""
    if _advance(session, target, KUBERNETES, stage):
        time.sleep(SERVICES_NOTICE)
        if target.control_plane:
            session.until(what, steadily(lambda: api_server_is_ready(before), API_SERVER_PROVES_ITSELF))
        else:
            health.wait_for_heartbeat(session, target)
    health.wait_until_serving(session, target)


def _restart_pods(session: Session, targets: Sequence[Target], new: KeyPair, task: RotateTask) -> None:
    """Reboots each node. A pod reads the CAs only as it starts, and a drain would leave some pods running."""
    mark = short_digest(new.crt)
    network_pods.wait_until_published(session, new)
    waiting = awaiting_reboot(session, targets, mark)
    # A node that has had its turn shows that this was done.
    if len(waiting) == len(targets):
        network_pods.restart(session, [[each.name for each in wave] for wave in pacing.waves(session, targets)], new)
    reboot_in_turn(session, waiting, mark, task.pacing)


def awaiting_reboot(session: Session, targets: Sequence[Target], mark: str) -> list[Target]:
    """Returns the nodes that lack the mark, and uncordons any other that an interrupted run left cordoned."""
    nodes = session.retry("the Kubernetes API", session.kubernetes.nodes)
    for target in targets:
        if nodes[target.name].restarted_for == mark:
            maintenance.uncordon(session, target)
    return [target for target in targets if nodes[target.name].restarted_for != mark]


def reboot_in_turn(session: Session, targets: Sequence[Target], mark: str, rules: Pacing) -> None:
    pacing.disrupt_in_turn(session, rules, targets, lambda each: restart.reboot(session, each, {RESTARTED_FOR: mark}))
