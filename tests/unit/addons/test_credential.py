"""The step that keeps an add-on's credential, on a Keystone that answers from a list."""

import json
import os
from types import SimpleNamespace
from urllib.parse import urlsplit

import pytest

from talostack import codec
from talostack.addons.openstack import steps as openstack_steps
from talostack.addons.openstack.client import Keystone
from talostack.addons.openstack.stored import Credential, Request, Task
from talostack.clients import http
from talostack.errors import TalostackError
from talostack.sources.openstack.client import ambient_login

URL = "https://keystone.example"
TASK = Task("talostack-prod-cinder", "maker", {}, {})
LISTED = {"application_credentials": [{"id": "old", "name": TASK.name}]}
MADE = {"application_credential": {"id": "new", "secret": "hunter2"}}


@pytest.fixture
def keystone(monkeypatch):
    seen = SimpleNamespace(answers=[], calls=[])

    def request(method, url, **_):
        seen.calls.append(f"{method} {urlsplit(url).path.rpartition('/')[2]}")
        status, body = seen.answers.pop(0)
        return SimpleNamespace(status=status, json=lambda: json.loads(body) if isinstance(body, str) else body)

    def token(settings):
        seen.password = settings.environment.get("OS_PASSWORD")
        endpoints = [{"interface": "public", "region": "One", "url": URL}]
        return SimpleNamespace(id="token", services=[{"type": "identity", "endpoints": endpoints}])

    monkeypatch.setattr(os, "environ", {})
    monkeypatch.setattr(http, "pool_for", lambda *_: SimpleNamespace(request=request))
    monkeypatch.setattr(ambient_login, "token", token)
    return seen


def keep(in_use):
    published = {TASK.topic: codec.encode(Request(URL, "token", None, in_use))}
    return openstack_steps.keep(TASK, SimpleNamespace(task=published.get))


def test_what_a_killed_run_made_is_replaced(keystone):
    keystone.answers = [(200, LISTED), (204, ""), (201, MADE)]
    assert keep(in_use=None) == Credential("new", "hunter2", "maker")
    assert keystone.calls[1] == "DELETE old"


def test_a_credential_of_the_same_name_that_the_pods_use_is_not_replaced(keystone):
    keystone.answers = [(200, LISTED)]
    with pytest.raises(TalostackError, match="give it an alias"):
        keep(in_use="old")


def test_only_keystones_own_word_ends_a_credential(keystone):
    def owner():
        return Keystone(URL, "token", None).owner_of(Credential("old", "hunter2", "maker"))

    keystone.answers = [(404, {"error": {}}), (401, {"error": {}}), (404, "<html>"), (503, {}), (201, {})]
    assert owner() is None and owner() is None
    for _ in range(3):
        with pytest.raises(http.HttpError, match="Keystone"):
            owner()


def test_a_removal_signs_in_as_the_programs_provider_does(keystone):
    keystone.answers, logged = [(200, LISTED), (204, "")], []
    openstack_steps.remove(Task(TASK.name, "maker", {}, {"OS_PASSWORD": "hunter2"}), logged.append)
    assert (keystone.password, keystone.calls[1], logged) == ("hunter2", "DELETE old", [])


def test_another_users_removal_goes_on_and_names_what_stays(keystone):
    keystone.answers, logged = [(403, {"error": {"message": "no"}})], []
    openstack_steps.remove(TASK, logged.append)
    assert (
        len(logged) == 1 and f"user maker, can run `openstack application credential delete {TASK.name}`" in logged[0]
    )
