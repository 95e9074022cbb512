"""Opens TLS connections to a cluster's APIs, which trust only their own CA."""

import base64
import contextlib
import socket
import ssl
from http.client import HTTPException, HTTPResponse

import urllib3
from urllib3.util.ssltransport import SSLTransport

from talostack.clients import http
from talostack.clients.secret_files import path_of, secret_descriptor
from talostack.spec.bundle import KeyPair

Stream = ssl.SSLSocket | SSLTransport


def client_context(ca: str | None, login: tuple[str, str] | None = None, *, verify: bool = True) -> ssl.SSLContext:
    """Returns a context that trusts `ca`, or without one the system's CAs. `login` is a certificate and its key.

    All are PEM. It avoids Python 3.13's strict default, which requires extensions that Talos's certificates lack.
    """
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    if not verify:
        context.check_hostname, context.verify_mode = False, ssl.CERT_NONE
    elif ca is None:
        context.load_default_certs()
    else:
        context.load_verify_locations(cadata=ca)
    if login:
        with secret_descriptor(login[0]) as crt, secret_descriptor(login[1]) as key:
            context.load_cert_chain(path_of(crt), path_of(key))
    return context


def mutual(ca: str, client: KeyPair) -> ssl.SSLContext:
    """Returns a context for mutual TLS. `ca` is PEM in base64."""
    return client_context(base64.b64decode(ca).decode(), (base64.b64decode(client.crt).decode(), client.key_pem))


def anonymous() -> ssl.SSLContext:
    """Returns a context that trusts any server. Send no secret through it."""
    return client_context(None, verify=False)


def connect(host: str, port: int, context: ssl.SSLContext, timeout: float) -> Stream:
    with contextlib.ExitStack() as on_failure:
        line = on_failure.enter_context(dial(host, port, timeout))
        nested = isinstance(line, ssl.SSLSocket)
        stream = SSLTransport(line, context, host) if nested else context.wrap_socket(line, server_hostname=host)
        on_failure.pop_all()
    return stream


def forget_errors() -> None:
    """Empties this thread's queue of OpenSSL errors, before it reads from a connection that another thread opened.

    Python can leave a broken pipe there, which then fails every read until the thread starts a handshake.
    """
    with contextlib.suppress(ssl.SSLWantReadError):
        anonymous().wrap_bio(ssl.MemoryBIO(), ssl.MemoryBIO()).do_handshake()


def dial(host: str, port: int, timeout: float) -> socket.socket:
    """Opens a TCP connection, through the proxy that the environment names for the host, if any."""
    authority = f"[{host}]:{port}" if ":" in host else f"{host}:{port}"
    pool = http.pool_for(f"https://{authority}")
    proxy = pool.proxy if isinstance(pool, urllib3.ProxyManager) else None
    peer = ((proxy.host or "").strip("[]"), proxy.port or 0) if proxy else (host, port)
    with contextlib.ExitStack() as on_failure:
        line = on_failure.enter_context(socket.create_connection(peer, timeout))
        line.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        if proxy and proxy.scheme == "https":
            line = ssl.create_default_context().wrap_socket(line, server_hostname=peer[0])
            on_failure.enter_context(line)
        if isinstance(pool, urllib3.ProxyManager):
            _tunnel(line, authority, dict(pool.proxy_headers))
        on_failure.pop_all()
    return line


def _tunnel(line: socket.socket, authority: str, headers: dict[str, str]) -> None:
    lines = [f"CONNECT {authority} HTTP/1.1", f"Host: {authority}", *(f"{k}: {v}" for k, v in headers.items())]
    line.sendall("\r\n".join([*lines, "", ""]).encode())
    with HTTPResponse(line, method="CONNECT") as response:
        try:
            response.begin()
        except HTTPException:
            raise OSError("tunnel connection failed: the proxy does not speak HTTP") from None
    if response.status != 200:
        raise OSError(f"tunnel connection failed: {response.status} {response.reason}")
