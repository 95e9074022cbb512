"""Validates the configs that the nodes run by the rules of the Talos that they are upgraded to.

An installer validates the running config and not the staged one, and fails only after the node has gone down.
"""

from collections.abc import Mapping, Sequence

from talostack.clients.parallel import in_parallel
from talostack.clients.talos.rendering import Renderer
from talostack.clients.talos.talosctl import Talosctl, TalosError
from talostack.machineconfig import kernel_args
from talostack.machineconfig.config import MachineConfig
from talostack.machineconfig.redact import is_distinctive
from talostack.plan.node_plan import DesiredNode
from talostack.plan.observed import ObservedCluster
from talostack.plan.planner import Plan
from talostack.spec import documents, versions
from talostack.spec.nodes import Node
from talostack.spec.problems import Problem


def to_validate(
    talosctl: Talosctl, nodes: Sequence[DesiredNode], plan: Plan, live: ObservedCluster
) -> dict[str, MachineConfig]:
    """Returns the installers' configs that differ from the declared ones, which the trial rendering has validated."""
    # Only from 1.13 is talosctl sure to be of the installer's minor, and so to have its rules.
    if (rules := versions.series(talosctl.version)) < (1, 13):
        return {}
    due = {}
    for node in (each for each in nodes if each.name in plan.pulls and plan.nodes[each.name].diff):
        machine = live.machines[node.name]
        if node.config and versions.series(machine.version) < versions.series(node.software.version) == rules:
            running = kernel_args.removed(machine.config)
            due[node.name] = kernel_args.for_installer(running, node.config) or running
    return due


def problems(renderer: Renderer, nodes: Mapping[str, Node], configs: Mapping[str, MachineConfig]) -> list[Problem]:
    def check(name: str) -> Problem | None:
        config, pool = configs[name], nodes[name].pool
        secrets = list(filter(is_distinctive, documents.scalars(config.documents)))
        try:
            renderer.talosctl.validate(config.dump(), secrets, "metal" if pool.platform == "metal" else "cloud")
        except TalosError as error:
            talos = renderer.spec.talos_version(pool)
            cause = f"{name} runs a config that the installer of Talos {talos} rejects: {error}"
            return Problem(
                ("talos", "version"), cause, "Correct the config in an update of its own, and then change this"
            )
        return None

    return list(filter(None, in_parallel(check, list(configs))))[:1]
