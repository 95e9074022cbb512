"""A forward proxy, as a company's network has. It logs `METHOD HOST:PORT` to proxy.log."""

import contextlib
import socket
import socketserver
import threading
from collections.abc import Callable
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler
from pathlib import Path
from urllib.parse import urlsplit

CONNECT_SECONDS = 10
CHUNK = 65536
HOP_HEADERS = {"connection", "keep-alive", "proxy-authorization", "proxy-connection"}


class Server(socketserver.ThreadingTCPServer):
    daemon_threads = True
    request_queue_size = 128

    def __init__(self, address: tuple[str, int], source: str, run_dir: Path) -> None:
        super().__init__(address, _Handler)
        self.source = source
        self.log = run_dir / "proxy.log"
        self.log.touch()


class _Handler(BaseHTTPRequestHandler):
    server: Server
    rbufsize = 0  # What follows the headers has to stay in the socket, for the relay.

    def do_CONNECT(self) -> None:
        if upstream := self._dial(f"http://{self.path}"):
            self.wfile.write(b"HTTP/1.1 200 Connection established\r\n\r\n")
            self._relay(upstream)

    def _forward(self) -> None:
        if upstream := self._dial(self.path):
            target = urlsplit(self.path)._replace(scheme="", netloc="").geturl() or "/"
            headers = [f"{name}: {value}" for name, value in self.headers.items() if name.lower() not in HOP_HEADERS]
            # One request per connection, because the client's next one may be for another server.
            lines = [f"{self.command} {target} {self.request_version}", *headers, "Connection: close", "", ""]
            upstream.sendall("\r\n".join(lines).encode("latin-1"))
            self._relay(upstream, _announce_close)

    do_GET = do_HEAD = do_POST = do_PUT = do_PATCH = do_DELETE = _forward

    def _dial(self, url: str) -> socket.socket | None:
        try:
            parts = urlsplit(url)
            host, port = parts.hostname, parts.port or 80
        except ValueError:
            host = None
        if not host:
            self.send_error(HTTPStatus.BAD_REQUEST, "The request names no server")
            return None
        with self.server.log.open("a") as log:
            log.write(f"{self.command} {host}:{port}\n")
        try:
            upstream = socket.create_connection((host, port), CONNECT_SECONDS, (self.server.source, 0))
        except OSError as error:
            self.send_error(HTTPStatus.GATEWAY_TIMEOUT if isinstance(error, TimeoutError) else HTTPStatus.BAD_GATEWAY)
            return None
        upstream.settimeout(None)
        return upstream

    def _relay(self, upstream: socket.socket, edit_first: Callable[[bytes], bytes] = bytes) -> None:
        with upstream:
            answers = threading.Thread(target=_pump, args=[upstream, self.connection, edit_first], daemon=True)
            answers.start()
            _pump(self.connection, upstream)
            answers.join()

    def log_message(self, format: str, *args: object) -> None:
        """Logs nothing, because requests are in proxy.log."""


def _announce_close(response: bytes) -> bytes:
    return response.replace(b"\r\n", b"\r\nConnection: close\r\n", 1)


def _pump(source: socket.socket, sink: socket.socket, edit_first: Callable[[bytes], bytes] = bytes) -> None:
    with contextlib.suppress(OSError):
        data = edit_first(source.recv(CHUNK))
        while data:
            sink.sendall(data)
            data = source.recv(CHUNK)
    with contextlib.suppress(OSError):
        sink.shutdown(socket.SHUT_WR)
