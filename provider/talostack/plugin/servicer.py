"""The SDK's gRPC service, with errors that reach the user without a traceback.

When Construct fails, the engine prints the error and hands the program one of its own, for which Python and Node print
their stack. A program that finds the engine already stopping ends quietly. So a second, empty Construct reports the
error, and the program's own ends only once the engine is stopping.
"""

import asyncio
import secrets
import traceback
from typing import Any

import grpc
import pulumi
from google.protobuf import struct_pb2
from pulumi.provider.server import ProviderServicer
from pulumi.runtime import proto, settings

from talostack import messages
from talostack.errors import TalostackError
from talostack.nodes import reporting

_TICKET = "errorToReport"
_STOPS = "resource monitor shut down"


class Servicer(ProviderServicer):
    def __init__(self, *arguments: Any, **named: Any) -> None:
        super().__init__(*arguments, **named)
        self._reference: str | None = None
        self._errors: dict[str, str] = {}

    async def Configure(self, request: Any, context: Any) -> proto.ConfigureResponse:
        self._reference = f"{request.urn}::{request.id}" if request.urn and request.id else None
        return await super().Configure(request, context)

    async def Construct(self, request: proto.ConstructRequest, context: Any) -> proto.ConstructResponse:
        ticket = request.inputs.fields.get(_TICKET)
        if not (message := ticket and self._errors.pop(ticket.string_value, None)):
            try:
                return await super().Construct(request, context)
            except pulumi.RunError as error:
                message = str(error)
            except Exception as error:  # The SDK wraps our error, and puts its stack trace into the text.
                reporting.record_failure(error.__context__ or error)
                message = _describe(error.__context__ or error)
            await self._report(request, message)
        # Given paths, the engine would print each input's value, and a patch may hold a password.
        await context.abort(grpc.StatusCode.INVALID_ARGUMENT, message)
        raise AssertionError("abort does not return")

    async def _report(self, failed: proto.ConstructRequest, message: str) -> None:
        """Reports the error through a second Construct. If the engine refuses that, the first one reports it."""
        if not (self._reference and (monitor := settings.get_monitor())):
            return
        self._errors[ticket := secrets.token_hex(16)] = message
        inputs = struct_pb2.Struct(fields={_TICKET: struct_pb2.Value(string_value=ticket)})
        request = proto.RegisterResourceRequest(
            type=failed.type, name=failed.name, remote=True, provider=self._reference, object=inputs
        )
        try:
            await asyncio.to_thread(monitor.RegisterResource, request)
        except grpc.RpcError as answer:
            if answer.details() == _STOPS:
                await _until_stopping(monitor)

    @staticmethod
    def _construct_options(request: proto.ConstructRequest) -> pulumi.ResourceOptions:
        """Adds the two options that the SDK drops."""
        options, timeouts = ProviderServicer._construct_options(request), request.customTimeouts
        options.additional_secret_outputs = list(request.additionalSecretOutputs)
        given = timeouts.create, timeouts.update, timeouts.delete
        options.custom_timeouts = pulumi.CustomTimeouts(*given) if any(given) else None
        return options


async def _until_stopping(monitor: Any) -> None:
    """Waits until the engine is stopping, which it does once the steps that it has begun have ended."""
    try:
        while True:
            await asyncio.to_thread(monitor.SupportsFeature, proto.SupportsFeatureRequest(id="secrets"))
            await asyncio.sleep(0.05)
    except grpc.RpcError:
        return


def _describe(error: BaseException) -> str:
    """Returns an expected error's text, and only the place of a bug, whose text might hold a secret.

    The SDK passes the engine's errors on as plain Exceptions.
    """
    if isinstance(error, TalostackError | OSError | grpc.RpcError) or type(error) is Exception:
        return messages.safe(str(error))
    frames = traceback.extract_tb(error.__traceback__)
    pulumi.log.debug("".join(frames.format()))
    return f"A bug in Talostack: {type(error).__name__} in {frames[-1].name}, {frames[-1].filename}:{frames[-1].lineno}"
