"""What `talostack adopt` takes from other tools' files."""

import json
from datetime import UTC, datetime, timedelta

import pytest
import yaml

from support import foreign_state, leaks
from talostack.adoption.commands import connection
from talostack.errors import BadInput
from talostack.machineconfig import credentials
from talostack.spec import bundle

ENDPOINT, OWN, WORKER = "203.0.113.5", "10.0.0.5", "10.0.0.6"


@pytest.fixture
def read(tmp_path):
    def run(*texts, endpoints=(), nodes=()):
        paths = [tmp_path / f"file{number}" for number in range(len(texts))]
        for path, text in zip(paths, texts, strict=True):
            path.write_bytes(text if isinstance(text, bytes) else text.encode())
        return connection.read(paths, endpoints, nodes)

    return run


@pytest.fixture(scope="module")
def stored(secrets_bundle):
    return foreign_state.resources(secrets_bundle, ENDPOINT, [OWN, WORKER])


@pytest.fixture(scope="module")
def configs(talosctl, secrets_bundle):
    terms = {"cluster": "old", "endpoint": "https://api.example.com:6443", "contract": "v1.12", "kubernetes": "1.34.3"}
    terms |= {"installer": "registry.example/installer", "bundle": secrets_bundle}
    return {role: foreign_state.gen_config(talosctl, role=role, **terms) for role in ("controlplane", "worker")}


@pytest.mark.parametrize("form", [foreign_state.tofu_state, foreign_state.tofu_show, foreign_state.pulumi_export])
@pytest.mark.parametrize("encoding", ["utf-8", "utf-16"])
def test_a_state_gives_the_authority_and_the_way_in(read, stored, secrets_bundle, form, encoding):
    found = read(form(stored).encode(encoding))
    assert found.logins == [connection.Login(bundle.ca(secrets_bundle, "os"))]
    assert found.routes == [(ENDPOINT, OWN), (ENDPOINT, ENDPOINT), (ENDPOINT, WORKER)]
    assert found.warnings == []


def test_a_state_without_the_secrets_resource_gives_its_client(read, stored):
    (login,) = read(foreign_state.tofu_state({"talos_machine_bootstrap": stored["talos_machine_bootstrap"]})).logins
    assert login.client.key == stored["talos_machine_bootstrap"][0]["client_configuration"]["client_key"]


@pytest.mark.parametrize("form", [foreign_state.tofu_state, foreign_state.pulumi_export])
def test_a_resource_that_resets_on_destroy_is_named(read, secrets_bundle, form):
    (note,) = read(form(foreign_state.resources(secrets_bundle, ENDPOINT, [OWN], resets=True))).warnings
    assert "apply" in note
    assert "would reset a node" in note


def test_a_talosconfig_gives_its_current_context_and_options_win(read, secrets_bundle):
    authority = bundle.ca(secrets_bundle, "os")
    client = credentials.talos_client(authority, datetime.now(UTC), timedelta(days=1))
    text = credentials.talosconfig("old", authority.crt, client, [f"{ENDPOINT}:50000"], [OWN])
    assert read(text).logins[0].client == client
    assert read(text).routes == [(ENDPOINT, OWN), (ENDPOINT, ENDPOINT)]
    assert read(text, endpoints=[OWN]).routes == [(OWN, OWN)]
    assert read(text, nodes=[WORKER]).routes == [(ENDPOINT, WORKER), (ENDPOINT, ENDPOINT)]
    assert read(text, secrets_bundle).logins == [connection.Login(authority)]


def test_a_control_planes_config_gives_the_authority_and_its_endpoint(read, configs, secrets_bundle):
    found = read(configs["controlplane"])
    assert found.logins == [connection.Login(bundle.ca(secrets_bundle, "os"))]
    assert found.routes == [("api.example.com", "api.example.com")]


def test_every_form_of_the_secrets_is_the_same_bundle(configs, secrets_bundle):
    provided = foreign_state.machine_secrets(secrets_bundle)
    for text in (configs["controlplane"], json.dumps(provided), json.dumps(foreign_state.camel_cased(provided))):
        assert yaml.safe_load(bundle.normalise(text)) == yaml.safe_load(secrets_bundle)


def test_a_file_that_will_not_do_is_explained_without_its_content(read, stored, configs, secrets_bundle):
    state = foreign_state.tofu_state(stored)
    other = credentials.self_signed(credentials.ed25519.Ed25519PrivateKey.generate(), datetime.now(UTC))
    cases = {
        "what `pulumi stack export --show-secrets` prints": [foreign_state.pulumi_export(stored, show_secrets=False)],
        "what `tofu state pull` prints": ['{"serial": 1, "encrypted_data": "AAAA", "encryption_version": "v0"}'],
        "it is damaged": [state[: len(state) // 2]],
        "it is a worker's config": [configs["worker"]],
        "none of the files that adopt reads": ["apiVersion: v1\nkind: Config\n"],
        "hold no secrets": [foreign_state.tofu_state({})],
        "name no node. Give --endpoint": [secrets_bundle],
        "several clusters": [state, credentials.talosconfig("other", other.crt, other, [OWN], [])],
        "no client certificate": ["context: omni\ncontexts: {omni: {auth: {siderov1: {identity: a}}}}"],
    }
    for words, texts in cases.items():
        with pytest.raises(BadInput, match=words) as refusal:
            read(*texts)
        assert leaks.leaked(leaks.needles(secrets_bundle), {"error": str(refusal.value)}) == []
