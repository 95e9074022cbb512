"""`talostack prune-images`: lowers the kubelets' age limit, waits for their clean-up, and restores the limit."""

import time
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

from talostack.errors import Locked, TalostackError
from talostack.machineconfig.config import MachineConfig
from talostack.nodes import image_age, pacing
from talostack.nodes.configure import read_machine
from talostack.nodes.probe import probe
from talostack.nodes.session import Session
from talostack.nodes.tasks import Target
from talostack.plan import image_limits
from talostack.plan.observed import ObservedCluster
from talostack.project import leasing
from talostack.project.deployed import Deployed
from talostack.project.folder import Project
from talostack.project.interrupts import Interrupts
from talostack.project.reporter import Reporter
from talostack.spec import versions

_AGAIN = "Run prune-images again when no update or watch runs."


@dataclass(frozen=True, repr=False)
class Pruning:
    session: Session
    limits: dict[Target, dict[str, Any]]
    """Each node's declared limits. Its running ones may be left from a pruning that was killed."""
    skipped: dict[str, str]

    @classmethod
    def plan(cls, deployed: Deployed, session: Session, names: Iterable[str]) -> "Pruning":
        live, limits, skipped = probe(session, deployed.addresses), {}, {}
        _require_no_update(session)
        for name in names:
            if reason := _why_skipped(live, name):
                skipped[name] = reason
                continue
            declared = MachineConfig.parse(deployed.outputs["machineConfigs"][name])
            limits[Target.of(live.nodes[name], deployed.addresses[name])] = image_age.limits_of(declared)
        return cls(session, limits, skipped)

    @property
    def names(self) -> list[str]:
        return [target.name for target in self.limits]

    def run(self, seconds: float, interrupts: Interrupts) -> None:
        touched = []
        try:
            for target in self.limits:
                _require_no_update(self.session)
                touched.append(target)
                image_age.lower(self.session, target)
            self.session.log(f"waiting {seconds:.0f} s for the kubelets to clean up")
            end = time.monotonic() + seconds
            while (left := end - time.monotonic()) > 0:
                _require_no_update(self.session)
                time.sleep(min(left, image_age.POLL_INTERVAL))
            for target in touched:
                if image_age.limits_of(read_machine(self.session, target).config) != image_limits.LOWERED:
                    raise Locked(f"An update put the limit of {target.name} back early. {_AGAIN}")
        finally:
            with interrupts.deferred():
                self._restore(touched)

    def _restore(self, targets: list[Target]) -> None:
        failures = []
        for target in targets:
            try:
                image_age.put_back(self.session, target, self.limits[target])
            except (TalostackError, OSError) as error:
                failures.append(f"{target.name} keeps the low age limit until the next converge: {error}")
        if failures:
            raise TalostackError("\n".join(failures))


def prune(
    project: Project, reporter: Reporter, deployed: Deployed, nodes: Iterable[str], seconds: float, *, dry_run: bool
) -> Pruning:
    """Prunes those nodes' images after a confirmation, and returns which nodes it pruned and skipped."""
    pruning = Pruning.plan(deployed, deployed.session(project.log), nodes)
    for name, reason in pruning.skipped.items():
        project.log(f"warning: {name} is left out, as {reason}.")
    if pruning.names and not dry_run:
        reporter.confirm([f"delete the unused container images of {', '.join(pruning.names)}"])
        project.require_unlocked(deployed)
        # The lease is released at once, because pruning gives way to an update that starts later.
        with leasing.held(project, deployed):
            pass
        pruning.run(seconds, project.engine.interrupts)
    return pruning


def _require_no_update(session: Session) -> None:
    """Raises if an update is under way. It may be another stack's, or have started since the lock was checked."""
    kubernetes = session.kubernetes
    nodes, marks = session.retry("the Kubernetes API", lambda: (kubernetes.nodes(), kubernetes.cluster_annotations()))
    if busy := sorted(name for name, node in nodes.items() if node.maintenance):
        raise Locked(f"An update has {', '.join(busy)} out of service. If it was killed, converge first. {_AGAIN}")
    if image_limits.are_needed(until := marks.get(image_limits.NEEDED_UNTIL), pacing.now()):
        raise Locked(f"An upgrade of Kubernetes needs images that it has pulled, until {until} at the latest. {_AGAIN}")


def _why_skipped(live: ObservedCluster, name: str) -> str | None:
    """Returns the reason to skip the node, if there is one."""
    node, kubelet = live.nodes.get(name), live.kubelet_version(name)
    if node is None or kubelet is None:
        return "it does not answer"
    if node.record and node.record.staged:
        return "it has a staged config, which this would discard"
    return None if versions.limits_image_age(kubelet) else "its kubelet is too old for an age limit"
