"""Reading a hub with the logins that kubeconfigs have, against a server that tells who called."""

import asyncio
import base64
import json
import ssl
import sys
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import pulumi
import pytest

from lab.talos import pki
from talostack.addons.client.kubeconfig import Reader
from talostack.addons.resources.run import View
from talostack.errors import TalostackError

PLUGIN = "import json, os; print(json.dumps({'status': {'token': os.environ['WORD']}}))"


class Echo(BaseHTTPRequestHandler):
    def do_GET(self):
        data = json.dumps({"login": self.headers["Authorization"]}).encode()
        self.send_response(int(self.path.strip("/?")))
        self.send_header("Content-Length", str(len(data)))
        self.end_headers()
        self.wfile.write(data)

    def log_message(self, *_):
        pass


@pytest.fixture(scope="module")
def hub(tmp_path_factory):
    identity, file = pki.self_signed("hub", ["127.0.0.1"]), tmp_path_factory.mktemp("hub") / "hub.pem"
    file.write_bytes(identity.pem)
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain(file)
    with HTTPServer(("127.0.0.1", 0), Echo) as server:
        server.socket = tls.wrap_socket(server.socket, server_side=True)
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        ca = base64.b64encode(identity.certificate).decode()
        yield {"server": f"https://127.0.0.1:{server.server_port}", "certificate-authority-data": ca}
        server.shutdown()


def kubeconfig(cluster, user):
    entries = {"cluster": cluster, "user": user, "context": {"cluster": "hub", "user": "hub"}}
    return json.dumps({f"{k}s": [{"name": "hub", k: v}] for k, v in entries.items()} | {"current-context": "hub"})


@pytest.mark.parametrize(
    "user",
    [
        {"token": "word"},
        {"auth-provider": {"name": "oidc", "config": {"id-token": "word"}}},
        {
            "exec": {
                "apiVersion": "client.authentication.k8s.io/v1",
                "command": sys.executable,
                "args": ["-c", PLUGIN],
                "env": [{"name": "WORD", "value": "word"}],
            }
        },
    ],
)
def test_each_kind_of_token_is_sent(hub, user):
    assert Reader(kubeconfig(hub, user)).get("/200") == {"login": "Bearer word"}


def test_of_the_users_own_files_the_first_wins_and_its_paths_start_beside_it(hub, tmp_path, monkeypatch):
    (tmp_path / "token").write_text("word\n")
    (tmp_path / "first").write_text(json.dumps({"users": [{"name": "hub", "user": {"tokenFile": "token"}}]}))
    (tmp_path / "second").write_text(kubeconfig(hub, {"token": "another"}))
    monkeypatch.setenv("KUBECONFIG", ":".join(str(tmp_path / name) for name in ("absent", "first", "second")))
    assert Reader(None, "hub").get("/200") == {"login": "Bearer word"}


def test_a_server_is_verified_unless_the_kubeconfig_says_otherwise(hub):
    with pytest.raises(TalostackError, match="CERTIFICATE_VERIFY_FAILED"):
        Reader(kubeconfig({"server": hub["server"]}, {})).get("/200")
    with pytest.warns(Warning, match="Unverified"):
        assert Reader(kubeconfig({"server": hub["server"], "insecure-skip-tls-verify": True}, {})).get("/200")


def test_only_a_404_means_that_the_place_is_free_and_nothing_is_written_after_another_answer(hub, monkeypatch):
    monkeypatch.setattr(pulumi, "ResourceHook", lambda _, call: call)
    view = View("the hub", kubeconfig(hub, {"token": "word"}))
    assert (asyncio.run(view.read(lambda reader: reader.get("/404"))), view.guard("secret")) == (None, None)
    assert asyncio.run(view.read(lambda reader: reader.get("/403"))) is None
    with pytest.raises(TalostackError, match=r"could not read the hub first: .* answers 403"):
        view.guard("secret").before_create[0](None)
