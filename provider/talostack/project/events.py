"""What the engine says during one run, reduced to what the command shows."""

import re
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Literal

from talostack.nodes import outcome, reporting, tasks
from talostack.nodes.reporting import Report
from talostack.project.state import name_of
from talostack.spec.tokens import CLUSTER_TYPE, POOL_TYPE

if TYPE_CHECKING:
    from pulumi import automation

STEP = "command:local:Command"
_OPERATIONS = ("create", "update", "replace", "delete", "import")
_BOOKKEEPING = re.compile(r"pulumi:(providers:|pulumi:Stack$|index:Stash$)")
_NOISE = re.compile(
    r"(update|preview|destroy) (failed|cancell?ed)$|using pulumi-\S+ from \$PATH|an unhandled error occurred"
    r"|Resource monitor has terminated"
    r"|.*(Traceback \(most recent call|inline source runtime error|resource monitor shut down)",
    re.DOTALL,
)


@dataclass(frozen=True)
class Change:
    operation: str
    type: str
    name: str
    deletes: bool = False
    parent: str = field(default="", compare=False)

    def __str__(self) -> str:
        return f"{self.operation} {kind_of(self.type)} {self.name}"


@dataclass(frozen=True)
class Activity:
    name: str
    """The resource's."""
    kind: Literal["began", "logged", "ended", "failed", "warned"]
    message: str
    change: Change | None = None
    """The operation that began, ended or failed."""


Listener = Callable[[Activity | Report], None]


@dataclass
class Transcript:
    tidy: Callable[[str], str]
    listener: Listener = lambda _: None
    changes: list[Change] = field(default_factory=list)
    reports: dict[str, Report] = field(default_factory=dict)
    """The latest of each component, by its name."""
    warnings: list[str] = field(default_factory=list)
    errors: list[str] = field(default_factory=list)
    noise: list[str] = field(default_factory=list)
    is_unrefreshed: bool = False
    """Whether the cloud's rate limit cost the run its refresh."""
    _running: dict[str, Change] = field(default_factory=dict)

    def take(self, event: "automation.EngineEvent") -> None:
        if logged := event.diagnostic_event:
            self._diagnostic(name_of(logged.urn or ""), logged.severity, logged.message.strip())
        elif event.resource_pre_event:
            self._began(event.resource_pre_event.metadata)
        elif ended := event.res_outputs_event or event.res_op_failed_event:
            change = self._running.pop(ended.metadata.urn + ended.metadata.op.value, None)
            if change:
                self.listener(
                    Activity(change.name, "ended" if event.res_outputs_event else "failed", str(change), change)
                )

    def _began(self, step: "automation.StepEventMetadata") -> None:
        state, operation = step.new or step.old, step.op.value
        if not state or not state.custom or _BOOKKEEPING.match(step.type):
            return
        replaced = any((c.operation, c.type, c.name) == ("replace", step.type, name_of(step.urn)) for c in self.changes)
        if operation == "delete-replaced" and step.old and step.old.delete and not replaced:
            operation = "delete"  # What an interrupted replacement left behind.
        if operation == "delete" and state.retain_on_delete:
            operation = "release"
        # One of the cluster's steps is replaced in order to run again. If that costs a node, the report says so.
        reruns = step.type == STEP and any(f"{token}$" in step.urn for token in (CLUSTER_TYPE, POOL_TYPE))
        deletes = operation == "delete" or (operation == "replace" and not reruns)
        if reruns and (state.inputs or {}).get("delete") == outcome.FAIL:
            # It holds nothing, and its `delete` fails only to report for the whole run.
            if operation in ("create", "replace"):
                self.changes.append(Change("update", step.type, name_of(step.urn), parent=state.parent or ""))
            return
        change = Change(operation.removesuffix("-replacement").removesuffix("-replaced"), step.type, name_of(step.urn))
        if operation == "replace":
            # One that deletes first is announced only after its deletion.
            self.changes = [
                c for c in self.changes if (c.operation, c.type, c.name) != ("delete", step.type, change.name)
            ]
        if operation in (*_OPERATIONS, "release"):
            self.changes.append(Change(operation, step.type, change.name, deletes, state.parent or ""))
        if change.operation in ("create", "update", "delete"):
            self._running[step.urn + step.op.value] = change
            self.listener(Activity(change.name, "began", str(change), change))

    def _diagnostic(self, name: str, severity: str, message: str) -> None:
        if message.startswith(reporting.MARK):
            self.reports[name] = tasks.decode(Report, message.removeprefix(reporting.MARK))
            self.listener(self.reports[name])
        elif not (message := self.tidy(message)):
            return
        elif _NOISE.match(message):
            self.noise.append(message)
        elif severity == "error":
            message = re.sub(r"^\S+ resource '[^']*' has a problem: ", "", message)
            message = re.sub(r'^exit status \d+: running "[\w-]+":\s*', f"{name}: ", message)
            if message not in self.errors:
                self.errors.append(message)
        # All that a step says comes as information, which a terminal's table does not keep.
        elif severity == "warning" or (name and message.startswith("warning: ")):
            self.warnings.append(message := message.removeprefix("warning: "))
            self.listener(Activity(name, "warned", message))
        elif name and severity != "debug":
            self.listener(Activity(name, "logged", message))

    @property
    def deletions(self) -> list[str]:
        losses = {name: how for report in self.reports.values() for name, how in report.summary.losses.items()}
        others = (c for c in self.changes if c.deletes and not (c.type == STEP and c.name in losses))
        return [*(f"{how} the node {name}" for name, how in losses.items()), *map(str, others)]


def kind_of(token: str) -> str:
    return "step" if token == STEP else token.rpartition(":")[2]
