"""What is wrong with a rendered config, and which patch caused it."""

from collections.abc import Sequence
from dataclasses import dataclass

from talostack.machineconfig.merging import touches
from talostack.machineconfig.patches import Patch
from talostack.spec import documents
from talostack.spec.documents import Keys, under_its_kind
from talostack.spec.layouts import lookup
from talostack.spec.nodes import Node
from talostack.spec.problems import Problem


@dataclass(frozen=True)
class Flaw:
    cause: str
    """It must not quote a value of a patch, which may be secret."""
    fix: str
    places: tuple[Keys, ...]
    """The original paths of the settings, or kinds of document, whose patch is to blame."""

    def blame(self, node: Node, patches: Sequence[Patch]) -> Problem:
        """Returns the flaw as a problem of the last patch that touches one of its places, or else of the node."""
        paths = [place.path for keys in self.places for place in lookup.places(keys)]

        def is_suspect(patch: Patch) -> bool:
            return any(touches(under_its_kind(each), keys) for each in documents.load(patch.text) for keys in paths)

        path = next((patch.path for patch in reversed(patches) if is_suspect(patch)), node.path)
        return Problem(path, f"for {node.name}, {self.cause}", self.fix)
