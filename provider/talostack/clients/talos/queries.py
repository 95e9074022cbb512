"""What is read from a node, and how. The fields' numbers are from Talos's machine.proto and COSI's state.proto."""

import io
import tarfile
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Any

import yaml

from talostack.clients.talos.protobuf import Message, encode
from talostack.clients.talos.rpc import Question
from talostack.plan.observed import Member
from talostack.plan.static_pods import API_SERVER, Container, StaticPods

_MACHINE, _STATE = "/machine.MachineService/", "/cosi.resource.State/"
_NO_SPACE = "alarm:NOSPACE"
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
    """With every alarm of the cluster, whichever member raised it."""
    size: int
    in_use: int

    @property
    def is_full(self) -> bool:
        return any(_NO_SPACE in error for error in self.errors)

    @property
    def votes(self) -> bool:
        """A full etcd refuses writes, but has its quorum."""
        return bool(self.leader) and not self.learner and all(_NO_SPACE in error for error in self.errors)


def _resources(replies: list[Message]) -> list[Resource]:
    found = []
    for resource in (reply.part(1) for reply in replies):
        metadata = resource.part(1)
        created = datetime.fromtimestamp(metadata.part(7).number(1), UTC)
        try:
            spec = yaml.load(resource.part(2).text(2), _Loader)
        except yaml.YAMLError:
            raise ValueError("a resource is not YAML") from None
        found.append(Resource(metadata.text(3), metadata.text(4), f"{created:%Y-%m-%dT%H:%M:%SZ}", spec))
    return found


def _listing(namespace: str, kind: str) -> Question[list[Resource]]:
    return Question(_STATE + "List", encode(namespace, f"{kind}.talos.dev"), _resources)


def _configs(*kinds: str) -> list[Question[list[Resource]]]:
    return [_listing("controlplane", f"{kind}Configs.kubernetes") for kind in kinds]


def _sole(replies: list[Message]) -> Message:
    """A reply holds a list, which has one entry when one node was asked."""
    [entry] = [entry for reply in replies for entry in reply.parts(1)]
    return entry


def _streamed(replies: list[Message]) -> bytes:
    if any(reply.part(1).text(2) for reply in replies):
        raise ValueError("the stream ends with an error")
    return b"".join(reply.data(2) for reply in replies)


def _kubeconfig(replies: list[Message]) -> str:
    try:
        with tarfile.open(fileobj=io.BytesIO(_streamed(replies)), mode="r:gz") as archive:
            return b"".join(file.read() for file in map(archive.extractfile, archive) if file).decode()
    except (tarfile.TarError, EOFError, OSError):
        raise ValueError("the archive is damaged") from None


def _members(replies: list[Message]) -> tuple[Member, ...]:
    def host(url: str) -> str:
        return url.removeprefix("https://").rpartition(":")[0].strip("[]")

    return tuple(
        Member(f"{each.number(2):016x}", each.text(3), host((each.each(4) or [b""])[0].decode()), bool(each.number(6)))
        for each in _sole(replies).parts(3)
    )


def _etcd_status(replies: list[Message]) -> EtcdStatus:
    status = _sole(replies).part(2)
    leader, errors = status.number(4), tuple(error.decode(errors="replace") for error in status.each(8))
    member, learner, sizes = f"{status.number(10):016x}", bool(status.number(9)), (status.number(2), status.number(3))
    return EtcdStatus(member, f"{leader:016x}" if leader else None, learner, errors, *sizes)


def static_pods(answers: list[list[Resource]]) -> StaticPods:
    """From the answers to STATIC_PODS."""
    api_server, manager, scheduler, secrets, files, statuses, *policies = answers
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


def _file(path: str) -> Question[str]:
    return Question(_MACHINE + "Read", encode(path), lambda replies: _streamed(replies).decode().strip())


def _secure_boot(replies: list[Message]) -> bool:
    return any(each.spec.get("secureBoot") for each in _resources(replies))


VERSION = Question(_MACHINE + "Version", b"", lambda replies: _sole(replies).part(2).text(1))
BOOT_ID = _file("/proc/sys/kernel/random/boot_id")
COMMAND_LINE = _file("/proc/cmdline")
KUBECONFIG = Question(_MACHINE + "Kubeconfig", b"", _kubeconfig)
# The node's own list. Talos gives it only while that member follows a leader.
ETCD_MEMBERS = Question(_MACHINE + "EtcdMemberList", encode(True), _members)
ETCD_STATUS = Question(_MACHINE + "EtcdStatus", b"", _etcd_status)
# From the protobuf form, since the YAML form changed with Talos 1.12.
CONFIG = Question(
    _STATE + "Get",
    encode("config", "MachineConfigs.config.talos.dev", "v1alpha1"),
    lambda replies: _sole(replies).part(2).part(1).text(1),
)
DISKS = _listing("runtime", "Disks.block")
EXTENSIONS = _listing("runtime", "ExtensionStatuses.runtime")
MACHINE_STATUS = _listing("runtime", "MachineStatuses.runtime")
SECURE_BOOT = Question(_STATE + "List", encode("runtime", "SecurityStates.talos.dev"), _secure_boot)
SERVICES = _listing("runtime", "Services.v1alpha1")
SYSTEM_INFORMATION = _listing("hardware", "SystemInformations.hardware")
TIME_STATUS = _listing("runtime", "TimeStatuses.v1alpha1")
# Maintenance mode does not answer VERSION.
VERSION_RESOURCE = _listing("runtime", "Versions.runtime")
STATIC_PODS = (
    *_configs("APIServer", "ControllerManager", "Scheduler"),
    _listing("controlplane", "SecretStatuses.kubernetes"),
    _listing("controlplane", "ConfigStatuses.kubernetes"),
    _listing("k8s", "StaticPodStatuses.kubernetes"),
    *_configs("AdmissionControl", "AuditPolicy", "Authorization"),
)
