from dataclasses import replace

import pytest

from support.model_cluster import KUBERNETES, host, look, wanted
from talostack.plan import binding, wording
from talostack.plan.planner import DesiredCluster, decide
from talostack.plan.role_bindings import DesiredGrants, Grant, Rbac, declared, groups_by_binding
from unit.declarations import declare

ADMINS, READERS, WRITERS = Grant("oidc:a", "admin"), Grant("oidc:b", "view"), Grant("oidc:b", "edit", "dev")


def goal(desired, secret=False):
    grants = None if desired is None else DesiredGrants(frozenset(desired), secret)
    return DesiredCluster([wanted("cp0")], KUBERNETES, grants=grants)


def planned(desired, has, held=None, secret=False):
    rbac = None if has is None else Rbac(frozenset(has), frozenset({"admin", "view", "edit"}), frozenset({"dev"}))
    live = replace(look({"cp0": host()}), rbac=rbac)
    return decide(goal(desired, secret), live, held), live


def test_each_namespace_is_a_grant_and_each_group_gets_the_prefix():
    bindings = [
        {"group": "a", "role": "admin", "namespaces": "*"},
        {"group": "b", "role": "edit", "namespaces": ["dev", "test"]},
    ]
    oidc = {"issuerUrl": "https://a.example", "clientId": "a", "bindings": bindings}
    found = declared(declare({"kubernetes": {"oidc": oidc}}).spec.kubernetes.oidc)
    assert found == {ADMINS, WRITERS, replace(WRITERS, namespace="test")}


@pytest.mark.parametrize("held", [None, "the brake is on"])
def test_the_plan_shows_what_is_revoked_and_granted_even_under_a_hold(held):
    plan, live = planned({READERS, WRITERS}, {ADMINS, READERS}, held)
    assert plan.has_work
    assert list(wording.plan_lines(plan, live)) == [
        "Revoke the role admin in the whole cluster from the group oidc:a",
        "Grant the role edit in the namespace dev to the group oidc:b",
    ]


@pytest.mark.parametrize(("desired", "has"), [({ADMINS}, {ADMINS}), ((), None), (None, {ADMINS})])
def test_there_is_no_work_if_they_match_or_are_not_known(desired, has):
    assert not planned(desired, has)[0].has_work


def test_a_grant_waits_for_its_role_and_its_namespace():
    plan, live = planned({replace(ADMINS, role="admn"), replace(WRITERS, namespace="test")}, ())
    assert not plan.has_work
    assert [line.partition(": waits, as ")[2] for line in wording.waiting(plan, live, KUBERNETES)] == [
        "that ClusterRole does not exist",
        "that namespace does not exist",
    ]


def test_a_lock_stops_all_of_it_and_shows_what_would_follow():
    plan, live = planned({WRITERS}, {ADMINS})
    held = replace(plan, grants=plan.grants.held("it is locked"))
    assert not held.has_work
    assert wording.waiting(held, live, KUBERNETES) == [
        "Revoke the role admin in the whole cluster from the group oidc:a: waits, as it is locked",
        "Grant the role edit in the namespace dev to the group oidc:b: waits, as it is locked",
    ]


def test_an_update_changes_only_the_roles_that_its_preview_showed_or_did_not_know():
    def shown(desired):
        plan, live = planned(desired, {ADMINS})
        return binding.shown(goal(desired), plan, live, knows_inputs=desired is not None)

    def beyond(before):
        return binding.beyond(before, goal({WRITERS}), *planned({WRITERS}, {ADMINS}))

    assert beyond(shown({WRITERS, READERS})) == beyond(shown(None)) == []
    assert beyond(shown(())) == ["Grant the role edit in the namespace dev to the group oidc:b"]
    assert len(beyond(shown({ADMINS}))) == len(beyond(binding.Shown())) == 2
    assert "oidc:" not in str(shown({WRITERS}))


def test_secret_bindings_are_not_shown():
    plan, live = planned({WRITERS, replace(READERS, role="absent")}, {ADMINS}, secret=True)
    lines = [*wording.plan_lines(plan, live), *wording.waiting(plan, live, KUBERNETES)]
    assert len(lines) == 3
    assert not any(word in line for line in lines for word in ("oidc:", "edit", "dev", "absent"))


def test_a_binding_keeps_its_other_groups_and_goes_with_its_last():
    other = replace(READERS, group="oidc:c")
    plan, live = planned({READERS, other}, {ADMINS, READERS})
    found = groups_by_binding(plan.grants, live.rbac.grants)
    assert list(found.items()) == [(("admin", ""), []), (("view", ""), ["oidc:b", "oidc:c"])]
