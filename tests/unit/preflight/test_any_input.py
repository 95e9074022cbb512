"""Whatever is given, the answer is a list of problems and never an exception."""

import copy

from hypothesis import given
from hypothesis import strategies as st

from support.properties import seeded
from talostack.machineconfig.patches import read_patches
from talostack.preflight import checks as preflight_checks
from talostack.spec import checks, introspection
from talostack.spec.cluster import ClusterSpec
from talostack.spec.parse import parse
from unit.declarations import FIRST_PATCH, SMALLEST, patched, run_preflight


def paths_in(kind, path=()):
    if introspection.is_model(kind):
        steps = {name: introspection.bare(field.annotation) for name, field in introspection.fields_of(kind).items()}
    elif item := introspection.item_type(kind):
        steps = {0 if kind.__origin__ is list else "prod-controlplane-1": item}
    else:
        steps = {}
    return [each for step, inner in steps.items() for each in [(*path, step), *paths_in(inner, (*path, step))]]


def put(holder, path, value):
    if not path:
        return value
    if isinstance(path[0], int):
        return [put(None, path[1:], value)]
    holder = holder if isinstance(holder, dict) else {}
    return holder | {path[0]: put(holder.get(path[0]), path[1:], value)}


KEYS = ["machine", "cluster", "kind", "apiVersion", "name", "$patch", "op", "path", "flavor", "version", ""]
TEXTS = ["delete", "v1alpha1", "v1.9.0", "0.0.0.0/0", "::/0", "10.0.0.0/31", "http://[", "a: [", "* * * * *", "none"]
SCALARS = st.none() | st.booleans() | st.integers() | st.floats() | st.text(max_size=8) | st.sampled_from(TEXTS)
VALUES = st.recursive(
    SCALARS,
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.sampled_from(KEYS), inner, max_size=3),
    max_leaves=5,
)
PATHS = st.sampled_from(paths_in(ClusterSpec))
MARKS = st.lists(PATHS | PATHS.map(lambda path: (*path, "deeper", 1)), max_size=2)


@seeded(250)
@given(st.lists(st.tuples(PATHS, VALUES), max_size=4), MARKS, MARKS)
def test_any_declaration_yields_a_spec_and_problems(changes, unknown, secret):
    inputs = SMALLEST
    for path, value in [*changes, *((path, None) for path in unknown)]:
        inputs = put(inputs, path, value)
    before = copy.deepcopy(inputs)
    declaration = parse(inputs, "prod", unknown, secret)
    found = checks.check(declaration) + read_patches(declaration.spec)[1]
    assert all(problem.path and problem.cause and problem.fix for problem in found)
    assert all(isinstance(text, str) for text in preflight_checks.secret_values(declaration))
    assert repr(inputs) == repr(before)


PLACES = ["machine", "machine.kubelet", "machine.nodeLabels", "machine.network.interfaces", "machine.certSANs"]
PLACES += ["machine.features", "cluster.apiServer.certSANs", "cluster.proxy", "cluster.network.cni", "kind", "version"]
ODD_PATCHES = st.builds(
    lambda place, value: put(None, tuple(place.split(".")), value),
    st.sampled_from(PLACES),
    VALUES | st.sampled_from([{"$patch": "delete"}, [{"$patch": "delete"}], [None], [{}]]),
)


@seeded(12)
@given(ODD_PATCHES)
def test_any_patch_is_either_rendered_or_blamed(patch):
    result = run_preflight(patched(patch))
    assert {problem.path for problem in result.problems} <= {FIRST_PATCH}
    assert result.configs or result.problems


def test_a_patch_too_deep_to_walk_is_refused():
    patch = {}
    for _ in range(5000):
        patch = {"a": patch}
    [problem] = run_preflight(patched(patch)).problems
    assert "nests" in problem.cause
