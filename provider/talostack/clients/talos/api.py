"""A client for a cluster's Talos API. Every change goes through talosctl, and frequent reads use gRPC directly."""

import contextlib
import functools
import json
import re
import subprocess
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import IO, Any, TypeVar

from talostack.clients import tls
from talostack.clients.secret_files import rereadable
from talostack.clients.talos import queries
from talostack.clients.talos.rpc import Call, Channel, Query
from talostack.clients.talos.talosctl import File, Talosctl, TalosError
from talostack.machineconfig import credentials, partitions, trust
from talostack.machineconfig.config import MachineConfig
from talostack.machineconfig.redact import is_distinctive
from talostack.plan.observed import Machine, Member
from talostack.plan.room import Room
from talostack.plan.services import Service, StaticPods
from talostack.spec import documents, versions
from talostack.spec.bundle import KeyPair
from talostack.spec.documents import dig
from talostack.spec.images import repository

T = TypeVar("T")

# An unreachable node would block apid and talosctl for 20 s.
QUICK = 10
SLOW = 60


@dataclass(frozen=True)
class Status:
    stage: str
    unmet: dict[str, str]
    """Talos's own conditions for being ready, each with the reason why it does not hold."""


@dataclass(frozen=True, repr=False)
class Talos:
    """Addresses each node by its own address, and reaches it through the talosconfig's endpoints."""

    talosctl: Talosctl
    talosconfig: str
    endpoint: str | None = None

    def through(self, endpoint: str) -> "Talos":
        """Returns a client that uses only this endpoint. A worker can be the endpoint only for itself."""
        return replace(self, endpoint=endpoint)

    def call(
        self,
        nodes: str,
        *arguments: str | File,
        timeout: float = QUICK,
        config: MachineConfig | None = None,
        lend: IO[bytes] | None = None,
        output: IO[bytes] | None = None,
    ) -> str:
        secrets = list(filter(is_distinctive, documents.scalars(config and config.documents)))
        route = ["--nodes", nodes, *(["--endpoints", self.endpoint] if self.endpoint else [])]
        line = [*arguments, "--talosconfig", File(self.talosconfig), *route]
        return self.talosctl.run(line, timeout, secrets, lend, output)

    def get(self, node: str, *resource: str) -> list[Any]:
        return [item["spec"] for item in json_values(self.call(node, "get", *resource, "-o", "json"))]

    def _query_all(self, calls: Sequence[Call[Any]]) -> None:
        channel = _channel(self.talosconfig)
        (replace(channel, endpoints=[self.endpoint]) if self.endpoint else channel).exchange(calls, QUICK)

    def _query(self, node: str, query: Query[T]) -> T:
        self._query_all([call := Call(node, query)])
        return call.answer()

    def _query_each(self, node: str, desired: Sequence[Query[Any]]) -> list[Any]:
        self._query_all(calls := [Call(node, query) for query in desired])
        return [call.answer() for call in calls]

    def _query_reachable(self, nodes: Sequence[str], desired: Sequence[Query[Any]]) -> dict[str, list[Any]]:
        """Returns the results of the nodes that served every query. All unreachable ones together cost one timeout."""
        calls, found = {node: [Call(node, query) for query in desired] for node in nodes}, {}
        self._query_all([call for each in calls.values() for call in each])
        for node, each in calls.items():
            with contextlib.suppress(TalosError):
                found[node] = [call.answer() for call in each]
        return found

    def _one(self, node: str, query: Query[list[queries.Resource]], what: str) -> queries.Resource:
        for resource in self._query(node, query):
            return resource
        raise TalosError(f"{node} has no {what} yet")

    def status(self, node: str) -> Status:
        spec = self._one(node, queries.MACHINE_STATUS, "machinestatus").spec
        unmet = dig(spec, "status", "unmetConditions") or []
        return Status(spec["stage"], {condition["name"]: condition["reason"] for condition in unmet})

    def stages(self, nodes: Sequence[str]) -> dict[str, str]:
        """Returns the stage of each node that is reachable."""
        found = self._query_reachable(nodes, [queries.MACHINE_STATUS])
        return {node: next((each.spec["stage"] for each in status), "booting") for node, [status] in found.items()}

    def clock_in_sync(self, node: str) -> bool:
        return bool(self._one(node, queries.TIME_STATUS, "timestatus").spec["synced"])

    def static_pods(self, node: str) -> StaticPods:
        return queries.static_pods(self._query_each(node, queries.STATIC_PODS))

    def boot_id(self, node: str) -> str:
        return self._query(node, queries.BOOT_ID)

    def command_line(self, node: str) -> str:
        return self._query(node, queries.COMMAND_LINE)

    def start_time(self, node: str) -> str:
        """Returns when Talos last started. In a container the boot id is the host's, and never changes."""
        return self._one(node, queries.MACHINE_STATUS, "machinestatus").created

    def config(self, node: str) -> MachineConfig:
        return MachineConfig.parse(self._query(node, queries.CONFIG))

    def machine(self, node: str) -> Machine:
        return _machine(*self._query_each(node, queries.MACHINE))

    def machines(self, nodes: Sequence[str]) -> dict[str, Machine]:
        """Returns the machines that are reachable."""
        return {node: _machine(*results) for node, results in self._query_reachable(nodes, queries.MACHINE).items()}

    def apply(self, node: str, config: MachineConfig, mode: str) -> None:
        text = File(config.dump())
        self.call(node, "apply-config", "--mode", mode, "--file", text, timeout=SLOW, config=config)

    def try_config(self, node: str, config: MachineConfig, seconds: float) -> None:
        """Applies a config that Talos reverts after `seconds`, unless another is applied first."""
        mode = ["--mode", "try", "--timeout", f"{seconds:.0f}s"]
        self.call(node, "apply-config", *mode, "--file", File(config.dump()), config=config)

    def bootstrap(self, node: str) -> None:
        self.call(node, "bootstrap", timeout=SLOW)

    def kubeconfig(self, node: str) -> str:
        return self.call(node, "kubeconfig", "-", "--merge=false")

    def kubernetes_login(self, node: str) -> tuple[str, KeyPair]:
        """Returns the Kubernetes CA and an admin's certificate, for this process's own calls."""
        return credentials.read_kubeconfig(self._query(node, queries.KUBECONFIG))

    def reboot(self, node: str) -> None:
        self.call(node, "reboot", "--wait=false", timeout=SLOW)

    def restart_container(self, node: str) -> None:
        """Stops Talos in a container, which refuses to reboot. The host then starts it again.

        A reset only stops a container. This one names no disk, so it would merely reboot a machine.
        """
        self._reset(node, "--wipe-mode", "user-disks")

    def restart_kubelet(self, node: str) -> None:
        self.call(node, "service", "kubelet", "restart", timeout=SLOW)

    def reset(self, node: str, *volumes: str) -> None:
        """Starts to wipe these volumes and reboot. Talos stays installed, and other disks keep their data."""
        self._reset(node, "--system-labels-to-wipe", ",".join(volumes))

    def _reset(self, node: str, *wipe: str) -> None:
        self.call(node, "reset", "--graceful=false", "--reboot", "--wait=false", *wipe, timeout=SLOW)

    def data_partitions(self, node: str) -> list[str]:
        """Returns the system volumes that have a partition of their own, and so outlast a wipe of EPHEMERAL."""
        located = {each.id for each in self._query(node, queries.VOLUME_STATUSES) if each.spec.get("location")}
        return [name for name in partitions.NAMES if name in located]

    def pull(self, node: str, image: str, timeout: float, namespace: str = "system") -> None:
        self.call(node, "image", "pull", "--namespace", namespace, image, timeout=timeout)

    def upgrade(self, node: str, installer: str, timeout: float) -> None:
        """Starts an upgrade with one call, in which the node checks etcd, and then installs and reboots by itself.

        From 1.13 talosctl would make three calls, which check no quorum and can be cut off between install and reboot.
        The caller must check the result, because talosctl's wait exits with 0 after a rollback.
        """
        one_call = ["--legacy", "--drain=false"] if versions.drains_on_upgrade(self.talosctl.version) else []
        self.call(node, "upgrade", "--image", installer, "--wait=false", *one_call, timeout=timeout)

    def upgrade_kubernetes(
        self,
        node: str,
        config: MachineConfig,
        path: tuple[str, str],
        url: str,
        timeout: float,
        *,
        only_check: bool = False,
    ) -> None:
        """Runs upgrade-k8s and drops its output, which has the diffs of manifests, including Secrets."""
        arguments = ["upgrade-k8s", "--from", path[0], "--to", path[1], "--endpoint", url, "--upgrade-kubelet=false"]
        arguments += ["--with-docs=false", "--with-examples=false"]
        if only_check:
            arguments += ["--dry-run", "--pre-pull-images=false"]
        if versions.drains_on_upgrade(self.talosctl.version):
            arguments.append("--manifests-no-prune")
        for name, image in config.images.items():
            arguments += [f"--{name}-image", repository(image)]
        self.call(node, *arguments, timeout=timeout, config=config)

    def members(self, node: str) -> tuple[Member, ...]:
        if not (members := self._query(node, queries.ETCD_MEMBERS)):
            raise TalosError(f"{node} lists no etcd members")
        return members

    def etcd_status(self, node: str) -> queries.EtcdStatus:
        return self._query(node, queries.ETCD_STATUS)

    def etcd_statuses(self, nodes: Sequence[str]) -> dict[str, queries.EtcdStatus]:
        """Returns the statuses of the nodes that are reachable."""
        return {node: status for node, [status] in self._query_reachable(nodes, [queries.ETCD_STATUS]).items()}

    def healthy_voters(self, nodes: Sequence[str]) -> dict[str, bool]:
        """Returns the ids of these nodes' voting members, and whether each is the leader."""
        return {each.member: each.member == each.leader for each in self.etcd_statuses(nodes).values() if each.votes}

    def room(self, node: str) -> Room:
        """Returns as much as the node tells. One broken mount of a pod makes it fail to list the others."""
        found = Room()
        with contextlib.suppress(TalosError):
            found = Room(self._query(node, queries.MEMORY))
            found = Room(found.memory, *self._query(node, queries.ETCD_DISK))
        return found

    def defragment_etcd(self, node: str, timeout: float) -> None:
        self.call(node, "etcd", "defrag", timeout=timeout)

    def disarm_etcd(self, node: str) -> None:
        self.call(node, "etcd", "alarm", "disarm", timeout=SLOW)

    def etcd_is_waiting(self, node: str) -> bool:
        """Returns whether etcd is not running, as before a bootstrap, and also after a boot or a crash."""
        return not any(each.id == "etcd" and each.spec["running"] for each in self._query(node, queries.SERVICES))

    def is_healthy(self, node: str, service: str) -> bool:
        return any(each.id == service and each.spec["healthy"] for each in self._query(node, queries.SERVICES))

    def services(self, node: str) -> dict[str, Service]:
        """Returns the services that Talos has loaded."""
        return self._query(node, queries.SERVICE_LIST)

    def service(self, node: str, name: str) -> Service:
        return self.services(node).get(name, Service())

    def check_cri(self, node: str) -> None:
        """Raises unless containerd serves the kubelet's API. It is healthy even if that plugin failed to load."""
        self._query(node, queries.CRI_CONTAINERS)

    def forfeit_leadership(self, node: str) -> None:
        self.call(node, "etcd", "forfeit-leadership", timeout=SLOW)

    def leave_etcd(self, node: str) -> None:
        self.call(node, "etcd", "leave", timeout=SLOW * 2)

    def remove_member(self, survivor: str, member: Member) -> None:
        try:
            self.call(survivor, "etcd", "remove-member", member.id, timeout=SLOW)
        except TalosError as error:
            if error.code != "NotFound":
                raise


