"""The live table of nodes during an update."""

import threading
from dataclasses import dataclass

from rich.console import Group, RenderableType
from rich.spinner import Spinner
from rich.text import Text

from talostack.cli import printing
from talostack.nodes.reporting import Report
from talostack.plan.summary import Summary
from talostack.project.events import Activity
from talostack.spec.children import Child, Verb, parse_one_off

_HEADER = ("node", "role", "talos", "kubernetes", "state", "what")
_URGENCY = ("failed", "working", "waiting", "held", "unreachable", "done", "in sync")


@dataclass
class Row:
    role: str
    talos: str | None
    kubernetes: str | None
    desired_talos: str | None
    state: str
    what: str
    upgrades: bool = False


class NodeTable:
    """The engine's thread passes events to `take`, and the display's thread draws the table."""

    def __init__(self, summary: Summary | None, height: int = 40) -> None:
        self.rows: dict[str, Row] = {}
        self._others: dict[str, str] = {}
        self._backups: dict[str, str] = {}
        self._height, self._lock, self._spinner = height, threading.Lock(), Spinner("dots")
        if summary:
            self._plan(summary)
        self.warnings: list[str] = []

    def take(self, event: Activity | Report) -> None:
        with self._lock:
            if isinstance(event, Report):
                self._plan(event.summary)
            elif event.kind == "logged" and parse_one_off(event.name)[1] == Verb.TAKE_BACKUP:
                self._backups[event.name] = event.message  # The last message names the file.
            elif event.kind == "warned":
                self.warnings.append(event.message)
            else:
                self._act(event)

    def _plan(self, summary: Summary) -> None:
        for name, node in summary.nodes.items():
            if node.actions or not summary.reachable:
                state = "waiting"
            elif node.in_sync:
                state = "done" if name in self.rows and self.rows[name].state in ("done", "working") else "in sync"
            else:
                state = "unreachable" if not node.talos else "waiting" if summary.work and not node.deferred else "held"
            role = "controlplane" if node.control_plane else "worker"
            what = node.actions or node.deferred
            upgrades = bool(node.actions and not node.deferred) or not summary.reachable
            self.rows[name] = Row(role, node.talos, node.kubernetes, node.desired_talos, state, what, upgrades)
        for name, how in summary.losses.items():
            self.rows.setdefault(name, Row("", None, None, None, "waiting", how))

    def _act(self, event: Activity) -> None:
        owners = (event.name, Child.SERVER.owner(event.name), Child.CLAIM.owner(event.name))
        name = next((each for each in owners if each in self.rows), None)
        message = event.message.rpartition("\n")[2]
        # The component's own message, such as which check it waits for, stays until the next event.
        self._others.pop("", None)
        if name is None and event.kind == "logged" and event.name not in self._others:
            self._others |= {"": message} if message == event.message else {}
            return
        if name is None:
            if event.kind in ("began", "logged"):
                self._others[event.name] = message if event.kind == "began" else f"{event.name}: {message}"
            else:
                self._others.pop(event.name, None)
            return
        row = self.rows[name]
        if event.kind == "failed":
            row.state = "failed"
        elif event.kind != "ended":
            is_bare = event.kind == "began" and event.name == name and row.what
            row.state, row.what = "working", row.what if is_bare else message
        elif row.desired_talos is None:
            row.state, row.what = "done", "removed"
        elif event.name == name and not (event.change and event.change.operation == "delete"):
            # The step has verified the version, unless a hold delayed the upgrade. The last report corrects that.
            row.state, row.what, row.talos = "done", "", row.desired_talos if row.upgrades else row.talos

    def __rich__(self) -> RenderableType:
        with self._lock:
            room = max(3, self._height - 6)
            shown = set(sorted(self.rows, key=lambda name: _URGENCY.index(self.rows[name].state))[:room])
            ordered = sorted(
                self.rows.items(), key=lambda each: (each[1].role != "controlplane", len(each[0]), each[0])
            )
            rows = [(n, r.role, r.talos, r.kubernetes, r.state, r.what) for n, r in ordered if n in shown]
            lines: list[RenderableType] = [printing.table(_HEADER, rows)] if rows else []
            if hidden := len(self.rows) - len(rows):
                lines.append(Text(f"and {hidden} more nodes", "dim"))
            lines += map(Text, self._backups.values())
            if self._others:
                self._spinner.update(text=Text(printing.cell(list(self._others.values())[:3]), "dim"))
                lines.append(self._spinner)
            return Group(*lines)
