"""Previews, confirms and then updates or destroys one stack: the cluster's, or an add-on's."""

import contextlib
import tempfile
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace

from talostack.errors import TalostackError
from talostack.nodes import planned_files, reporting
from talostack.project import programs
from talostack.project.engine import Engine
from talostack.project.events import Transcript
from talostack.project.reporter import Reporter, StackResult
from talostack.project.state import Snapshot, name_of
from talostack.project.user_program import UserProgram
from talostack.spec.children import Child

Program = programs.Program | UserProgram


@dataclass(frozen=True, repr=False)
class Run:
    """The settings of one converge or destroy."""

    engine: Engine
    reporter: Reporter
    dry_run: bool
    refresh: bool = True
    files: planned_files.Digests = field(default_factory=dict)
    """The files that the plans are made from. A confirmation counts only while they are unchanged."""
    lease: Callable[[], contextlib.AbstractContextManager[object]] = contextlib.nullcontext
    """Holds the cluster's lease while an add-on's stack changes. In the cluster's own update, the provider does."""
    excluded: Sequence[str] = ()
    """The URNs that a preview leaves out."""
    confirmed: Sequence[str] = ()
    """The deletions that were confirmed for an earlier plan."""
    check_plan: Callable[[], None] = lambda: None
    """Runs before a plan is shown, and raises to refuse it."""

    def with_variables(self, variables: Mapping[str, str]) -> "Run":
        return replace(self, engine=self.engine.with_variables(variables))

    def update(self, result: StackResult, stack: str, program: Program, saved: Snapshot | None) -> None:
        """Plans the stack, updates it unless this is a dry run, and fills in `result`."""
        with tempfile.TemporaryDirectory(prefix="talostack-") as plans:
            # The preview leaves its plan in this folder, and the update does no more than that plan shows.
            run = self.with_variables({reporting.PLANS: plans})
            with self.reporter.waiting(f"Planning {result.name}"), contextlib.ExitStack() as context:
                engine = run.engine if saved else context.enter_context(run.engine.scratch(stack))
                result.take(shown := self.preview(engine, stack, program))
            self.check_plan()
            if saved and not (result.changes or result.has_unsaved_edit) and program.has_same_results():
                result.state = "unchanged"
            self.reporter.planned(result)
            if self.dry_run:
                return
            # A refresh uses the provider settings in the state, and only an update can save our retries there.
            if result.state != "unchanged" or (shown.is_unrefreshed and not isinstance(program, UserProgram)):
                replace(run, refresh=self.refresh and not shown.is_unrefreshed)._apply(result, stack, program, saved)
        # Pending operations go last. They tell a destroy to look for a server that the update has not yet replaced.
        if saved and saved.is_interrupted:
            self.engine.clear_pending(stack, saved)

    def preview(self, engine: Engine, stack: str, program: Program) -> Transcript:
        shown = program.preview(engine, stack, refresh=self.refresh, exclude=self.excluded)
        lost = {Child.SERVER.of(node) for report in shown.reports.values() for node in report.summary.losses}
        # Pulumi shows no change to an excluded resource, so a plan that deletes one is previewed again with it.
        return program.preview(engine, stack, refresh=False) if lost & set(map(name_of, self.excluded)) else shown

    def confirm(self, deletions: Sequence[str]) -> None:
        self.reporter.confirm(deletions)
        planned_files.require_unchanged(self.files)

    def _apply(self, result: StackResult, stack: str, program: Program, saved: Snapshot | None) -> None:
        asked = self.reporter.losses_to_confirm(result)
        deletions = [*result.deletions, *(f"{each.description}, on {each.node}" for each in asked)]
        if set(deletions) - set(self.confirmed):
            self.confirm(deletions)
        if not saved:
            self.engine.create(stack)
        program.before = lambda: self.require_nothing_new(stack, saved)
        losses = [*(node for each in result.summaries for node in each.losses), *(each.mark for each in asked)]
        with self.lease(), self.reporter.following(result) as listener:
            result.take(program.up(self.engine, stack, listener, losses, refresh=self.refresh))
        result.state, result.deletions = "updated", deletions

    def require_nothing_new(self, stack: str, planned_on: Snapshot | None) -> None:
        """Raises if the state has gained a resource since the plan. It would be deleted without having been shown."""
        if (self.engine.snapshot(stack) or Snapshot()).identities - (planned_on or Snapshot()).identities:
            raise TalostackError("Another run has changed the stack since the plan was made. Run the command again.")

    def remove(self, result: StackResult, stack: str, planned_on: Snapshot) -> None:
        """Destroys the stack's resources, and removes the stack."""
        self.require_nothing_new(stack, planned_on)
        with self.lease(), self.reporter.following(result) as listener:
            self.engine.destroy(stack, listener)
        self.engine.forget(stack)
        result.state = "removed"
