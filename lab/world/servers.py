"""The machines that Nova makes, and what it does to them."""

from dataclasses import replace
from functools import partial

from lab.hardware import Hardware, Nic
from lab.network.fabric import Fabric
from lab.network.host import NamespaceHost
from lab.network.topology import FixedIpv6, Port
from lab.referee.scene import Outage, Power
from lab.server_marks import BY_HAND
from lab.world.changes import Change, change_between
from lab.world.cloud import Cloud
from lab.world.drives import drives_of
from lab.world.faults import SCRATCH_DISK_USED
from lab.world.nova import Server
from lab.world.roster import Roster


class Servers:
    def __init__(self, roster: Roster, cloud: Cloud, fabric: Fabric) -> None:
        self._roster = roster
        self._cloud = cloud
        self._fabric = fabric
        self._followed: dict[str, Server] = {}
        self._ipv6: dict[str, list[tuple[FixedIpv6, ...]]] = {}

    def follow(self) -> None:
        servers, jobs = self._cloud.servers, self._roster.jobs
        for identity in self._followed.keys() - servers.keys():
            del self._followed[identity], self._ipv6[identity]
            self._note_power(identity, running=False)
            jobs.add(identity, partial(self._roster.delete, identity, by_hand=self._cloud.marks.has(identity, BY_HAND)))
        for identity, server in servers.items():
            old = self._followed.get(identity)
            if server.busy or not (old or server.running):
                continue
            # Nova and Neutron each record an attachment in their own time.
            attached = tuple(each for each in server.interfaces if self._port(server, each.port))
            server = self._followed[identity] = replace(server, interfaces=attached)
            old_ipv6, self._ipv6[identity] = self._ipv6.get(identity), [port.ipv6 for port in self._ports(server)]
            if old is None:
                jobs.add(identity, partial(self._create, server))
                continue
            if (old.interfaces, old.disks, old_ipv6) != (server.interfaces, server.disks, self._ipv6[identity]):
                jobs.add(identity, partial(self._refit, server))
            if change := change_between(old, server):
                self._note_power(identity, running=server.running)
                by_hand = self._cloud.marks.has(identity, BY_HAND)
                jobs.add(identity, partial(self._change, server, change, by_hand=by_hand))
            for volume in {each.id for each in old.disks.volumes} - {each.id for each in server.disks.volumes}:
                jobs.add(identity, partial(self._record_detach, server, volume))

    def _note_power(self, identity: str, *, running: bool) -> None:
        if machine := self._roster.machines.get(identity):
            machine.off_in_nova = not running

    async def _create(self, server: Server) -> None:
        image, ports = self._cloud.boot_image(server), self._ports(server)
        if image is None or image.architecture != server.architecture or not ports:
            return
        host = self._fabric.plug(ports[0])
        self._cable(server, host)
        used = SCRATCH_DISK_USED in self._roster.pending_faults.of(server.name)
        hardware = Hardware(
            name=server.name,
            identity=server.id,
            platform="openstack",
            image=image,
            host=host,
            user_data=server.user_data,
            config_drive=server.config_drive,
            guest_agent_device=server.guest_agent_device,
            drives=drives_of(server.disks, scratch_used=used),
            nics=_nics(server, host),
        )
        machine = self._roster.add(hardware, host)
        if server.running:
            await machine.power_on()

    async def _refit(self, server: Server) -> None:
        if machine := self._roster.machines.get(server.id):
            self._cable(server, machine.host)
            drives = drives_of(server.disks, machine.hardware.drives)
            machine.refit(replace(machine.hardware, drives=drives, nics=_nics(server, machine.host)), machine.host)

    async def _record_detach(self, server: Server, volume: str) -> None:
        if machine := self._roster.machines.get(server.id):
            self._roster.record(machine, "detach", volume=volume)

    async def _change(self, server: Server, change: Change, *, by_hand: bool) -> None:
        if change is Change.REBUILD:
            await self._roster.remove(server.id, Outage.WIPE)
            await self._create(server)
        elif machine := self._roster.machines.get(server.id):
            await machine.obey(Power[change.name], by_hand=by_hand)

    def _cable(self, server: Server, host: NamespaceHost) -> None:
        """Updates the server's extra links. The first link stays as it was when the server was created."""
        desired = {port.id: port for port in self._ports(server) if port.id != host.port.id}
        for other in list(host.others):
            if not desired.pop(other.port.id, None):
                self._fabric.unplug(other)
        for port in desired.values():
            self._fabric.plug(port, beside=host)

    def _ports(self, server: Server) -> list[Port]:
        return [port for each in server.interfaces if (port := self._port(server, each.port))]

    def _port(self, server: Server, identity: str) -> Port | None:
        port = self._cloud.topology.ports.get(identity)
        return port if port and port.device == server.id else None


def _nics(server: Server, host: NamespaceHost) -> tuple[Nic, ...]:
    macs = {each.port: each.mac for each in server.interfaces}
    return tuple(
        Nic(
            f"eth{number}",
            link.address,
            link.port.subnet.cidr.prefixlen,
            macs.get(link.port.id, Nic.mac),
            link.ipv6_prefixes,
        )
        for number, link in enumerate([host, *host.others])
    )
