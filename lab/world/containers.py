"""The machines that are pods. Whoever watches the host clusters says when each starts and ends."""

from dataclasses import dataclass
from functools import partial

from lab.hardware import BootImage, Container, Hardware, Nic
from lab.network.fabric import Fabric
from lab.referee.scene import Outage
from lab.talos.facts import Facts
from lab.world.roster import Roster


@dataclass(frozen=True)
class Pod:
    volume: str
    """Stands for its volumes. Pods that follow one another on them are one machine."""
    name: str
    network: str
    """Any name for the host cluster, whose pods reach one another."""
    address: str
    image: BootImage
    container: Container


class Containers:
    """Starts and stops pods. Its methods return at once, and the work runs in order for each volume."""

    def __init__(self, roster: Roster, fabric: Fabric) -> None:
        self._roster = roster
        self._fabric = fabric

    def start(self, pod: Pod) -> None:
        self._roster.jobs.add(pod.volume, partial(self._start, pod))

    def stop(self, volume: str, *, returning: bool, fault: bool = False) -> None:
        """`returning` says that another pod will follow, and `fault` that the host node died. Else it is deleted."""
        outage = Outage.FAULT if fault else Outage.REBOOT if returning else Outage.DELETION
        self._roster.jobs.add(volume, partial(self._stop, volume, outage))

    def delete(self, volume: str) -> None:
        self._roster.jobs.add(volume, partial(self._roster.delete, volume))

    def facts(self, volume: str) -> Facts | None:
        machine = self._roster.machines.get(volume)
        return machine.observe().facts if machine else None

    def listens(self, volume: str, port: int) -> bool:
        machine = self._roster.machines.get(volume)
        return machine is not None and machine.host.connected and machine.host.listens(port)

    async def _start(self, pod: Pod) -> None:
        earlier = self._roster.machines.get(pod.volume)
        await self._roster.remove(pod.volume, outage=None)
        host = self._fabric.plug_pod(pod.network, pod.address)
        nics = (Nic("eth0", pod.address),)
        hardware = Hardware(pod.name, pod.volume, "container", pod.image, host, nics=nics, container=pod.container)
        machine = self._roster.add(hardware, host)
        for kind in earlier.faults if earlier else ():
            machine.set_fault(kind)
        await machine.power_on()

    async def _stop(self, volume: str, outage: Outage) -> None:
        if machine := self._roster.machines.get(volume):
            machine.going_down(outage)
            await machine.power_off(graceful=outage is not Outage.FAULT)
