"""What a plain destroy makes of the environment's credential, and of a state that it cannot read."""

from types import SimpleNamespace

import pytest

from talostack.clients import stack_export
from talostack.errors import TalostackError
from talostack.nodes.context import RunContext
from talostack.sources.openstack.client import ambient_login
from talostack.sources.openstack.rules.project import CloudProject
from talostack.sources.openstack.steps import destroy_check
from talostack.sources.openstack.stored import DestroyTask

TASK = DestroyTask("prod", "ours", "home", "north")


def state(**settings):
    check = {"urn": "u::p::t::prod-destroy-check", "type": "c", "parent": "prod", "inputs": {"interpreter": ["ours"]}}
    port = {"urn": "u::p::t::port", "type": "openstack:x:Port", "parent": "prod", "provider": "provider::1"}
    return {"resources": [{"urn": "provider", "id": "1", "type": "p", "inputs": settings}, port, check]}


@pytest.fixture(autouse=True)
def elsewhere(monkeypatch):
    def sign_in(settings, *_):
        if settings.cloud == "the cluster's":
            return SimpleNamespace(listing=lambda: lambda _: [], soft_deleted_servers=lambda *_: [])
        raise ambient_login.OtherProject(CloudProject("other"))

    monkeypatch.setattr(ambient_login, "sign_in", sign_in)
    monkeypatch.delenv("OS_CLOUD", raising=False)


def said(monkeypatch, deployment):
    monkeypatch.setattr(stack_export, "find", lambda *_: deployment)
    destroy_check.check(TASK, RunContext(), (lines := []).append)
    return " ".join(lines)


@pytest.mark.parametrize("deployment", [None, state(), state(cloud="another")])
def test_another_project_is_refused(monkeypatch, deployment):
    with pytest.raises(TalostackError, match=r"project home in north, .* is for the project other.*DESTROY_CHECK=1"):
        said(monkeypatch, deployment)


def test_the_environment_does_not_count_where_the_provider_has_its_own_login(monkeypatch):
    assert said(monkeypatch, state(cloud="the cluster's")) == ""
    assert said(monkeypatch, state(tenantName="shop")).startswith("not looking")
    monkeypatch.setenv("OS_CLOUD", "it outranks all but the provider's cloud")
    with pytest.raises(TalostackError):
        said(monkeypatch, state(tenantName="shop"))


def test_a_stack_that_was_renamed_or_never_recorded_is_looked_for(monkeypatch):
    answers = {"--json": [{"name": "a"}, {"name": "b"}], "--stack=a": {"deployment": {"resources": [{"urn": "x"}]}}}
    answers["--stack=b"] = {"deployment": state()}
    monkeypatch.setattr(stack_export, "_run", lambda _, flag: answers.get(flag))
    for noted in (None, "renamed"):
        assert stack_export.find(noted, lambda each: each["urn"] == "provider") == state()
