"""Which states may change a cluster."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from talostack.plan import serial
from talostack.plan.serial import Serial, StateIsOlder


def after(tokens, start=None):
    state = start or Serial()
    for token in tokens:
        state = state.raised(token)
    return state


def passes(state, last_writer):
    try:
        serial.require_current(state, Serial.parse(last_writer.annotation))
    except StateIsOlder:
        return False
    return True


def tokens(prefix, count):
    return [f"{prefix}{n}" for n in range(count)]


@given(st.integers(0, 80), st.integers(0, 80))
def test_a_state_that_is_ahead_passes_as_after_a_kill_or_a_restore(shared, ahead):
    cluster = after(tokens("s", shared))
    assert passes(after(tokens("a", ahead), cluster), cluster)


@given(st.integers(0, 80), st.integers(0, serial.REMEMBERED), st.integers(1, 80))
def test_a_copy_is_refused_once_another_has_changed_the_cluster_even_if_its_number_is_higher(shared, own, others):
    fork = after(tokens("s", shared))
    assert not passes(after(tokens("a", own), fork), after(tokens("b", others), fork))


@pytest.mark.parametrize("text", [None, "", "7", "-a", "x-a", "²-a", "9" * 5000 + "-a"])
def test_an_annotation_that_is_not_ours_counts_as_none(text):
    assert Serial.parse(text) == Serial()


def test_the_refusal_has_a_way_out():
    with pytest.raises(StateIsOlder, match=rf"^{serial.OLDER}.*No node was changed.*`talostack recover`"):
        serial.require_current(Serial(), after("a"))


def test_a_recovery_takes_the_clusters_serial_now_or_at_first_sight():
    cluster = after("abc")
    seen = Serial.parse(cluster.annotation)
    assert passes(serial.following(after("x"), seen, "", is_recovery=True), cluster)
    blind = serial.following(after("x"), None, "", is_recovery=True)
    assert passes(blind, cluster)
    sighted = serial.following(blind, seen, "", is_recovery=False)
    assert passes(sighted, cluster)
    assert not passes(sighted, after("d", cluster))


def test_only_inputs_that_no_plan_names_count_as_a_change_of_the_cloud():
    inputs = {"openstack": {"allow": {"talos": ["192.0.2.0/24"]}}, "workers": {"a": {"count": 1}, "b": None}}
    digest = serial.cloud_digest(inputs)
    assert serial.cloud_digest(inputs | {"timeouts": {"safe": "1s"}, "workers": {"a": {"count": 2}}}) == digest
    assert serial.cloud_digest(inputs | {"openstack": {"allow": {"talos": ["192.0.2.0/25"]}}}) != digest
    assert serial.cloud_digest(inputs | {"workers": {"a": {"dataVolumes": {"db": {"sizeGb": 1}}}}}) != digest
