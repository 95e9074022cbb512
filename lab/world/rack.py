"""The bare-metal machines."""

import re
import uuid
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from lab.hardware import BootImage, Drive, Hardware, Nic
from lab.network.fabric import Fabric
from lab.referee.scene import Outage
from lab.world.client import Refused
from lab.world.machine import Machine
from lab.world.roster import Roster

_ARCHITECTURES = ("amd64", "arm64")
_LINK = "enp1s0"


class Rack:
    def __init__(self, roster: Roster, fabric: Fabric) -> None:
        self._roster = roster
        self._fabric = fabric

    async def add(
        self,
        name: str,
        address: str,
        version: str,
        disks: Sequence[Mapping[str, Any]],
        architecture: str,
        *,
        secure_boot: bool,
        ipv6: str | None,
    ) -> None:
        """It takes the place of the machine that is at the address."""
        if not re.fullmatch(r"v?\d+\.\d+\.\d+(-[\w.]+)?", version):
            raise Refused(f"{version!r} is not a Talos version, such as v1.12.6")
        if architecture not in _ARCHITECTURES:
            raise Refused(f"no architecture {architecture!r}; there are {', '.join(_ARCHITECTURES)}")
        if any(each.name == name and each.host.address != address for each in self._roster.machines.values()):
            raise Refused(f"there already is a node named {name!r}")
        for machine in list(self._roster.machines.values()):
            if machine.hardware.platform == "metal" and machine.host.address == address:
                await self._roster.delete(machine.hardware.identity, Outage.FAULT)
        host, identity = self._fabric.rack(address, ipv6), uuid.uuid4()
        hardware = Hardware(
            name=name,
            identity=str(identity),
            platform="metal",
            image=BootImage(
                f"v{version.removeprefix('v')}", schematic=None, architecture=architecture, signed=secure_boot
            ),
            host=host,
            drives=tuple(Drive(**{**disk, "partitions": tuple(disk["partitions"])}) for disk in disks),
            nics=(Nic(_LINK, address, mac=f"52:54:00:{identity.bytes[:3].hex(':')}", ipv6=host.ipv6_prefixes),),
            secure_boot=secure_boot,
        )
        await self._roster.add(hardware, host).power_on()

    async def move(self, name: str, address: str) -> None:
        """Cuts its power, and starts it again with its disks at the new address, and without IPv6."""
        machine = self._racked(name)
        old, host = machine.host, self._fabric.rack(address)
        machine.going_down(Outage.FAULT)
        await machine.power_off(graceful=False)
        nic = replace(machine.hardware.nics[0], address=address, ipv6=())
        machine.refit(replace(machine.hardware, host=host, nics=(nic,)), host)
        self._fabric.unplug(old)
        await machine.power_on()

    def _racked(self, name: str) -> Machine:
        machine = self._roster.named(name)
        if machine.hardware.platform != "metal":
            raise Refused(f"{name!r} is not a bare-metal machine")
        return machine
