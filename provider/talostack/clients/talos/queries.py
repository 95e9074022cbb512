"""The reads of the Talos API: each query's method and request, and the function that parses its replies."""

import io
import re
import tarfile
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Any

import yaml

from talostack import messages
from talostack.clients.talos import messages_pb2 as pb
from talostack.clients.talos.rpc import Query
from talostack.plan.observed import Member
from talostack.plan.services import API_SERVER, Container, Service, StaticPods

_MACHINE, _STATE = "/machine.MachineService/", "/cosi.resource.State/"
_NO_SPACE = "alarm:NOSPACE"
_LONGEST_EVENT = 600
_Loader = getattr(yaml, "CSafeLoader", yaml.SafeLoader)


@dataclass(frozen=True, repr=False)
class Resource:
    id: str
    version: str
    created: str
    spec: Any


@dataclass(frozen=True)
class EtcdStatus:
    member: str
    leader: str | None
    learner: bool
    errors: tuple[str, ...]
    """The member's errors, including every alarm of the cluster, whichever member raised it."""
    size: int
    in_use: int

    @property
    def alarms(self) -> set[str]:
        return {name for error in self.errors for name in re.findall(r"alarm:\s*(\w+)", error)}

    @property
    def is_full(self) -> bool:
        return any(_NO_SPACE in error for error in self.errors)

    @property
    def votes(self) -> bool:
        """Returns whether the member counts towards quorum. A full etcd refuses writes, but still does."""
        return bool(self.leader) and not self.learner and all(_NO_SPACE in error for error in self.errors)


def _text(data: bytes) -> str:
    return data.decode(errors="replace")


def _resources(replies: list[bytes]) -> list[Resource]:
    found = []
    for resource in (pb.ResourceReply.FromString(reply).resource for reply in replies):
        metadata = resource.metadata
        created = datetime.fromtimestamp(metadata.created.seconds, UTC)
        try:
            spec = yaml.load(_text(resource.spec.yaml_spec), _Loader)
        except yaml.YAMLError:
            raise ValueError("a resource is not YAML") from None
        found.append(Resource(metadata.id, metadata.version, f"{created:%Y-%m-%dT%H:%M:%SZ}", spec))
    return found


def _request(namespace: str, kind: str, name: str = "") -> bytes:
    return pb.ResourceRequest(namespace=namespace, type=f"{kind}.talos.dev", id=name).SerializeToString()


def _listing(namespace: str, kind: str) -> Query[list[Resource]]:
    return Query(_STATE + "List", _request(namespace, kind), _resources)


def _configs(*kinds: str) -> list[Query[list[Resource]]]:
    return [_listing("controlplane", f"{kind}Configs.kubernetes") for kind in kinds]


def _config(replies: list[bytes]) -> str:
    """Reads the protobuf form of the resource, because its YAML form changed in Talos 1.12."""
    [reply] = map(pb.ResourceReply.FromString, replies)
    if not reply.HasField("resource"):
        raise ValueError("the reply has no resource")
    return _text(pb.MachineConfigSpec.FromString(reply.resource.spec.proto_spec).yaml_marshalled)


def _version(replies: list[bytes]) -> str:
    [node] = pb.VersionReply.FromString(b"".join(replies)).messages
    return node.version.tag


def _streamed(replies: list[bytes]) -> bytes:
    chunks = list(map(pb.Data.FromString, replies))
    if any(chunk.metadata.error for chunk in chunks):
        raise ValueError("the stream ends with an error")
    return b"".join(chunk.bytes for chunk in chunks)


def _kubeconfig(replies: list[bytes]) -> str:
    try:
        with tarfile.open(fileobj=io.BytesIO(_streamed(replies)), mode="r:gz") as archive:
            return b"".join(file.read() for file in map(archive.extractfile, archive) if file).decode()
    except (tarfile.TarError, EOFError, OSError):
        raise ValueError("the archive is damaged") from None


def _members(replies: list[bytes]) -> tuple[Member, ...]:
    def host(url: str) -> str:
        return url.removeprefix("https://").rpartition(":")[0].strip("[]")

    [node] = pb.MembersReply.FromString(b"".join(replies)).messages
    return tuple(
        Member(f"{each.id:016x}", each.hostname, host(next(iter(each.peer_urls), "")), each.is_learner)
        for each in node.members
    )


def _etcd_status(replies: list[bytes]) -> EtcdStatus:
    [node] = pb.EtcdStatusReply.FromString(b"".join(replies)).messages
    status = node.member_status
    member, leader = f"{status.member_id:016x}", f"{status.leader:016x}" if status.leader else None
    errors = tuple(map(_text, status.errors))
    return EtcdStatus(member, leader, status.is_learner, errors, status.db_size, status.db_size_in_use)


def _memory(replies: list[bytes]) -> int:
    [node] = pb.MemoryReply.FromString(b"".join(replies)).messages
    return node.meminfo.memtotal * 1024


