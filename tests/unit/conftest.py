import os
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from lab.talosctl import cache
from talostack.clients import install
from talostack.clients.talos.talosctl import Talosctl


class Web(ThreadingHTTPServer):
    """A loopback server. A page is a body, or a status with headers and a body."""

    def __init__(self):
        super().__init__(("127.0.0.1", 0), Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.pages, self.requests = {}, []


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        sent = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        self.server.requests.append((self.path, self.headers, sent))
        page = self.server.pages.get(self.path, (404, {}, b"not found"))
        status, headers, body = page if isinstance(page, tuple) else (200, {}, page)
        self.send_response(status)
        for name, value in ({"Content-Length": len(body)} | headers).items():
            self.send_header(name, str(value))
        self.end_headers()
        self.wfile.write(body)

    def do_POST(self):
        self.do_GET()

    def log_message(self, *_):
        pass


@pytest.fixture(scope="session")
def _server():
    with Web() as server:
        threading.Thread(target=server.serve_forever, args=(0.05,), daemon=True).start()
        yield server
        server.shutdown()


@pytest.fixture(autouse=True)
def web(_server, monkeypatch):
    """Every test has it, so that a missing talosctl or Pulumi is looked for here and never on the internet."""
    _server.pages, _server.requests = {}, []
    monkeypatch.setenv("TALOSTACK_TALOSCTL_RELEASES", _server.url)
    monkeypatch.setenv("TALOSTACK_PULUMI_RELEASES", _server.url)
    monkeypatch.delenv("TALOSTACK_IMAGE_FACTORY", raising=False)
    for name in ("http_proxy", "https_proxy", "no_proxy"):
        monkeypatch.delenv(name, raising=False)
        monkeypatch.delenv(name.upper(), raising=False)
    return _server


@pytest.fixture(scope="session")
def talosctl(_server):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("TALOSTACK_TALOSCTL_RELEASES", _server.url)
        return Talosctl.suiting("v1.12.6")


@pytest.fixture(scope="session")
def secrets_bundle(talosctl):
    return talosctl.gen_secrets("v1.12")


@pytest.fixture(scope="session")
def _stand_ins(tmp_path_factory):
    return cache.prepare(tmp_path_factory.mktemp("stand-ins") / "cache", os.environ)


@pytest.fixture(scope="session")
def talosctl_for(talosctl, _stand_ins):
    """Gives the client for a Talos version: the real one up to 1.12, and then the lab's stand-in."""
    return lambda talos: Talosctl(str(cache.binary(_stand_ins, talos)), talos) if talos in cache.VERSIONS else talosctl


@pytest.fixture
def newer_talosctls(_stand_ins, monkeypatch):
    """Lets Talostack find a talosctl for 1.13 and 1.14 by itself, also in a child process."""
    monkeypatch.setenv("XDG_CACHE_HOME", str(_stand_ins))
    yield
    install.find_talosctl.cache_clear()
