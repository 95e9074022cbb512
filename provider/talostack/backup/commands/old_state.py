"""Decides what a recovery reads from the existing state, and what it keeps of it."""

from dataclasses import replace

from talostack.backup.steps.recovery import Recovery
from talostack.errors import BadInput
from talostack.project import state
from talostack.project.deployed import Deployed
from talostack.project.events import STEP
from talostack.project.state import Exported, Resource, Snapshot
from talostack.spec import bundle
from talostack.spec.children import Child, Verb
from talostack.spec.documents import dig
from talostack.spec.pools import SOURCES
from talostack.spec.tokens import CLUSTER_TYPE, POOL_TYPE

# The steps from which `Deployed` has the cluster's id and its current CAs.
_SECRET_VERBS = (Verb.SECRETS, Verb.NEW_CA, Verb.ROTATE)
_FIXED_AT_CREATION = (
    Child.CONTRACT,
    Child.TOKEN,
    Child.SETTINGS,
    *(f"{Child.SETTINGS}-{source}" for source in SOURCES),
)


def components(saved: Snapshot | None) -> list[Deployed]:
    return Deployed.every(saved, CLUSTER_TYPE, POOL_TYPE)


def recoveries(earlier: list[Deployed], backup: Recovery | None) -> list[Recovery]:
    """Returns a recovery for each component that has created anything, and one for the backup's cluster."""
    found = {backup.cluster: backup} if backup else {}
    for each in filter(_has_begun, earlier):
        found[each.cluster_name] = _recovery(each, found.get(each.cluster_name))
    return list(found.values())


def _has_begun(deployed: Deployed) -> bool:
    """Returns False if the first `up` stopped before it created anything, so that no machine has the secrets."""
    verbs = {each.inputs["create"] for each in deployed.children if each.type == STEP}
    if Verb.SECRETS not in verbs:
        return False
    return verbs != {Verb.SECRETS} or deployed.is_half_recovered or any(each.is_real for each in deployed.children)


def _recovery(deployed: Deployed, backup: Recovery | None) -> Recovery:
    """Returns the component's recovery, with the CAs of the state or of the backup, whichever are newer."""
    outdated = _outdated_secrets(deployed)
    deployed = replace(deployed, children=[each for each in deployed.children if each not in outdated])
    identity, generations = deployed.identity, deployed.generations
    if backup and backup.identity.cluster_id != identity.cluster_id:
        raise BadInput(
            f"The state has another cluster {backup.cluster} than the backup's, which has the id "
            f"{backup.identity.cluster_id}. Recover into an empty stack."
        )
    fixed = {each.name.removeprefix(f"{deployed.name}-"): dig(each.outputs, "input") for each in deployed.children}
    # A WorkerPool has no bundle.
    current = replace(
        identity, bundle=identity.bundle and deployed.secrets_bundle, generations=generations, recovered=True
    )
    given = Recovery(
        deployed.cluster_name, current, fixed[Child.CONTRACT], fixed.get(Child.SETTINGS) or {}, False, False
    )
    kinds = (bundle.TALOS, bundle.KUBERNETES)
    if backup and all(backup.identity.generations.get(kind, 1) >= generations.get(kind, 1) for kind in kinds):
        given = backup
    reached = given.identity.generations
    return replace(
        given,
        has_state=True,
        nodes=[
            Child.CLAIM.owner(each.name) or ""
            for each in deployed.children
            if each.inputs.get("delete") == Verb.RELEASE
        ],
        unfinished=[each.pair.crt for each in deployed.rotated_cas if each.generation > reached.get(each.kind, 1)],
    )


def _secret_steps(deployed: Deployed) -> list[Resource]:
    return [step for verb in _SECRET_VERBS for step in deployed.steps(verb)]


def _outdated_secrets(deployed: Deployed) -> list[Resource]:
    """Returns the secret steps to ignore. A killed recovery leaves two sets, and the old one counts until the end."""
    aside = [each for each in _secret_steps(deployed) if Child.BEFORE_RECOVERY.owner(each.name)]
    if aside and not deployed.step(Verb.END_RECOVERY):
        return [each for each in _secret_steps(deployed) if each not in aside]
    return aside


def emptied(exported: Exported, earlier: list[Deployed]) -> Exported:
    """Returns the state without the children that a recovery finds or creates again.

    The secrets are renamed, and the engine drops them only once all else has succeeded. The settings that are fixed at
    creation stay, and so does the protection.
    """
    forgotten, aside = set[str](), dict[str, str]()
    for deployed in earlier:
        has_begun = _has_begun(deployed)
        forgotten |= {each.urn for each in deployed.children if not (has_begun and _stays(deployed, each))}
        secrets = (each for each in _secret_steps(deployed) if has_begun and each not in _outdated_secrets(deployed))
        aside |= {
            each.urn: Child.BEFORE_RECOVERY.of(Child.BEFORE_RECOVERY.owner(each.urn) or each.urn) for each in secrets
        }
    return state.without(exported, forgotten, aside)


def _stays(deployed: Deployed, child: Resource) -> bool:
    is_fixed = child.name in (f"{deployed.name}-{suffix}" for suffix in _FIXED_AT_CREATION)
    is_fixed |= child.name == Child.CLOUD_PROJECT.of(deployed.cluster_name)
    return is_fixed or bool(Child.PROTECT.owner(child.name)) or _is_host_object(child)


def host_objects(earlier: list[Deployed]) -> list[str]:
    """Returns the URNs of the pods' objects. They have no tags to find them by, so they stay and are refreshed."""
    return [child.urn for each in earlier for child in each.children if _is_host_object(child)]


def _is_host_object(child: Resource) -> bool:
    return child.type.startswith("kubernetes:")
