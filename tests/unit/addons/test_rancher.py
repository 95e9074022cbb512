"""The Rancher steps, against the mock."""

import threading
from dataclasses import replace
from datetime import UTC, datetime, timedelta
from types import SimpleNamespace

import pytest

from support import rancher as mocks
from talostack import codec
from talostack.addons.rancher import steps as rancher_steps
from talostack.addons.rancher import stored
from talostack.addons.rancher.client import Rancher
from talostack.addons.rancher.stored import OWNER_LABEL, Entry
from talostack.errors import TalostackError

GROUP = "openldap_group://cn=developers,dc=example"
RANCHERS_OWN = [("cluster-owner", "u-robot"), ("cluster-owner", "u-system")]


@pytest.fixture
def mock(tmp_path):
    prepared = mocks.Mock(tmp_path).prepare()
    with prepared.server() as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        prepared.entry = Entry(f"https://127.0.0.1:{server.server_port}", mocks.TOKEN, prepared.ca, "prod", "ours")
        yield prepared
        server.shutdown()


def reconciled(mock, **people):
    identity, client = rancher_steps.register(mock.entry).id, Rancher(mock.entry)
    cluster = next(each for each in client.clusters() if each.id == identity)
    rancher_steps.reconcile(client, cluster, people, lambda _: None)
    return [role for role in mock.roles(identity) if role not in RANCHERS_OWN]


def test_an_import_is_found_again_on_a_later_page_and_renamed(mock):
    first = rancher_steps.register(mock.entry)
    assert rancher_steps.register(replace(mock.entry, name="live")) == first
    assert (mock.cluster("prod"), mock.cluster("live")["id"]) == (None, first.id)


def test_a_cluster_of_the_same_name_is_neither_adopted_nor_deleted(mock):
    duplicate = replace(mock.entry, name="second")
    with pytest.raises(TalostackError, match="name: Rancher has another cluster named 'second'"):
        rancher_steps.register(duplicate)
    rancher_steps.remove(duplicate, print)
    assert mock.cluster("second")


def test_a_renamed_resource_keeps_the_import(mock):
    first, renamed = rancher_steps.register(mock.entry), replace(mock.entry, holder="renamed")
    rancher_steps.register(renamed)
    rancher_steps.remove(mock.entry, print)
    assert mock.cluster("prod")["id"] == first.id
    rancher_steps.remove(renamed, print)
    assert mock.cluster("prod") is None


def test_removal_can_be_repeated(mock):
    rancher_steps.register(mock.entry)
    for _ in range(2):
        rancher_steps.remove(mock.entry, print)
        assert mock.cluster("prod") is None


def test_people_are_added_moved_and_removed(mock):
    assert reconciled(mock, owners=["Alice"], members=["local://u-bob", "bob", "group:developers"]) == [
        ("cluster-member", GROUP),
        ("cluster-member", "u-bob"),
        ("cluster-owner", "u-alice"),
    ]
    assert reconciled(mock, owners=[GROUP], members=["alice"]) == [
        ("cluster-member", "u-alice"),
        ("cluster-owner", GROUP),
    ]


def test_a_binding_that_someone_else_made_is_neither_taken_over_nor_removed(mock):
    identity = rancher_steps.register(mock.entry).id
    mock.grant(identity, "cluster-owner", "carol", creatorId="u-robot")
    assert reconciled(mock, owners=["carol"]) == reconciled(mock) == [("cluster-owner", "u-carol")]


def test_the_tokens_user_is_never_locked_out(mock):
    assert reconciled(mock, members=["robot"]) == reconciled(mock) == [("cluster-member", "u-robot")]


@pytest.fixture
def unlabelled(mock):
    """An import of 0.1.0, which put no label on the bindings that it made."""
    identity = rancher_steps.register(mock.entry).id
    with mock.state() as state:
        labels = state["clusters"][-1]["labels"]
        state["clusters"][-1]["labels"] = {key: labels[key] for key in (OWNER_LABEL, "talostack.io/holder")}
    return identity


def test_a_binding_that_a_global_role_gives_stays_even_if_it_was_listed(mock, unlabelled):
    mock.grant(unlabelled, "cluster-owner", "carol", labels={"authz.management.cattle.io/grb-owner": "grb-abcde"})
    assert reconciled(mock, owners=["carol"]) == reconciled(mock) == [("cluster-owner", "u-carol")]


def test_the_people_of_an_earlier_release_can_still_be_removed(mock, unlabelled):
    for login, creator in (("alice", "u-robot"), ("alice2", "u-former"), ("bob", "u-robot"), ("carol", "u-other")):
        mock.grant(unlabelled, "cluster-owner", login, creatorId=creator)
    assert [who for _, who in reconciled(mock, owners=["alice", "alice2"])] == ["u-alice", "u-alice2", "u-carol"]
    mock.grant(unlabelled, "cluster-owner", "bob", creatorId="u-robot")
    assert [who for _, who in reconciled(mock)] == ["u-bob", "u-carol"]


def test_an_agent_that_someone_else_installed_is_not_overwritten(mock, monkeypatch):
    agent = SimpleNamespace(cluster_annotations=dict, exists=lambda *_: True)
    monkeypatch.setattr(rancher_steps, "Objects", lambda _: agent)
    task = stored.Membership(mock.entry, "", {})
    with pytest.raises(TalostackError, match="cluster: it has a Rancher agent that Talostack did not install"):
        rancher_steps.survey(task)
    rancher_steps.register(mock.entry)
    with pytest.raises(TalostackError, match="did not install"):
        rancher_steps.join(task, print)


