"""The plan as plain data without secrets, for the `talostack` command. Its keys are those of `-o json`."""

from dataclasses import dataclass, field

from talostack import codec
from talostack.plan.losses import Loss


@dataclass(frozen=True)
class NodeSummary:
    control_plane: bool
    talos: str | None
    """The running version. None if the node is unreachable."""
    kubernetes: str | None
    desired_talos: str = field(metadata=codec.key("wanted_talos"))
    actions: str = field(metadata=codec.key("does"))
    deferred: str = field(metadata=codec.key("waits"))
    in_sync: bool


@dataclass(frozen=True)
class Summary:
    reachable: bool = field(metadata=codec.key("answers"))
    nodes: dict[str, NodeSummary]
    work: list[str]
    diffs: list[str]
    waiting: list[str]
    losses: dict[str, str]
    """The nodes that lose their data, and how."""
    workload_losses: list[Loss] = field(default_factory=list)
    """Everything that needs consent: pods, volumes, pools, control planes and downgrades."""
    problem: str = ""
    """Why the cluster is unreachable, if Talos can tell."""
    spares: list[str] = field(default_factory=list)
    """The spare nodes that the run has or removes. They hold no data, so their removal needs no confirmation."""
    needs_update: bool = False
    """Whether another update has to follow for them."""
    repairs: list[str] = field(default_factory=list)
    """The dead nodes whose servers the run may replace without a confirmation."""
