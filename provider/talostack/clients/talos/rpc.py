"""Reads from Talos's gRPC API without talosctl, which takes a tenth of a second to start.

grpcio rejects Talos's Ed25519 certificates, and importing it would double a step's start-up time. As with talosctl,
each exchange opens a new connection, so none can go stale.
"""

import contextlib
import queue
import random
import socket
import ssl
import threading
import time
from collections import deque
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any, Generic, TypeVar
from urllib.parse import unquote, urlsplit

from google.protobuf.message import DecodeError
from h2 import events
from h2.config import H2Configuration
from h2.connection import H2Connection
from h2.exceptions import H2Error
from h2.settings import SettingCodes

from talostack.clients import tls
from talostack.clients.http import HttpError
from talostack.clients.talos.talosctl import TalosError
from talostack.plan.diagnosis import NO_ANSWER

T = TypeVar("T")

PORT = 50000
_AT_ONCE = 128
# Seconds to wait for an endpoint before the next one is tried in parallel.
_HEAD_START = 0.15
_WINDOW = 2**24
_CODES = (
    "OK", "Canceled", "Unknown", "InvalidArgument", "DeadlineExceeded", "NotFound", "AlreadyExists", "PermissionDenied",
    "ResourceExhausted", "FailedPrecondition", "Aborted", "OutOfRange", "Unimplemented", "Internal", "Unavailable",
    "DataLoss", "Unauthenticated",
)  # fmt: skip
# OpenSSL's codes for a certificate that lacks the host name, or the address.
_WRONG_NAME = (62, 64)
_BROKEN = (OSError, H2Error, HttpError, UnicodeError)


@dataclass(frozen=True)
class Query(Generic[T]):
    method: str
    request: bytes
    read: Callable[[list[bytes]], T]


@dataclass(repr=False)
class Call(Generic[T]):
    """A query to one node, and its outcome. The node None is the endpoint itself."""

    node: str | None
    query: Query[T]
    body: bytearray = field(default_factory=bytearray)
    headers: dict[str, str] = field(default_factory=dict)
    failure: str | None = "it was not asked"

    def answer(self) -> T:
        if self.failure:
            raise TalosError(self.failure)
        try:
            return self.query.read(_messages(bytes(self.body)))
        except (ValueError, DecodeError):
            raise TalosError(f"the answer to {self.query.method} cannot be read") from None


@dataclass(frozen=True, repr=False)
class Channel:
    endpoints: Sequence[str]
    contexts: Sequence[ssl.SSLContext]
    """One context for each CA, tried in order."""

    def exchange(self, calls: Sequence[Call[Any]], timeout: float) -> None:
        """Makes the calls concurrently. Pending calls fail once none has ended for `timeout` seconds."""
        if not calls:
            return
        tls.forget_errors()
        try:
            with contextlib.closing(self._connect(timeout)) as connection:
                connection.exchange(calls, timeout)
        except _BROKEN as error:
            for call in (call for call in calls if call.failure and "grpc-status" not in call.headers):
                call.failure = _describe(error, timeout)

    def _connect(self, timeout: float) -> "_Connection":
        """Connects to the first endpoint that accepts.

        The order is random, so that a retry may avoid an isolated one.
        """
        outcomes, won = queue.SimpleQueue[_Connection | Exception](), threading.Lock()

        def attempt(endpoint: str) -> None:
            try:
                connection = self._open(endpoint, timeout)
            except Exception as error:  # The caller's thread raises it.
                outcomes.put(error)
            else:
                outcomes.put(connection) if won.acquire(blocking=False) else connection.close()

        untried, trying = random.sample(self.endpoints, len(self.endpoints)), 0
        failure: Exception = OSError("there is no endpoint")
        while untried or trying:
            if untried:
                threading.Thread(target=attempt, args=(untried.pop(),), daemon=True).start()
                trying += 1
            try:
                outcome = outcomes.get(timeout=_HEAD_START if untried else timeout)
            except queue.Empty:
                if untried:
                    continue
                raise TimeoutError from None
            if isinstance(outcome, _Connection):
                return outcome
            failure, trying = outcome, trying - 1
        raise failure

    def _open(self, endpoint: str, timeout: float) -> "_Connection":
        """Tries each CA separately. A cluster's CAs share one name, and OpenSSL may try only the first of a name."""
        *others, last = self.contexts
        for context in others:
            try:
                return _Connection(endpoint, context, timeout)
            except ssl.SSLCertVerificationError as error:
                if error.verify_code in _WRONG_NAME:
                    raise
        return _Connection(endpoint, last, timeout)


