"""What an add-on finds in its place."""

import base64

import pytest

from talostack.addons.gitops import rules
from talostack.addons.gitops import rules as gitops_rules
from talostack.addons.gitops.inputs import ArgoCdSpec
from talostack.addons.gitops.rules import IN_CLUSTER, Entry, Target
from talostack.addons.inputs import parse_addon
from talostack.addons.openstack import rules as openstack_rules
from talostack.addons.openstack.inputs import CinderCsiSpec
from talostack.addons.rules import HOLDER, name_conflicts, opaque_secret, path_of
from unit.addons.test_rules import CLUSTER, REPOSITORY, entries

LOCAL, REMOTE = (Target("prod", server, "ca", "token") for server in (IN_CLUSTER, "https://203.0.113.5:6443"))


def theirs(manifest):
    return manifest | {"metadata": manifest["metadata"] | {"labels": {}}}


def cluster_secret(secret, name, server, holder="me", **labels):
    metadata = {"labels": {gitops_rules.SECRET_TYPE: "cluster", **labels}, "annotations": {HOLDER: holder}}
    made = opaque_secret(secret, "argocd", {"name": name, "server": server}, **metadata)
    return made if holder else theirs(made)


def storage_class(**given):
    return openstack_rules.storage_class(parse_addon(CinderCsiSpec, CLUSTER | given))


def test_only_an_object_that_talostack_did_not_make_is_refused():
    wanted = rules.service_account("ci")
    assert [list(name_conflicts(("serviceAccount",), wanted, live)) for live in (None, wanted)] == [[], []]
    [problem] = name_conflicts(("serviceAccount",), wanted, theirs(wanted))
    assert str(problem).startswith("serviceAccount: the ServiceAccount kube-system/ci exists")


def test_each_kind_is_looked_for_where_the_api_has_it():
    assert [path_of(each) for each in (storage_class(), rules.token_request("ci"))] == [
        "/apis/storage.k8s.io/v1/storageclasses/cinder",
        "/api/v1/namespaces/kube-system/secrets/ci-token",
    ]


def test_a_new_class_does_not_take_the_default_from_the_users():
    ours, own = storage_class(), theirs(storage_class(storageClass="ceph"))
    [problem] = openstack_rules.other_default_classes(ours, [own])
    assert str(problem).startswith("defaultClass: the storage class ceph is the cluster's default")
    assert list(openstack_rules.other_default_classes(storage_class(defaultClass=False), [own])) == []
    assert list(openstack_rules.other_default_classes(ours, [own, ours])) == []


def test_argo_cds_own_cluster_keeps_its_name_also_for_the_app_of_apps():
    spec = parse_addon(ArgoCdSpec, CLUSTER | REPOSITORY | {"apps": {"path": "prod", "helm": True}})
    made = gitops_rules.argo_cd(spec, LOCAL, rules.argo_entry(LOCAL, []))
    given = made["apps"]["spec"]["source"]["helm"]["valuesObject"]["cluster"]
    assert (entries(made["cluster"])["name"], given["name"], given["project"]) == ("in-cluster", "in-cluster", "prod")
    assert rules.argo_entry(LOCAL, [cluster_secret("cluster-old", "old", IN_CLUSTER)]) == Entry("cluster-old", "old")
    assert rules.argo_entry(REMOTE, [cluster_secret("cluster-old", "old", REMOTE.server)]).name == "prod"


@pytest.mark.parametrize(
    ("target", "given", "present", "stays"),
    [
        (LOCAL, {}, [], False),
        (LOCAL, {}, [cluster_secret("cluster-prod", "in-cluster", IN_CLUSTER)], False),
        (LOCAL, {"labels": {"tier": "gold"}}, [], True),
        (LOCAL, {}, [cluster_secret("cluster-prod", "in-cluster", IN_CLUSTER, tier="by-hand")], True),
        (LOCAL, {}, [cluster_secret("cluster-prod", "prod", IN_CLUSTER)], True),
        (REMOTE, {"labels": {"tier": "gold"}}, [], False),
    ],
)
def test_the_secret_outlives_the_add_on_only_where_workloads_would_go_with_it(target, given, present, stays):
    entry = rules.argo_entry(target, present)
    assert gitops_rules.outlives_addon(parse_addon(ArgoCdSpec, CLUSTER | given), target, entry) is stays


@pytest.mark.parametrize(
    ("name", "server", "words"),
    [("mine", REMOTE.server, "has this cluster already"), ("prod", "https://a.example", "another cluster named")],
)
def test_a_new_entry_displaces_none_of_the_users_and_an_old_one_goes_on(name, server, words):
    entry, own = Entry.of(REMOTE), cluster_secret("mine", name, server, holder=None)
    [problem] = rules.other_entries(REMOTE, entry, "me", [own])
    assert words in problem.cause
    renamed = cluster_secret("cluster-before", "before", REMOTE.server)
    assert list(rules.other_entries(REMOTE, entry, "me", [own, renamed])) == []


def test_under_the_brake_the_credential_in_use_is_not_deleted():
    secret = {"data": {"cloud.conf": base64.b64encode(b'application-credential-id = "made"').decode()}}
    assert list(openstack_rules.held_credential_problems(secret, "made")) == []
    assert [problem.path for problem in openstack_rules.held_credential_problems(secret, "given")] == [("credential",)]
