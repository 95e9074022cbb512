"""Takes the steps of a repair, for both `talostack watch` and `talostack repair`."""

import functools
import os
import time
from dataclasses import dataclass, replace

from talostack.clients import this_machine
from talostack.clients.http import HttpError
from talostack.clients.talos.talosctl import TalosError
from talostack.errors import Locked, TalostackError
from talostack.nodes import consent, events, maintenance, repair_records, restart, waiting
from talostack.nodes.session import NodeEdit, Session
from talostack.nodes.tasks import Target
from talostack.plan import power, repairs, safety
from talostack.plan.diagnosis import Contact
from talostack.plan.observation import Observation, ObservedNode
from talostack.plan.observed import KubeNode
from talostack.plan.repairs import RepairRecord
from talostack.project.watched import Watched
from talostack.repair.rules import guards, ladder, turns
from talostack.repair.rules.ladder import Case, Step, Verb
from talostack.sources import table
from talostack.sources.commands import PowerControl

# The reason of each step's Event, and the step in words.
WORDS = {
    Verb.RESTART_KUBELET: ("RestartingKubelet", "restart its kubelet"),
    Verb.REBOOT: ("Rebooting", "reboot through Talos (reboot without a drain)"),
    Verb.HARD_REBOOT: ("HardRebooting", "hard-reboot its server"),
    Verb.STOP: ("Fencing", "stop its server, to rebuild it"),
    Verb.REBUILD: ("RebuildIsDue", "have an update rebuild it"),
    Verb.REPORT: ("RepairStopped", "leave it as it is"),
    Verb.GIVE_UP: ("RepairFailed", "its repair has failed"),
}
_POLL_INTERVAL = 2


class Changed(Locked):
    """The cluster is no longer as it was when a step was decided. The next look decides anew."""


