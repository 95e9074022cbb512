"""Creating a new key, and moving the API servers to it.

All accept it, then all use it, then what the old key encrypted or signed is renewed, and only then all drop the old
one. Each stage reads each control plane's own config, so an interrupted run continues where it stopped.
"""

import time
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass

from talostack.certificates.steps import extensions, rotate, stored_secrets
from talostack.clients.parallel import in_parallel
from talostack.errors import TalostackError
from talostack.machineconfig.config import MachineConfig
from talostack.machineconfig.keys import AGGREGATOR_CA, KINDS, SECRETS_KEY, SERVICE_ACCOUNT_KEY, KeyKind, Keyring
from talostack.nodes import configure, health, pacing
from talostack.nodes.session import NodeEdit, Session
from talostack.nodes.tasks import KeyTask, NewKey, Pacing, Rotated, RotateKeysTask, Target
from talostack.nodes.waiting import NotYet
from talostack.plan.observed import KubeNode
from talostack.plan.stored import RESTARTED_FOR, ROTATING_KEYS
from talostack.spec.digest import short_digest

Stage = Callable[[Keyring], Keyring]

# Seconds. Kubernetes's client libraries read their token's file again once a minute.
CLIENTS_REREAD_TOKENS = 60


def create_key(task: KeyTask) -> NewKey:
    return NewKey(task.kind, task.generation, task.supplied or KINDS[task.kind].generate(pacing.now()))


def keep_key(task: KeyTask) -> None:
    field = ".".join(KINDS[task.kind].field)
    raise TalostackError(f"Nodes may hold this key, so it is kept. Put {field} back to {task.generation} or more.")


@dataclass(frozen=True, repr=False)
class ApiServers:
    session: Session
    control_planes: Sequence[Target]
    contract: str

    def keyrings(self, kind: KeyKind) -> list[Keyring]:
        return in_parallel(lambda target: _keyring(kind, self._config(target), target), self.control_planes)

    def accepted(self, kind: KeyKind) -> list[str]:
        return [each for ring in self.keyrings(kind) for each in ring.accepted]

    def roll(self, kinds: Collection[KeyKind], stage: Stage, rules: Pacing | None) -> None:
        """Moves one control plane after the other to this stage, and waits until its API server runs with it."""
        session = self.session
        for target in self.control_planes:
            running = self._config(target)
            if (desired := self.staged(target, running, kinds, stage)) is running:
                # An interrupted run may have sent the config, and not seen the API server start with it.
                health.wait_for_static_pods(session, target, running, configure.API_SERVER_PROVES_ITSELF)
                continue
            if rules:
                pacing.before_disrupting(session, rules, [target.name])
            before = configure.read_static_pods(session, target).secrets
            # Applying a config drops a staged one, which the next plan has to stage again.
            configure.record_staged(session, target, None)
            configure.send_config(session, target, desired, "no-reboot")
            with configure.reverted_on_failure(session, target, running):
                self._wait_for_files(target, before)
                health.wait_for_static_pods(session, target, desired, configure.API_SERVER_PROVES_ITSELF)
            health.wait_for_api(session)

    def staged(self, target: Target, config: MachineConfig, kinds: Collection[KeyKind], stage: Stage) -> MachineConfig:
        """Returns the config at this stage, which is the very same object if it is there already."""
        for kind in kinds:
            now = _keyring(kind, config, target)
            config = config if (desired := stage(now)) == now else kind.write(config, desired, self.contract)
        return config

    def _config(self, target: Target) -> MachineConfig:
        return configure.read_machine(self.session, target).config

    def _wait_for_files(self, target: Target, before: str | None) -> None:
        """Waits until Talos has written the keys. Until then the old API server counts as up to date."""

        def attempt() -> None:
            if self.session.talos.static_pods(target.address).secrets in (None, before):
                cause = "`talosctl logs controller-runtime` tells why."
                raise NotYet("Talos has not written them", cause, within=self.session.deadlines.reach)

        self.session.until(f"the new keys on {target.name}", attempt)


def _keyring(kind: KeyKind, config: MachineConfig, target: Target) -> Keyring:
    if (ring := kind.read(config)) is None:
        raise TalostackError(f"The {kind.title} of {target.name} is set in a way that Talostack cannot change.")
    return ring


