"""The sources of machines, and the faults that strike them all."""

import asyncio
from fnmatch import fnmatchcase
from functools import partial
from pathlib import Path

from lab.errors import LabError
from lab.network import services
from lab.network.fabric import Fabric
from lab.referee.scene import Outage
from lab.server_marks import HOST_DOWN
from lab.talos import node
from lab.talos.etcd import space
from lab.world import server_faults
from lab.world.client import Refused
from lab.world.cloud import Cloud
from lab.world.containers import Containers
from lab.world.error_log import ErrorLog
from lab.world.faults import CLEAR, HANG, HANG_FOR_GOOD, SCRATCH_DISK_USED, is_glob
from lab.world.machine import Machine
from lab.world.rack import Rack
from lab.world.roster import Roster
from lab.world.servers import Servers

POWER_FAULTS = frozenset({"power-off", "power-on"})
FIRST_BOOT_FAULTS = services.FAULTS | {SCRATCH_DISK_USED}
LEADER_CRASHES = "etcd-leader-crashes"
"""Strikes once, and only the node that leads etcd, if it is among those named."""
HANGS = server_faults.FATAL | {HANG, HANG_FOR_GOOD}
FAULTS = POWER_FAULTS | FIRST_BOOT_FAULTS | node.FAULTS | server_faults.FAULTS | HANGS | {CLEAR, LEADER_CRASHES}
FAULTS |= space.STRIKE_ONCE
_FOR_THE_LIVING = POWER_FAULTS | server_faults.FAULTS | space.STRIKE_ONCE


class Fleet:
    def __init__(self, run_dir: Path, cloud: Cloud, fabric: Fabric, error_log: ErrorLog) -> None:
        self.roster = Roster(run_dir, fabric, error_log)
        self.jobs, self.referee = self.roster.jobs, self.roster.referee
        self.servers = Servers(self.roster, cloud, fabric)
        self.rack = Rack(self.roster, fabric)
        self.containers = Containers(self.roster, fabric)
        self._cloud = cloud
        self._server_faults = server_faults.ServerFaults(run_dir / "cloud")

    async def fault(self, pattern: str, kind: str) -> None:
        if kind not in FAULTS:
            raise Refused(f"no fault {kind!r}; there are {', '.join(sorted(FAULTS))}")
        matches = {key: machine for key, machine in self.roster.machines.items() if fnmatchcase(machine.name, pattern)}
        if not matches and not self._can_wait(pattern, kind):
            raise self.roster.unknown(pattern)
        if kind in server_faults.FAULTS and any(each.hardware.platform != "openstack" for each in matches.values()):
            raise Refused(f"{kind} is a fault of a server in Nova")
        if kind in space.STRIKE_ONCE:
            try:
                await next(iter(matches.values())).strike_etcd(kind)
            except (LabError, OSError) as error:
                raise Refused(str(error)) from None
            return
        if kind == LEADER_CRASHES:
            await asyncio.gather(*(machine.crash_etcd_if_leader() for machine in matches.values()))
            return
        # A fault on one living node goes with that node, so that its replacement starts healthy.
        if kind not in _FOR_THE_LIVING and (kind in (CLEAR, SCRATCH_DISK_USED) or is_glob(pattern) or not matches):
            self.roster.pending_faults.add(pattern, kind)
        for identity, machine in matches.items():
            if kind in POWER_FAULTS:
                self.jobs.add(identity, partial(self._switch, identity, on=kind == "power-on"))
            else:
                self._strike(identity, machine, kind)
        await self.jobs.finished()

    def is_stalled(self, identity: str) -> bool:
        """Returns whether a fault keeps Nova from finishing its work on the server."""
        machine = self.roster.machines.get(identity)
        return machine is not None and bool(machine.faults & (server_faults.FAULTS - {server_faults.ERROR}))

    def _strike(self, identity: str, machine: Machine, kind: str) -> None:
        # A host that comes back first carries out the order that has waited for it.
        is_ordered = HOST_DOWN in machine.faults and self._cloud.servers[identity].busy
        if kind == CLEAR:
            self._server_faults.clear(identity, machine.faults)
        elif kind in server_faults.FAULTS:
            self._server_faults.set(identity, kind)
        machine.set_fault(kind)
        if kind in HANGS and not machine.off_in_nova:
            self.jobs.add(identity, machine.hang)
        elif kind == CLEAR and machine.hung and not is_ordered:
            self.jobs.add(identity, partial(self._switch, identity, on=True))

    def _can_wait(self, pattern: str, kind: str) -> bool:
        """Returns whether a fault may name a future node. Some must precede the first boot; for others it is a typo."""
        if kind in _FOR_THE_LIVING:
            return False
        clears = kind == CLEAR and bool(self.roster.pending_faults.of(pattern))
        return is_glob(pattern) or kind in FIRST_BOOT_FAULTS or clears

    async def _switch(self, identity: str, *, on: bool) -> None:
        if machine := self.roster.machines.get(identity):
            if on:
                await machine.power_on()
            else:
                machine.going_down(Outage.FAULT)
                await machine.power_off(graceful=False)
