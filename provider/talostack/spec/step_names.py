"""A node's step has the node's bare name in the state, where no other step of the component may have it too."""

import re
from collections.abc import Iterator, Sequence

from talostack.spec.bundle import AGGREGATOR, KUBERNETES, SECRETS_KEY, SERVICE_ACCOUNT, TALOS
from talostack.spec.children import Child
from talostack.spec.nodes import Node
from talostack.spec.parse import NAME, Declaration
from talostack.spec.problems import Problem
from talostack.spec.sources.openstack import OPENSTACK

CA_SUFFIXES = {TALOS: "talos-ca", KUBERNETES: "kubernetes-ca"}
KEY_SUFFIXES = {SECRETS_KEY: "secrets-key", SERVICE_ACCOUNT: "service-account-key", AGGREGATOR: "aggregator-ca"}


def other_steps(declaration: Declaration, nodes: Sequence[Node]) -> dict[str, bool]:
    """Those that are not a node's own, and whether this declaration has each. The rest may come with a later one."""
    spec, resource = declaration.spec, declaration.resource_name
    is_cluster, generations = not spec.join_token, spec.certificates.generations
    key_generations = spec.certificates.key_generations
    by_name = dict.fromkeys((Child.PREPARE, Child.KUBERNETES, Child.PRUNE_WORKERS, Child.OUTCOME), True) | {
        Child.DESTROY_CHECK: bool(spec.pools_of(OPENSTACK))
    }
    if is_cluster:
        by_name |= dict.fromkeys((Child.PRUNE_CONTROL_PLANES, Child.KUBECONFIG, Child.LEASE_CHECK), True) | {
            Child.BOOTSTRAP: not spec.adoption,
            Child.ADOPTION: bool(spec.adoption),
            Child.ROTATE: max(generations.values()) > 1,
            Child.ROTATE_KEYS: max(key_generations.values()) > 1,
            Child.LAST_BACKUP: bool(spec.backup.to) and spec.rollout.backup is not False,
            Child.DELETION_PROTECTION: spec.is_protected,
        }
    steps = {child.of(spec.name): is_declared for child, is_declared in by_name.items()}
    steps |= {Child.SECRETS.of(resource): True, Child.RECOVERED.of(resource): False}
    steps |= {Child.CLAIM.of(node.name): True for node in nodes if node.machine}
    stems = {f"{resource}-{word}": generations[kind] for kind, word in CA_SUFFIXES.items()}
    stems |= {f"{spec.name}-{word}": key_generations[kind] for kind, word in KEY_SUFFIXES.items()}
    for stem, generation in stems.items() if is_cluster else ():
        later = re.compile(rf"{re.escape(stem)}-([2-9]|[1-9]\d+)")
        steps |= {found[0]: int(found[1]) <= generation for n in nodes if (found := later.fullmatch(n.name))}
    return steps


def clashes(declaration: Declaration, nodes: Sequence[Node], *, later: bool = False) -> Iterator[Problem]:
    """With the steps of today, or with those that may come `later`. One problem for each pool or machine."""
    steps = other_steps(declaration, nodes)
    taken = {node.path: node for node in nodes if steps.get(node.name) is (not later)}
    for path, node in taken.items():
        cause = f"{node.name} is also the name of a step that Talostack {'may need later' if later else 'needs'}"
        yield Problem(path, cause, f"Rename the {'machine' if node.machine else 'pool'}", (NAME,))
