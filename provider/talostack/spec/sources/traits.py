"""What other code may know about a machine source without loading it. Each source subclasses SourceTraits."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from types import MappingProxyType
from typing import TYPE_CHECKING, Literal, NamedTuple

from talostack.spec.problems import Problem

if TYPE_CHECKING:
    from talostack.machineconfig.config import MachineConfig
    from talostack.spec.cluster import ClusterSpec
    from talostack.spec.nodes import Node
    from talostack.spec.pools import Pool

_NO_API = (
    "It may be unable to pull its image, or have lost its address, or be out of the control planes' reach on "
    "port 50000. A worker serves no API until it has reached port 50001 on them."
)


class TalosHints(NamedTuple):
    """The likely cause of each way in which a call to a node's Talos API fails."""

    untrusted: str = "It is in maintenance mode, as after a failed installation, or another has its address."
    unreachable: str = _NO_API
    unreachable_from_control_planes: str = _NO_API
    refused: str = _NO_API


class SourceTraits:
    """The defaults also serve for a source that a newer Talostack has recorded on a Node."""

    name = ""
    """The source's name in Node records, in the state and in messages. It is stored, so it never changes."""
    key = ""
    """The field of a pool that selects this source."""
    provider = ""
    """The Pulumi package whose resource is a node's child NAME-server. Empty if a node has no such child."""
    inputs: tuple[str, ...] = ()
    """The other fields of a pool that only this source reads, by their Python names."""
    mode: Literal["cloud", "metal", "container"] = "cloud"
    """Talos's runtime mode, as `talosctl validate` names it."""
    rebuilt_by_reset = False
    """Whether a rebuild resets the same machine. Otherwise the source deletes it and creates another."""
    can_be_fenced = False
    """Whether the source can power a machine off, and tell that it is off."""
    boots_quickly = False
    """Whether a new machine must answer within `timeouts.reach`. Otherwise it has as long as any other stage."""
    in_cloud_network = False
    """Whether its nodes are in the cloud subnet and the cloud project that the cluster's network names."""
    address_in_config = True
    """Whether a node's config contains its address, so that a preview cannot render it without."""
    provides_endpoint = True
    """Whether the source gives control planes an address for the Kubernetes API. Otherwise the user declares one."""
    user_data_limit: tuple[str, int] | None = None
    """The service that limits the size of user data, and its limit in bytes."""
    link = "its link"
    """The name of a node's main network interface, for messages."""
    allowlists: Mapping[str, str] = MappingProxyType({})
    """The input that limits who may reach each API, by `talos` and `kubernetes`."""
    talos_hints = TalosHints()

    @property
    def in_container(self) -> bool:
        return self.mode == "container"

    @property
    def installs_itself(self) -> bool:
        """Whether Talos installs itself on a disk when it gets its first config."""
        return self.mode == "metal"

    def console(self, node: str) -> str:
        """Returns where a user can read the node's boot log."""
        return "the machine's console"

    def platform(self, pool: Pool) -> str:
        """Returns the Talos platform, which selects the pool's installer."""
        return self.name

    def boots_named_image(self, spec: ClusterSpec) -> bool:
        """Returns whether new machines boot an image of the user's, which may not be the declared Talos."""
        return False

    def address_range(self, spec: ClusterSpec, node: Node) -> str | None:
        """Returns the range that the node calls other nodes from, if the declaration determines it."""
        return None

    def personalise(self, config: MachineConfig, node: Node, address: str) -> MachineConfig:
        """Returns the node's config with the source's own patch."""
        return config

    def check(self, spec: ClusterSpec, nodes: list[Node]) -> Iterable[Problem]:
        """Checks the source's inputs, even if no pool uses the source. `nodes` are its own."""
        return ()

    def check_new_cluster(self, spec: ClusterSpec) -> Iterable[Problem]:
        """Checks what only a new cluster is refused, because a running cluster with such inputs must still update."""
        return ()
