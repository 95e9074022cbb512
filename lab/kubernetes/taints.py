"""Notes in the journal which Nodes someone declares out of service. The real controllers do the rest."""

from lab.kubernetes.credentials import local_admin
from lab.talos.config import Json, dig
from lab.talos.system import System

_OUT_OF_SERVICE = "node.kubernetes.io/out-of-service"


async def record_out_of_service(system: System) -> None:
    known: set[str] | None = None

    def show(nodes: dict[str, Json]) -> None:
        nonlocal known
        tainted = {name for name, node in nodes.items() if _is_out_of_service(node)}
        # Those of the first listing were recorded by the control plane that watched before.
        for name in sorted(tainted ^ known) if known is not None else ():
            system.journal.record(name, "out-of-service" if name in tainted else "back-in-service")
        known = tainted

    with local_admin(system) as client:
        await client.mirror("/api/v1/nodes", "", show)


def _is_out_of_service(node: Json) -> bool:
    return any(taint["key"] == _OUT_OF_SERVICE for taint in dig(node, "spec.taints", []))