@dataclass(repr=False)
class Repairer:
    watched: Watched
    log: waiting.Log
    by_hand: bool = False
    accepts_unfenced: bool = False
    """Whether a person has confirmed the rebuild of a server that is not known to be off."""

    @functools.cached_property
    def session(self) -> Session:
        session = self.watched.session(self.log)
        # A session logs in through Talos, which the dead node may be the only way to.
        session.kubernetes = self.watched.kubernetes()
        return session

    def decide(self, seen: Observation, name: str, *, last_check: bool = False) -> tuple[Case, Step]:
        """Asks the node's source, and returns the next step. `last_check` adds a question that takes long."""
        node, spec = seen.nodes[name], self.watched.spec
        control = self._control(node)
        recorded = node.kube.record.server if node.kube and node.kube.record else node.server
        server = (control and control.machine(name)) or recorded
        case = replace(turns.case_of(seen, spec, node, server, power.UNCONTROLLED), by_hand=self.by_hand)
        try:
            case = replace(case, machine=control.read(server)) if control and server else case
        except TalostackError as error:
            return case, ladder.after_outage(case, f"the cloud cannot be asked ({self._tidy(error)})")
        step = ladder.next_step(case)
        if step.verb is Verb.STOP or (step.verb is Verb.REBUILD and not step.repeats):
            case = self.with_cost_of_rebuild(seen, case, last_check=last_check and step.verb is Verb.STOP)
            step = ladder.next_step(case)
        return case, step

    def with_cost_of_rebuild(self, seen: Observation, case: Case, *, last_check: bool = False) -> Case:
        name, nodes = case.node.name, {name: node.kube for name, node in seen.nodes.items() if node.kube}
        lost = consent.lacking(consent.find(self.session, nodes, {name} & nodes.keys(), {name} & nodes.keys()))
        names = ", ".join(each.name for each in lost)
        reason = f"that would lose {names}, which rollout.allowLoss does not list" if lost else case.why_not_rebuild
        if last_check and not reason and self._refuses_us(case.node):
            reason = "its Talos answers, although it does not accept this state's certificate"
        shares = bool(
            self.watched.spec.pools[case.node.pool].data_volumes or self.session.kubernetes.attached_volumes(name)
        )
        return replace(case, why_not_rebuild=reason, shares_volumes=shares and not self.accepts_unfenced)

    def advance(self, seen: Observation, case: Case, step: Step) -> Step:
        """Takes the step, and after a stop also the next, once the server is off. Returns the last."""
        while True:
            step = self.take(case, step)
            if step.record.stage != repairs.FENCING or step.verb not in (Verb.STOP, Verb.WAIT):
                return step
            time.sleep(_POLL_INTERVAL)
            seen = replace(seen, annotations=self._annotations(), time=self.session.kubernetes.time)
            case, step = self.decide(seen, case.node.name)

    def take(self, case: Case, step: Step) -> Step:
        """Records the step, and then takes it. Returns the step, or the one that its failure calls for."""
        name, before = case.node.name, case.record or RepairRecord(case.server)
        if step.verb.acts:
            self._require_unchanged(case)
            step = replace(step, record=replace(step.record, at=int(self.session.kubernetes.time)))
        if step.record != before:
            self.write(name, case.record, step.record)
        self._set_taint(case, step)
        is_news = {Verb.REPORT: before.waits != step.why, Verb.GIVE_UP: before.failed != step.why}
        if is_news.get(step.verb, step.verb.acts):
            reason, words = WORDS[step.verb]
            self.announce(name, reason, f"{words}, as {step.why}", warning=not step.verb.acts)
        if step.verb in (Verb.HARD_REBOOT, Verb.STOP):
            return self._order(replace(case, record=step.record), step)
        if step.verb in (Verb.RESTART_KUBELET, Verb.REBOOT):
            self._tell_talos(case.node, step.verb)
        return step

    def tidy_up(self, seen: Observation) -> None:
        """Ends the repairs of the nodes that are Ready. It only undoes our own marks, so nothing holds it back."""
        for name in turns.wrongly_tainted(seen):
            self.lift_taint(name)
        records = repairs.decode(seen.annotations)
        for name, kept in turns.outdated(seen, self.watched.spec).items():
            self.write(name, records[name], kept)
            if records[name].stage and name in seen.nodes:
                self.announce(name, "Repaired", "it is Ready again")

    def write(self, name: str, old: RepairRecord | None, new: RepairRecord | None) -> None:
        def change(present: RepairRecord | None) -> RepairRecord | None:
            # A retry may find its own write, if only the reply was lost.
            if present not in (old, new):
                raise Changed(f"Another run has changed the repair record of {name}.")
            return new

        repair_records.edit(self.session, name, change)

    def announce(self, name: str, reason: str, what: str, *, warning: bool = False) -> None:
        self.log(f"{name}: {what}")
        by = "talostack repair" if self.by_hand else "talostack watch"
        events.record(self.session, reason, f"{what[0].upper()}{what[1:]} ({by}).", node=name, warning=warning)

    def holds_lease(self) -> bool:
        """Returns whether this process has the cluster's lease, or an engine that it started."""
        import psutil  # Late, as it is slow to load.

        holder = self.session.kubernetes.lease(f"talostack-{self.watched.deployed.identity.cluster_id}")
        family = [os.getpid(), *(each.pid for each in psutil.Process().children(recursive=True))]
        return holder is not None and holder.identity in map(this_machine.identity, family)

    def lift_taint(self, name: str) -> None:
        self.log(f"{name}: lift the taint {repairs.OUT_OF_SERVICE['key']}")
        self.session.edit_node(name, lambda node: _with_taints(node, ()) if turns.has_taint(node) else ({}, {}))

    @functools.cached_property
    def _controls(self) -> dict[str, PowerControl]:
        found = (each.power(self.watched.project, self.watched.deployed) for each in table.commands())
        return {each.source: each for each in found if each}

    def _control(self, node: ObservedNode) -> PowerControl | None:
        return self._controls.get(self.watched.spec.pools[node.pool].source)

    def _annotations(self) -> dict[str, str]:
        return self.session.retry("the Kubernetes API", self.session.kubernetes.cluster_annotations)

    def _require_unchanged(self, case: Case) -> None:
        """A look takes seconds, in which the node may come back, or somebody may pull the brake."""
        name, spec = case.node.name, self.watched.spec
        if reason := guards.why_held(Observation(case.now, annotations=self._annotations()), spec):
            raise Changed(f"{name} is not repaired, as {reason}.")
        if name in spec.node_overrides and spec.node_overrides[name].hold:
            raise Changed(f"{name} is not repaired, as its nodeOverrides entry has hold.")
        if (node := self.session.node(name)) and safety.serving(node, ready_expected=True):
            raise Changed(f"{name} is Ready again.")
        if not self.holds_lease():
            raise Changed(f"{name} is not repaired, as this run does not hold the cluster's lease.")

    def _order(self, case: Case, step: Step) -> Step:
        control = self._control(case.node)
        assert control
        try:
            (control.stop if step.verb is Verb.STOP else control.reboot)(case.server)
        except TalostackError as error:
            failure = ladder.after_outage(case, f"the cloud did not take the order ({self._tidy(error)})")
            # Somebody else's stop may be why ours was refused, and it must not pass for ours.
            if step.verb is Verb.STOP and isinstance(error, HttpError) and 400 <= (error.status or 0) < 500:
                failure = replace(failure, record=replace(failure.record, stage=""))
            return self.take(case, failure)
        self.write(case.node.name, step.record, sent := replace(step.record, sent=True))
        return replace(step, record=sent)

    def _tell_talos(self, node: ObservedNode, verb: Verb) -> None:
        """A failure only gets logged. The node stays dead then, and the next step follows in its time."""
        source = self.watched.spec.pools[node.pool].source
        target = Target(node.name, node.address or "", node.control_plane, source=source)
        try:
            if verb is Verb.RESTART_KUBELET:
                self.session.talos.restart_kubelet(target.address)
            else:
                maintenance.forfeit_leadership(self.session, target)
                restart.request_reboot(self.session, target)
        except TalostackError as error:
            self.log(f"warning: {node.name}: {error}")

    def _refuses_us(self, node: ObservedNode) -> bool:
        """A look counts a node as silent that answers with an error, as one with other CAs or no config does."""
        try:
            self.session.talos.status(node.address or "")
        except TalosError as error:
            return error.contact in (Contact.UNTRUSTED, Contact.WRONG_NAME)
        return True

    def _set_taint(self, case: Case, step: Step) -> None:
        name, kube, taint = case.node.name, case.node.kube, repairs.OUT_OF_SERVICE
        if turns.has_taint(kube) and step.record.stage != repairs.TO_REBUILD:
            self.lift_taint(name)
        if kube and ladder.is_fenced(case, step.record) and all(each["key"] != taint["key"] for each in kube.taints):
            self.session.edit_node(name, lambda node: _with_taints(node, (taint,)))
            self.announce(name, "Fenced", f"taint it {taint['key']}, as its server is off, so its pods may move")

    def _tidy(self, error: TalostackError) -> str:
        return self.watched.project.engine.tidy(str(error)).rstrip(".")


def _with_taints(node: KubeNode, ours: tuple[dict[str, str], ...]) -> NodeEdit:
    others = (each for each in node.taints if each["key"] != repairs.OUT_OF_SERVICE["key"])
    return {"spec": {"taints": [*others, *ours]}}, {}
