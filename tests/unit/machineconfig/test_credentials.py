import json
import os
from datetime import UTC, datetime, timedelta

import pytest

from talostack.clients.talos.talosctl import File
from talostack.machineconfig import credentials
from talostack.spec import bundle

NOW = datetime.now(UTC).replace(microsecond=0)


@pytest.fixture
def ca(secrets_bundle):
    return bundle.ca(secrets_bundle, "os")


def test_a_minted_certificate_is_signed_by_the_ca_and_allows_for_a_slow_clock(ca):
    client = credentials.talos_client(ca, NOW, timedelta(hours=2))
    certificate = client.certificate
    certificate.verify_directly_issued_by(ca.certificate)
    assert certificate.public_key() == client.private_key.public_key()
    assert certificate.not_valid_before_utc < NOW
    assert certificate.not_valid_after_utc == NOW + timedelta(hours=2)


@pytest.mark.parametrize("memfd", [True, False], ids=["from memory", "through a pipe"])
def test_talosctl_reads_the_talosconfig_as_an_admins(talosctl, ca, monkeypatch, memfd):
    if not memfd:
        monkeypatch.delattr(os, "memfd_create", raising=False)
    client = credentials.talos_client(ca, NOW, timedelta(hours=2))
    text = credentials.talosconfig("1e3", ca.crt, client, ["192.0.2.1"], ["10.0.0.5"])
    info = json.loads(talosctl.run(["--talosconfig", File(text), "config", "info", "-o", "json"], 60))
    assert (info["context"], info["endpoints"], info["nodes"]) == ("1e3", ["192.0.2.1"], ["10.0.0.5"])
    assert info["roles"] == ["os:admin"]


def test_a_kubeconfig_gives_back_what_went_in(ca):
    text = credentials.kubeconfig("no", ca.crt, ca, "https://192.0.2.1:6443")
    assert credentials.read_kubeconfig(text) == (ca.crt, ca)
    assert 'name: "no"' in text
