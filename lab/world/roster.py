"""The machines that exist, from every source, and the referee that watches them."""

import time
from pathlib import Path

from lab.hardware import Hardware
from lab.journal import Journal
from lab.network.fabric import Fabric
from lab.network.host import NamespaceHost
from lab.referee.referee import Referee
from lab.referee.scene import Outage, Snapshot, Violation
from lab.world.client import Refused
from lab.world.error_log import ErrorLog
from lab.world.faults import PendingFaults
from lab.world.jobs import Jobs
from lab.world.machine import Machine


class Roster:
    def __init__(self, run_dir: Path, fabric: Fabric, error_log: ErrorLog) -> None:
        self.machines: dict[str, Machine] = {}
        """By identity."""
        self.jobs = Jobs(error_log)
        self.referee = Referee(self._snapshot, self._report)
        self.pending_faults = PendingFaults()
        self._run_dir = run_dir
        self._fabric = fabric
        self._error_log = error_log
        self._journal = Journal(run_dir / "journal.jsonl")

    def named(self, name: str) -> Machine:
        """Returns the newest machine of that name."""
        for machine in reversed(self.machines.values()):
            if machine.name == name:
                return machine
        raise self.unknown(name)

    def unknown(self, name: str) -> Refused:
        names = ", ".join(sorted(machine.name for machine in self.machines.values())) or "none"
        return Refused(f"no node {name!r}; there are {names}")

    def add(self, hardware: Hardware, host: NamespaceHost) -> Machine:
        machine = self.machines[hardware.identity] = Machine(
            hardware, host, self.referee, self._error_log, self._run_dir
        )
        for kind in self.pending_faults.of(machine.name):
            machine.set_fault(kind)
        return machine

    async def remove(self, identity: str, outage: Outage | None) -> None:
        """Removes a machine. The referee is told only if `outage` is given."""
        if machine := self.machines.get(identity):
            try:
                if outage:
                    machine.going_down(outage)
                await machine.destroy()
            finally:
                del self.machines[identity]
                self._fabric.unplug(machine.host)

    async def delete(self, identity: str, outage: Outage = Outage.DELETION, *, by_hand: bool = False) -> None:
        if machine := self.machines.get(identity):
            dead = self.referee.observation(identity).dead
            if outage is Outage.DELETION and not by_hand:
                self.referee.deleting(identity)
            await self.remove(identity, outage)
            self._journal.record(machine.name, "delete", dead=dead, by_hand=by_hand)
            self.referee.review(time.monotonic())

    def record(self, machine: Machine, event: str, **details: object) -> None:
        """Records in the journal what was done to a machine from outside."""
        self._journal.record(machine.name, event, **details)

    def _snapshot(self) -> Snapshot:
        return [machine.observe() for machine in self.machines.values()]

    def _report(self, violation: Violation) -> None:
        self._journal.record(violation.node, "violation", rule=violation.rule, detail=violation.detail)
