"""Serves the factory over HTTP, and logs `METHOD PATH STATUS` to factory.log."""

import socketserver
from http.server import BaseHTTPRequestHandler
from pathlib import Path
from urllib.parse import urlsplit

from lab.factory import api
from lab.factory.schematics import Store


class Server(socketserver.ThreadingTCPServer):
    daemon_threads = True
    request_queue_size = 128

    def __init__(self, address: tuple[str, int], run_dir: Path) -> None:
        super().__init__(address, _Handler)
        self.store = Store(run_dir)
        self.log = run_dir / "factory.log"
        self.log.touch()


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    server: Server

    def _respond(self) -> None:
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        answer = api.answer(self.server.store, self.command, urlsplit(self.path).path, body)
        with self.server.log.open("a") as log:
            log.write(f"{self.command} {self.path} {answer.status:d}\n")
        self.send_response_only(answer.status)
        self.send_header("Content-Type", answer.content_type)
        self.send_header("Content-Length", str(len(answer.body)))
        for name, value in answer.headers.items():
            self.send_header(name, value)
        self.end_headers()
        if self.command != "HEAD":
            self.wfile.write(answer.body)

    do_GET = do_HEAD = do_POST = _respond
