"""What the component and the `talostack` command tell each other while the engine runs."""

import contextlib
import json
import os
import time
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from talostack.errors import BadInput, Incomplete, Locked, PlanExceeded, TalostackError
from talostack.nodes import run_socket
from talostack.nodes.context import RunContext
from talostack.nodes.tasks import SessionSettings, Target
from talostack.plan.planner import Plan
from talostack.plan.summary import Summary

# The command sets this, and the component then logs each Report behind the mark.
WANTED = "TALOSTACK_REPORTS"
MARK = "talostack-report "
# The command sets this to the nodes, and the marks of the pods and volumes, whose loss was confirmed, between commas.
CONFIRMED = "TALOSTACK_CONFIRMED_LOSSES"
# `talostack watch` sets this, as nobody reads its plans.
UNATTENDED = "TALOSTACK_UNATTENDED"
# The command sets this to a folder, in which a preview leaves its plan for the update.
PLANS = "TALOSTACK_PLANS"
# The command sets this to a file, in which the provider and the steps record the failures that it has to tell apart.
FAILURES = "TALOSTACK_FAILURES"
# Seconds. After an error the engine starts no further deletion, so the last step lets those beside it start first.
_HEAD_START = 3
_FAILURE_KINDS = {"bad-input": BadInput, "locked": Locked, "plan-exceeded": PlanExceeded, "incomplete": Incomplete}
# `talostack restore` sets this to a cluster's id. That component makes its control planes' machines, and then fails
# on purpose, so that the engine neither deletes anything nor goes on to what depends on the cluster.
RESTORING = "TALOSTACK_RESTORING"
# The component keeps its inputs under this name among its outputs in the state, for backups. No program sees it.
DECLARATION = "declarationForBackups"
# This output has the SessionSettings of the last update, with which the command reaches the cluster.
SETTINGS_OUTPUT = "termsForCommand"
# Both the component and the command refuse such a state.
HALF_RECOVERED = "The state is only half recovered, so nothing is changed. Run `talostack recover` again."


@dataclass(frozen=True)
class Report:
    summary: Summary
    settings: SessionSettings
    addresses: dict[str, str]
    factory: str
    kubernetes: str = ""
    """The version that a new node gets."""
    targets: list[Target] | None = None
    """Only for a restore."""
    findings: list[str] = field(default_factory=list)
    """Problems that no update can fix."""
    sources: dict[str, str] = field(default_factory=dict)
    """Where each node's machine comes from."""
    stops_for_restore: bool = False
    """Whether a restore's machines are ready, so that the error which follows is deliberate."""
    is_declaration_saved: bool | None = True
    """An edit such as a pause changes no resource, yet has to be saved. None if an older release has saved none."""
    stops: dict[str, Any] | None = None
    """The inputs that can stop maintenance, which count before an update has saved them."""


def require_confirmation(plan: Plan) -> None:
    """Refuses a loss that the user has not confirmed. The cluster or a window may have changed since the preview."""
    confirmed = os.environ.get(CONFIRMED)
    if confirmed is not None and (others := plan.data_losses.keys() - {*confirmed.split(","), *plan.spares.names}):
        raise TalostackError(
            f"The plan has changed since the preview, and would now remove or wipe {', '.join(sorted(others))}. "
            "No node is changed. Run the command again to see the new plan."
        )


def record_failure(error: BaseException) -> None:
    """Tells the command what kind of failure this is. The engine passes on only an error's text."""
    kind = next((name for name, each in _FAILURE_KINDS.items() if isinstance(error, each)), None)
    if kind and (file := os.environ.get(FAILURES)):
        # The file is gone if the command was killed, and then nothing may be left in its place.
        with contextlib.suppress(OSError), os.fdopen(os.open(file, os.O_WRONLY | os.O_APPEND), "w") as stream:
            stream.write(json.dumps({"kind": kind, "message": str(error)}) + "\n")


def recorded_failure(file: Path) -> TalostackError | None:
    """Returns a failure that `record_failure` wrote to the file. Of several, the first kind in the table wins."""
    # A full disk may have cut the last line short.
    found = {each["kind"]: each["message"] for each in map(json.loads, file.read_text().split("\n")[:-1])}
    return next((kind(found[name]) for name, kind in _FAILURE_KINDS.items() if name in found), None)


def fail_if_incomplete(context: RunContext) -> None:
    """The last step of an update. It fails if the provider reports work that is left undone.

    The engine repeats an earlier run's failed `delete` beside this one. Only one takes the error, so none piles up.
    """
    if not context.is_destroy and (message := run_socket.take(context.error_topic)):
        time.sleep(_HEAD_START)
        raise Incomplete(message)
