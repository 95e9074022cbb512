"""The Talos API's listener: TLS, roles, and routing to the node that a call names."""

import asyncio
import contextlib
import functools
import json
import ssl
from collections.abc import AsyncGenerator
from typing import Any

from grpclib.const import Status
from grpclib.exceptions import GRPCError

from lab.talos import pki
from lab.talos.api import forwarding, routes, trustd
from lab.talos.api.calls import answer
from lab.talos.api.protos import method_paths
from lab.talos.api.transport import Listener, Stream
from lab.talos.rules.versions import minor
from lab.talos.system import HEALTHY, Service, System


async def serve_maintenance(system: System) -> None:
    """Serves the maintenance API. Anyone may call, with the role of a reader."""

    async def handle(path: str, stream: Stream) -> None:
        requests = [request async for request in stream]
        await _send(stream, answer(system, routes.MAINTENANCE, path, requests, frozenset({"os:reader"})))

    names = ["maintenance-service.talos.dev", *system.own_addresses, system.hostname]
    identity = pki.self_signed(names[0], names)
    tls, system.fingerprint = pki.server_context(identity), identity.fingerprint
    controller = f"runtime.MaintenanceService{'Inform' if minor(system.image.version) >= 13 else ''}Controller"
    source = {"component": "controller-runtime", "controller": controller}
    system.log(f"server certificate issued {json.dumps(source | {'fingerprint': identity.fingerprint})}")
    pinned = f"--nodes {system.host.address} --cert-fingerprint '{identity.fingerprint}'"
    system.log(f"\ttalosctl apply-config --insecure {pinned} --file <config.yaml>")
    await Listener(method_paths(), handle).serve(system.host, forwarding.PORT, lambda: tls)


async def serve(system: System) -> None:
    """Serves the API. A worker is unreachable until a control plane has signed its certificate and sent the CAs."""
    contexts: list[ssl.SSLContext] = []

    def desired() -> tuple[tuple[str, ...], bytes, set[str]]:
        signers = set() if system.config.control_plane else set(system.control_plane_addresses())
        return trustd.certified_names(system), system.config.accepted_authorities("machine"), signers

    async def certify(inputs: tuple[tuple[str, ...], bytes, set[str]]) -> None:
        names, accepted, _ = inputs
        if system.config.control_plane:
            identity = system.config.authority("machine.ca").issue(system.fqdn, pki.SERVER, names=names)
        else:
            identity, accepted = await trustd.request_identity(system, names)
        contexts[:] = [pki.server_context(identity, accepted)]
        system.set_service("apid", HEALTHY)

    system.set_service("apid", Service("Waiting", "Waiting for api certificates"))
    async with asyncio.TaskGroup() as group:
        group.create_task(system.follow(desired, certify))
        await system.until(lambda: contexts)
        listener = Listener(method_paths(), functools.partial(_direct, system))
        await listener.serve(system.host, forwarding.PORT, lambda: contexts[0])


async def _direct(system: System, path: str, stream: Stream) -> None:
    requests, roles = [request async for request in stream], _roles(stream)
    one, many = _metadata(stream, "node"), _metadata(stream, "nodes")
    if not system.config.control_plane:
        local = {*system.own_addresses, system.hostname, system.fqdn}
        if len(many) > 1 or not local.issuperset(one + many):
            raise GRPCError(Status.PERMISSION_DENIED, "no request forwarding")
        one = many = []
    if many and path.startswith("/cosi."):
        raise GRPCError(Status.INVALID_ARGUMENT, "one-2-many proxying is not supported for COSI methods")
    # A control plane dials even itself, so a node's floating IP must be reachable from the node.
    if many:
        await _send(stream, forwarding.to_many(system, many, path, requests, roles))
    elif one:
        await _send(stream, forwarding.to_one(system, one[0], path, requests, roles))
    else:
        await _send(stream, answer(system, routes.CONFIGURED, path, requests, roles))


def _metadata(stream: Stream, key: str) -> list[str]:
    return [str(value) for value in stream.metadata.getall(key, [])] if stream.metadata else []


def _roles(stream: Stream) -> frozenset[str]:
    certificate: Any = stream.peer.cert() or {}
    roles = {value for part in certificate.get("subject", ()) for key, value in part if key == "organizationName"}
    delegated = _metadata(stream, forwarding.ROLE_KEY)
    return frozenset(delegated if forwarding.IMPERSONATOR in roles and delegated else roles)


async def _send(stream: Stream, replies: AsyncGenerator[bytes]) -> None:
    async with contextlib.aclosing(replies):
        async for reply in replies:
            await stream.send_message(reply)
