"""What `talostack recover` tells the component, and what each step does in such a run: it changes no machine."""

import contextlib
import functools
import os
from dataclasses import dataclass, field, replace
from typing import Any

from talostack.certificates.rules import renewal
from talostack.errors import TalostackError
from talostack.machineconfig import credentials
from talostack.nodes import bootstrap, handover, pacing, tasks, waiting
from talostack.nodes.session import NodeEdit, Session
from talostack.plan import observed
from talostack.plan.observed import KubeNode

# The command sets this to the clusters' names, between commas, and hands each Recovery over under this word and one.
_RECOVERING = "TALOSTACK_RECOVERING"
# Each step that a recovery makes has this for its reason. It keeps its verb, for its later runs and its `delete`.
REASON = "recover"
# The verb of the last step of a recovery. Any other run that finds the step missing fails in making it.
ENDED = "end-recovery"
# The steps that hold an old state's secrets stay under names with this ending, until the recovery has ended.
SET_ASIDE = "-before-recovery"
UNFINISHED = "The state is only half recovered, so nothing is changed. Run `talostack recover` again."


@dataclass(frozen=True, repr=False)
class Recovery:
    cluster: str
    identity: tasks.Identity
    contract: str
    settings: dict[str, str]
    """Those that are fixed at creation, if the backup or the state tells them."""
    is_down: bool
    """The user expects no answer from the cluster."""
    from_backup: bool = True
    has_state: bool = False
    """Whether the stack still had the cluster."""
    nodes: list[str] = field(default_factory=list)
    """Those that the state had."""
    unfinished: list[str] = field(default_factory=list)
    """The certificates of the state's CAs that are newer than the identity's."""


def offer(*recoveries: Recovery) -> dict[str, str]:
    """Returns the variables that make the engine's runs a recovery."""
    for each in recoveries:
        handover.offer(f"{_RECOVERING}/{each.cluster}", tasks.encode(each))
    return {_RECOVERING: ",".join(each.cluster for each in recoveries), handover.FOLDER: handover.open_folder()}


@functools.cache
def under_way(cluster: str) -> Recovery | None:
    if not cluster or cluster not in os.environ.get(_RECOVERING, "").split(","):
        return None
    if (text := handover.ask(f"{_RECOVERING}/{cluster}")) is None:
        raise TalostackError("The command did not hand the secrets over. Run `talostack recover` again.")
    return tasks.decode(Recovery, text)


def run(verb: str, text: str, say: waiting.Say) -> Any:
    match verb:
        case "claim":
            claim = tasks.decode(tasks.ClaimTask, text)
            return _recognise(Session(claim.access, say), claim)
        case "converge":
            node = tasks.decode(tasks.NodeTask, text)
            if not node.cluster_was_silent:
                _note(Session(node.access, say), node)
        case "kubeconfig":
            return _credentials(tasks.decode(tasks.RecoveredAccess, text), say)
    return None


def _recognise(session: Session, task: tasks.ClaimTask) -> tasks.Claimed | None:
    """So that another machine at its address is still left alone."""
    address = task.expected.own_address or task.expected.address
    with contextlib.suppress(TalostackError):
        for system in session.talos.get(address, "systeminformation"):
            return tasks.Claimed(system.get("uuid", ""))
    return None


def _note(session: Session, task: tasks.NodeTask) -> None:
    """A machine goes by the id of its claim, which is new. So is what the steps know as the first CAs."""

    def edit(node: KubeNode) -> NodeEdit:
        if not (old := node.record):
            return {}, {}
        server = task.server if task.target.source == "metal" else old.server
        new = replace(old, server=server, authorities=task.authorities)
        return {}, {observed.RECORD: new.encode()} if new != old else {}

    session.edit_node(task.target.name, edit)


def _credentials(task: tasks.RecoveredAccess, say: waiting.Say) -> tasks.Credentials:
    if (authority := task.kubernetes_ca) is None:
        return bootstrap.issue_credentials(Session(task, say))
    now, lifetime = pacing.now(), renewal.LIFETIME
    admin = credentials.kubernetes_client(authority, now, lifetime, credentials.KUBERNETES_ADMINS, "admin")
    return tasks.Credentials(authority.crt, admin, credentials.talos_client(task.talos_ca, now, lifetime))
