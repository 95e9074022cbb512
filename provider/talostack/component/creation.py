"""What a cluster keeps from its creation: its contract, its fixed settings, its id and its secrets.

These children are named after the resource, because the cluster's own name is among the settings that they guard.
"""

import asyncio
import time
from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import cached_property

import pulumi

from talostack import codec
from talostack.backup.steps.recovery import Recovery
from talostack.machineconfig.redact import is_distinctive, scrub
from talostack.nodes import tasks
from talostack.plan import fixed
from talostack.plan.fixed import unknown_in_preview
from talostack.preflight.checks import secret_values
from talostack.resources import commands, stack_state
from talostack.resources.saved_state import SavedState
from talostack.resources.tracked import TrackedComponent
from talostack.resources.values import hidden, warn_or_refuse
from talostack.sources.table import Sources
from talostack.spec.children import Child, Verb
from talostack.spec.parse import Declaration
from talostack.spec.problems import Problem, Refused


@dataclass(repr=False)
class CreationState:
    component: TrackedComponent
    declaration: Declaration
    saved: SavedState
    sources: Sources
    recovery: Recovery | None
    destroy_marker: pulumi.Resource | None = None
    """The contract's child. It is deleted only with the whole cluster, so steps recognise a destroy by it."""
    is_new: bool = True
    """Whether this run creates the secrets."""

    @cached_property
    def sources_in_use(self) -> set[str] | None:
        """The sources of which the state has a machine. None if it does not tell, as just after a rename."""
        if Child.CONTRACT.of(self.component.name) not in self.saved.children:
            return None
        secrets = self.saved.children.get(Child.SECRETS.of(self.component.name))
        if secrets is None:
            return set()
        own_id = codec.decode(tasks.Identity, secrets.outputs["stdout"]).cluster_id
        return self.sources.in_use(own_id)

    async def declare_contract(self, asked: str) -> str:
        """Returns the contract that the cluster was created with."""
        asked = self.recovery.contract if self.recovery else asked
        self.destroy_marker = stash = _stash(
            self.component, Child.CONTRACT, asked, is_fixed=self.sources_in_use != set()
        )
        return await stash.input.future() or asked

    async def declare_settings(self) -> None:
        """Saves the cluster's and each source's fixed settings. Raises if one has changed, or is unknown."""
        spec, unknown, by_source = self.declaration.spec, self.declaration.unknown, self.sources.fixed_settings()
        in_use = None if self.recovery else self.sources_in_use
        in_use = None if in_use is None else in_use | self.sources.with_unsaved_machines()
        # The sources whose settings may not change, because a machine depends on them.
        fixed_for = fixed.fixed_for(spec, in_use)
        stack = self.component.stack if self.component.stack and unknown else {}
        self.report(
            problem
            for urn in stack_state.named(stack, self.component.token, spec.name)
            for source in sorted(by_source.keys() & fixed_for)
            for problem in unknown_in_preview(
                stack_state.stashed(stack, urn, f"settings-{source}"), by_source[source], unknown
            )
        )
        every = [(Child.SETTINGS.value, fixed.fixed_settings(self.declaration.spec), bool(fixed_for))]
        every += [(f"settings-{source}", now, source in fixed_for) for source, now in by_source.items() if now]
        stashes = [_stash(self.component, what, fixed.to_save(now), is_fixed=is_fixed) for what, now, is_fixed in every]
        saved = await asyncio.gather(*(stash.input.future() for stash in stashes))
        pairs = zip(saved, (now for _, now, _ in every), strict=True)
        if problems := [problem for first, now in pairs for problem in fixed.changed(first or now, now)]:
            raise Refused(fixed.without_consequences(problems))

    async def declare_identity(self, contract: str) -> tasks.Identity | None:
        """Returns the id and the secrets, or None in the preview of a new cluster."""
        name, spec, began = self.component.name, self.declaration.spec, time.time()
        launcher = commands.Launcher.without_id(self.component, name)
        launcher.install()
        recovered, hooks = self.recovery.identity if self.recovery else None, None
        supplied, generations = spec.talos.secrets_bundle, spec.certificates.generations
        generations |= {kind: number for kind, number in spec.certificates.key_generations.items() if number > 1}
        is_pool = bool(spec.join_token)
        task = tasks.SecretsTask(spec.talos_versions[-1], contract, supplied, is_pool, generations, recovered)
        if not (recovered or pulumi.runtime.is_dry_run()):
            # In a hook, because nothing tells that the stack was empty once the secrets are saved.
            hook = pulumi.ResourceHook(f"{name}-birth", lambda _: self._refuse_duplicate())
            hooks = pulumi.ResourceHookBinding(before_create=[hook])
        printed = await launcher.secret_step(
            Child.SECRETS.of(name),
            Verb.SECRETS,
            task if self.declaration.trusts(("talos", "secretsBundle")) else None,
            pulumi.ResourceOptions(deleted_with=self.destroy_marker, hooks=hooks),
            delete=Verb.KEEP_SECRETS,
        )
        if not (identity := recovered or (codec.decode(tasks.Identity, printed) if printed else None)):
            await self._refuse_duplicate()
            return None
        self.is_new = identity.created >= began
        return identity

    async def _refuse_duplicate(self) -> None:
        self.report(await self.sources.duplicate_clusters())

    def report(self, found: Iterable[Problem]) -> None:
        """Logs the warnings and raises the errors, with the fields as the user wrote them and without secrets."""
        if problems := list(map(self.declaration.as_written, found)):
            secrets = list(filter(is_distinctive, secret_values(self.declaration)))
            warn_or_refuse(self.component, [replace(each, cause=scrub(each.cause, secrets)) for each in problems])


async def first_token(component: TrackedComponent, token: str | None) -> str | None:
    """Returns the join token that a WorkerPool was created with. A preview that does not know today's uses that."""
    saved: str | None = await _stash(component, Child.TOKEN, hidden(token), is_fixed=True).output.future()
    return saved


def _stash(component: TrackedComponent, what: str, value: object, *, is_fixed: bool) -> pulumi.Stash:
    options = pulumi.ResourceOptions(parent=component, ignore_changes=["input"] if is_fixed else None)
    return pulumi.Stash(f"{component.name}-{what}", input=value, opts=options)
