"""A proxy on loopback that forwards every connection to one host, without touching TLS.

talosctl has no other way to check a certificate against a different address than the one that it dials.
"""

import contextlib
import select
import socket
import ssl
import threading
from collections.abc import Iterator
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from talostack.clients import tls

_TIMEOUT = 60


@contextlib.contextmanager
def to(host: str, port: int) -> Iterator[str]:
    """Runs the proxy, and yields its URL."""

    class Handler(BaseHTTPRequestHandler):
        def do_CONNECT(self) -> None:
            with contextlib.suppress(OSError), tls.dial(host, port, _TIMEOUT) as far:
                self.send_response(200)
                self.end_headers()
                _forward(self.connection, far)

        def log_message(self, *_: object) -> None:
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}"
        finally:
            server.shutdown()


def _forward(near: socket.socket, far: socket.socket) -> None:
    def readable() -> list[socket.socket]:
        is_buffered = isinstance(far, ssl.SSLSocket) and far.pending()
        return [far] if is_buffered else select.select([near, far], [], [], _TIMEOUT)[0]

    while ready := readable():
        for source in ready:
            if not (data := source.recv(2**16)):
                return
            (far if source is near else near).sendall(data)
