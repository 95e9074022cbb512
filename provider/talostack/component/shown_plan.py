"""A preview records its plan in a file, which binds the update of the same `pulumi up` or `talostack converge`.

An update without a preview finds none. Its steps keep to the plan that it makes itself.
"""

import contextlib
import os
import socket
import time
from dataclasses import dataclass, replace
from pathlib import Path

import psutil
import pulumi

from talostack import codec
from talostack.clients.state_files import pulumi_home
from talostack.nodes import reporting
from talostack.plan import binding
from talostack.plan.binding import Shown
from talostack.plan.observed import ObservedCluster
from talostack.plan.planner import DesiredCluster, Plan
from talostack.plan.rescue import Rescue
from talostack.resources import engine
from talostack.resources.saved_state import SavedState
from talostack.resources.tracked import TrackedComponent
from talostack.spec.digest import short_digest

# Seconds. Longer than anybody leaves Pulumi's question open.
_KEPT_FOR = 7 * 24 * 3600


@dataclass
class ShownPlan:
    component: TrackedComponent
    file: Path | None
    before: Shown | None
    """In an update, what its preview showed."""

    @classmethod
    async def of(cls, component: TrackedComponent) -> "ShownPlan":
        (file, began), before = _locate(await component.urn.future() or ""), None
        if file and not pulumi.runtime.is_dry_run() and file.exists():
            before = codec.decode(Shown, file.read_text()) if file.stat().st_mtime >= began else None
        return cls(component, file, before)

    def record(self, shown: Shown) -> None:
        if self.file and pulumi.runtime.is_dry_run():
            self.file.parent.mkdir(parents=True, exist_ok=True)
            _forget_old(self.file.parent)
            self.file.write_text(codec.encode(shown))

    def require(
        self, desired: DesiredCluster, plan: Plan, live: ObservedCluster | None, *, rescued: bool = False
    ) -> None:
        if self.before and (found := binding.beyond(self.before, desired, plan, live)):
            raise binding.refusal(found, saw_cluster=self.before.saw_cluster, rescued=rescued)

    def require_rescue(self, rescue: Rescue) -> None:
        if self.before and (found := binding.rescue_beyond(self.before, rescue)):
            raise binding.refusal(found)

    def conclude(self, shown: Shown, saved: SavedState) -> None:
        """Records a preview's plan, or raises before an update deletes a child that its preview kept."""
        declared = {name for name, _ in self.component.members}
        self.record(replace(shown, kept=sorted(declared & saved.children.keys())))
        if self.before and (names := sorted(set(self.before.kept) & saved.children.keys() - declared)):
            raise binding.refusal_to_delete(names)


def _locate(urn: str) -> tuple[Path | None, float]:
    """Returns the file, and the time before which it would be another run's."""
    if given := os.environ.get(reporting.PLANS):
        return Path(given, short_digest(urn)), 0
    # One `pulumi up` starts the provider twice, and tells it nothing that both starts share.
    with contextlib.suppress(psutil.Error):
        if engine.command() == engine.UP and (process := engine.process()):
            name = short_digest(f"{socket.gethostname()} {process.pid} {urn}")
            # The kernel tells a process's start only roughly.
            return pulumi_home(os.environ) / "talostack" / "plans" / name, process.create_time() - 2
    return None, 0


def _forget_old(folder: Path) -> None:
    for file in folder.iterdir():
        with contextlib.suppress(OSError):
            if file.stat().st_mtime < time.time() - _KEPT_FOR:
                file.unlink()
