"""Changes a node's repair record. An update and a repair may both write, so neither undoes the other's change."""

from collections.abc import Callable

from talostack.nodes.session import Session
from talostack.plan import repairs
from talostack.plan.repairs import RepairRecord
from talostack.plan.stored import REPAIRS


def edit(session: Session, node: str, change: Callable[[RepairRecord | None], RepairRecord | None]) -> None:
    """`change` gets the present record, and runs again after a conflict. None stands for no record."""

    def edited(annotations: dict[str, str]) -> str | None:
        records = repairs.decode(annotations)
        changed = change(records.pop(node, None))
        return repairs.encode(records | ({node: changed} if changed else {}))

    session.retry(f"the repair record of {node}", lambda: session.kubernetes.edit_cluster_annotation(REPAIRS, edited))