def test_every_unknown_or_ambiguous_name_is_reported(mock):
    with mock.state() as state:
        state["principals"].append(mocks.user("bob", "openldap_user://uid=bob"))
    with pytest.raises(TalostackError) as refusal:
        rancher_steps.grants(Rancher(mock.entry), {"owners": ["ali", "local://u-nobody"], "members": ["carol", "bob"]})
    assert [str(problem).partition(". ")[0] for problem in refusal.value.problems] == [
        "owners[0]: Rancher knows no 'ali'",
        "owners[1]: Rancher knows no 'local://u-nobody'",
        "members[1]: Rancher knows several named 'bob'",
    ]


def resolved(mock, provider, *names):
    with mock.state() as state:
        state["token's provider"] = provider
    return [grant.principal for grant in rancher_steps.grants(Rancher(mock.entry), {"owners": list(names)})]


def test_a_full_id_of_another_provider_than_the_tokens_is_taken_as_given(mock):
    ids = {GROUP: True, "github_team://7": True, "github_org://8": True, "genericoidc_user://a_group": False}
    assert {each.id: each.is_group for each in resolved(mock, "local", *ids)} == ids


def test_a_full_id_of_the_tokens_own_directory_is_checked(mock):
    with pytest.raises(TalostackError, match="knows no 'openldap_group://cn=typo'"):
        resolved(mock, "openldap", "openldap_group://cn=typo")


@pytest.mark.parametrize("name", ["https://example.org", "openldap://x", "github_user://"])
def test_what_is_no_principal_id_is_refused(mock, name):
    with pytest.raises(TalostackError, match=r"owners\[0\]: .* is not a principal id"):
        resolved(mock, "local", name)


def test_a_name_that_the_token_cannot_see_says_whose_token_could(mock):
    with pytest.raises(TalostackError, match=r"knows no 'developers'.* only among local users.* token of a user"):
        resolved(mock, "local", "group:developers")


def test_a_user_name_that_oidc_only_repeats_is_refused(mock):
    with mock.state() as state:
        state["principals"].append({"id": "genericoidc_user://7f3a", "name": "Dave", "principalType": "user"})
    with pytest.raises(TalostackError, match=r"cannot look up 'dave'.* genericoidc_user://7f3a"):
        resolved(mock, "genericoidc", "dave")
    found = resolved(mock, "genericoidc", "bob", "group:ops", "genericoidc_user://new")
    assert [each.id for each in found] == ["local://u-bob", "genericoidc_group://ops", "genericoidc_user://new"]


@pytest.mark.parametrize(
    ("change", "words"),
    [({"token": "token-abcde:expired-long-ago"}, "401 .* has not expired"), ({"ca": None}, "its CA as caCertificate")],
)
def test_a_failed_login_names_the_fix(mock, change, words):
    with pytest.raises(TalostackError, match=words):
        rancher_steps.register(replace(mock.entry, **change))


def test_a_read_is_repeated_but_not_a_create(mock):
    with mock.state() as state:
        state["failures"] = [["GET", "clusters", 503], ["POST", "clusters", 503]]
    with pytest.raises(TalostackError, match="503 to POST /v3/clusters: ServerError it failed"):
        rancher_steps.register(mock.entry)
    assert rancher_steps.register(mock.entry).id == mock.cluster("prod")["id"]


def test_an_error_does_not_show_the_registration_token(mock):
    identity, client = rancher_steps.register(mock.entry).id, Rancher(mock.entry)
    with mock.state() as state:
        state["failures"], key = [["GET", "import", 500]], state[mocks.TOKENS][0]["token"]
    with pytest.raises(TalostackError, match="500") as failure:
        client.agent_manifests(identity)
    assert key not in str(failure.value)
    assert client.agent_manifests(identity)[-1]["kind"] == "Deployment"


def test_a_removal_with_a_key_that_has_ended_goes_on_and_names_what_stays(mock):
    rancher_steps.register(mock.entry)
    logged = []
    with mock.state() as state:
        state["failures"] = [["GET", "clusters", 500]]
    with pytest.raises(TalostackError, match="500"):
        rancher_steps.remove(mock.entry, logged.append)
    rancher_steps.remove(replace(mock.entry, token="token-abcde:ended"), logged.append)
    assert mock.cluster("prod")
    assert len(logged) == 1 and "the cluster 'prod' stays there" in logged[0]


@pytest.mark.parametrize(("days", "is_told"), [(None, False), (60, False), (3, True)])
def test_the_end_of_the_key_is_told_in_time(mock, monkeypatch, days, is_told):
    monkeypatch.setattr(
        rancher_steps, "Objects", lambda _: SimpleNamespace(cluster_annotations=dict, exists=lambda *_: False)
    )
    end = f"{datetime.now(UTC) + timedelta(days=days):%FT%TZ}" if days else ""
    with mock.state() as state:
        state["token's end"] = end
    warnings = rancher_steps.survey(stored.Membership(mock.entry, "", {})).warnings
    assert [f"expires on {end[:10]}" in each for each in warnings] == [True] * is_told


def test_a_new_kubeconfig_is_no_edit_of_the_settings(mock):
    task = stored.Membership(mock.entry, "old", {"owners": ["alice"]})
    assert replace(task, kubeconfig="renewed").repeats(codec.encode(task))
    assert not replace(task, people={"owners": []}).repeats(codec.encode(task))
    assert not replace(task, entry=replace(mock.entry, token="a:typo")).repeats(codec.encode(task))
    assert not task.repeats(None)