def _etcd_disk(replies: list[bytes]) -> tuple[int, int]:
    """Returns the free bytes and the size of the file system that has etcd's data."""
    [node] = pb.MountsReply.FromString(b"".join(replies)).messages
    mounts = {_text(each.mounted_on): each for each in node.stats}
    for path in ("/var/lib/etcd", "/var/lib", "/var"):
        if path in mounts:
            return mounts[path].available, mounts[path].size
    raise ValueError("/var is not mounted")


def _services(replies: list[bytes]) -> dict[str, Service]:
    listed = (each for node in pb.ServicesReply.FromString(b"".join(replies)).messages for each in node.services)
    return {each.id: Service(each.state, _last_event(each.events)) for each in listed}


def _last_event(history: pb.ServicesReply.Events) -> str:
    """Redacts a mirror's password before it shortens the text, because a cut URL could no longer be redacted."""
    text = _text(history.events[-1].msg) if history.events else ""
    return " ".join(messages.without_credentials(text).split())[:_LONGEST_EVENT]


def static_pods(results: list[list[Resource]]) -> StaticPods:
    """Combines the results of the queries in STATIC_PODS."""
    api_server, manager, scheduler, secrets, files, statuses, *policies = results
    # From 1.14 the pod follows a second resource, whose id starts with `final-`.
    configs = sorted([*api_server, *manager, *scheduler], key=lambda each: each.id.startswith("final-"))
    own = (each.spec for each in statuses if each.id.startswith(f"kube-system/{API_SERVER}-"))
    containers = (
        Container(each.get("containerID", ""), bool(each.get("ready")), int(each.get("restartCount", 0)))
        for status in own
        for each in status.get("containerStatuses") or ()
    )
    versions = {config.id.removeprefix("final-"): config.version for config in configs}
    return StaticPods(
        configs=versions,
        secrets=next((each.spec["version"] for each in secrets), None),
        files=next((each.spec["version"] for each in files), None),
        file_settings=(*(each.version for listed in policies for each in listed), versions.get("kube-scheduler", "")),
        api_server=next(containers, None),
    )


def _file(path: str) -> Query[str]:
    request = pb.ReadRequest(path=path).SerializeToString()
    return Query(_MACHINE + "Read", request, lambda replies: _streamed(replies).decode().strip())


def _secure_boot(replies: list[bytes]) -> bool:
    return any(each.spec.get("secureBoot") for each in _resources(replies))


VERSION = Query(_MACHINE + "Version", b"", _version)
BOOT_ID = _file("/proc/sys/kernel/random/boot_id")
COMMAND_LINE = _file("/proc/cmdline")
ETCD_DISK = Query(_MACHINE + "Mounts", b"", _etcd_disk)
MEMORY = Query(_MACHINE + "Memory", b"", _memory)
KUBECONFIG = Query(_MACHINE + "Kubeconfig", b"", _kubeconfig)
# This is the node's own list. Talos returns it only while that member has a leader.
ETCD_MEMBERS = Query(_MACHINE + "EtcdMemberList", pb.MembersRequest(query_local=True).SerializeToString(), _members)
ETCD_STATUS = Query(_MACHINE + "EtcdStatus", b"", _etcd_status)
CONFIG = Query(_STATE + "Get", _request("config", "MachineConfigs.config", "v1alpha1"), _config)
CRI_CONTAINERS = Query(
    _MACHINE + "Containers",
    pb.ContainersRequest(namespace="k8s.io", driver=pb.ContainersRequest.CRI).SerializeToString(),
    lambda replies: pb.ContainersReply.FromString(b"".join(replies)),
)
DISKS = _listing("runtime", "Disks.block")
EXTENSIONS = _listing("runtime", "ExtensionStatuses.runtime")
MACHINE_STATUS = _listing("runtime", "MachineStatuses.runtime")
SECURE_BOOT = Query(_STATE + "List", _request("runtime", "SecurityStates"), _secure_boot)
SERVICES = _listing("runtime", "Services.v1alpha1")
# Unlike SERVICES, this tells that a service has failed, and why.
SERVICE_LIST = Query(_MACHINE + "ServiceList", b"", _services)
SYSTEM_INFORMATION = _listing("hardware", "SystemInformations.hardware")
TIME_STATUS = _listing("runtime", "TimeStatuses.v1alpha1")
VOLUME_STATUSES = _listing("runtime", "VolumeStatuses.block")
# Before 1.13, maintenance mode does not serve VERSION.
VERSION_RESOURCE = _listing("runtime", "Versions.runtime")
MACHINE: tuple[Query[Any], ...] = (VERSION, CONFIG, EXTENSIONS, SECURE_BOOT)
STATIC_PODS = (
    *_configs("APIServer", "ControllerManager", "Scheduler"),
    _listing("controlplane", "SecretStatuses.kubernetes"),
    _listing("controlplane", "ConfigStatuses.kubernetes"),
    _listing("k8s", "StaticPodStatuses.kubernetes"),
    *_configs("AdmissionControl", "AuditPolicy", "Authorization"),
)
