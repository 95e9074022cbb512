"""What `talostack destroy` removes from the cloud besides the state's resources, and what it leaves there."""

from collections.abc import Iterator
from dataclasses import replace

from talostack.errors import BadInput, TalostackError
from talostack.project.deployed import Deployed
from talostack.project.events import Change
from talostack.project.folder import Project
from talostack.project.reporter import StackResult
from talostack.project.stacks import Run
from talostack.sources.commands import Teardown
from talostack.sources.openstack import stored
from talostack.sources.openstack.commands.sweep import CloudInventory, recorded
from talostack.sources.openstack.rules import foreign, untracked
from talostack.sources.openstack.rules.ownership import CloudResource, Kind
from talostack.sources.openstack.steps import destroy_check, removal
from talostack.spec.documents import dig


def plan(project: Project, run: Run, deployed: Deployed, result: StackResult, load_balancers: bool) -> Teardown:
    # A user who names the servers that the state lacks has been told that the state is old.
    teardown = Teardown(_staying(deployed), accepts_old_state=bool(project.engine.environment.get(untracked.CONSENT)))
    if not (inventory := CloudInventory.of(project, deployed)):
        return teardown
    first = _outside_the_state(project, inventory, deployed, load_balancers)
    last = foreign.balancer_groups(inventory.own)
    result.deletions += [f"delete {each}" for each in (*first, *last)]
    result.changes += [Change("delete", each.kind, each.key, deletes=True) for each in (*first, *last)]
    kept = [] if load_balancers else foreign.foreign_resources(inventory.own).balancers

    def before() -> None:
        if first:
            # Another run may have saved one of them since the plan.
            run.require_nothing_new(project.stack, deployed.snapshot)
        removal.remove_before_destroy(inventory.api, inventory.own, first, project.log)
        _remove_unsteady_servers(project, run, inventory, deployed)

    return replace(
        teardown,
        staying=[*teardown.staying, *(f"{each}, which Kubernetes created" for each in kept)],
        deletes_first=bool(first),
        variables={destroy_check.SKIP: "1"},
        before=before,
        after=lambda: removal.remove(inventory.api, last, project.log),
    )


def _outside_the_state(
    project: Project, inventory: CloudInventory, deployed: Deployed, load_balancers: bool
) -> list[CloudResource]:
    """Returns what has to be removed before the engine's destroy. Raises if more than that is in its way."""
    own, saved, environment = inventory.own, recorded(project, deployed.snapshot), project.engine.environment
    declarations = (deployed.declaration, project.require_files("Use `pulumi destroy`").inputs)
    supplied = {str(dig(each, "openstack", key, "floatingIp")) for each in declarations for key in ("api", "ingress")}
    to_remove, consent = untracked.to_destroy(own, saved, supplied), environment.get(untracked.CONSENT, "")
    if refusal := untracked.destroy_refusal(own, saved, to_remove, consent, takes_killed_runs=True):
        raise BadInput(refusal)
    if load_balancers:
        inventory.require_balancers()
    found = foreign.foreign_resources(own)
    refusal = found.refusal(None if load_balancers else "give --load-balancers")
    refusal = refusal or untracked.foreign_routers_refusal(own, saved)
    if refusal and not environment.get(destroy_check.SKIP):
        raise TalostackError(refusal)
    return [*found.balancers, *to_remove] if load_balancers else [*to_remove]


def _remove_unsteady_servers(project: Project, run: Run, inventory: CloudInventory, deployed: Deployed) -> None:
    """Removes the servers that neither run nor are stopped. The provider fails to read them, or to wait for them."""
    ids = {each.id for each in deployed.snapshot.resources if Kind.of(each.type) is Kind.SERVER and not each.retained}
    listed = inventory.api.servers([stored.id_tag(inventory.own.cluster_id)])
    unsteady = (each for each in listed if each.id in ids and not each.is_steady)
    if servers := [CloudResource(Kind.SERVER, each.name, {"id": each.id}) for each in unsteady]:
        project.require_unlocked(deployed)
        run.require_nothing_new(project.stack, deployed.snapshot)
        removal.remove(inventory.api, servers, project.log)


def _staying(deployed: Deployed) -> list[str]:
    images = ["the project's boot images"] if deployed.cloud_provider else []
    return [*images, *dict.fromkeys(_supplied(deployed))]


def _supplied(deployed: Deployed) -> Iterator[str]:
    inputs = deployed.declaration
    for key, kind in (("name", "network"), ("subnet", "subnet"), ("router", "router")):
        if name := dig(inputs, "openstack", "network", key):
            yield f"your {kind} {name}"
    for pool in (inputs.get("controlPlane"), *(inputs.get("workers") or {}).values()):
        yield from (f"your network {each['network']}" for each in (dig(pool, "extraNetworks") or {}).values() if each)
    for purpose in ("api", "ingress"):
        if (address := str(dig(inputs, "openstack", purpose, "floatingIp") or "new")).lower() not in ("new", "none"):
            yield f"your floating IP {address}"
