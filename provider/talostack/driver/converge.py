"""plan and converge: the cluster first, and then each add-on."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from typing import Any

from talostack.addons import door
from talostack.driver import identity, parts, programs
from talostack.driver.deployed import Deployed
from talostack.driver.failures import BadInput
from talostack.driver.files import Files
from talostack.driver.parts import CLUSTER, Part, Run
from talostack.driver.snapshot import Snapshot
from talostack.driver.workplace import Workplace
from talostack.errors import TalostackError
from talostack.policy import adoption, holds, undone
from talostack.spec.pools import OPENSTACK
from talostack.spec.problems import suggest
from talostack.steps import pacing

# A refresh signs in as the state says, so only a run without one can save a new credential or address.
_STALE_LOGIN = re.compile(r"cluster is unreachable|unauthorized|provide credentials", re.IGNORECASE)
_SILENT = "The cluster does not answer. `talostack doctor` names the broken link."


@dataclass(frozen=True, repr=False)
class Outcome:
    parts: list[Part]
    deployed: Deployed | None

    @property
    def errors(self) -> list[TalostackError]:
        return [part.error for part in self.parts if part.error]


def converge(place: Workplace, run: Run, only: str | None = None) -> Outcome:
    """`only` is `cluster` or an add-on. A failure of the cluster's run is raised, and an add-on's is in its part."""
    if place.files is None and run.dry_run:
        return _preview_program(place, run)
    files = place.own_files("Use `pulumi up`")
    choices = [CLUSTER, *files.installed.addons, *files.installed.broken]
    if only not in (None, *choices):
        raise BadInput(f"--only: no add-on is named '{only}'. {suggest(only or '', choices)}")
    files.refuse(list(files.declaration.problems))
    saved = place.engine.snapshot(place.stack)
    identity.require_secrets_file(files, saved)
    deployed, done = Deployed.find(saved), []
    if only in (None, CLUSTER):
        done.append(_cluster(place, files, run, saved, deployed))
        deployed = place.find() if done[0].state in ("updated", "failed") else deployed
        if deployed and not (run.dry_run and not deployed.is_whole) and not (_answers(done[0]) or done[0].error):
            done[0].error, done[0].reason = TalostackError(_SILENT), _SILENT
        run.audience.ended(done[0])
    # A dead node is no reason to leave the add-ons as they are.
    if only != CLUSTER and all(_answers(part) or not part.error for part in done):
        for part in _Addons(place, files, run, deployed, only).converge():
            run.audience.ended(part)
            done.append(part)
    return Outcome(done, deployed)


def _answers(part: Part) -> bool:
    return part.summary is None or part.summary.answers


def _preview_program(place: Workplace, run: Run) -> Outcome:
    deployed, part = place.find(), Part(CLUSTER)
    with run.audience.waiting(f"Planning {place.stack}"):
        transcript = place.engine.preview(place.stack, None, refresh=run.refresh)
    parts.note(part, transcript, deployed.name if deployed else None)
    part.state = "planned" if part.changes else "unchanged"
    if deployed and deployed.is_whole and not _answers(part):
        part.error, part.reason = TalostackError(_SILENT), _SILENT
    run.audience.planned(part)
    run.audience.ended(part)
    return Outcome([part], deployed)


def _cluster(place: Workplace, files: Files, run: Run, saved: Snapshot | None, deployed: Deployed | None) -> Part:
    part = Part(CLUSTER)
    if files.declaration.spec.pools_of(OPENSTACK):
        place.require_credential()
    if deployed is None and not run.may_create:
        raise BadInput(f"The state has no cluster {place.stack}, and watch makes none. Run `talostack converge`.")
    if saved is None:
        identity.refuse_a_renaming(place)

    def vet(planned: Part) -> None:
        made = {(each.type, each.name) for each in saved.resources} if saved else set()
        if saved and any(each.operation == "create" and (each.type, each.name) in made for each in planned.changes):
            identity.require_same_project(place, saved)

    results = deployed.component.outputs | deployed.snapshot.outputs if deployed else {}
    try:
        run.update(part, place.stack, programs.cluster(files), saved, results, vet)
    except TalostackError as error:
        if undone.HEADLINE not in str(error):
            raise
        words = str(error)[str(error).index(undone.HEADLINE) :]
        part.state, part.reason, part.error = "failed", words, TalostackError(words)
    if not run.dry_run:
        identity.remember(place)
    return part


@dataclass(repr=False)
class _Addons:
    place: Workplace
    files: Files
    run: Run
    deployed: Deployed | None
    only: str | None
    results: dict[str, dict[str, Any]] = field(default_factory=dict)
    missing: dict[str, str] = field(default_factory=dict)
    """Those that others cannot build on, and why."""

    @property
    def _held(self) -> str | None:
        """An add-on's update may restart the CNI, so it keeps to the windows, unless it is asked for by name."""
        rollout = self.files.declaration.spec.rollout
        return None if self.only else holds.why_held(rollout.paused, holds.windows_of(rollout), None, pacing.now())

    def converge(self) -> Iterator[Part]:
        if (given := self.files.declaration.spec.adoption) and given.locked:
            chosen = (name for name in self.files.addons_in_use if self.only in (None, name))
            yield from (Part(name, "waiting", reason=adoption.LOCKED) for name in chosen)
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
                part = Part.failed(name, error)
            if part and part.state in ("failed", "skipped"):
                self.missing[name] = "failed" if part.state == "failed" else "was skipped"
            elif name not in self.results:
                self.missing[name] = "is not made yet"
            if part:
                yield part
        if self.only and not self.files.uses(self.only) and self.only not in made:
            yield Part.failed(self.only, BadInput(f"{self.only}: its section is empty. Fill it in."))

    def _remove(self, name: str) -> Part:
        stack = self.place.addon_stack(name)
        try:
            saved = self.run.engine.snapshot(stack) or Snapshot()
            part = parts.removal(name, saved)
            self.run.audience.planned(part)
            if held := self._held:
                part.state, part.reason = "waiting", held
            elif not self.run.dry_run:
                self.run.audience.confirm(part.deletions)
                self.run.remove(part, stack, saved)
        except TalostackError as error:
            return Part.failed(name, error)
        return part

    def _update(self, name: str, saved: Snapshot | None) -> Part:
        part = Part(name, warnings=self.files.refuse(self.files.addon_problems(name)))
        addon, stack = self.files.installed.addons[name], self.place.addon_stack(name)
        obstacles = [f"{other} {self.missing[other]}" for other in addon.after if other in self.missing]
        if not (self.deployed and self.deployed.is_whole):
            obstacles.insert(0, "the cluster is not made yet")
        if obstacles or not self.deployed:
            part.state, part.reason = "skipped", obstacles[0]
            part.error = None if self.run.dry_run else TalostackError(f"{name} is skipped, as {part.reason}.")
            return part
        earlier = {other: results for other, results in self.results.items() if other != name}
        context = door.Context(self.files.name, self.deployed.outputs, self.files.section(name), earlier)
        program = programs.addon(addon, context)
        held = self._held if saved else None
        run = replace(self.run, dry_run=True) if held else self.run
        try:
            run.update(part, stack, program, saved, self.results.get(name, {}))
        except TalostackError as error:
            if not (saved and run.refresh and _STALE_LOGIN.search(str(error))):
                raise
            replace(run, refresh=False).update(part, stack, program, saved, self.results.get(name, {}))
        if held and part.state == "planned":
            part.state, part.reason = "waiting", held
        if part.state == "updated":
            self.results[name] = (self.run.engine.snapshot(stack) or Snapshot()).outputs
        elif program.results is not None and not held:
            self.results[name] = program.results
        return part
