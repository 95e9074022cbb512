"""What a host cluster asks of the lab, in place of a container runtime, a CNI, a proxy and a storage driver."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Protocol

from lab.hardware import BootImage, Container
from lab.network.topology import Forward


@dataclass(frozen=True)
class Sandbox:
    """One pod of Talos's image."""

    cluster: str
    pod: str
    """As NAMESPACE/NAME."""
    name: str
    """What the journal and faults call it."""
    volume: str
    """The uid of its claim, or of the pod if it has none."""
    address: str
    image: BootImage
    container: Container


class Runtime(Protocol):
    def new_pod_address(self, subnet: str) -> str: ...

    def new_balancer_address(self) -> str: ...

    def folder(self, uid: str) -> Path:
        """Where a claim, or a pod's own volumes, keep their files."""

    async def start(self, sandbox: Sandbox) -> None: ...

    async def stop(self, sandbox: Sandbox) -> None: ...

    def cut_power(self, sandbox: Sandbox) -> None: ...

    def is_running(self, sandbox: Sandbox) -> bool: ...

    def listens(self, sandbox: Sandbox, port: int) -> bool: ...

    async def discard(self, uid: str) -> None:
        """Removes that folder, and with it the node that lived there."""

    def expect(self, cluster: str, pods: Collection[str]) -> None:
        """The pods that a StatefulSet would bring back, so that the referee can tell a restart from an end."""

    def forward(self, cluster: str, forwards: Sequence[Forward]) -> None: ...


RUNTIMES: dict[Path, Runtime] = {}
"""By the lab's run folder."""
