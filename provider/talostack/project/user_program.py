"""Previews and updates the user's own program. It refreshes only Talostack's resources, and keeps to the plan."""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

from talostack.errors import BadInput, TalostackError
from talostack.nodes import planned_files
from talostack.project import targets
from talostack.project.engine import Engine
from talostack.project.events import Activity, Listener, Transcript, kind_of
from talostack.project.provider_errors import PulumiError
from talostack.project.state import Snapshot, name_of
from talostack.spec.tokens import CLUSTER_TYPE

# What `pulumi stack history` shows for the update.
_MESSAGE = "Converged by Talostack"
_DEFAULT_PROVIDER = re.compile(r"::pulumi:providers:[^:]+::default")
_UNTARGETED = "not specified in"
_BEYOND_PLAN = "The program no longer matches its plan, so the update stopped. Run the command again for a new plan."


@dataclass(repr=False)
class UserProgram:
    """It has the methods of `programs.Program` that a `Run` calls."""

    saved: Snapshot
    files: planned_files.Digests
    dry_run: bool
    before: Callable[[], None] = lambda: None
    """Runs just before an update."""
    left_out: TalostackError | None = field(default=None, init=False)
    """Why the plan has only the clusters and pools, if the rest of the program could not be planned."""
    _shown: Transcript = field(init=False)

    def preview(self, engine: Engine, stack: str, *, refresh: bool, exclude: Sequence[str] = ()) -> Transcript:
        self.left_out, urns = None, [each.urn for each in self.saved.resources]
        try:
            self._shown = self._preview_all(engine, stack, refresh=refresh, exclude=exclude)
        except PulumiError as error:
            # Resources inside the cluster may fail only because it needs this very update.
            of_nodes = targets.components(filter(targets.is_of_nodes, urns))
            if self.dry_run or not (of_nodes and targets.others(self.saved, targets.is_of_nodes)):
                raise
            self._shown = engine.preview(stack, None, refresh=refresh, target=of_nodes)
            self.left_out = TalostackError(f"The program's other resources were left as they are:\n{error}")
        return self._shown

    def _preview_all(self, engine: Engine, stack: str, *, refresh: bool, exclude: Sequence[str]) -> Transcript:
        if not (refresh and targets.others(self.saved)):
            return engine.preview(stack, None, refresh=refresh, exclude=list(exclude) or None)
        # Pulumi refreshes exactly what it may change. So a first preview finds the other resources that are to change.
        unrefreshed = engine.preview(stack, None)
        if exclude:  # Pulumi takes no exclusion beside a target.
            return unrefreshed
        urns = [each.urn for each in self.saved.resources] + [each.urn for each in unrefreshed.planned]
        wanted = [*targets.components(urns), *targets.changed(unrefreshed.planned, self.saved)]
        # Without any target, Pulumi would refresh everything.
        return engine.preview(stack, None, refresh=True, target=wanted) if wanted else unrefreshed

    def has_same_results(self) -> bool:
        """Whether the last preview would leave the state as it is: its outputs, options and declarations too."""
        shown = self._shown
        is_saved = all(report.is_declaration_saved for report in shown.reports.values())
        # A default provider comes and goes with the calls that a run happens to make.
        lasting = (each for each in shown.planned if not _DEFAULT_PROVIDER.search(each.urn))
        return is_saved and not (shown.has_new_outputs or any(each.differs for each in lasting))

    def require_same_clusters(self, *, may_create: bool) -> None:
        """Refuses a plan that destroys a cluster or a pool, which no --yes covers, or one that creates a cluster."""
        components = [each for each in self._shown.planned if each.type in targets.WITH_NODES]
        for each in components:
            what = f"{kind_of(each.type)} {name_of(each.urn)}"
            if each.operation == "delete":
                fix = "Put it back, or remove it with `pulumi up`"
                raise BadInput(f"The program no longer declares the {what}, so nothing was changed. {fix}.")
            if each.operation == "create" and each.type == CLUSTER_TYPE and not may_create:
                raise BadInput(f"The state has no {what}, and watch does not create one. Run `talostack converge`.")
        if not components:
            raise BadInput("The program declares no TalosCluster and no WorkerPool. Use `pulumi up`.")

    def up(self, engine: Engine, stack: str, listener: Listener, losses: list[str], *, refresh: bool) -> Transcript:
        self.before()
        planned_files.require_same_program(self.files)
        bound = targets.of_update(self._shown.planned, self.saved) if self.saved.resources else None
        try:
            done = engine.up(stack, None, _quiet(listener), losses, refresh=refresh, target=bound, message=_MESSAGE)
        except PulumiError as error:
            raise TalostackError(f"{error}\n{_BEYOND_PLAN}") if _UNTARGETED in str(error) else error from None
        # Pulumi shows a creation that it skips as a resource that stays the same.
        known = {each.urn for each in self.saved.resources}
        if skipped := [name_of(each.urn) for each in done.planned if not each.differs and each.former not in known]:
            done.warnings.append(f"The plan could not show {', '.join(skipped)}, so only the next run creates that.")
        return done


def _quiet(listener: Listener) -> Listener:
    """Drops what the program and its other resources print. It may hold secrets that Talostack cannot know."""
    return lambda event: (
        None
        if isinstance(event, Activity) and event.kind == "logged" and not targets.is_ours(event.urn)
        else listener(event)
    )
