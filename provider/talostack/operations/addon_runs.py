"""The add-ons' part of a converge: each in its own stack, in their order."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from typing import Any

from talostack.addons import api
from talostack.addons.client.objects import Objects
from talostack.adoption.rules import lock
from talostack.errors import TalostackError
from talostack.nodes import pacing
from talostack.operations import programs
from talostack.plan import holds
from talostack.plan.observed import BRAKE
from talostack.project import stacks
from talostack.project.deployed import Deployed
from talostack.project.failures import BadInput
from talostack.project.files import Files
from talostack.project.folder import Project
from talostack.project.snapshot import Snapshot
from talostack.project.stacks import Run, StackResult

# A refresh signs in as the state says, so only a run without one can save a new credential or address.
# And only its maker can read the cloud credential that the first release made.
_NO_REFRESH = re.compile(
    r"cluster is unreachable|unauthorized|provide credentials|retrieving \w+_application_credential", re.IGNORECASE
)
# The plugin says so before it has changed anything.
_NO_CHART = "check the chart name and repository configuration"
_TAKEN_OVER = re.compile(r"talostack:index:\w+\$openstack:identity/applicationCredential:")


@dataclass(repr=False)
class AddonRuns:
    place: Project
    files: Files
    run: Run
    deployed: Deployed | None
    only: str | None
    results: dict[str, dict[str, Any]] = field(default_factory=dict)
    missing: dict[str, str] = field(default_factory=dict)
    """Those that others cannot build on, and why."""
    unmade: dict[str, str] = field(default_factory=dict)
    """Those that are yet to be made and wait, and why."""

    def _held(self, *, exists: bool) -> str | None:
        """A change may restart the CNI, so it keeps to the windows, unless the add-on is asked for by name.

        The brake is someone else's word, so it holds every add-on, and is read anew for each.
        """
        rollout, scheduled = self.files.declaration.spec.rollout, exists and not self.only
        windows = holds.windows_of(rollout) if scheduled else []
        return holds.why_held(rollout.paused and scheduled, windows, self._brake(), pacing.now())

    def _brake(self) -> str | None:
        if not (kubeconfig := self.deployed and self.deployed.component.outputs.get("kubeconfig")):
            return None
        try:
            return Objects(kubeconfig).cluster_annotations().get(BRAKE)
        except TalostackError as error:
            if self.only:
                return None
            words = f"The brake cannot be read: {str(error).rstrip('.')}. Run again, or name the add-on with --only."
            raise TalostackError(words) from None

    def converge(self) -> Iterator[StackResult]:
        if (given := self.files.declaration.spec.adoption) and given.locked:
            chosen = (name for name in self.files.addons_in_use if self.only in (None, name))
            yield from (StackResult(name, "waiting", reason=lock.LOCKED) for name in chosen)
            return
        made = self.place.addons_made() if self.deployed else []
        for name in reversed(made):
            if not self.files.uses(name) and self.only in (None, name):
                yield self._remove(name)
        for name in self.files.addons_in_use:
            try:
                saved = self.run.engine.snapshot(self.place.addon_stack(name)) if name in made else None
                if saved:
                    self.results[name] = saved.outputs
                part = self._update(name, saved) if self.only in (None, name) else None
            except TalostackError as error:
                part = StackResult.failed(name, error)
            stands = name in self.results and part and _NO_CHART in (part.reason or "")
            if part and part.state in ("failed", "skipped") and not stands:
                self.missing[name] = "failed" if part.state == "failed" else "was skipped"
            elif part and part.state == "waiting" and name not in self.results:
                self.unmade[name] = part.reason or ""
            elif name not in self.results:
                self.missing[name] = "is not made yet"
            if part:
                yield part
        if self.only and not self.files.uses(self.only) and self.only not in made:
            yield StackResult.failed(self.only, BadInput(f"{self.only}: its section is empty. Fill it in."))

    def _remove(self, name: str) -> StackResult:
        stack = self.place.addon_stack(name)
        try:
            saved = self.run.engine.snapshot(stack) or Snapshot()
            part = stacks.removal(name, saved)
            self.run.audience.planned(part)
            if held := self._held(exists=True):
                part.state, part.reason = "waiting", held
            elif not self.run.dry_run:
                self.run.audience.confirm(part.deletions)
                self.run.remove(part, stack, saved)
        except TalostackError as error:
            return StackResult.failed(name, error)
        return part

    def _update(self, name: str, saved: Snapshot | None) -> StackResult:
        part = StackResult(name, warnings=self.files.refuse(self.files.addon_problems(name)))
        addon, stack = self.files.installed.addons[name], self.place.addon_stack(name)
        obstacles = [f"{other} {self.missing[other]}" for other in addon.after if other in self.missing]
        if not (self.deployed and self.deployed.is_whole):
            obstacles.insert(0, "the cluster is not made yet")
        if obstacles or not self.deployed:
            part.state, part.reason = "skipped", obstacles[0]
            part.error = None if self.run.dry_run else TalostackError(f"{name} is skipped, as {part.reason}.")
            return part
        if reason := next((self.unmade[other] for other in addon.after if other in self.unmade), None):
            part.state, part.reason = "waiting", reason
            return part
        earlier = {other: results for other, results in self.results.items() if other != name}
        context = api.Context(self.files.name, self.deployed.outputs, self.files.section(name), earlier)
        program = programs.addon(addon, context)
        held = self._held(exists=bool(saved))
        run = replace(self.run, dry_run=True) if held else self.run
        try:
            run.update(part, stack, program, saved, self.results.get(name, {}))
        except TalostackError as error:
            if not (saved and run.refresh and _NO_REFRESH.search(str(error))):
                raise
            replace(run, refresh=False).update(part, stack, program, saved, self.results.get(name, {}))
        if held and part.state == "planned":
            part.state, part.reason = "waiting", held
        if part.state == "updated":
            now = self.run.engine.snapshot(stack) or Snapshot()
            self.results[name] = now.outputs
            if any(each.retained and _TAKEN_OVER.search(each.urn) for each in now.resources):
                # A step has just taken it over, and only a second update can let go of it.
                replace(run, refresh=False).update(
                    StackResult(name), stack, programs.addon(addon, context), now, now.outputs
                )
        elif program.results is not None and not held:
            self.results[name] = program.results
        return part
