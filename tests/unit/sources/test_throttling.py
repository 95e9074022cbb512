"""What the command does about a cloud that answers 429, or not at all."""

import json
import socket
from pathlib import Path
from types import SimpleNamespace

import pytest
from pulumi import automation

from talostack.errors import TalostackError
from talostack.project import engine, provider_errors
from talostack.project.engine import Engine
from talostack.project.events import Change, Transcript
from talostack.project.provider_errors import Throttled
from talostack.sources.openstack.commands import cloud
from talostack.sources.openstack.rules.project import CloudProject, SavedProject

NOVA, KEYSTONE = "https://cloud.example/v2.1/servers/1", "https://cloud.example/v3/auth/tokens"


def refusal(url):
    return f"Expected HTTP response code [200] when accessing [GET {url}], but got 429 instead: slow down"


class Pulumi:
    def __init__(self, monkeypatch, folder):
        self.engine, self.refusals, self.runs, self.pauses = Engine(("pulumi", "3.258.0"), folder, {}, ()), [], [], []
        self.has_changed = False
        monkeypatch.setattr(engine, "time", SimpleNamespace(sleep=self.pauses.append))
        monkeypatch.setattr(Engine, "_run_once", self.run)

    def run(self, verb, *_, **more):
        self.runs.append((more.get("refresh"), more.get("parallel")))
        transcript = Transcript(str, changes=[Change("create", "Port", "a")] * self.has_changed)
        if self.refusals:
            transcript.errors.append(refusal(self.refusals.pop(0)))
            error = automation.CommandError(automation.CommandResult("", "", 1))
            raise self.engine._translated(error, transcript, is_update=verb is automation.Stack.up)
        return transcript


@pytest.fixture
def pulumi(monkeypatch, tmp_path):
    return Pulumi(monkeypatch, tmp_path)


@pytest.mark.parametrize(
    ("path", "service"),
    [
        ("/v2.1/1/servers/2/os-volume_attachments/3", "Nova"),
        ("/v2.0/ports/1", "Neutron"),
        ("/v2.0/lbaas/pools", "Octavia"),
        ("/v2/images/1", "Glance"),
        ("/v3/1/volumes/2", "Cinder"),
        ("/v3/auth/tokens", "Keystone"),
        ("/other", "https://cloud.example/other"),
    ],
)
def test_the_service_is_named(path, service):
    text = refusal(f"https://cloud.example{path}")
    assert provider_errors.recognise(text, has_changes=False, is_update=False).service == service


@pytest.mark.parametrize("times", [1, 2])
def test_a_preview_is_repeated_slowly_and_then_without_its_refresh(pulumi, times):
    pulumi.refusals = [NOVA] * times
    shown = pulumi.engine.preview("dev", None, refresh=True)
    assert pulumi.runs == [(True, None), (True, 1), (False, None)][: times + 1]
    assert (shown.is_unrefreshed, len(shown.warnings)) == (times == 2, times - 1)


def test_keystone_gets_a_minute_and_costs_no_refresh(pulumi):
    pulumi.refusals = [KEYSTONE] * 3
    with pytest.raises(Throttled, match="Keystone limits the rate"):
        pulumi.engine.preview("dev", None, refresh=True)
    assert (pulumi.pauses, [refresh for refresh, _ in pulumi.runs]) == ([61, 61], [True] * 3)


def test_an_update_is_repeated_only_until_its_first_change(pulumi):
    pulumi.refusals = [NOVA]
    pulumi.engine.up("dev", None, print, [], refresh=True)
    pulumi.refusals, pulumi.has_changed = [NOVA], True
    with pytest.raises(TalostackError, match=r"(?s)servers/1.*Nova limits the rate"):
        pulumi.engine.up("dev", None, print, [], refresh=True)
    assert pulumi.runs == [(True, None)] * 3


def test_the_commands_stacks_have_retries(pulumi):
    with pulumi.engine.with_inline_project() as own:
        assert json.loads((own.workdir / "Pulumi.json").read_text())["config"]["openstack:maxRetries"]["value"] > 0


@pytest.mark.parametrize(
    ("cores", "variables", "bound"),
    [
        (32, {"OS_CLOUD": "a"}, "16"),
        (32, {"OS_CLOUD": "a", "PULUMI_PARALLEL": "50"}, "50"),
        (2, {"OS_CLOUD": "a"}, None),
        (32, {}, None),
    ],
)
def test_a_large_machine_does_not_flood_the_cloud(monkeypatch, tmp_path, cores, variables, bound):
    monkeypatch.setattr(engine.os, "cpu_count", lambda: cores)
    process = Engine(("pulumi", "3.258.0"), tmp_path, variables, ())._process
    assert process.environment.get("PULUMI_PARALLEL") == bound


def require_cloud(monkeypatch, url):
    monkeypatch.setattr(cloud, "saved_project_of", lambda _: SavedProject(CloudProject("ours"), True))
    variables = {"OS_AUTH_URL": url, "OS_TOKEN": "a token", "OS_PROJECT_ID": "ours"}
    place = SimpleNamespace(files=True, log=print, engine=SimpleNamespace(environment=variables, folder=Path()))
    cloud.require_cloud(place, SimpleNamespace(children=[]))


def test_a_cloud_that_is_out_of_reach_is_named_before_the_provider_tries(monkeypatch):
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        with pytest.raises(TalostackError, match="OpenStack could not be asked: Keystone does not answer"):
            require_cloud(monkeypatch, f"http://127.0.0.1:{closed.getsockname()[1]}/v3")


def test_a_refused_login_is_left_to_the_provider(monkeypatch, web):
    require_cloud(monkeypatch, web.url)
    assert web.requests
