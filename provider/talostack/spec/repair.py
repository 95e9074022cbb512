"""Inputs about the repair of dead nodes."""

from talostack.spec import fields
from talostack.spec.model import Model
from talostack.spec.rollout import MaxUnavailable, Portion


class Repair(Model):
    """Has `talostack watch` repair dead nodes, one at a time. Without this section it only reports them. Write
    `repair: {}` for the defaults."""

    after: fields.Duration = "5m"
    """How long a node must not have been Ready before it counts as dead. A rebooted node has as long again to come
    back, and at least `timeouts.reach`."""
    max_unhealthy: MaxUnavailable = Portion("40%")
    """Repair nothing while more nodes than this are not Ready, because the fault is then unlikely to be theirs: a
    number, or a percentage that holds both for all nodes and for the workers alone. A percentage is rounded down, but
    allows at least one."""

    @property
    def seconds(self) -> int:
        return fields.seconds(self.after)


class PoolRepair(Model):
    """How far the repair of the pool's dead nodes may go."""

    rebuild: fields.Flag = False
    """If a reboot does not bring a dead node back, stop its server and create a new one under the same name. The node
    keeps its address and its `dataVolumes`, and loses all else on its disks. Only for OpenStack servers. Control planes
    must be at least three."""
