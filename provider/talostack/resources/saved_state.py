"""What the stack's state holds of one component. The engine shows a program only what that has declared so far."""

from dataclasses import dataclass, field
from typing import Any

import pulumi

from talostack.resources import stack_state
from talostack.spec.tokens import CLUSTER_TYPE


@dataclass(frozen=True)
class SavedChild:
    type: str
    outputs: dict[str, Any] = field(repr=False)
    """With its secrets in clear."""


@dataclass(frozen=True)
class SavedState:
    children: dict[str, SavedChild] = field(default_factory=dict)
    """By name."""
    ids: frozenset[str] = frozenset()
    """Of every resource in the stack, the program's own too."""
    is_known: bool = True
    """False if the engine did not tell. Each caller then takes the side that is safe."""
    components: tuple[dict[str, Any], ...] = field(default=(), repr=False)
    """The outputs of the stack's clusters, with their secrets in clear."""

    @classmethod
    async def read(cls, component: pulumi.Resource) -> "SavedState":
        """Reads the state as the backend has it now, which is before any refresh that a preview makes."""
        return await cls.of(component, await stack_state.read())

    @classmethod
    async def of(cls, component: pulumi.Resource, stack: stack_state.Resources | None) -> "SavedState":
        if stack is None:
            return cls(is_known=False)
        ids = frozenset(str(each["outputs"].get("id")) for each in stack.values())
        clusters = tuple(each["outputs"] for each in stack.values() if each["type"] == CLUSTER_TYPE)
        return cls(_children(stack, await component.urn.future() or ""), ids, components=clusters)

    def outputs_of(self, cluster_id: str) -> dict[str, Any]:
        """Returns the outputs of a cluster's last complete update. It goes by id, as the component may be renamed."""
        return next((each for each in self.components if each.get("clusterId") == cluster_id), {})

    def of_type(self, ending: str) -> dict[str, SavedChild]:
        return {name: child for name, child in self.children.items() if child.type.endswith(ending)}

    def steps_of(self, cluster_id: str) -> dict[str, dict[str, Any]]:
        """Returns the outputs of one cluster's steps by name. Each step's launcher has the cluster's id."""
        every = {name: child.outputs for name, child in self.children.items()}
        return {name: outputs for name, outputs in every.items() if cluster_id in (outputs.get("interpreter") or ())}

    def may_have(self, name: str) -> bool:
        return name in self.children or not self.is_known


def _children(resources: dict[str, Any], component: str) -> dict[str, SavedChild]:
    """Returns the children by name, with those of the stack's other clusters: a URN names only its parent's type."""
    family = component.split("::", 3)[2].rpartition("$")[2] + "$"
    return {
        urn.split("::", 3)[3]: SavedChild(each["type"], each["outputs"])
        for urn, each in resources.items()
        if family in urn.split("::", 3)[2]
    }
