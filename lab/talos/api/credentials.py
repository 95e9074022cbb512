"""The calls that hand out a new client certificate."""

import base64
import datetime
import io
import tarfile
from collections.abc import AsyncIterator

import yaml
from grpclib.const import Status
from grpclib.exceptions import GRPCError

from lab.kubernetes.credentials import render_kubeconfig
from lab.talos import pki
from lab.talos.api.calls import Call
from lab.talos.config import Json, seconds


async def kubeconfig(call: Call) -> AsyncIterator[Json]:
    """Returns a kubeconfig. It needs only the machine config, so it is available before bootstrap."""
    call.require_control_plane("kubeconfig")
    config = call.system.config
    lifetime = datetime.timedelta(seconds=seconds(config.get("cluster.adminKubeconfig.certLifetime", "")))
    identity = config.authority("cluster.ca").issue(
        "admin", pki.CLIENT, groups=["system:masters"], lifetime=lifetime or pki.YEAR
    )
    content, archive = render_kubeconfig(config, config.endpoint, identity), io.BytesIO()
    entry = tarfile.TarInfo("kubeconfig")
    entry.size, entry.mode = len(content), 0o600
    with tarfile.open(fileobj=archive, mode="w:gz") as tar:
        tar.addfile(entry, io.BytesIO(content))
    yield {"bytes": archive.getvalue()}


async def talosconfig(call: Call) -> Json:
    config, roles = call.system.config, list(call.request.roles)
    if not config.control_plane:
        message = "client configuration (talosconfig) can't be generated on worker nodes"
        raise GRPCError(Status.FAILED_PRECONDITION, message)
    authority = config.authority("machine.ca")
    lifetime = datetime.timedelta(seconds=call.request.crt_ttl.seconds)
    identity = authority.issue("client", pki.CLIENT, groups=roles, lifetime=lifetime)
    keys = {"ca": authority.certificate, "crt": identity.certificate, "key": identity.key}
    name = config.get("cluster.clusterName", "")
    name = f"{roles[0].removeprefix('os:')}@{name}" if len(roles) == 1 else name
    context = {field: base64.b64encode(value).decode() for field, value in keys.items()}
    return {**keys, "talosconfig": yaml.safe_dump({"context": name, "contexts": {name: context}}).encode()}
