"""Get, List and Watch on a node's resources."""

from collections.abc import AsyncIterator

from grpclib.const import Status
from grpclib.exceptions import GRPCError

from lab.talos.api.calls import Call
from lab.talos.config import Json
from lab.talos.resources.catalog import BY_TYPE
from lab.talos.resources.encoding import on_the_wire


async def get(call: Call) -> Json:
    request, found = call.request, _resources(call, call.request.id)
    if not found:
        name = f"{request.type}({request.namespace}/{request.id}@undefined)"
        raise GRPCError(Status.NOT_FOUND, f"resource {name} doesn't exist")
    return {"resource": found[0]}


async def list_all(call: Call) -> AsyncIterator[Json]:
    for resource in _resources(call, None):
        yield {"resource": resource}


async def watch(call: Call) -> AsyncIterator[Json]:
    request, changes = call.request, call.system.resources.changes
    requested_id = request.id if request.HasField("id") else None
    position = len(changes.items)
    first = [{"event_type": "CREATED", "resource": resource} for resource in _resources(call, requested_id)]
    identity = {"namespace": request.namespace, "type": request.type, "id": request.id}
    nothing = {"metadata": identity | {"version": "undefined", "phase": "running"}, "spec": {}}
    if requested_id is not None:
        first = first or [{"event_type": "DESTROYED", "resource": nothing}]
    elif request.options.bootstrap_contents:
        first.append({"event_type": "BOOTSTRAPPED", "resource": nothing})
    else:
        first = []
    # The client takes an empty message as the sign that the watch stands.
    yield {}
    for event in first:
        yield {"event": [event]}
    async for change in changes.follow(position):
        if change.kind == _kind(call) and requested_id in (None, change.id):
            resource = on_the_wire(change.kind, change.id, change.resource, call.system.image.version)
            yield {"event": [{"event_type": change.event, "resource": resource}]}


def _kind(call: Call) -> str:
    """Returns the requested kind, or an empty string for one that the lab does not simulate."""
    definition = BY_TYPE.get(call.request.type)
    if definition is None or definition.namespace != call.request.namespace:
        return ""
    if definition.sensitive and "os:admin" not in call.roles:
        raise GRPCError(Status.PERMISSION_DENIED, "not authorized")
    return definition.singular


def _resources(call: Call, requested_id: str | None) -> list[Json]:
    kind = _kind(call)
    stored = call.system.resources.all(kind)
    return [
        on_the_wire(kind, name, stored[name], call.system.image.version)
        for name in sorted(stored)
        if requested_id in (None, name)
    ]
