"""Keeps the network and the fleet in step with the cloud, and answers the control socket."""

import asyncio
import itertools
import math
import time
from pathlib import Path

from lab import outages
from lab.cloud.topology import SERVICES
from lab.kubernetes.runtime import RUNTIMES
from lab.network import cuts
from lab.network.addresses import TAILNET_DOMAIN
from lab.network.fabric import Fabric
from lab.world import control, small_disk
from lab.world.client import Refused
from lab.world.cloud import Cloud
from lab.world.error_log import ErrorLog
from lab.world.faults import CLEAR
from lab.world.fleet import Fleet
from lab.world.pods import PodRuntime

_PAUSE = 0.25
# A review looks at every node, so a large lab gets fewer. Each outage is still judged as it begins.
_REVIEWED_PER_TURN = 20
_NOVA_PATIENCE = 60


class World:
    def __init__(self, run_dir: Path) -> None:
        self._run_dir = run_dir
        self._cloud = Cloud(run_dir / "cloud")
        self._fabric = Fabric(run_dir)
        self._error_log = ErrorLog()
        self._fleet = Fleet(run_dir, self._cloud, self._fabric, self._error_log)
        RUNTIMES[run_dir] = PodRuntime(run_dir, self._fleet, self._fabric)

    async def run(self) -> None:
        self._follow_cloud()
        handlers: control.Handlers = {
            "allow_workers_down": self._allow_workers_down,
            "caller": self._caller,
            "catch_up": self._catch_up,
            "fault": self._fault,
            "fingerprint": self._fingerprint,
            "forget_tailnet_name": self._forget_tailnet_name,
            "machine": self._fleet.rack.add,
            "move_machine": self._fleet.rack.move,
            "settle": self._settle,
            "small_disk": self._small_disk,
            "tailnet_names": self._tailnet_names,
        }
        async with await control.listen(self._run_dir, handlers):
            (self._run_dir / "world.ready").touch()
            await self._watch()

    async def _watch(self) -> None:
        for turn in itertools.count():
            await asyncio.sleep(_PAUSE)
            with self._error_log.contained("following the cloud"):
                self._follow_cloud()
            if turn % (1 + len(self._fleet.roster.machines) // _REVIEWED_PER_TURN) == 0:
                with self._error_log.contained("refereeing"):
                    self._fleet.referee.review(time.monotonic())

    def _follow_cloud(self) -> None:
        if self._cloud.refresh():
            self._fleet.servers.follow()
            self._fabric.update(self._cloud.topology)
        self._fabric.monitor_members()

    async def _catch_up(self) -> None:
        self._follow_cloud()
        await self._fleet.jobs.finished()

    async def _settle(self) -> list[str]:
        deadline = time.monotonic() + _NOVA_PATIENCE
        self._follow_cloud()
        while self._nova_is_busy() and time.monotonic() < deadline:
            await asyncio.sleep(_PAUSE)
        await self._catch_up()
        self._fleet.referee.review(math.inf)
        return self._error_log.take()

    def _nova_is_busy(self) -> bool:
        return any(each.busy and not self._fleet.is_stalled(each.id) for each in self._cloud.servers.values())

    async def _caller(self, name: str) -> str:
        await self._catch_up()
        if name.startswith("node:"):
            return self._fleet.roster.named(name.removeprefix("node:")).host.namespace.path
        return self._fabric.caller(name).path

    async def _fault(self, pattern: str, kind: str) -> None:
        if pattern in SERVICES and kind in (*outages.FAULTS, CLEAR):
            outages.Outages(self._run_dir / "cloud", pattern).set(kind)
        elif kind in outages.FAULTS:
            raise Refused(f"{kind} is a fault of a service; there are {', '.join(SERVICES)}")
        elif pattern == cuts.CALLER and kind in (*cuts.FAULTS, CLEAR):
            self._fabric.cut_off(frozenset() if kind == CLEAR else self._fabric.cuts | {kind})
        elif kind in cuts.FAULTS:
            raise Refused(f"{kind} is a fault of {cuts.CALLER!r}")
        else:
            await self._catch_up()
            await self._fleet.fault(pattern, kind)

    async def _small_disk(self) -> str:
        return str(small_disk.mount(self._run_dir))

    async def _fingerprint(self, name: str) -> str | None:
        return self._fleet.roster.named(name).observe().facts.fingerprint

    async def _tailnet_names(self) -> dict[str, str]:
        return self._fabric.tailnet.names

    async def _forget_tailnet_name(self, name: str) -> None:
        name, names = name.removesuffix(f".{TAILNET_DOMAIN}"), self._fabric.tailnet.names
        if name not in names:
            raise Refused(f"the tailnet has no {name!r}; there are {', '.join(sorted(names)) or 'none'}")
        self._fabric.tailnet.forget(name)

    async def _allow_workers_down(self, count: int, pools: dict[str, int]) -> None:
        if count < 1:
            raise Refused("at least one worker must be allowed to be down")
        self._fleet.referee.workers_down, self._fleet.referee.pools_down = count, pools