def rotate_keys(session: Session, task: RotateKeysTask) -> Rotated:
    if not task.new:
        return Rotated(task.reached)
    new = {KINDS[each.kind]: each.key for each in task.new}
    targets = rotate.every_node(session)
    servers = ApiServers(session, _control_planes(session, targets), task.contract)
    record_rotating(session, [each.kind for each in task.new])
    try:
        _switch(servers, targets, new, task.pacing)
        _renew(servers, targets, new, task)
        session.log("keys: every API server drops the old ones")
        servers.roll(new, lambda now: now.without(task.retired[now.kind.name]), task.pacing)
    except pacing.Held as reason:
        session.close()
        return Rotated(task.reached, str(reason))
    if AGGREGATOR_CA in new:
        extensions.trust_only(session, extensions.AGGREGATOR, servers.accepted(AGGREGATOR_CA))
    record_rotating(session, [])
    session.close()
    return Rotated(task.reached | {each.kind: each.generation for each in task.new})


def record_rotating(session: Session, kinds: Sequence[str]) -> None:
    value = ",".join(kinds) or None
    session.retry("the Kubernetes API", lambda: session.kubernetes.annotate_cluster(ROTATING_KEYS, value))


def _control_planes(session: Session, targets: Sequence[Target]) -> list[Target]:
    """Returns the control planes. An API server runs without a Node too, so etcd has to agree on who they are."""
    found = [target for target in targets if target.control_plane]
    members = {member.name for member in session.retry("etcd's members", session.members)}
    if lacking := sorted(members - {target.name for target in found}):
        name = lacking[0] or "A new member"
        raise TalostackError(f"{name} is in etcd but has no Node, so it would miss the new keys. Let it join first.")
    return found


def _switch(servers: ApiServers, targets: Sequence[Target], new: Mapping[KeyKind, str], rules: Pacing) -> None:
    session = servers.session
    # They differ in the middle of a switch, and after a control plane was created while the cluster was unreachable.
    in_use = {kind: [ring.current for ring in servers.keyrings(kind)] for kind in new}
    session.log("keys: every API server accepts the new ones")
    servers.roll(new, lambda now: now.accepting([*in_use[now.kind], new[now.kind]]), rules)
    if (signer := new.get(SERVICE_ACCOUNT_KEY)) and set(in_use[SERVICE_ACCOUNT_KEY]) != {signer}:
        _forget_restarts(session, targets, _mark(signer))
    session.log("keys: every API server switches to the new ones")
    servers.roll(new, lambda now: now.using(new[now.kind]), rules)


def _renew(servers: ApiServers, targets: Sequence[Target], new: Mapping[KeyKind, str], task: RotateKeysTask) -> None:
    """Renews what depends on an old key, unless that is gone already."""
    session, due = servers.session, [kind for kind in new if any(ring.others for ring in servers.keyrings(kind))]
    if SECRETS_KEY in due:
        stored_secrets.encrypt_again(session)
    if SERVICE_ACCOUNT_KEY in due:
        # A token in a Secret ends as soon as it is replaced, so this is the last moment at which a hold costs nothing.
        pacing.before_disrupting(session, task.pacing, [target.name for target in servers.control_planes])
        stored_secrets.replace_tokens(session, new[SERVICE_ACCOUNT_KEY])
        if task.restart_pods:
            mark = _mark(new[SERVICE_ACCOUNT_KEY])
            rotate.reboot_in_turn(session, rotate.awaiting_reboot(session, targets, mark), mark, task.pacing)
        else:
            _refresh_tokens(session, targets, task.pacing)


def _mark(signer: str) -> str:
    return short_digest(SERVICE_ACCOUNT_KEY.verifier(signer))


def _forget_restarts(session: Session, targets: Sequence[Target], mark: str) -> None:
    """Removes the marks of an earlier attempt, as a restore can take a rotation back to before its switch."""

    def edit(node: KubeNode) -> NodeEdit:
        return {}, {RESTARTED_FOR: None} if node.restarted_for == mark else {}

    in_parallel(lambda target: session.edit_node(target.name, edit), targets)


def _refresh_tokens(session: Session, targets: Sequence[Target], rules: Pacing) -> None:
    """Restarts each kubelet, which then writes a new token for every pod. Otherwise that could take a day."""

    def one(target: Target) -> None:
        session.log(f"restarting the kubelet of {target.name}")
        session.retry(f"the kubelet of {target.name}", lambda: session.talos.restart_kubelet(target.address))
        health.wait_for_kubelet(session, target)
        health.wait_for_heartbeat(session, target)

    pacing.disrupt_in_turn(session, rules, targets, one)
    session.log("waiting for the pods to read their new tokens")
    time.sleep(CLIENTS_REREAD_TOKENS)
