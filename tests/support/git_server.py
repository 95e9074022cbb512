"""Real git behind HTTPS, on the loopback of the lab's caller. Pulumi takes no other kind of URL, and no port.

Usage: python -m support.git_server REPOSITORY CERTIFICATE_AND_KEY
"""

import contextlib
import ssl
import subprocess
import sys
from http.server import BaseHTTPRequestHandler, HTTPServer

from lab.paths import IMPORT_PATH
from lab.talos import pki

HOST = "git.example.com"


@contextlib.contextmanager
def serving(lab, repository, folder):
    """Yields the file of the certificate to trust."""
    identity = pki.self_signed(HOST, [HOST])
    (folder / "server.pem").write_bytes(identity.pem)
    (folder / "trusted.pem").write_bytes(identity.certificate)
    with lab.spawn(
        [sys.executable, "-m", __name__, repository, folder / "server.pem"], env={"PYTHONPATH": IMPORT_PATH}
    ) as process:
        try:
            assert process.stdout.readline() == "listening\n", process.stderr.read()
            yield folder / "trusted.pem"
        finally:
            process.kill()


class _Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        self._answer("advertisement", b"001e# service=git-upload-pack\n0000" + _upload_pack(b"", "--advertise-refs"))

    def do_POST(self):
        self._answer("result", _upload_pack(self.rfile.read(int(self.headers["Content-Length"]))))

    def _answer(self, kind, body):
        self.send_response(200)
        self.send_header("Content-Type", f"application/x-git-upload-pack-{kind}")
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)


def _upload_pack(request, *options):
    argv = ["git", "upload-pack", "--stateless-rpc", *options, sys.argv[1]]
    return subprocess.run(argv, input=request, stdout=subprocess.PIPE).stdout


if __name__ == "__main__":
    server, tls = HTTPServer(("127.0.0.1", 443), _Handler), ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain(sys.argv[2])
    server.socket = tls.wrap_socket(server.socket, server_side=True)
    print("listening", flush=True)
    server.serve_forever()
