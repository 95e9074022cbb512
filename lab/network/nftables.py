"""Loads a ruleset into the kernel, in one transaction. Numbers are from linux/netfilter/nf_tables.h.

The messages are packed by hand: a ruleset is reloaded whenever a link or a shared address changes, and
pyroute2 would hold every node up for a millisecond per rule.
"""

import functools
import os
import socket
import struct
from collections.abc import Iterator
from ipaddress import IPv4Address

from lab.network.addresses import Network
from lab.network.namespace import Namespace
from lab.network.ruleset import ARRIVING, EGRESS, INGRESS, INPUT, LEAVING, Rule, Ruleset

_NETLINK_NETFILTER = 12
_SUBSYSTEM = 10
_BATCH_BEGIN, _BATCH_END = 16, 17
_NEW_TABLE, _DELETE_TABLE, _NEW_CHAIN, _NEW_RULE = 0, 2, 3, 6
_REQUEST, _CREATE, _APPEND = 0x1, 0x400, 0x800
_NESTED = 0x8000
_DROP, _ACCEPT, _JUMP = 0, 1, -3
_EQUAL, _AT_MOST, _AT_LEAST = 0, 3, 5
_VERDICT_REGISTER, _REGISTER, _PORT_REGISTER = 0, 1, 2
_COUNT_UP = 0
_TCP_RESET = 1
_IP_HEADER, _TRANSPORT_HEADER = 1, 2
_META_FROM_LINK, _META_TO_LINK, _META_PROTOCOL = 6, 7, 16
_CONNECTION_STATE, _CONNECTION_DIRECTION = 0, 1
_ESTABLISHED = 2
_PREROUTING, _INPUT, _FORWARD, _POSTROUTING = 0, 1, 2, 4
_TABLE = "lab"
# By IP version: where the header has the source and the destination.
_ADDRESS_OFFSETS = {4: (12, 16), 6: (8, 24)}

_HOOKS = {
    # Chain: type, hook, priority, and what happens to a packet that no rule decides.
    ARRIVING: ("nat", _PREROUTING, -100, _ACCEPT),
    EGRESS: ("filter", _FORWARD, 0, _DROP),
    INGRESS: ("filter", _FORWARD, 1, _DROP),
    LEAVING: ("nat", _POSTROUTING, 100, _ACCEPT),
    INPUT: ("filter", _INPUT, 0, _ACCEPT),
}

_Value = int | str | bytes | dict[int, "_Value"] | list["_Value"]


class Firewall:
    def __init__(self, namespace: Namespace) -> None:
        with namespace.entered():
            self._socket = socket.socket(socket.AF_NETLINK, socket.SOCK_RAW, _NETLINK_NETFILTER)
        self._socket.setsockopt(socket.SOL_SOCKET, socket.SO_SNDBUF, 1 << 22)
        self._socket.setblocking(False)

    def load(self, ruleset: Ruleset, family: int = socket.AF_INET) -> None:
        """Each family has a table of its own, and the rules' addresses must be of that family."""
        # The kernel works through the batch during the send, and answers only what it refuses.
        self._socket.send(b"".join(_batch(ruleset, family)))
        if errors := list(self._errors()):
            raise OSError(errors[0], f"nftables refused the ruleset: {os.strerror(errors[0])}")

    def close(self) -> None:
        self._socket.close()

    def _errors(self) -> Iterator[int]:
        while True:
            try:
                yield -struct.unpack_from("i", self._socket.recv(1 << 16), 16)[0]
            except BlockingIOError:
                return


def _batch(ruleset: Ruleset, family: int) -> Iterator[bytes]:
    yield _message(_BATCH_BEGIN, _REQUEST, socket.AF_UNSPEC, _SUBSYSTEM, b"")
    # Deleting needs a table to delete.
    yield _command(family, _NEW_TABLE, {}, _CREATE)
    yield _command(family, _DELETE_TABLE, {})
    yield _command(family, _NEW_TABLE, {}, _CREATE)
    for chain in ruleset:
        attributes: dict[int, _Value] = {3: chain}
        if chain in _HOOKS:
            kind, hook, priority, policy = _HOOKS[chain]
            attributes |= {4: {1: hook, 2: priority}, 5: policy, 7: kind}
        yield _command(family, _NEW_CHAIN, attributes, _CREATE)
    for chain, rules in ruleset.items():
        for rule in rules:
            yield _new_rule(family, chain, rule)
    yield _message(_BATCH_END, _REQUEST, socket.AF_UNSPEC, _SUBSYSTEM, b"")


