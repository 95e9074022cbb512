"""Our own calls reach a cloud as the OpenStack provider does."""

import base64
import contextlib
import os
import socket
import ssl
import threading
from datetime import UTC, datetime
from pathlib import Path

import pytest
from cryptography.hazmat.primitives.asymmetric import ec

from talostack.clients.http import HttpError
from talostack.machineconfig import credentials
from talostack.sources.openstack.client.cloud_settings import CloudSettings


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    for name in [name for name in os.environ if name.startswith("OS_")]:
        monkeypatch.delenv(name)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.setenv("OS_CLOUD", "mine")


def test_an_entry_is_put_together_from_every_file(monkeypatch):
    monkeypatch.setenv("OS_REGION_NAME", "east")
    regions = "[west, {name: east, values: {cacert: east.pem}}]"
    Path("clouds.yml").write_text(f"clouds: {{mine: {{profile: p, auth: {{username: me}}, regions: {regions}}}}}")
    Path("clouds-public.yaml").write_text("public-clouds: {p: {cacert: p.pem, auth: {auth_url: u, username: x}}}")
    Path(".config/openstack").mkdir(parents=True)
    Path(".config/openstack/secure.yaml").write_text("clouds: {mine: {auth: {password: 0123}}}")
    entry = CloudSettings().entry
    assert (entry["auth"], entry["cacert"]) == ({"auth_url": "u", "username": "me", "password": "0123"}, "east.pem")


@pytest.mark.parametrize(
    ("verify", "insecure", "checks"),
    [
        ("true", None, True),
        ("False", None, False),
        ("no", None, False),
        ("false", "false", True),
        ("false", False, True),
        ("true", True, False),
    ],
)
def test_the_providers_word_on_verifying_comes_before_the_files(verify, insecure, checks):
    Path("clouds.yaml").write_text(f"clouds: {{mine: {{verify: {verify}}}}}")
    assert CloudSettings({"insecure": insecure}).tls().check_hostname == checks


def test_a_cloud_that_wants_a_client_certificate_gets_it():
    pair = credentials.self_signed(ec.generate_private_key(ec.SECP256R1()), datetime.now(UTC))
    Path("crt.pem").write_bytes(base64.b64decode(pair.crt))
    Path("key.pem").write_bytes(base64.b64decode(pair.key))
    Path("clouds.yaml").write_text("clouds: {mine: {cacert: crt.pem, cert: crt.pem, key: ~/key.pem}}")
    server = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH, cafile="crt.pem")
    server.load_cert_chain("crt.pem", "key.pem")
    server.verify_mode = ssl.CERT_REQUIRED
    near, far = socket.socketpair()

    client = CloudSettings().tls()
    client.check_hostname = False

    def call():
        with contextlib.suppress(OSError), client.wrap_socket(near) as line:
            line.recv(1)

    threading.Thread(target=call, daemon=True).start()
    far.settimeout(30)
    with server.wrap_socket(far, server_side=True) as line:
        assert line.getpeercert()["subject"] == ((("organizationName", "placeholder"),),)


def test_a_key_that_cannot_be_used_is_named_and_not_shown():
    with pytest.raises(HttpError, match="client certificate") as failure:
        CloudSettings({"cert": "-----BEGIN hunter22", "key": "-----BEGIN hunter22"}).tls()
    assert "hunter22" not in str(failure.value)


def service(kind, *places):
    endpoints = [
        {"interface": way, "region": region, "url": f"https://{kind}.{region}.{way}"} for way, region in places
    ]
    return {"type": kind, "endpoints": endpoints}


CATALOG = [service(kind, ("public", "a"), ("public", "b"), ("internal", "b")) for kind in ("compute", "legacy")]


def test_the_endpoint_is_the_one_that_the_provider_takes(monkeypatch):
    assert CloudSettings().catalog(CATALOG, "")["compute"] == "https://compute.a.public"
    assert CloudSettings().catalog(CATALOG, "b")["compute"] == "https://compute.b.public"
    monkeypatch.setenv("OS_ENDPOINT_TYPE", "internalURL")
    assert CloudSettings().catalog(CATALOG, "b")["compute"] == "https://compute.b.internal"
    overrides = '{"compute": "legacy", "octavia": "https://other/v2.0/"}'
    found = CloudSettings({"endpointType": "public", "endpointOverrides": overrides}).catalog(CATALOG, "b")
    assert (found["compute"], found["load-balancer"]) == ("https://legacy.b.public", "https://other/v2.0/")
