"""Declares the steps around a canary's own. As one-off steps, no --target can leave them out and let the roll go on."""

from dataclasses import dataclass

import pulumi

from talostack import codec
from talostack.component.resolved import ResolvedCluster
from talostack.nodes import tasks
from talostack.plan import canary_wording
from talostack.plan.canaries import Soak
from talostack.resources.one_off import OneOffSteps
from talostack.spec.children import Verb


@dataclass(repr=False)
class CanarySteps:
    cluster: ResolvedCluster
    steps: OneOffSteps
    access: tasks.Access | None

    async def choose(self, soak: Soak) -> None:
        task = tasks.CanaryTask(self.access, soak) if self.access else None
        await self.steps.run(Verb.CHOOSE_CANARY, task, f"make {soak.node} the canary")

    async def soak(self, soak: Soak) -> tasks.Progress:
        target = self.cluster.target(soak.node)
        task = tasks.CanaryTask(self.access, soak, target) if self.access and target else None
        step = await self.steps.run(
            Verb.SOAK, task, f"soak {soak.node} for {canary_wording.of_seconds(soak.rules.seconds)}"
        )
        if pulumi.runtime.is_dry_run():
            return tasks.Progress()
        return codec.decode(tasks.Progress, await step.stdout.future() or "")

    async def forget(self, name: str) -> None:
        task = tasks.CanaryTask(self.access) if self.access else None
        await self.steps.run(Verb.CHOOSE_CANARY, task, f"forget the canary {name}")
