"""sweep: a cluster's cloud resources that its state lacks. A killed run made them, or Kubernetes did."""

from dataclasses import dataclass

from talostack.clients.inventory import Inventory
from talostack.config import tags
from talostack.driver import cloud, identity, leasing, removal
from talostack.driver.deployed import Deployed
from talostack.driver.failures import BadInput
from talostack.driver.parts import Run
from talostack.driver.snapshot import Snapshot
from talostack.driver.workplace import Workplace
from talostack.errors import TalostackError
from talostack.policy.belongings import Belongings, Kind, Thing, key_of
from talostack.policy.tenants import balancer_groups, tenants
from talostack.steps import recovery
from talostack.steps.probe import patient_probe
from talostack.steps.waiting import Say


@dataclass(frozen=True, repr=False)
class Estate:
    """What the cloud has of one cluster."""

    api: Inventory
    own: Belongings

    @classmethod
    def of(cls, place: Workplace, deployed: Deployed) -> "Estate | None":
        """None if it has nothing on OpenStack."""
        if deployed.is_half_recovered:
            raise BadInput(recovery.UNFINISHED)
        saved = deployed.snapshot
        if not (deployed.step("secrets") and any(Kind.of(each.type) for each in (*deployed.children, *saved.pending))):
            return None
        login, name = cloud.sign_in(place), deployed.cluster_name
        identity.require_same_project(place, saved, login)
        stack, project = deployed.component.urn.removeprefix("urn:pulumi:").split("::")[:2]
        marks = tags.place_tags(name, project, stack)
        return cls(login.client, Belongings(login.client.listing(), name, deployed.identity.cluster_id, marks))

    def lost(self, saved: Snapshot) -> list[Thing]:
        kinds = ((Kind.of(each.type), each) for each in saved.pending)
        pending = {(kind, key_of(kind, each.name, each.inputs)) for kind, each in kinds if kind}
        return self.own.lost({each.id for each in saved.resources if each.id}, pending)


def sweep(place: Workplace, run: Run, say: Say, *, load_balancers: bool) -> list[Thing]:
    """Returns what it removed, or would."""
    deployed = place.find()
    if not (deployed and (estate := Estate.of(place, deployed))):
        return []
    with run.audience.waiting("Listing the cloud"):
        lost = estate.lost(deployed.snapshot)
    if lost:
        # What a run made while the cloud was listed is in the state once that run has ended.
        place.engine.require_unlocked(place.stack, deployed.component.urn)
        saved = {each.id for each in place.deployed().snapshot.resources}
        lost = _without_nodes([each for each in lost if each.id not in saved], deployed, say)
    doomed = [*tenants(estate.own).balancers, *balancer_groups(estate.own), *lost] if load_balancers else lost
    if doomed and not run.dry_run:
        run.audience.confirm([f"delete {each}" for each in doomed])
        with leasing.held(deployed, say):
            removal.remove(estate.api, doomed, say)
    return doomed


def _without_nodes(lost: list[Thing], deployed: Deployed, say: Say) -> list[Thing]:
    """A server may have joined, and only an update takes a node out safely."""
    children = {each.name for each in deployed.children}
    servers = [each for each in lost if each.kind is Kind.SERVER]
    # One that has lost its port is of no use to an update.
    whole = (each for each in servers if each.data.get("addresses") != {} or each.data["status"] != "ACTIVE")
    declared = [each for each in whole if f"{each.key}-port" in children]
    for server in declared:
        say(f"The {server} is left to the next update, which keeps it if it may have served.")
    if strays := {each.key for each in servers if each not in declared}:
        try:
            strays &= patient_probe(deployed.session(), deployed.addresses).names
        except TalostackError as error:
            say(f"warning: the cluster does not answer ({error})")
    if strays:
        raise TalostackError(
            f"The state knows nothing of {', '.join(sorted(strays))}, which may be serving, so it may be an old copy. "
            "Nothing is removed. Use the latest state, or bring this one up to date with `talostack recover`."
        )
    return [each for each in lost if each not in declared]
