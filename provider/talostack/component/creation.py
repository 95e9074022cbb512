"""What a cluster keeps from its first day: its contract, its fixed settings, its id and its secrets."""

import asyncio
import time
from collections.abc import Awaitable, Callable, Mapping, Set
from dataclasses import dataclass, field, replace
from functools import cached_property

import pulumi

from talostack.backup.steps.recovery import Recovery
from talostack.nodes import tasks
from talostack.plan import fixed
from talostack.resources import commands, safekeeping
from talostack.resources.saved_state import SavedState
from talostack.resources.values import hidden, made
from talostack.spec.parse import Declaration
from talostack.spec.problems import Refused


@dataclass
class CreationState:
    """These children go by the resource's name, since the cluster's own name is among what they guard."""

    resource_name: str
    parent: pulumi.Resource
    recovery: Recovery | None = None
    saved: SavedState = field(default_factory=SavedState)
    anchor: pulumi.Resource | None = None
    """It is deleted only with the whole cluster, so steps know a destroy by it."""
    newborn: bool = True

    @cached_property
    def sources_in_use(self) -> set[str] | None:
        """Those of which the state has a machine. None if it does not tell, as when the component was just renamed."""
        if f"{self.resource_name}-contract" not in self.saved.children:
            return None
        secrets = self.saved.children.get(f"{self.resource_name}-secrets")
        if secrets is None:
            return set()
        own_id = tasks.decode(tasks.Identity, secrets.outputs["stdout"]).cluster_id
        return fixed.sources_in_use(((each.type, each.outputs) for each in self.saved.children.values()), own_id)

    def _stash(self, what: str, value: object, *, is_fixed: bool = True) -> pulumi.Stash:
        options = pulumi.ResourceOptions(parent=self.parent, ignore_changes=["input"] if is_fixed else None)
        return pulumi.Stash(f"{self.resource_name}-{what}", input=value, opts=options)

    async def contract(self, first: str) -> str:
        first = self.recovery.contract if self.recovery else first
        self.anchor = stash = self._stash("contract", first, is_fixed=self.sources_in_use != set())
        return await stash.input.future() or first

    async def settings(self, own: dict[str, str], by_source: Mapping[str, dict[str, str]], fixed_for: Set[str]) -> None:
        """Each source has its own record. `fixed_for` are the sources whose settings a machine depends on."""
        every = [("settings", own, bool(fixed_for))]
        every += [(f"settings-{kind}", now, kind in fixed_for) for kind, now in by_source.items() if now]
        stashes = [self._stash(what, now, is_fixed=is_fixed) for what, now, is_fixed in every]
        saved = await asyncio.gather(*(stash.input.future() for stash in stashes))
        pairs = zip(saved, (now for _, now, _ in every), strict=True)
        if problems := [problem for first, now in pairs for problem in fixed.changed(first or now, now)]:
            raise Refused(problems)

    async def first_token(self, token: str | None) -> str | None:
        """A WorkerPool's. It stands in for today's in a preview that does not know that yet."""
        saved: str | None = await self._stash("token", hidden(token)).output.future()
        return saved

    async def identity(
        self, declaration: Declaration, contract: str, before_birth: Callable[[], Awaitable[None]]
    ) -> tasks.Identity | None:
        """None in the preview of a new cluster. `before_birth` may refuse one."""
        spec, began = declaration.spec, time.time()
        launcher, supplied = commands.Launcher.before_birth(self.resource_name), spec.talos.secrets_bundle
        launcher.install()
        generations = spec.certificates.generations
        task = tasks.SecretsTask(spec.talos_versions[-1], contract, supplied, bool(spec.invitation), generations)
        recovered, hooks = self.recovery.identity if self.recovery else None, None
        if not (recovered or pulumi.runtime.is_dry_run()):
            # Once the secrets are saved, nothing tells that the stack was empty.
            hook = pulumi.ResourceHook(f"{self.resource_name}-birth", lambda _: before_birth())
            hooks = pulumi.ResourceHookBinding(before_create=[hook])
        step = commands.step(
            f"{self.resource_name}-secrets",
            "secrets",
            replace(task, recovered=recovered) if declaration.trusts(("talos", "secretsBundle")) else None,
            parent=self.parent,
            launcher=launcher,
            undo="keep-secrets",
            spared_with=self.anchor,
            hooks=hooks,
        )
        await made(step.stdout)
        await safekeeping.require_stored(self.parent, step)
        printed = await step.stdout.future()
        if not (identity := recovered or (tasks.decode(tasks.Identity, printed) if printed else None)):
            await before_birth()
            return None
        self.newborn = identity.created >= began
        return identity
