"""One boot of a node: the state that its parts share, and the tasks that run them."""

import asyncio
import contextlib
import time
import traceback
import uuid
from collections.abc import Callable, Coroutine
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal, TypeVar

from lab.hardware import Hardware, Nic
from lab.journal import Journal
from lab.kubernetes.client import Client
from lab.talos import discovery
from lab.talos.api.transport import Channel
from lab.talos.config import Json, MachineConfig
from lab.talos.disk import Disk
from lab.talos.feed import Feed
from lab.talos.pki import is_address
from lab.talos.resources.store import Store
from lab.talos.rules import addresses, network
from lab.talos.rules.static_pods import StaticPod

_STOP_SECONDS = 10

T = TypeVar("T")
Work = Coroutine[Any, Any, None]
Stage = Literal[
    "booting", "installing", "maintenance", "running", "rebooting", "shutting down", "resetting", "upgrading"
]


@dataclass(frozen=True)
class Service:
    state: Literal["Waiting", "Preparing", "Running", "Finished", "Failed"]
    message: str
    healthy: bool | None = None
    since: float = field(default_factory=time.time, compare=False)


HEALTHY = Service("Running", "Health check successful", healthy=True)
NO_CONFIG = MachineConfig.parse("")


@dataclass(frozen=True)
class Event:
    kind: str
    actor: str
    fields: Json
    time: float = field(default_factory=time.time)


@dataclass
class Kubernetes:
    """What the node knows of Kubernetes."""

    kubelet: Client | None = None
    kubelet_version: str | None = None
    kubelet_has_started: bool = False
    """In this boot. It stays so while the kubelet is stopped, as Talos's KubeletLifecycle does."""
    node: Json | None = None
    pods: dict[str, Json] = field(default_factory=dict)
    shutting_down: bool = False
    api_server: Json | None = None
    """The config section of the API server that runs here."""
    api_server_ready: bool = False
    api_server_addresses: list[str] = field(default_factory=list)
    static_pods: dict[str, StaticPod] = field(default_factory=dict)
    started_pods: set[str] = field(default_factory=set)
    """The uids of those whose containers this boot has started."""