class _Connection:
    def __init__(self, endpoint: str, context: ssl.SSLContext, timeout: float) -> None:
        """Connects, and waits for the server's settings. Only these prove that it accepted our certificate."""
        self._authority = f"[{endpoint}]" if endpoint.count(":") > 1 and "[" not in endpoint else endpoint
        address = urlsplit(f"//{self._authority}")
        context.set_alpn_protocols(["h2"])
        self._stream = tls.connect(address.hostname or "", address.port or PORT, context, timeout)
        self._http = H2Connection(H2Configuration(header_encoding="latin-1", validate_inbound_headers=False))
        try:
            self._http.initiate_connection()
            self._http.update_settings({SettingCodes.INITIAL_WINDOW_SIZE: _WINDOW})
            self._http.increment_flow_control_window(_WINDOW)
            deadline = time.monotonic() + timeout
            while not any(isinstance(event, events.RemoteSettingsChanged) for event in self._receive(deadline)):
                pass
        except BaseException:
            self.close()
            raise

    def close(self) -> None:
        self._stream.close()

    def exchange(self, calls: Sequence[Call[Any]], timeout: float) -> None:
        waiting, under_way = deque(calls), dict[int, Call[Any]]()
        deadline = time.monotonic() + timeout
        while waiting or under_way:
            while waiting and len(under_way) < min(_AT_ONCE, self._http.remote_settings.max_concurrent_streams):
                if under_way and self._http.outbound_flow_control_window < len(waiting[0].query.request) + 5:
                    break
                under_way[self._send(waiting[0])] = waiting[0]
                waiting.popleft()
            try:
                happened = self._receive(deadline)
            except TimeoutError as error:
                if not (waiting and under_way):
                    raise
                for stream, call in under_way.items():
                    self._http.reset_stream(stream)
                    call.failure = _describe(error, timeout)
                under_way, deadline = {}, time.monotonic() + timeout
                continue
            for event in happened:
                if (stream := getattr(event, "stream_id", 0)) in under_way and _record_event(under_way[stream], event):
                    del under_way[stream]
                    deadline = time.monotonic() + timeout

    def _send(self, call: Call[Any]) -> int:
        stream, request = self._http.get_next_available_stream_id(), call.query.request
        headers = [(":method", "POST"), (":scheme", "https"), (":path", call.query.method)]
        headers += [(":authority", self._authority), ("content-type", "application/grpc"), ("te", "trailers")]
        self._http.send_headers(stream, [*headers, *([("node", call.node)] if call.node else [])])
        self._http.send_data(stream, b"\0" + len(request).to_bytes(4) + request, end_stream=True)
        return stream

    def _receive(self, deadline: float) -> list[events.Event]:
        """Sends the queued bytes, and returns the events in the server's next bytes."""
        self._stream.settimeout(max(deadline - time.monotonic(), 0.001))
        if due := self._http.data_to_send():
            self._stream.sendall(due)
        data = self._stream.recv(2**16)
        if not (data and isinstance(data, bytes)):
            raise OSError("unexpected EOF")
        happened = self._http.receive_data(data)
        for event in happened:
            if isinstance(event, events.DataReceived):
                self._http.acknowledge_received_data(event.flow_controlled_length, event.stream_id)
        return happened


def _record_event(call: Call[Any], event: events.Event) -> bool:
    """Records the event in the call, and returns whether the call has ended. Only the status OK is a success."""
    if isinstance(event, events.DataReceived):
        call.body += event.data
    elif isinstance(event, events.ResponseReceived | events.TrailersReceived):
        call.headers |= {str(name): str(value) for name, value in event.headers}
    elif isinstance(event, events.StreamEnded | events.StreamReset):
        status = call.headers.get("grpc-status", "")
        code = _CODES[int(status)] if status.isdecimal() and int(status) < len(_CODES) else "Unavailable"
        cause = unquote(call.headers.get("grpc-message", "")) or "unexpected EOF"
        call.failure = None if code == "OK" else _go_style_error(code, cause)
        return True
    return False


def _messages(body: bytes) -> list[bytes]:
    messages, position = [], 0
    while position < len(body):
        start = position + 5
        compressed, position = body[position], start + int.from_bytes(body[position + 1 : start])
        if compressed or position > len(body):
            raise ValueError("a message is compressed, or cut short")
        messages.append(body[start:position])
    return messages


def _describe(error: Exception, timeout: float) -> str:
    if isinstance(error, TimeoutError):
        return f"{NO_ANSWER} within {timeout:.0f} s"
    if isinstance(error, ssl.SSLCertVerificationError):
        cause = f"certificate verify failed: {error.verify_message}"
    elif isinstance(error, ssl.SSLError):
        cause = "tls: " + (error.reason or "EOF").lower().replace("_", " ").rpartition("alert ")[2]
    elif isinstance(error, socket.gaierror):
        cause = "no such host"
    elif isinstance(error, H2Error):
        cause = "transport is closing"
    else:
        cause = getattr(error, "strerror", None) or str(error)
    return _go_style_error("Unavailable", cause)


def _go_style_error(code: str, cause: str) -> str:
    return f"rpc error: code = {code} desc = {' '.join(cause.split())[:1000]}"
