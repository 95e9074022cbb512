import pytest
from hypothesis import given
from hypothesis import strategies as st

from support.properties import seeded
from talostack.plan import safety
from talostack.plan.observed import KubeNode, Member
from talostack.plan.stored import CORDONED
from talostack.plan.waves import MaxUnavailable, Turn, in_turn
from talostack.spec.rollout import batch_size


def etcd(states):
    """One letter a member: H healthy, D dead, L a healthy learner, l a dead one. The first is the target."""
    members = [Member(f"id{n}", f"cp{n}", f"10.0.0.{n}", state in "Ll") for n, state in enumerate(states)]
    return members, {member.id for member, state in zip(members, states, strict=True) if state in "HL"}


def has_quorum(members, healthy):
    voters = [member for member in members if not member.learner]
    return 2 * sum(member.id in healthy for member in voters) > len(voters)


def rules(cases):
    return pytest.mark.parametrize(("given_", "reason"), cases.values(), ids=cases)


def assert_reason(answer, reason):
    assert answer is None if reason is None else reason in (answer or "")


@rules(
    {
        "one of three healthy may stop": ("HHH", None),
        "the only member may stop, or it could never be upgraded": ("H", None),
        "neither of two may stop": ("HH", "would lose quorum without cp0"),
        "a healthy one may not while another is dead": ("HHD", "cp2 is not healthy"),
        "not even one of five": ("HHHHD", "cp4 is not healthy"),
        "nor while another is joining": ("HHHL", "cp3 is still joining"),
        "the dead one may": ("DHH", None),
        "one that only seems dead may not, if quorum rests on it": ("DHD", "cp2 is not healthy"),
        "a learner may": ("LH", None),
    }
)
def test_stopping(given_, reason):
    assert_reason(safety.why_not_stop("cp0", *etcd(given_)), reason)


def test_a_node_that_is_no_member_may_stop():
    assert safety.why_not_stop("other", *etcd("HDD")) is None


@rules(
    {
        "one of three healthy may go": ("HHH", None),
        "one of two may go": ("HH", None),
        "the last may not": ("H", "the last etcd member"),
        "a learner is no successor": ("HL", "the last etcd member"),
        "a healthy one may not while another is dead": ("HHD", "cp2 is not healthy"),
        "the dead one may": ("DHH", None),
        "one of two dead of five may": ("DDHHH", None),
        "none may without quorum": ("DDH", "no quorum"),
    }
)
def test_removing(given_, reason):
    members, healthy = etcd(given_)
    assert_reason(safety.why_not_remove(members[0], members, healthy), reason)


@seeded(200)
@given(st.text("HHHDLl", min_size=2, max_size=9))
def test_quorum_outlives_every_stop_that_is_allowed(states):
    members, healthy = etcd(states)
    assert safety.why_not_stop("cp0", members, healthy) or has_quorum(members, healthy - {"id0"})


@seeded(200)
@given(st.text("HHHDLl", min_size=1, max_size=9))
def test_quorum_outlives_every_removal_that_is_allowed(states):
    members, healthy = etcd(states)
    assert safety.why_not_remove(members[0], members, healthy) or has_quorum(members[1:], healthy)


@seeded(100)
@given(st.text("HHD", min_size=2, max_size=8))
def test_a_dead_member_can_be_removed_whenever_there_is_quorum(others):
    members, healthy = etcd("D" + others)
    assert (safety.why_not_remove(members[0], members, healthy) is None) == has_quorum(members, healthy)


def kube_nodes(states):
    """R Ready, N not Ready, S silent, C cordoned by us. Capitals are control planes. The first is the target."""
    return [
        KubeNode(
            f"n{n}",
            control_plane=state.isupper(),
            ready={"N": False, "S": None}.get(state.upper(), True),
            maintenance=CORDONED if state.upper() == "C" else None,
        )
        for n, state in enumerate(states)
    ]


@rules(
    {
        "a worker may go when all serve": (("rr", 1, True), None),
        "our cordon counts": (("rc", 1, True), "n1 is out of service, and rollout.maxUnavailable is reached"),
        "the dead count": (("rsn", 2, True), "n1, n2 are out of service"),
        "a larger limit leaves room": (("rc", 2, True), None),
        "control planes ignore the limit": (("RCR", 3, True), "control planes go one at a time"),
        "each role is counted alone": (("rC", 1, True), None),
        "one that is down already may go": (("nc", 1, True), None),
        "before any CNI, not Ready is normal": (("nn", 1, False), None),
        "before any CNI, silence still counts": (("ns", 1, False), "n1 is out of service"),
        "once the user's CNI runs, not Ready counts": (("rn", 1, False), "n1 is out of service"),
    }
)
def test_taking_out(given_, reason):
    states, limit, has_cni = given_
    nodes = kube_nodes(states)
    assert_reason(safety.why_not_cordon(nodes[0], nodes, MaxUnavailable(limit), has_cni), reason)


@seeded(60)
@given(st.integers(1, 100), st.integers(0, 1000))
def test_a_share_is_rounded_down_to_at_least_one(percent, workers):
    size = batch_size(f"{percent}%", workers)
    assert size >= 1
    assert size == 1 or size * 100 <= workers * percent
    assert (size + 1) * 100 > workers * percent


def test_a_count_is_taken_as_it_is():
    assert batch_size("3", 100) == 3


@seeded(60)
@given(st.lists(st.booleans(), max_size=15), st.integers(1, 6))
def test_control_planes_go_singly_and_then_workers_in_full_batches(roles, size):
    nodes = [(str(number), role) for number, role in enumerate(roles)]
    waves = in_turn([Turn(*node) for node in nodes], MaxUnavailable(size))
    singles, batches = waves[: sum(roles)], waves[sum(roles) :]
    assert list(singles) == [(name,) for name, role in nodes if role]
    assert [name for batch in batches for name in batch] == [name for name, role in nodes if not role]
    assert all(len(batch) == size for batch in batches[:-1])
    assert all(0 < len(batch) <= size for batch in batches)
