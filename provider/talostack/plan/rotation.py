"""Decides how far a CA rotation has come, and whether it may go on.

The nodes' own configs show the progress. Talostack records only whether the rotation has ended.
"""

from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field

from talostack import codec
from talostack.machineconfig import trust
from talostack.machineconfig.config import MachineConfig
from talostack.plan.node_plan import DesiredNode, NodePlan
from talostack.plan.observed import ObservedCluster
from talostack.spec.bundle import KUBERNETES, SERVICE_ACCOUNT, KeyPair
from talostack.spec.problems import Problem


@dataclass(frozen=True, repr=False)
class CaHistory:
    """Every CA of one kind that the stack has held."""

    kind: str
    first: int
    """The generation of the CA in the secrets bundle."""
    pairs: list[KeyPair]
    has_unknown_ca: bool = field(default=False, metadata=codec.key("unborn"))
    """A further CA is declared, which this preview does not know."""

    @property
    def has_rotated(self) -> bool:
        return self.has_unknown_ca or len(self.pairs) > 1

    @property
    def newest(self) -> int:
        return self.first + len(self.pairs) - 1

    def pair(self, generation: int) -> KeyPair:
        return self.pairs[generation - self.first]

    def in_effect(self, live: ObservedCluster) -> int:
        """Returns the newest generation that any node issues with. Every node accepted it before that."""
        issuers = self._issuers(live)
        used = (self.first + index for index, pair in enumerate(self.pairs) if pair.crt in issuers)
        return max(used, default=self.first)

    def is_unfinished(self, live: ObservedCluster) -> bool:
        behind = self.has_unknown_ca or self._issuers(live) != {self.pairs[-1].crt}
        return self.has_rotated and (behind or self.kind in live.rotating)

    def still_in_use(self, live: ObservedCluster) -> list[str]:
        """Returns the other CA certificates that a client has to trust during a rotation."""
        others = self._issuers(live) - {self.pair(self.in_effect(live)).crt}
        return [pair.crt for pair in self.pairs if pair.crt in others]

    def _issuers(self, live: ObservedCluster) -> set[str]:
        return {machine.config.trust(self.kind).issuer.crt for machine in live.machines.values()}


@dataclass(frozen=True)
class Rotation:
    kinds: tuple[str, ...] = ()
    """Of CAs, and of the API servers' keys."""
    waits_because: str | None = None
    restarts_pods: bool = False

    @property
    def proceeds(self) -> bool:
        return bool(self.kinds) and not self.waits_because

    @property
    def reboots(self) -> bool:
        return self.restarts_pods and bool({KUBERNETES, SERVICE_ACCOUNT} & set(self.kinds))


def why_it_waits(
    nodes: Collection[NodePlan], leaving: Sequence[str], on_hold: Collection[str], live: ObservedCluster
) -> str | None:
    """Returns why a rotation has to wait, or None. A node that missed it would be locked out of the cluster."""
    if changing := [*leaving, *(node.name for node in nodes if node.joins or node.rebuilds)]:
        return f"{changing[0]} has to join or leave first. Run `pulumi up` once more afterwards"
    if held := sorted(live.names & set(on_hold)):
        return f"{held[0]} has a hold in nodeOverrides"
    unreachable = {node.name for node in nodes if node.unreachable}
    unreachable |= {name for name, node in live.nodes.items() if node.talos and node.ready is None}
    # A node that Talostack took down comes back by itself.
    if absent := sorted(name for name in unreachable if not live.nodes[name].maintenance):
        return f"{absent[0]} does not answer"
    return None


def with_current_cas(
    config: MachineConfig, name: str, kinds: Collection[str], live: Mapping[str, MachineConfig]
) -> MachineConfig:
    """Returns the config with the CAs that the node has now, since only the rotation's step changes them.

    A new node gets the CAs of another node, preferably one that has the key.
    """
    for kind in kinds:
        source = live.get(name) or max(live.values(), key=lambda each: each.trust(kind).issuer.key, default=config)
        config = config.with_trust(kind, source.trust(kind))
    return config


def refusals(nodes: Sequence[DesiredNode], live: ObservedCluster) -> Iterator[Problem]:
    """Refuses a declared config that would undo a rotation, and so disconnect the node."""
    for kind, title in trust.TITLES.items():
        for node in nodes:
            if not (node.config and (machine := live.machines.get(node.name))):
                continue
            if machine.config.trust(kind).issuer.crt in node.config.trust(kind).accepted:
                continue
            if live.is_worker_pool:
                yield Problem(("joinToken",), f"the {title} has been rotated since", "Give the cluster's latest")
            else:
                fix = "If you lowered it, put it back. If you rotated by hand, raise it, and give talos.secretsBundle"
                cause = f"{node.name} has another {title} than this generation's"
                yield Problem(trust.GENERATION_FIELDS[kind], cause, fix)
            break
