"""Gives host clusters their containers, addresses and volumes, out of the fleet and the network."""

import itertools
import shutil
from collections.abc import Collection, Sequence
from ipaddress import IPv4Network
from pathlib import Path

from lab.kubernetes.runtime import Sandbox
from lab.network.addresses import SERVICE_BALANCERS
from lab.network.fabric import Fabric
from lab.network.topology import Forward
from lab.world.containers import Pod
from lab.world.fleet import Fleet


class PodRuntime:
    """Implements `lab.kubernetes.runtime.Runtime`."""

    def __init__(self, run_dir: Path, fleet: Fleet, fabric: Fabric) -> None:
        self._volumes = run_dir / "volumes"
        self._containers, self._jobs, self._fabric = fleet.containers, fleet.jobs, fabric
        self._pod_numbers, self._balancers = itertools.count(2), SERVICE_BALANCERS.hosts()
        self._expected: dict[str, Collection[str]] = {}

    def new_pod_address(self, subnet: str) -> str:
        """Never the same twice, so that nothing can lean on a pod's address."""
        return str(IPv4Network(subnet)[next(self._pod_numbers)])

    def new_balancer_address(self) -> str:
        return str(next(self._balancers))

    def folder(self, uid: str) -> Path:
        return self._volumes / uid

    async def start(self, sandbox: Sandbox) -> None:
        self._containers.start(
            Pod(sandbox.volume, sandbox.name, sandbox.cluster, sandbox.address, sandbox.image, sandbox.container)
        )
        await self._jobs.finished()

    async def stop(self, sandbox: Sandbox) -> None:
        self._containers.stop(sandbox.volume, returning=sandbox.pod in self._expected.get(sandbox.cluster, ()))
        await self._jobs.finished()

    def cut_power(self, sandbox: Sandbox) -> None:
        self._containers.stop(sandbox.volume, returning=True, fault=True)

    def is_running(self, sandbox: Sandbox) -> bool:
        facts = self._containers.facts(sandbox.volume)
        return facts is not None and facts.powered

    def listens(self, sandbox: Sandbox, port: int) -> bool:
        return self._containers.listens(sandbox.volume, port)

    async def discard(self, uid: str) -> None:
        self._containers.delete(uid)
        await self._jobs.finished()
        shutil.rmtree(self.folder(uid), ignore_errors=True)

    def expect(self, cluster: str, pods: Collection[str]) -> None:
        self._expected[cluster] = pods

    def forward(self, cluster: str, forwards: Sequence[Forward]) -> None:
        self._fabric.set_services(cluster, forwards)
