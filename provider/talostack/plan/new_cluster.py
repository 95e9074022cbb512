"""The checks that apply only before a cluster has machines. A running cluster must still be able to update."""

from talostack.spec import step_names
from talostack.spec.addresses import ipv6_problems
from talostack.spec.nodes import declared_nodes
from talostack.spec.parse import Declaration
from talostack.spec.pools import SOURCES
from talostack.spec.problems import Problem


def problems_of_a_new_cluster(declaration: Declaration) -> list[Problem]:
    """Returns no problems for an adopted cluster or a WorkerPool, whose cluster is running already."""
    spec = declaration.spec
    if spec.adoption or spec.join_token:
        return []
    of_sources = (problem for each in SOURCES.values() for problem in each.check_new_cluster(spec))
    clashes = step_names.clashes(declaration, declared_nodes(spec), later=True)
    return [*ipv6_problems(spec.kubernetes.ranges), *of_sources, *clashes]