class System:
    def __init__(self, hardware: Hardware, disk: Disk, journal: Journal, run_dir: Path, faults: set[str]) -> None:
        self.hardware, self.host, self.disk = hardware, hardware.host, disk
        self.journal, self.run_dir, self.faults = journal, run_dir, faults
        self.faults_at_boot = frozenset(faults)
        self.image = disk.image or hardware.image
        self.boot_id = (hardware.container and hardware.container.kernel_boot_id) or str(uuid.uuid4())
        self.config = NO_CONFIG
        self.stage: Stage = "booting"
        self.services: dict[str, Service] = {}
        self.events: Feed[Event] = Feed()
        self.resources = Store()
        self.kubernetes = Kubernetes()
        self.members: list[discovery.Member] = []
        self.time_synced = False
        self.held_addresses: set[str] = set()
        self.dummy_links: dict[str, list[str]] = {}
        self.tailnet_address: str | None = None
        self.install_status = {"phase": "installed"}
        self.fingerprint: str | None = None
        self.ephemeral_problem: str | None = None
        # By label: what a volume's status says of its encryption, or why it cannot be opened.
        self.open_volumes: dict[str, Json] = {}
        self.locked_volumes: dict[str, str] = {}
        self._addresses_seen = set(self.own_addresses)
        self.up = self.went_down = self.power_cut = False
        self.halt: Literal["reboot", "off"] | None = None
        self.programs: dict[str, asyncio.subprocess.Process] = {}
        self.apid_channels: dict[object, Channel] = {}
        self.observers: list[Callable[[System], None]] = []
        self._changed = asyncio.Event()
        self._tasks: dict[str, asyncio.Task[None]] = {}

    @property
    def configured(self) -> bool:
        return bool(self.config.main)

    @property
    def in_container(self) -> bool:
        return self.hardware.platform == "container"

    @property
    def nics(self) -> tuple[Nic, ...]:
        return self.hardware.nics or (Nic("eth0", self.host.address),)

    @property
    def own_prefixes(self) -> list[str]:
        """Returns the addresses on every link with their prefix lengths, without the shared ones."""
        tailnet = [f"{self.tailnet_address}/32"] if self.tailnet_address else []
        links = (*(nic.prefixes for nic in self.nics), *self.dummy_links.values(), tailnet)
        return [prefix for prefixes in links for prefix in prefixes]

    @property
    def own_addresses(self) -> list[str]:
        return [prefix.partition("/")[0] for prefix in self.own_prefixes]

    @property
    def addresses(self) -> list[str]:
        """Returns the addresses that the kubelet and etcd choose from."""
        return addresses.usable(self.config, self.own_prefixes)

    @property
    def addresses_ever(self) -> list[str]:
        """Returns the addresses that certificates carry."""
        return addresses.usable(self.config, self._addresses_seen)

    @property
    def node_addresses(self) -> list[str]:
        return addresses.node_addresses(self.config, self.addresses)

    @property
    def node_address(self) -> str | None:
        return addresses.node_address(self.config, self.addresses)

    @property
    def fqdn(self) -> str:
        return network.full_hostname(self.config, self.hardware.name)

    @property
    def hostname(self) -> str:
        return self.fqdn.partition(".")[0]

    @property
    def node_name(self) -> str:
        return network.node_name(self.config, self.fqdn)

    def healthy(self, service: str) -> bool:
        return service in self.services and self.services[service].healthy is True

    def running(self, service: str) -> bool:
        return service in self.services and self.services[service].state == "Running"

    def has_dns(self) -> bool:
        servers = network.resolvers(self.config, self.host.nameservers)
        return any(self.host.reaches("dns", server) for server in servers)

    def resolve(self, name: str) -> str | None:
        """The lab has no DNS records, so this knows only what /etc/hosts would."""
        own = {"localhost": "127.0.0.1", self.hostname: self.host.address, self.fqdn: self.host.address}
        return name if is_address(name) else (own | network.static_hosts(self.config)).get(name)

    def control_plane_addresses(self) -> list[str]:
        discovered = [each for member in self.members if member.role == "controlplane" for each in member.addresses]
        endpoint = self.resolve(self.config.endpoint_target[0])
        found = [*discovered, *self.kubernetes.api_server_addresses, *([endpoint] if endpoint else [])]
        # They are tried in turn, so a dead node's second address comes after the other nodes.
        return sorted(dict.fromkeys(found), key=lambda address: ":" in address)

    def record(self, event: str, **details: Any) -> None:
        self.journal.record(self.hardware.name, event, **details)

    def record_down(self, cause: str) -> None:
        if not self.went_down:
            self.up, self.went_down = False, True
            self.record("down", cause=cause)

    def log(self, message: str) -> None:
        """Writes to the console, which may show secrets, as a real one does."""
        with (self.disk.folder / "console.log").open("a") as console:
            console.write(f"[{time.time():.3f}] [talos] {message}\n")

    def emit(self, kind: str, actor: str = "", **fields: Any) -> None:
        self.events.add(Event(kind, actor, fields))

    def set_service(self, name: str, service: Service) -> None:
        if self.services.get(name) != service:
            self.services[name] = service
            self.log(f"service[{name}]({service.state}): {service.message}")
            self.emit("ServiceStateEvent", service=name, action=service.state.upper(), message=service.message)
            self.changed()

    def changed(self) -> None:
        """Wakes the tasks that wait on this object. Call it after every change."""
        self._addresses_seen.update(self.own_addresses, self.held_addresses)
        for observer in self.observers:
            observer(self)
        self._changed.set()
        self._changed.clear()

    async def until(self, condition: Callable[[], object], timeout: float | None = None) -> bool:
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(timeout):
                while not condition():
                    await self._changed.wait()
        return bool(condition())

    async def follow(self, desired: Callable[[], T | None], run: Callable[[T], Work]) -> None:
        """Keeps `run` going for the current value of `desired`, and stopped while that is None."""
        while True:
            await self._run_while_desired(desired, run)

    def start(self, name: str, controller: Callable[["System"], Work]) -> None:
        """Runs a controller, and like Talos starts it again if it fails."""
        if name in self._tasks:
            self._tasks[name].cancel()
        if self.halt is None:
            self._tasks[name] = asyncio.create_task(self._supervise(name, controller))

    def started(self, name: str) -> bool:
        return name in self._tasks

    async def stop(self, *names: str) -> None:
        tasks = {self._tasks[name] for name in names if name in self._tasks}
        while unfinished := {task for task in tasks if not task.done()}:
            for task in unfinished:
                task.cancel()
            # A task group that fails just as it is cancelled swallows the cancellation.
            await asyncio.wait(unfinished, timeout=_STOP_SECONDS)
        self._tasks = {name: task for name, task in self._tasks.items() if task not in tasks}

    async def stop_everything(self) -> None:
        await self.stop(*self._tasks)
        for channel in self.apid_channels.values():
            channel.close()

    async def _run_while_desired(self, desired: Callable[[], T | None], run: Callable[[T], Work]) -> None:
        value = desired()
        async with asyncio.TaskGroup() as group:
            task = None if value is None else group.create_task(run(value))
            await self.until(lambda: desired() != value)
            if task:
                task.cancel()

    async def _supervise(self, name: str, controller: Callable[["System"], Work]) -> None:
        while True:
            try:
                return await controller(self)
            except Exception:
                self.log(f"controller {name} failed: {traceback.format_exc()}")
                await asyncio.sleep(2)
