"""Reduces the engine's events to what the command shows and asks about."""

import re
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, Literal

from talostack import codec
from talostack.errors import TalostackError
from talostack.nodes import reporting
from talostack.nodes.reporting import Report
from talostack.plan import surge
from talostack.project.state import name_of
from talostack.spec.children import Child, Verb
from talostack.spec.tokens import CLUSTER_TYPE, POOL_TYPE

if TYPE_CHECKING:
    from pulumi import automation

STEP = "command:local:Command"
_STACK = "pulumi:pulumi:Stack"
_UNKNOWN = "04da6b54-80e4-46f7-96ec-b56ff0331ba9"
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

    @property
    def is_foreign(self) -> bool:
        """Whether its parent is something other than a cluster or a pool."""
        return bool(self.parent) and not any(token in self.parent for token in (CLUSTER_TYPE, POOL_TYPE))

    def __str__(self) -> str:
        return f"{self.operation} {kind_of(self.type)} {self.name}"


@dataclass(frozen=True)
class Planned:
    """What the engine does with a resource. Unlike a Change, there is one for components and for what stays."""

    operation: str
    type: str
    urn: str
    former: str
    """Its URN in the state, which differs if it has an alias."""
    differs: bool

    @classmethod
    def of(cls, step: "automation.StepEventMetadata") -> "Planned":
        old, new = (
            each and (each.urn, each.provider, each.protect, each.retain_on_delete) for each in (step.old, step.new)
        )
        differs = step.op.value != "same" or old != new
        return cls(step.op.value, step.type, step.urn, step.old.urn if step.old else step.urn, differs)


@dataclass(frozen=True)
class Activity:
    name: str
    """The resource's name."""
    kind: Literal["began", "logged", "ended", "failed", "warned"]
    message: str
    change: Change | None = None
    """The operation that began, ended or failed."""
    urn: str = field(default="", compare=False)
    """The resource that logged it."""


Listener = Callable[[Activity | Report], None]


