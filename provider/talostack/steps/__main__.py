"""What a Command runs: `python -m talostack.steps VERB`, with its task on stdin.

A failed Command shows both of its streams in clear. So the result, which may be secret, is printed only as the
very last act, and no traceback is.
"""

import dataclasses
import os
import sys
import traceback
from pathlib import Path
from typing import Any

from talostack import messages
from talostack.addons import steps as addons_steps
from talostack.addons import stored
from talostack.addons.openstack import steps as openstack_steps
from talostack.addons.openstack import stored as openstack_stored
from talostack.addons.rancher import steps as rancher_steps
from talostack.addons.rancher import stored as rancher_stored
from talostack.backup.steps import last_backup, recovery
from talostack.certificates.steps import rotate
from talostack.errors import TalostackError
from talostack.machineconfig.trust import GENERATION_FIELDS
from talostack.nodes import (
    bootstrap,
    converge,
    destroy_check,
    handover,
    lease_check,
    leave,
    outcome,
    reporting,
    tasks,
    upgrade_steps,
    waiting,
)
from talostack.nodes.session import Session
from talostack.sources.metal import steps as metal_steps

# A step that remembers gets its last stderr too, in one variable. Linux starts no program with one past 128 KiB.
_REMEMBERED = 120_000
_DELETES = ("leave", "release")


def say(words: str) -> None:
    sys.stderr.write(messages.safe(words) + "\n")
    sys.stderr.flush()


def _today(access: tasks.Access) -> tasks.Access:
    topic = os.environ.get(tasks.CURRENT_ACCESS)
    if topic and (text := handover.ask(topic)):
        access = dataclasses.replace(tasks.decode(tasks.Access, text), terms=access.terms)
    return dataclasses.replace(access, terms=_todays_terms() or access.terms)


def _todays_terms() -> tasks.Terms | None:
    if not (terms := os.environ.get(tasks.CURRENT_TERMS)):
        return None
    # The first release's launcher holds the text itself.
    return tasks.decode(tasks.Terms, terms if terms.startswith("{") else Path(terms).read_text())


def _read_task(verb: str) -> str:
    text = sys.stdin.buffer.read().decode()
    ticket = None if verb in _DELETES else tasks.ticket_in(text)
    return handover.redeem(ticket) if ticket else text


def _earlier(kind: type[tasks.T]) -> tasks.T | None:
    """What a step that remembers printed when it last ran."""
    printed = os.environ.get("PULUMI_COMMAND_STDOUT")
    return tasks.decode(kind, printed) if printed else None


def run(verb: str, text: str) -> Any:
    if os.environ.get("PLAN") == recovery.REASON and verb not in _DELETES:
        return recovery.run(verb, text, say)
    match verb:
        case recovery.ENDED:
            raise TalostackError(recovery.UNFINISHED)
        case destroy_check.KEEP:
            destroy_check.keep()
        case outcome.FAIL:
            outcome.fail_if_told()
        case destroy_check.CHECK:
            destroy_check.check(tasks.decode(destroy_check.DestroyTask, text), say)
        case lease_check.VERB:
            lease_check.run(tasks.decode(lease_check.LeaseCheckTask, text), say)
        case last_backup.VERB:
            last_backup.take(tasks.decode(last_backup.LastBackupTask, text), say)
        case "secrets":
            return bootstrap.make_secrets(tasks.decode(tasks.SecretsTask, text))
        case "keep-secrets":
            raise TalostackError("The secrets go only with the whole cluster: no node would accept new ones.")
        case tasks.IDLE | tasks.NOTE_ADOPTION:
            pass
        case "authority":
            return rotate.make_authority(tasks.decode(tasks.AuthorityTask, text))
        case "keep-authority":
            ca = tasks.decode(tasks.AuthorityTask, text)
            field = ".".join(GENERATION_FIELDS[ca.kind])
            raise TalostackError(f"Nodes may hold this CA, so it is kept. Put {field} back to {ca.generation} or more.")
        case "rotate":
            turn = tasks.decode(tasks.RotateTask, text)
            return rotate.rotate(
                Session(turn.access, waiting.rationed(say, _REMEMBERED)), turn, _earlier(tasks.Rotated)
            )
        case "bootstrap":
            start = tasks.decode(tasks.BootstrapTask, text)
            bootstrap.bootstrap(Session(start.access, say), start)
        case "claim":
            first = tasks.decode(tasks.ClaimTask, text)
            return metal_steps.claim(Session(first.access, say), first, _earlier(tasks.Claimed))
        case "release":
            first = tasks.decode(tasks.ClaimTask, text)
            metal_steps.release(Session(_today(first.access), say), first, cluster_stays=tasks.UPDATING in os.environ)
        case "converge":
            node = tasks.decode(tasks.NodeTask, text)
            converge.converge(Session(node.access, say), node)
        case "leave":
            node = tasks.decode(tasks.NodeTask, text)
            how = leave.leave if tasks.UPDATING in os.environ or not node.access.client else leave.leave_with_pool
            how(Session(_today(node.access), say), node.target, node.server)
        case "walk":
            walk = tasks.decode(tasks.HopsTask, text)
            return upgrade_steps.walk(Session(walk.access, say), walk)
        case "prune":
            strays = tasks.decode(tasks.PruneTask, text)
            leave.prune(Session(strays.access, say), strays)
        case "kubeconfig":
            return bootstrap.issue_credentials(Session(tasks.decode(tasks.Access, text), say))
        case rancher_stored.IMPORT | rancher_stored.JOIN | rancher_stored.REMOVE:
            return rancher_steps.run(verb, text, say)
        case openstack_stored.KEEP | openstack_stored.REMOVE:
            return openstack_steps.run(verb, text, say)
        case stored.WAIT:
            addons_steps.wait(text, say)
        case _:
            raise TalostackError(f"This Talostack has no step '{verb}'. Update the provider.")
    return None


def _attempt(verb: str) -> int:
    try:
        result = run(verb, _read_task(verb))
    except TalostackError as error:
        reporting.record_failure(error)
        say(str(error))
        return 1
    except KeyboardInterrupt:
        say("Interrupted. Run `pulumi up` again to go on from here.")
        return 130
    except Exception as error:
        place = traceback.extract_tb(error.__traceback__)[-1]
        say(f"A bug in Talostack: {type(error).__name__} in {place.name}, {place.filename}:{place.lineno}")
        return 1
    if result is not None:
        print(tasks.encode(result))
    return 0


def _learn_if_updating() -> None:
    """Once, so that a step keeps to one way. An earlier release's launcher guesses it from a process id."""
    os.environ.pop(tasks.UPDATING, None)
    if handover.ask(tasks.UPDATING):
        os.environ[tasks.UPDATING] = "1"


def status_of(verb: str) -> int:
    _learn_if_updating()
    status, flag = _attempt(verb), os.environ.get(tasks.FAILURE_FLAG)
    if status and flag and verb in _DELETES:
        Path(flag).touch()
    return status


def main() -> None:
    sys.exit(status_of(sys.argv[1]))


if __name__ == "__main__":
    main()
