"""Converges the add-ons. Each has a stack of its own, and they run in order."""

import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from typing import Any

import pulumi

from talostack.addons import api
from talostack.addons.client.objects import Objects
from talostack.adoption.rules import lock as adoption
from talostack.errors import BadInput, TalostackError
from talostack.nodes import pacing
from talostack.operations import validate
from talostack.plan import holds
from talostack.plan.stored import BRAKE
from talostack.project.deployed import Deployed
from talostack.project.files import Files
from talostack.project.folder import Project
from talostack.project.programs import Program
from talostack.project.provider_errors import PulumiError
from talostack.project.reporter import StackResult
from talostack.project.stacks import Run
from talostack.project.state import Snapshot

# The URN of the cloud credential that the first release declared as a resource.
_OLD_CREDENTIAL = re.compile(r"talostack:index:\w+\$openstack:identity/applicationCredential:")


@dataclass(repr=False)
class AddonRuns:
    project: Project
    files: Files
    run: Run
    deployed: Deployed | None
    only: str | None
    installed: api.Installed = field(default_factory=validate.installed_addons)
    outputs: dict[str, dict[str, Any]] = field(default_factory=dict)
    """The results of the add-ons' programs."""
    missing: dict[str, str] = field(default_factory=dict)
    """The add-ons that others cannot depend on, and why."""
    waiting: dict[str, str] = field(default_factory=dict)
    """The add-ons whose creation is held back, and why."""

    def converge(self) -> Iterator[StackResult]:
        """Removes the add-ons whose sections are gone, in reverse order, and then updates the others."""
        if (given := self.files.declaration.spec.adoption) and given.locked:
            chosen = (name for name in self.files.addons_in_use if self.only in (None, name))
            yield from (StackResult(name, "waiting", reason=adoption.LOCKED) for name in chosen)
            return
        existing = self.project.deployed_addons() if self.deployed else []
        for name in reversed(existing):
            if not self.files.uses(name) and self.only in (None, name):
                yield self._remove(name)
        for name in self.files.addons_in_use:
            try:
                saved = self.run.engine.snapshot(self.project.addon_stack(name)) if name in existing else None
                if saved:
                    self.outputs[name] = saved.outputs
                result = self._update(name, saved) if self.only in (None, name) else None
            except TalostackError as error:
                result = StackResult.failed(name, error)
            self._record_for_dependents(name, result)
            if result:
                yield result
        if self.only and not self.files.uses(self.only) and self.only not in existing:
            yield StackResult.failed(self.only, BadInput(f"{self.only}: its section is empty. Fill it in."))

    def _record_for_dependents(self, name: str, result: StackResult | None) -> None:
        exists, error = name in self.outputs, result.error if result else None
        is_intact = exists and isinstance(error, PulumiError) and error.is_missing_chart
        if result and result.state in ("failed", "skipped") and not is_intact:
            self.missing[name] = "failed" if result.state == "failed" else "was skipped"
        elif result and result.state == "waiting" and not exists:
            self.waiting[name] = result.reason or ""
        elif not exists:
            self.missing[name] = "is not created yet"

    def _why_held(self, *, exists: bool) -> str | None:
        """Returns the reason why an add-on may not change now, if there is one.

        A change may restart the CNI, so an existing add-on obeys the windows and the pause, unless --only names it.
        Someone else sets the brake, so that holds every add-on, and is read again for each.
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
            fix = "Run again, or name the add-on with --only"
            raise TalostackError(f"The brake cannot be read: {str(error).rstrip('.')}. {fix}.") from None

    def _remove(self, name: str) -> StackResult:
        stack = self.project.addon_stack(name)
        try:
            saved = self.run.engine.snapshot(stack) or Snapshot()
            result = plan_removal(name, saved)
            self.run.reporter.planned(result)
            if held := self._why_held(exists=True):
                result.state, result.reason = "waiting", held
            elif not self.run.dry_run:
                self.run.confirm(result.deletions)
                self.run.remove(result, stack, saved)
        except TalostackError as error:
            return StackResult.failed(name, error)
        return result

    def _update(self, name: str, saved: Snapshot | None) -> StackResult:
        result = StackResult(name, warnings=validate.check_addon(self.files, self.installed, name))
        addon, stack = self.installed.addons[name], self.project.addon_stack(name)
        obstacles = [f"{other} {self.missing[other]}" for other in addon.after if other in self.missing]
        if not (self.deployed and self.deployed.is_complete):
            obstacles.insert(0, "the cluster is not created yet")
        if obstacles or not self.deployed:
            result.state, result.reason = "skipped", obstacles[0]
            result.error = None if self.run.dry_run else TalostackError(f"{name} is skipped, as {result.reason}.")
            return result
        if reason := next((self.waiting[other] for other in addon.after if other in self.waiting), None):
            result.state, result.reason = "waiting", reason
            return result
        earlier = {other: outputs for other, outputs in self.outputs.items() if other != name}
        context = api.Context(self.files.name, self.deployed.outputs, validate.section(self.files, name), earlier)
        program, held = _program(addon, context, saved), self._why_held(exists=bool(saved))
        run = replace(self.run, dry_run=True) if held else self.run
        try:
            run.update(result, stack, program, saved)
        except PulumiError as error:
            # A refresh signs in with the credential and address in the state, which may be outdated. It also fails
            # on the first release's cloud credential, if another user created that. A run without it gets past both.
            if not (saved and run.refresh and error.is_failed_login):
                raise
            replace(run, refresh=False).update(result, stack, program, saved)
        if held and result.state == "planned":
            result.state, result.reason = "waiting", held
        if result.state == "updated":
            now = self.run.engine.snapshot(stack) or Snapshot()
            self.outputs[name] = now.outputs
            if any(each.retained and _OLD_CREDENTIAL.search(each.urn) for each in now.resources):
                # A step has just taken the credential over. Only a second update can drop the resource.
                replace(run, refresh=False).update(StackResult(name), stack, _program(addon, context, now), now)
        elif program.results is not None and not held:
            self.outputs[name] = program.results
        return result


def plan_removal(addon: str, saved: Snapshot) -> StackResult:
    return StackResult.to_remove(addon, saved, f"remove the add-on {addon}")


def _program(addon: api.Addon, context: api.Context, saved: Snapshot | None) -> Program:
    def declare() -> Mapping[str, Any]:
        results = addon.declare(context) or {}
        for key, value in results.items():
            # The add-on was given secrets as plain values, so any of its results may hold one.
            pulumi.export(key, pulumi.Output.secret(value))
        return results

    return Program(declare, saved.outputs if saved else {})
