"""One server, bare-metal machine or pod: its node, its cable, and its power switch."""

import time
from pathlib import Path

from lab.hardware import Hardware
from lab.journal import Entry, Journal
from lab.network import services
from lab.network.host import NamespaceHost
from lab.referee import rules
from lab.referee.referee import Referee
from lab.referee.scene import WORKER, NodeObservation, Outage, Power
from lab.server_marks import HUNG, ServerMarks
from lab.talos import node
from lab.world.error_log import ErrorLog
from lab.world.faults import CLEAR, HANG, HANG_FOR_GOOD


class Machine:
    def __init__(
        self, hardware: Hardware, host: NamespaceHost, referee: Referee, error_log: ErrorLog, run_dir: Path
    ) -> None:
        self.name = hardware.name
        self.host = host
        self.hardware = hardware
        self.faults: frozenset[str] = frozenset()
        self.hung = False
        self.off_in_nova = False
        """Nova says that it is off, which its node may take a moment to follow."""
        self._marks = ServerMarks(run_dir / "cloud")
        self._referee = referee
        self._error_log = error_log
        # A journal of its own tells whose events these are, since two servers may share a name.
        journal = self._journal = Journal(run_dir / "journal.jsonl")
        journal.subscribe(error_log.contained("refereeing")(self._tell_referee))
        folder = run_dir / "nodes" / f"{hardware.name.replace('/', '_')[:63]}-{host.link}"
        self._node = node.Node(hardware, folder, journal, run_dir)

    def observe(self) -> NodeObservation:
        metal = self.hardware.platform == "metal"
        partitioned = "partition" in self.host.faults
        facts = self._node.facts()
        may_run = (facts.powered or self.hung) and not self.off_in_nova
        return NodeObservation(self.hardware.identity, self.name, facts, metal, partitioned, may_run=may_run)

    def refit(self, hardware: Hardware, host: NamespaceHost) -> None:
        """Changes the hardware. The host may change only while the power is off."""
        self.hardware, self.host = hardware, host
        self._node.refit(hardware)

    def set_fault(self, kind: str) -> None:
        self.faults = frozenset() if kind == CLEAR else self.faults | {kind}
        if kind == CLEAR or kind in services.FAULTS:
            self.host.set_fault(kind)
        if kind == CLEAR or kind in node.FAULTS:
            self._node.set_fault(kind)

    def going_down(self, outage: Outage) -> None:
        with self._error_log.contained("refereeing"):
            self._referee.going_down(self.hardware.identity, outage, time.monotonic())

    async def power_on(self) -> None:
        if self.faults & {HANG, HANG_FOR_GOOD}:
            await self.hang()
        else:
            self._note_hung(False)
            await self._node.power_on()

    async def power_off(self, *, graceful: bool) -> None:
        self._note_hung(False)
        await self._node.power_off(graceful=graceful)

    async def hang(self) -> None:
        """To everyone but its hypervisor, a node that hangs is like one without power."""
        self.faults -= {HANG}
        self.going_down(Outage.FAULT)
        self._note_hung(True)
        await self._node.power_off(graceful=False)
        self._journal.record(self.name, "hang")

    async def obey(self, power: Power, *, by_hand: bool) -> None:
        """Does what Nova has done to its server."""
        with self._error_log.contained("refereeing"):
            healthy = rules.is_healthy(self._referee.observation(self.hardware.identity))
            self._journal.record(self.name, "power", action=power.value, by_hand=by_hand, healthy=healthy)
            self._referee.powering(self.hardware.identity, power, time.monotonic(), by_hand=by_hand)
        if power is not Power.START:
            self.going_down(Outage.SHUTDOWN if power is Power.STOP else Outage.REBOOT)
            await self.power_off(graceful=power is not Power.HARD_REBOOT)
        if power is not Power.STOP:
            await self.power_on()

    async def crash_etcd_if_leader(self) -> None:
        await self._node.crash_etcd_if_leader()

    async def strike_etcd(self, kind: str) -> None:
        await self._node.strike_etcd(kind)

    async def destroy(self) -> None:
        await self._node.destroy()

    def _note_hung(self, hung: bool) -> None:
        if hung != self.hung and self.hardware.platform == "openstack":
            self._marks.set(self.hardware.identity, HUNG, present=hung)
        self.hung = hung

    def _survives(self, wiped: list[str]) -> bool:
        """Whether it comes back from a reset as the member that it was."""
        facts = self._node.facts()
        vital = {"system", "STATE"} if facts.role == WORKER else {"system", "STATE", facts.etcd_partition}
        return vital.isdisjoint(wiped)

    def _tell_referee(self, entry: Entry) -> None:
        identity = self.hardware.identity
        match entry:
            case {"event": "boot"}:
                self._referee.booted(identity)
            case {"event": "up"}:
                self._referee.came_up(identity)
            case {"event": "bootstrap", "recover": restore}:
                self._referee.bootstrapped(identity, restore=restore)
            case {"event": "etcd-leave", "member": member}:
                self._referee.member_left(identity, int(member, 16))
            case {"event": "out-of-service", "node": name}:
                self._referee.tainted(identity, name)
            case {"event": "defragment-start"}:
                self._referee.defragmenting(identity)
            case {"event": "defragment-end"}:
                self._referee.defragmented(identity)
            case {"event": "disarm", "alarms": alarms}:
                self._referee.disarmed(identity, alarms)
            case {"event": "down", "cause": "reboot" | "upgrade"}:
                self.going_down(Outage.REBOOT)
            case {"event": "down", "cause": "shutdown"}:
                self.going_down(Outage.SHUTDOWN)
            case {"event": "down", "cause": "reset"}:
                self._referee.resetting(identity)
            case {"event": "reset", "wiped": wiped} if self._survives(wiped):
                self.going_down(Outage.REBOOT)
            case {"event": "reset"}:
                self.going_down(Outage.WIPE)