@functools.lru_cache(maxsize=1 << 14)
def _new_rule(family: int, chain: str, rule: Rule) -> bytes:
    return _command(family, _NEW_RULE, {2: chain, 4: [*_conditions(rule), *_action(rule)]}, _CREATE | _APPEND)


def _conditions(rule: Rule) -> Iterator[_Value]:
    for key, link in ((_META_FROM_LINK, rule.from_link), (_META_TO_LINK, rule.to_link)):
        if link is not None:
            yield _expression("meta", {1: _REGISTER, 2: key})
            yield _compare(_EQUAL, link.encode() + b"\0")
    for end, network in enumerate((rule.source, rule.destination)):
        if network is not None:
            yield from _within(_ADDRESS_OFFSETS[network.version][end], network)
    if rule.protocol is not None:
        yield _expression("meta", {1: _REGISTER, 2: _META_PROTOCOL})
        yield _compare(_EQUAL, bytes([rule.protocol]))
    if rule.ports is not None:
        yield _expression("payload", {1: _REGISTER, 2: _TRANSPORT_HEADER, 3: 2, 4: 2})
        yield _compare(_AT_LEAST, rule.ports[0].to_bytes(2))
        yield _compare(_AT_MOST, rule.ports[1].to_bytes(2))
    if rule.reply:
        yield _expression("ct", {1: _REGISTER, 2: _CONNECTION_DIRECTION})
        yield _compare(_EQUAL, b"\1")
    if rule.established:
        yield _expression("ct", {1: _REGISTER, 2: _CONNECTION_STATE})
        yield _compare(_EQUAL, struct.pack("I", _ESTABLISHED))
    if rule.one_in > 1:
        yield _expression("numgen", {1: _REGISTER, 2: rule.one_in, 3: _COUNT_UP})
        yield _compare(_EQUAL, bytes(4))


def _within(offset: int, network: Network) -> Iterator[_Value]:
    yield _expression("payload", {1: _REGISTER, 2: _IP_HEADER, 3: offset, 4: network.max_prefixlen // 8})
    if network.num_addresses == 1:
        yield _compare(_EQUAL, network.network_address.packed)
    else:
        yield _compare(_AT_LEAST, network.network_address.packed)
        yield _compare(_AT_MOST, network.broadcast_address.packed)


def _action(rule: Rule) -> Iterator[_Value]:
    if rule.action in ("snat", "dnat"):
        yield _expression("immediate", {1: _REGISTER, 2: {1: IPv4Address(rule.target).packed}})
        translation: dict[int, _Value] = {1: int(rule.action == "dnat"), 2: socket.AF_INET, 3: _REGISTER}
        if rule.target_port is not None:
            yield _expression("immediate", {1: _PORT_REGISTER, 2: {1: rule.target_port.to_bytes(2)}})
            translation[5] = _PORT_REGISTER
        yield _expression("nat", translation)
        return
    if rule.action == "reject":
        yield _expression("reject", {1: _TCP_RESET})
        return
    verdicts: dict[str, _Value] = {
        "accept": {1: _ACCEPT},
        "drop": {1: _DROP},
        "jump": {1: _JUMP, 2: rule.target},
    }
    yield _expression("immediate", {1: _VERDICT_REGISTER, 2: {2: verdicts[rule.action]}})


def _compare(operator: int, value: bytes) -> _Value:
    return _expression("cmp", {1: _REGISTER, 2: operator, 3: {1: value}})


def _expression(name: str, attributes: dict[int, _Value]) -> _Value:
    return {1: name, 2: attributes}


def _command(family: int, kind: int, attributes: dict[int, _Value], flags: int = 0) -> bytes:
    return _message(_SUBSYSTEM << 8 | kind, _REQUEST | flags, family, 0, _pack({1: _TABLE, **attributes}))


def _message(kind: int, flags: int, family: int, resource: int, body: bytes) -> bytes:
    return struct.pack("IHHII", 20 + len(body), kind, flags, 0, 0) + struct.pack("!BxH", family, resource) + body


def _pack(value: _Value) -> bytes:
    match value:
        case int():
            return struct.pack("!i", value)
        case str():
            return value.encode() + b"\0"
        case bytes():
            return value
        case dict():
            return b"".join(_attribute(number, item) for number, item in value.items())
        case list():
            return b"".join(_attribute(1, item) for item in value)


def _attribute(number: int, value: _Value) -> bytes:
    body = _pack(value)
    flags = _NESTED if isinstance(value, dict | list) else 0
    return struct.pack("HH", 4 + len(body), number | flags) + body + bytes(-len(body) % 4)
