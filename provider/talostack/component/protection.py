"""The children that guard a destroy. They cannot tell one from a program that has dropped the cluster."""

import pulumi

from talostack.backup.resources import backups
from talostack.backup.stored import Contents
from talostack.component.resolved import ResolvedCluster
from talostack.nodes import tasks
from talostack.resources import commands
from talostack.resources.saved_state import SavedState
from talostack.resources.tracked import TrackedComponent
from talostack.resources.values import constant, created
from talostack.spec.children import Child, Verb
from talostack.spec.cluster import ClusterSpec


async def lift(component: TrackedComponent, spec: ClusterSpec, saved: SavedState) -> None:
    """Lifts a protection that is no longer declared. This comes first, so that it works whatever else is broken."""
    if spec.is_protected:
        return
    if saved.may_have(name := Child.PROTECT.of(spec.name)):
        options = pulumi.ResourceOptions(parent=component, protect=False)
        await created(pulumi.Stash(name, input=spec.name, opts=options).id)
    if saved.may_have(name := Child.DELETION_PROTECTION.of(spec.name)):
        launcher = commands.Launcher.without_id(component, spec.name)
        launcher.install()
        await created(launcher.step(name, Verb.IDLE, tasks.Progress(), reason="lifted").create)


async def declare_flag(cluster: ResolvedCluster, protected: list[pulumi.Resource]) -> None:
    """Declares the child with Pulumi's `protect`, which refuses a destroy in its preview and keeps `protected` too."""
    if cluster.spec.is_protected:
        # To replace a resource that this input comes from, the engine would have to replace this child first.
        name = constant(cluster.spec.name, cluster.placement.vital)
        options = pulumi.ResourceOptions(
            parent=cluster.component, protect=True, depends_on=protected, replace_on_changes=["input"]
        )
        await created(pulumi.Stash(Child.PROTECT.of(cluster.spec.name), input=name, opts=options).id)


def backup_contents(cluster: ResolvedCluster) -> Contents | None:
    """Returns what a backup holds beside etcd's snapshot, or None if this component takes none."""
    if cluster.identity and cluster.owns_control_plane and cluster.spec.rollout.backup is not False:
        return backups.contents(cluster.declaration, cluster.identity, cluster.renderer.contract)
    return None


async def declare_checks(cluster: ResolvedCluster) -> None:
    """Declares the steps whose `delete` backs up and checks. They depend on the others, so a destroy starts there."""
    spec, launcher = cluster.spec, cluster.launcher
    if spec.backup.to and spec.rollout.backup is not False and cluster.owns_control_plane and cluster.resets_machines:
        is_known = cluster.cas.is_known and cluster.knows_endpoints and not cluster.declaration.unknown
        contents, access = backup_contents(cluster), cluster.access() if is_known else None
        await backups.declare_last(spec, contents, access, launcher, without_workers(cluster))
    await cluster.sources.declare_destroy_checks(launcher, cluster.id, without_workers(cluster))


async def declare_lock(cluster: ResolvedCluster) -> None:
    """Declares the step whose `delete` refuses a destroy. It depends on every other child, so it is deleted first."""
    if cluster.spec.is_protected:
        was = cluster.saved.children.get(name := Child.DELETION_PROTECTION.of(cluster.spec.name))
        reason = "protect it again" if was and not was.outputs.get("delete") else None
        after = [child for _, child in cluster.component.members]
        await created(cluster.launcher.delete_step(name, Verb.KEEP_CLUSTER, tasks.Progress(), after, reason).create)


def without_workers(cluster: ResolvedCluster) -> list[pulumi.Resource]:
    """Returns the children that a destroy's checks depend on. An edge to a worker would hinder a --target.

    Workers wait for the checks anyway: the engine deletes by depth, and their servers are no deeper than the control
    planes'. A WorkerPool has no control plane, so there the checks depend on every child.
    """
    workers = set(cluster.nodes.workers if cluster.owns_control_plane else ())
    return [child for name, child in cluster.component.members if workers.isdisjoint(_prefixes(name))]


def _prefixes(child: str) -> list[str]:
    """Returns the names of the nodes that this child could belong to."""
    parts = child.split("-")
    return ["-".join(parts[: count + 1]) for count in range(len(parts))]
