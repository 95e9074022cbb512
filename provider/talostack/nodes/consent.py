"""Finds the pods and volumes that a drain or a wipe would destroy, and refuses to go on without consent."""

import functools
import os
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence

from talostack.clients.kubernetes import Pod
from talostack.errors import TalostackError
from talostack.nodes import planned_files, reporting
from talostack.nodes.session import Session
from talostack.nodes.waiting import NotYet
from talostack.plan import local_volumes, losses
from talostack.plan.losses import Loss
from talostack.plan.observed import KubeNode


def find(
    session: Session,
    nodes: Mapping[str, KubeNode],
    drained: Collection[str],
    wiped: Collection[str] = (),
    removed: Collection[str] = (),
) -> list[Loss]:
    """Returns the losses if these nodes are drained, wiped and removed. Each set is a subset of the one before.

    If any node is wiped, `nodes` has to be the whole cluster's.
    """
    kubernetes = session.kubernetes
    pods = kubernetes.pods_on(*drained)
    # A node whose kubelet is unreachable has lost its pods already, but its disk may be intact.
    found = ended(session, [pod for pod in pods if nodes[pod.node].ready is not None])
    if wiped:
        users = defaultdict(set)
        for pod in pods:
            for claim in pod.claims:
                users[f"{pod.namespace}/{claim}"].add(pod.node)
        volumes, kept = kubernetes.volumes(), session.limits.kept_storage_classes
        located = local_volumes.by_node(volumes, nodes.values(), users)
        lost = ((n, each) for n, each in located if n in removed or (n in wiped and each.storage_class not in kept))
        found += judged((losses.of_volume(*each) for each in lost), session.limits.allow_loss)
    return sorted(found, key=lambda each: (each.node, each.name))


def ended(session: Session, pods: Iterable[Pod]) -> list[Loss]:
    """Returns the pods that nothing would start again after an eviction."""
    running = [pod for pod in pods if pod.evictable and not pod.terminating]
    found = (losses.of_pod(pod.node, str(pod), pod.uid, why) for pod, why in _without_controller(session, running))
    return judged(found, session.limits.allow_loss)


def _without_controller(session: Session, pods: Sequence[Pod]) -> Iterator[tuple[Pod, str]]:
    """Yields each pod that has no working controller, with the reason.

    Kubernetes itself deletes the pods of a controller that is gone, unless its whole kind is gone.
    """
    evicted = Counter(pod.controller for pod in pods)
    job, kinds_in = functools.cache(session.kubernetes.job), functools.cache(session.kubernetes.kinds_in)
    for pod in pods:
        if (owner := pod.owner) is None:
            yield pod, "which has no controller"
        elif (owner.group, owner.kind) == ("batch", "Job"):
            if (found := job(pod.namespace, owner.name)) and losses.job_gives_up(found, evicted[pod.controller]):
                yield pod, "whose Job would not try again"
        elif "." in owner.group and (kinds := kinds_in(owner.group)) is not None and owner.kind not in kinds:
            yield pod, f"whose {owner.kind} is gone"


def judged(found: Iterable[Loss], allow_loss: Iterable[str]) -> list[Loss]:
    """Marks the losses that rollout.allowLoss or the variable allows."""
    given = (each.strip() for each in os.environ.get(losses.VARIABLE, "").split(","))
    patterns = [*allow_loss, *given]
    return [each.under(patterns) for each in found]


def lacking(found: Iterable[Loss]) -> list[Loss]:
    """Returns the losses that are neither allowed nor confirmed."""
    confirmed = set(os.environ.get(reporting.CONFIRMED, "").split(","))
    return [each for each in found if not (each.allowed or each.mark in confirmed)]


def objection(session: Session, missing: Sequence[Loss], within: float | None = None) -> NotYet | TalostackError:
    """Returns NotYet if only pods lack consent, because a pod may end by itself. A volume gives an error."""
    message = losses.refusal(missing, program_runs=not session.run.destroying)
    if all(each.is_pod for each in missing):
        return NotYet(f"{', '.join(each.name for each in missing[:3])} would be lost", message, within=within)
    return TalostackError(message)


def require(session: Session, *names: str, wipes: bool = False, removes: bool = False) -> None:
    """Raises unless every loss on these nodes has consent. Call it before a cordon, and again before a wipe."""

    def attempt() -> None:
        if wipes:
            nodes = session.kubernetes.nodes()
        else:
            nodes = {name: node for name in names if (node := session.kubernetes.node(name))}
        present = nodes.keys() & set(names)
        if missing := lacking(find(session, nodes, present, present if wipes else (), present if removes else ())):
            raise objection(session, missing, session.deadlines.safe)

    subject = names[0] if len(names) == 1 else f"{len(names)} nodes"
    session.retry(f"{subject} to have nothing to lose", attempt)
    if wipes:
        planned_files.require_unchanged()