@functools.lru_cache(maxsize=8)
def _channel(talosconfig: str) -> Channel:
    config = documents.load(talosconfig)[0]
    context = config["contexts"][config["context"]]
    client = KeyPair(context["crt"], context["key"])
    return Channel(context.get("endpoints") or [], [tls.mutual(ca, client) for ca in trust.split_pems(context["ca"])])


def _machine(version: str, config: str, extensions: list[queries.Resource], secure_boot: bool) -> Machine:
    entries = (each.spec["metadata"] for each in extensions)
    schematic = next((entry["version"] for entry in entries if entry["name"] == "schematic"), None)
    return Machine(version, schematic, MachineConfig.parse(config), secure_boot=secure_boot)


def json_values(text: str) -> Iterator[Any]:
    decoder, space, position = json.JSONDecoder(), re.compile(r"\s*"), 0
    while (position := space.match(text, position).end()) < len(text):  # type: ignore[union-attr]
        value, position = decoder.raw_decode(text, position)
        yield value


def show_dashboard(talos: Talos, addresses: Sequence[str]) -> int:
    """Runs talosctl's dashboard, which takes over the terminal, and returns its exit code."""
    with rereadable(talos.talosconfig) as (path, inherited):
        argv = [talos.talosctl.binary, "dashboard", "--talosconfig", path, "--nodes", ",".join(addresses)]
        with subprocess.Popen(argv, pass_fds=inherited) as process:
            try:
                return process.wait()
            finally:
                process.terminate()
