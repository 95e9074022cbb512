import pytest
from hypothesis import given
from hypothesis import strategies as st

from support.model_cluster import minor
from support.properties import seeded
from talostack.plan.version_plan import UpgradeStep, find_path
from talostack.spec.problems import Invalid
from talostack.spec.versions import supports

talos_versions = st.builds("v1.{}.{}".format, st.integers(9, 14), st.integers(0, 1))
kubernetes_versions = [f"1.{number}.{patch}" for number in range(27, 38) for patch in (0, 1)]


@st.composite
def journeys(draw):
    """The start is supported. The end need not be."""
    start, end = sorted(draw(st.lists(st.sampled_from(kubernetes_versions), min_size=2, max_size=2)))
    fitting = st.sampled_from([f"v1.{n}.0" for n in range(9, 15) if supports(f"v1.{n}.0", start)])
    reachable = st.sampled_from([f"v1.{n}.1" for n in range(9, 15) if supports(f"v1.{n}.1", end)])
    pairs = draw(st.lists(st.tuples(fitting, reachable | reachable | talos_versions), min_size=1, max_size=2))
    return dict(enumerate(now for now, _ in pairs)), dict(enumerate(goal for _, goal in pairs)), start, end


def search_finds_a_way(running, wanted, start, end):
    """Tries every move of one minor: any node's Talos up or down, or Kubernetes up."""
    reached, queue = set(), [(*map(minor, running.values()), minor(start))]
    while queue:
        *talos, kubernetes = state = queue.pop()
        if state not in reached and all(supports(f"v1.{each}", f"1.{kubernetes}") for each in talos):
            reached.add(state)
            queue.append((*talos, kubernetes + 1))
            for index in range(len(talos)):
                queue += [(*state[:index], state[index] + step, *state[index + 1 :]) for step in (-1, 1)]
    return (*map(minor, wanted.values()), minor(end)) in reached


@seeded(200)
@given(journeys())
def test_a_path_is_found_whenever_there_is_one_and_every_stop_is_supported(journey):
    running, wanted, kubernetes, end = journey
    if not search_finds_a_way(*journey):
        with pytest.raises(Invalid, match="no supported path"):
            find_path(*journey)
        return
    talos = dict(running)
    for step in find_path(*journey):
        assert bool(step.talos) != bool(step.kubernetes)
        assert all(abs(minor(version) - minor(talos[name])) <= 1 for name, version in step.talos.items())
        assert minor(step.kubernetes or kubernetes) - minor(kubernetes) in (0, 1)
        talos, kubernetes = talos | step.talos, step.kubernetes or kubernetes
        assert all(supports(version, kubernetes) for version in talos.values())
    assert (talos, kubernetes) == (wanted, end)


def test_talos_goes_first():
    path = find_path({"a": "v1.11.6"}, {"a": "v1.12.6"}, "1.33.4", "1.34.3")
    assert path == [UpgradeStep(talos={"a": "v1.12.6"}), UpgradeStep(kubernetes="1.34.3")]


def test_kubernetes_goes_first_when_the_next_talos_needs_it():
    path = find_path({"a": "v1.11.6"}, {"a": "v1.12.6"}, "1.29.7", "1.30.5")
    assert path == [UpgradeStep(kubernetes="1.30.5"), UpgradeStep(talos={"a": "v1.12.6"})]


def test_the_furthest_behind_go_first():
    path = find_path({"a": "v1.11.6", "b": "v1.10.9"}, {"a": "v1.12.6", "b": "v1.12.6"}, "1.33.4", "1.33.4")
    assert [set(step.talos) for step in path] == [{"b"}, {"a", "b"}]


def test_a_kubernetes_patch_can_be_undone_but_not_a_minor():
    assert find_path({}, {}, "1.34.3", "1.34.1") == [UpgradeStep(kubernetes="1.34.1")]
    with pytest.raises(Invalid, match="a minor version cannot be undone"):
        find_path({}, {}, "1.34.3", "1.33.4")


@pytest.mark.parametrize("running", ["v1.8.4", "v1.15.0"])
def test_a_talos_beyond_our_table_is_refused_in_words(running):
    with pytest.raises(Invalid, match=f"no supported path leads from {running}"):
        find_path({"a": running}, {"a": "v1.12.6"}, "1.31.4", "1.31.4")
