"""init and doctor's report, against a cloud that may refuse or answer nonsense."""

import json
import os
import ssl
from pathlib import Path

import pytest
import yaml
from typer.testing import CliRunner

from support import small_cloud
from talostack.cli.main import app
from talostack.operations import doctor
from talostack.operations.validate import read_files
from talostack.project import settings
from talostack.sources.openstack.client.cloud import Cloud
from talostack.sources.openstack.client.offers import read_offer
from talostack.sources.openstack.commands.hooks import CloudFacts

CLUSTER = Path("cluster.yaml")
FLAVORS = "/nova/v2.1/p1/flavors/detail"


def call(*arguments):
    result = CliRunner().invoke(app, list(arguments), catch_exceptions=False)
    assert result.exit_code == 0, result.output
    assert small_cloud.SECRET not in result.output
    assert small_cloud.TOKEN not in result.output
    return result


def declared():
    CLUSTER.write_text(CLUSTER.read_text().replace("CHANGE-ME", "198.51.100.0/24"))
    declaration = read_files(CLUSTER).declaration
    assert declaration.problems == ()
    return declaration.spec


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name in [*settings.openstack_variables(os.environ), "PULUMI_BACKEND_URL"]:
        monkeypatch.delenv(name, raising=False)


@pytest.fixture
def cloud(web, monkeypatch):
    def serve(**changes):
        for name, value in small_cloud.serve(web, **changes).items():
            monkeypatch.setenv(name, value)

    return serve


def test_the_file_fits_the_cloud_and_needs_only_the_allowlist(cloud):
    cloud(network="ext-net", flavor="c2-4", zones=("b", "a"))
    assert "3 control plane(s) and 0 worker(s)" in call("init", "prod").stderr
    spec = declared()
    assert (spec.cloud.external_network, spec.cloud.node_floating_ips) == ("ext-net", "first")
    assert (spec.control_plane.flavor, spec.control_plane.zones) == ("c2-4", ["a", "b"])
    assert spec.kubernetes.schedule_on_control_planes
    assert "3 nodes" in call("validate").stdout


@pytest.mark.parametrize("name", ["no", "1.10", "007", "a: b # c", "x, {y}]", 'Ä "q" \\ 🙂', "-", "null", "*a"])
def test_a_name_is_read_back_as_the_cloud_has_it(cloud, name):
    cloud(network=name, flavor=name, zones=(name, "z"))
    call("init", "prod")
    spec = declared()
    assert (spec.cloud.external_network, spec.control_plane.flavor) == (name, name)
    assert name in spec.control_plane.zones


def test_the_credential_may_be_in_secrets_yaml(web):
    variables = small_cloud.serve(web, flavor="theirs")
    given = {"applicationCredentialId": "id", "applicationCredentialSecret": small_cloud.SECRET}
    Path("secrets.yaml").write_text(yaml.safe_dump({"cloud": given | {"authUrl": variables["OS_AUTH_URL"]}}))
    call("init", "prod")
    assert declared().control_plane.flavor == "theirs"


def test_no_cloud_is_asked_offline_for_a_bad_name_or_for_a_file_that_is_there(cloud, web):
    cloud()
    assert CliRunner().invoke(app, ["init", "a: b"]).exit_code == 2
    call("init", "prod", "--offline")
    call("init")
    assert (declared().control_plane.flavor, web.requests) == ("m1.medium", [])


@pytest.mark.parametrize(
    ("path", "answer", "words"),
    [
        ("/v3/auth/tokens", (401, {}, b""), "Keystone answers the environment's credential with 401"),
        ("/v3/auth/tokens", (201, {}, b"<html>"), "Keystone's answer is not"),
        (FLAVORS, (403, {}, b""), "403"),
        (FLAVORS, b"<html>", "nova"),
        (FLAVORS, b'{"flavors": [{"id": "f"}]}', "nova"),
    ],
)
def test_a_cloud_that_cannot_be_read_is_named_and_the_example_is_written(cloud, web, path, answer, words):
    cloud()
    web.pages |= {path: answer, f"{path}?": answer}
    said = call("init", "prod").stderr
    assert words.lower() in said.lower()
    assert "only an example" in said
    assert declared().control_plane.flavor == "m1.medium"


def test_a_wrong_region_is_named(cloud, monkeypatch):
    cloud()
    monkeypatch.setenv("OS_REGION_NAME", "Two")
    assert "in the region 'Two'" in call("init", "prod").stderr


def test_a_quota_that_cannot_be_read_is_a_warning(cloud, web):
    cloud()
    web.pages["/nova/v2.1/p1/limits"] = (403, {}, b"")
    assert "did not tell its compute quota" in call("init", "prod").stderr
    assert declared().workers["general"].count == 2


def test_doctor_shows_the_offer_and_tells_what_is_unread_from_what_is_empty(web, monkeypatch):
    small_cloud.serve(web, network="pub\x1b[2Jlic")
    web.pages["/nova/v2.1/p1/os-availability-zone"] = (403, {}, b"")
    catalog = {"compute": f"{web.url}/nova/v2.1/p1", "network": f"{web.url}/neutron"}
    offer = read_offer(Cloud(small_cloud.TOKEN, "p1", catalog, ssl.create_default_context()))
    monkeypatch.setattr(doctor, "examine", lambda *_: [CloudFacts("demo", "One", ("member",), offer)])

    data = json.loads(call("doctor", "-o", "json").stdout)["cloud"]["offer"]
    assert (data["novaVersion"], data["routers"], data["zones"], list(data["unread"])) == ("2.96", [], None, ["zones"])
    assert data["quota"]["floating IPs"] == {"limit": 2, "used": 0}
    text = " ".join(call("doctor").stdout.split())
    assert all(words in text for words in ("Nova: 2.96", "Not read: zones", "medium 2 4096 20", "floating IPs 0 2"))
    assert "\x1b" not in text
