"""What a recovery takes from the state that is there, and what it leaves of it."""

from dataclasses import replace

from talostack.backup.steps.recovery import ENDED, SET_ASIDE, Recovery
from talostack.errors import BadInput
from talostack.project import state
from talostack.project.deployed import Deployed
from talostack.project.events import STEP
from talostack.project.state import Exported, Resource, Snapshot
from talostack.sources.openstack.rules import project
from talostack.spec import bundle
from talostack.spec.documents import dig
from talostack.spec.pools import METAL, OPENSTACK, PODS
from talostack.spec.tokens import CLUSTER_TYPE, POOL_TYPE

# The steps from which `Deployed` has the cluster's id and today's CAs.
_SECRET_VERBS = ("secrets", "authority", "rotate")
_PINS = ("contract", "token", "settings", *(f"settings-{source}" for source in (OPENSTACK, METAL, PODS)))
_PROTECTION = "-kept-by-deletionProtection"


def components(saved: Snapshot | None) -> list[Deployed]:
    return Deployed.every(saved, CLUSTER_TYPE, POOL_TYPE)


def recoveries(earlier: list[Deployed], backup: Recovery | None) -> list[Recovery]:
    """One for each component that has made anything, and the backup's."""
    found = {backup.cluster: backup} if backup else {}
    for each in filter(_has_begun, earlier):
        found[each.cluster_name] = _recovery(each, found.get(each.cluster_name))
    return list(found.values())


def _has_begun(deployed: Deployed) -> bool:
    """False after an `up` that stopped before it made anything. No machine has its secrets."""
    verbs = {each.inputs["create"] for each in deployed.children if each.type == STEP}
    if "secrets" not in verbs:
        return False
    return verbs != {"secrets"} or deployed.is_half_recovered or any(each.is_real for each in deployed.children)


def _recovery(deployed: Deployed, backup: Recovery | None) -> Recovery:
    """With the newer CAs of the two."""
    outdated = _outdated_secrets(deployed)
    deployed = replace(deployed, children=[each for each in deployed.children if each not in outdated])
    born, generations = deployed.identity, deployed.generations
    if backup and backup.identity.cluster_id != born.cluster_id:
        raise BadInput(
            f"The state has another cluster {backup.cluster} than the backup's, which has the id "
            f"{backup.identity.cluster_id}. Recover into an empty stack."
        )
    pinned = {each.name.removeprefix(f"{deployed.name}-"): dig(each.outputs, "input") for each in deployed.children}
    # A WorkerPool has no bundle.
    today = replace(born, bundle=born.bundle and deployed.secrets_bundle, generations=generations, recovered=True)
    given = Recovery(deployed.cluster_name, today, pinned["contract"], pinned.get("settings") or {}, False, False)
    kinds = (bundle.TALOS, bundle.KUBERNETES)
    if backup and all(backup.identity.generations.get(kind, 1) >= generations.get(kind, 1) for kind in kinds):
        given = backup
    reached = given.identity.generations
    return replace(
        given,
        has_state=True,
        nodes=[
            each.name.removesuffix("-claim") for each in deployed.children if each.inputs.get("delete") == "release"
        ],
        unfinished=[each.pair.crt for each in deployed.rotated_cas if each.generation > reached.get(each.kind, 1)],
    )


def _secret_steps(deployed: Deployed) -> list[Resource]:
    return [step for verb in _SECRET_VERBS for step in deployed.steps(verb)]


def _outdated_secrets(deployed: Deployed) -> list[Resource]:
    """A killed recovery leaves two sets. The one that was set aside counts until the other is complete."""
    aside = [each for each in _secret_steps(deployed) if each.name.endswith(SET_ASIDE)]
    if aside and not deployed.step(ENDED):
        return [each for each in _secret_steps(deployed) if each not in aside]
    return aside


def emptied(exported: Exported, earlier: list[Deployed]) -> Exported:
    """Without all that a recovery finds or makes again.

    The secrets are set aside, and the engine drops them only once all else has succeeded. What is fixed at creation
    stays, and so does the protection.
    """
    forgotten, aside = set[str](), dict[str, str]()
    for deployed in earlier:
        has_begun = _has_begun(deployed)
        forgotten |= {each.urn for each in deployed.children if not (has_begun and _stays(deployed, each))}
        secrets = (each for each in _secret_steps(deployed) if has_begun and each not in _outdated_secrets(deployed))
        aside |= {each.urn: each.urn.removesuffix(SET_ASIDE) + SET_ASIDE for each in secrets}
    return state.without(exported, forgotten, aside)


def _stays(deployed: Deployed, child: Resource) -> bool:
    is_pin = child.name in (f"{deployed.name}-{pin}" for pin in _PINS)
    is_pin |= child.name == project.record_name(deployed.cluster_name)
    return is_pin or child.name.endswith(_PROTECTION) or _is_host_object(child)


def host_objects(earlier: list[Deployed]) -> list[str]:
    """The URNs of the pods' objects. No tag leads to them, so they stay, and are read anew."""
    return [child.urn for each in earlier for child in each.children if _is_host_object(child)]


def _is_host_object(child: Resource) -> bool:
    return child.type.startswith("kubernetes:")
