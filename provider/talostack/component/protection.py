"""Children that keep a cluster from being deleted. No step can tell a destroy from a program that dropped it."""

import pulumi

from talostack.backup.resources import backups
from talostack.component.resolved import ResolvedCluster
from talostack.nodes import destroy_check, tasks
from talostack.resources import commands
from talostack.resources.saved_state import SavedState
from talostack.resources.tracked import TrackedComponent
from talostack.resources.values import constant, made
from talostack.sources.openstack.resources.project import saved_pin
from talostack.sources.openstack.rules import project
from talostack.sources.openstack.rules.project import CloudProject
from talostack.spec.cluster import ClusterSpec
from talostack.spec.pools import OPENSTACK

# Pulumi's refusal shows only the child's name, so that names the input.
_FLAG, _LOCK = "{}-kept-by-deletionProtection", "{}-deletion-protection"


async def lift(cluster: TrackedComponent, spec: ClusterSpec, saved: SavedState) -> None:
    """First of all, so that it works whatever else is broken."""
    if spec.is_protected or spec.invitation:
        return
    if saved.may_have(name := _FLAG.format(spec.name)):
        options = pulumi.ResourceOptions(parent=cluster, protect=False)
        await made(pulumi.Stash(name, input=spec.name, opts=options).id)
    if saved.may_have(name := _LOCK.format(spec.name)):
        launcher = commands.Launcher.before_birth(spec.name)
        launcher.install()
        step = commands.step(name, tasks.IDLE, tasks.Progress(), parent=cluster, launcher=launcher, reason="lifted")
        await made(step.create)


def has_flag(cluster: TrackedComponent, blueprint: ResolvedCluster) -> bool:
    return any(urn.endswith("::" + _FLAG.format(blueprint.spec.name)) for urn in cluster.stack or ())


async def flag(cluster: TrackedComponent, blueprint: ResolvedCluster, members: list[pulumi.Resource]) -> None:
    """Pulumi's `protect` refuses in the preview, and spares the `members`, on which this depends."""
    if blueprint.spec.is_protected:
        # To replace what its input comes from, the engine would have to replace it first.
        name = constant(blueprint.spec.name, blueprint.placement.vital)
        options = pulumi.ResourceOptions(parent=cluster, protect=True, depends_on=members, replace_on_changes=["input"])
        await made(pulumi.Stash(_FLAG.format(blueprint.spec.name), input=name, opts=options).id)


async def declare_checks(cluster: TrackedComponent, blueprint: ResolvedCluster, saved: SavedState) -> None:
    """These exist for their `delete`. They depend on the others, so a destroy without a preview starts with them."""
    spec, identity = blueprint.spec, blueprint.identity
    launcher = commands.Launcher(identity.cluster_id if identity else None)
    await backups.declare_last(cluster, blueprint, launcher, without_workers(cluster, blueprint))
    if spec.pools_of(OPENSTACK) and (identity is None or identity.checks_destroy):
        task = await blueprint.sources.destroy_task(identity.cluster_id) if identity else None
        was = saved.children.get(name := project.check_name(spec.name))
        pin = saved_pin(spec.name, saved)
        # Only a stack without a machine can have moved.
        old = project.of_check(was.outputs) if was and not (pin and pin.is_fixed) else None
        check = commands.step(
            name,
            tasks.IDLE,
            task,
            parent=cluster,
            launcher=launcher,
            reason="it has moved"
            if task and old and not old.admits(CloudProject(task.project_id, task.region))
            else None,
            undo=destroy_check.CHECK,
            undo_is_optional=True,
            after=without_workers(cluster, blueprint),
        )
        await made(check.create)


async def declare_lock(cluster: TrackedComponent, blueprint: ResolvedCluster, saved: SavedState) -> None:
    """It depends on every other child, so its `delete` refuses a destroy before any check has run."""
    spec, identity = blueprint.spec, blueprint.identity
    launcher = commands.Launcher(identity.cluster_id if identity else None)
    if spec.is_protected:
        was = saved.children.get(name := _LOCK.format(spec.name))
        lock = commands.step(
            name,
            tasks.IDLE,
            tasks.Progress(),
            parent=cluster,
            launcher=launcher,
            reason="protect it again" if was and not was.outputs.get("delete") else None,
            undo=destroy_check.KEEP,
            after=[child for _, child in cluster.members],
        )
        await made(lock.create)


def without_workers(cluster: TrackedComponent, blueprint: ResolvedCluster) -> list[pulumi.Resource]:
    """A worker's server is no deeper than a control plane's, so it waits too. An edge would hinder a --target."""
    # A WorkerPool has no control plane to wait with.
    workers = {n for n, node in blueprint.nodes.items() if not (node.is_control_plane or blueprint.spec.invitation)}
    return [child for name, child in cluster.members if workers.isdisjoint(_stems(name))]


def _stems(child: str) -> list[str]:
    """A node's children start with its name."""
    words = child.split("-")
    return ["-".join(words[: count + 1]) for count in range(len(words))]
