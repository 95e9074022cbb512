"""What the stack's state holds of one component. The engine shows a program only what that has declared so far."""

from dataclasses import dataclass, field
from typing import Any

import pulumi

_READ = "pulumi:pulumi:readStackResourceOutputs"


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

    @classmethod
    async def read(cls, component: pulumi.Resource) -> "SavedState":
        """As the backend has it now, so before any refresh that a preview makes."""
        stack = f"{pulumi.get_organization()}/{pulumi.get_project()}/{pulumi.get_stack()}"
        try:
            found = await pulumi.runtime.invoke_async(_READ, {"stackName": stack})
        except Exception:  # The SDK raises nothing narrower.
            return cls(is_known=False)
        ids = frozenset(str(each["outputs"].get("id")) for each in found["outputs"].values())
        return cls(_children(found["outputs"], await component.urn.future() or ""), ids)

    def of_type(self, ending: str) -> dict[str, SavedChild]:
        return {name: child for name, child in self.children.items() if child.type.endswith(ending)}

    def may_have(self, name: str) -> bool:
        return name in self.children or not self.is_known


def _children(resources: dict[str, Any], component: str) -> dict[str, SavedChild]:
    """A URN names only its parent's type, so these include the children of the stack's other clusters."""
    family = component.split("::", 3)[2].rpartition("$")[2] + "$"
    return {
        urn.split("::", 3)[3]: SavedChild(each["type"], each["outputs"])
        for urn, each in resources.items()
        if family in urn.split("::", 3)[2]
    }
