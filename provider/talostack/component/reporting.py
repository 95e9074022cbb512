"""The component's side of a run that the `talostack` command drives."""

import os
from collections.abc import Sequence

import pulumi

from talostack.component.resolved import ResolvedCluster
from talostack.nodes import reporting, tasks
from talostack.plan import summary
from talostack.plan.losses import Loss
from talostack.plan.observed import ObservedCluster
from talostack.plan.planner import Plan
from talostack.plan.rescue import Rescue


def publish(
    cluster: pulumi.Resource,
    blueprint: ResolvedCluster,
    plan: Plan,
    live: ObservedCluster | None,
    lost: Sequence[Loss] = (),
    findings: Sequence[str] = (),
    rescue: Rescue | None = None,
) -> None:
    if os.environ.get(reporting.WANTED):
        addresses = {name: address for name, address in blueprint.placement.addresses.items() if address}
        factory = next(iter(blueprint.renderer.boots.values())).factory
        seen = summary.summarise(blueprint.goal, plan, live, lost, rescue or Rescue())
        targets = list(filter(None, map(blueprint.target, blueprint.nodes))) if blueprint.restoring else None
        terms = blueprint.any_access().terms
        sources = {name: node.pool.source for name, node in blueprint.nodes.items()}
        running = plan.versions.running
        report = reporting.Report(seen, terms, addresses, factory, running, targets, list(findings), sources)
        pulumi.log.info(reporting.MARK + tasks.encode(report), cluster, ephemeral=True)
