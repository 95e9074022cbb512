"""A proxy on loopback that leads every call to one host. talosctl has no other way to check a certificate against
another address than the one it dials. TLS passes through untouched.
"""

import contextlib
import select
import socket
import ssl
import threading
from collections.abc import Iterator
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from talostack.clients import tls

_PATIENCE = 60


@contextlib.contextmanager
def to(host: str, port: int) -> Iterator[str]:
    """Yields its URL."""

    class Handler(BaseHTTPRequestHandler):
        def do_CONNECT(self) -> None:
            with contextlib.suppress(OSError), tls.dial(host, port, _PATIENCE) as far:
                self.send_response(200)
                self.end_headers()
                _pass_on(self.connection, far)

        def log_message(self, *_: object) -> None:
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}"
        finally:
            server.shutdown()


def _pass_on(near: socket.socket, far: socket.socket) -> None:
    def readable() -> list[socket.socket]:
        is_buffered = isinstance(far, ssl.SSLSocket) and far.pending()
        return [far] if is_buffered else select.select([near, far], [], [], _PATIENCE)[0]

    while ready := readable():
        for source in ready:
            if not (data := source.recv(2**16)):
                return
            (far if source is near else near).sendall(data)