@dataclass
class Transcript:
    """Collects the changes, reports and messages of one run of the engine."""

    tidy: Callable[[str], str]
    listener: Listener = lambda _: None
    changes: list[Change] = field(default_factory=list)
    reports: dict[str, Report] = field(default_factory=dict)
    """Each component's latest report, by the component's name."""
    warnings: list[str] = field(default_factory=list)
    errors: list[str] = field(default_factory=list)
    noise: list[str] = field(default_factory=list)
    """Pulumi's generic failure messages. They are shown only if there is no better error."""
    failure: TalostackError | None = None
    """The error that our provider or a step recorded, if the run failed."""
    is_unrefreshed: bool = False
    """Whether the refresh was skipped because of the cloud's rate limit."""
    planned: list[Planned] = field(default_factory=list)
    has_new_outputs: bool = False
    """Whether the stack's outputs differ from the saved ones. The engine does not show a secret's value."""
    _running: dict[str, Change] = field(default_factory=dict)

    def take(self, event: "automation.EngineEvent") -> None:
        if logged := event.diagnostic_event:
            self._diagnostic(logged.urn or "", logged.severity, logged.message.strip())
        elif event.resource_pre_event:
            self._began(event.resource_pre_event.metadata)
        elif ended := event.res_outputs_event or event.res_op_failed_event:
            self._ended(ended.metadata, "ended" if event.res_outputs_event else "failed")

    def _ended(self, step: "automation.StepEventMetadata", kind: Literal["ended", "failed"]) -> None:
        if step.type == _STACK and step.old and step.new:
            self.has_new_outputs = _differs(step.old.outputs or {}, step.new.outputs or {})
        if change := self._running.pop(step.urn + step.op.value, None):
            self.listener(Activity(change.name, kind, str(change), change))

    def _began(self, step: "automation.StepEventMetadata") -> None:
        state, operation, name = step.new or step.old, step.op.value, name_of(step.urn)
        if operation not in ("refresh", "read") and step.type != _STACK:
            self.planned.append(Planned.of(step))
        if not state or not state.custom or _BOOKKEEPING.match(step.type):
            return
        replaced = any((c.operation, c.type, c.name) == ("replace", step.type, name) for c in self.changes)
        if operation == "delete-replaced" and step.old and step.old.delete and not replaced:
            operation = "delete"  # An interrupted replacement left it behind.
        if operation == "delete" and state.retain_on_delete:
            operation = "release"
        # A cluster's step is replaced only to run again. If that wipes a node, the report says so.
        reruns = step.type == STEP and any(f"{token}$" in step.urn for token in (CLUSTER_TYPE, POOL_TYPE))
        deletes = operation == "delete" or (operation == "replace" and not reruns)
        if reruns and (state.inputs or {}).get("delete") == Verb.REPORT_OUTCOME:
            # The outcome step holds nothing. Its `delete` fails only to report the work that the run left undone.
            if operation in ("create", "replace"):
                self.changes.append(Change("update", step.type, name, parent=state.parent or ""))
            return
        change = Change(operation.removesuffix("-replacement").removesuffix("-replaced"), step.type, name)
        if operation == "replace":
            # The engine announces a delete-before-replace only after the deletion.
            self.changes = [c for c in self.changes if (c.operation, c.type, c.name) != ("delete", step.type, name)]
        if operation in (*_OPERATIONS, "release"):
            self.changes.append(Change(operation, step.type, name, deletes, state.parent or ""))
        if change.operation in ("create", "update", "delete"):
            self._running[step.urn + step.op.value] = change
            self.listener(Activity(name, "began", str(change), change))

    def _diagnostic(self, urn: str, severity: str, message: str) -> None:
        name = name_of(urn)
        if message.startswith(reporting.MARK):
            self.reports[name] = codec.decode(Report, message.removeprefix(reporting.MARK))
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
        # A step's output always has the severity info, so its warnings are known by their prefix.
        elif severity == "warning" or (name and message.startswith("warning: ")):
            self.warnings.append(message := message.removeprefix("warning: "))
            self.listener(Activity(name, "warned", message))
        elif name and severity != "debug":
            self.listener(Activity(name, "logged", message, urn=urn))

    @property
    def deletions(self) -> list[str]:
        """What the user has to confirm: the nodes that lose their data, and the other deletions."""
        losses = {name: how for report in self.reports.values() for name, how in report.summary.losses.items()}
        spares = [name for report in self.reports.values() for name in report.summary.spares]
        deleting = (c for c in self.changes if c.deletes and not surge.owns(spares, c.name))
        others = (c for c in deleting if not (c.type == STEP and c.name in losses))
        repairs = {name for report in self.reports.values() for name in report.summary.repairs}
        wiped = (f"{how} the node {name}" for name, how in losses.items() if name not in repairs)
        return [*wiped, *(str(c) for c in others if _node_of_server(c) not in repairs)]


def _node_of_server(change: Change) -> str | None:
    """Returns the node whose server, or attachment to that server, this is. A volume or a port is neither."""
    if kind_of(change.type) == "VolumeAttach":
        return change.name.rpartition("-attachment-")[0]
    return Child.SERVER.owner(change.name) if kind_of(change.type) == "Instance" else None


def _differs(old: Any, new: Any) -> bool:
    """Compares outputs. A preview calls every unset output unknown, and marks an exported resource."""
    if isinstance(old, dict) and isinstance(new, dict):
        return any(_differs(old.get(key), new.get(key)) for key in {*old, *new} - {"@isPulumiResource"})
    if isinstance(old, list) and isinstance(new, list) and len(old) == len(new):
        return any(map(_differs, old, new))
    return new not in (old, _UNKNOWN)


def kind_of(token: str) -> str:
    return "step" if token == STEP else token.rpartition(":")[2]
