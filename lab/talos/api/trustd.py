"""trustd signs a worker's API certificate for whoever knows the machine token."""

import asyncio
import functools
import ssl

from grpclib.const import Status
from grpclib.exceptions import GRPCError

from lab.talos import pki
from lab.talos.api import transport
from lab.talos.api.protos import wire_field, wire_fields
from lab.talos.rules.network import goes_through_proxy, talos_api_names
from lab.talos.system import HEALTHY, Service, System

PORT = 50001
_CERTIFICATE = "/securityapi.SecurityService/Certificate"


def certified_names(system: System) -> tuple[str, ...]:
    return tuple(talos_api_names(system.config, system.fqdn, system.addresses_ever))


async def serve(system: System) -> None:
    async def sign(_: str, stream: transport.Stream) -> None:
        if not stream.metadata or stream.metadata.get("token") != system.config.get("machine.token"):
            raise GRPCError(Status.UNKNOWN, "Unauthenticated")
        request = wire_fields(await stream.recv_message() or b"")[1]
        certificate = system.config.authority("machine.ca").sign(request, pki.SERVER)
        accepted = system.config.accepted_authorities("machine")
        await stream.send_message(wire_field(1, accepted) + wire_field(2, certificate))

    @functools.cache
    def tls(authority: pki.CertificateAuthority, names: tuple[str, ...]) -> ssl.SSLContext:
        return pki.server_context(authority.issue(system.fqdn, pki.SERVER, names=names))

    await system.until(lambda: system.time_synced)
    system.set_service("trustd", HEALTHY)
    try:
        await transport.Listener([_CERTIFICATE], sign).serve(
            system.host, PORT, lambda: tls(system.config.authority("machine.ca"), certified_names(system))
        )
    finally:
        system.set_service("trustd", Service("Finished", "Service finished successfully"))


async def request_identity(system: System, names: tuple[str, ...]) -> tuple[pki.Identity, bytes]:
    """Asks every control plane that the worker knows of, until one signs. Also returns the CAs that it accepts."""
    request, key = pki.signing_request(system.config.decoded("machine.ca.crt"), system.fqdn, names=names)
    logged: set[str] = set()
    while True:
        for address in system.control_plane_addresses():
            try:
                reply = await _ask(system, address, request)
                return pki.Identity(reply[2], key), reply[1]
            except (GRPCError, OSError) as error:
                if (problem := f"failed to sign API server CSR at {address}: {error!r}") not in logged:
                    logged.add(problem)
                    system.log(problem)
        await asyncio.sleep(1)


async def _ask(system: System, address: str, request: bytes) -> dict[int, bytes]:
    config = system.config
    if goes_through_proxy(config.get("machine.env", {}), address, PORT):
        raise ConnectionError("no_proxy does not cover this address, and the proxy cannot reach it")
    tls = pki.client_context(config.accepted_authorities("machine"), grpc=True)
    token = [("token", config.get("machine.token", ""))]
    channel = transport.Channel(system.host, address, PORT, address, tls)
    async with asyncio.timeout(3), channel:
        replies = channel.call(_CERTIFICATE, [wire_field(1, request)], token)
        return wire_fields(b"".join([reply async for reply in replies]))
