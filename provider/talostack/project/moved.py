"""What a command says in a backend that the state has left."""

from collections.abc import Iterable

from talostack.plan import state_moves
from talostack.project.failures import BadInput


def refuse(stack: str, names: Iterable[str]) -> None:
    """The stack is not among them."""
    if prefix := state_moves.last_prefix(stack, names):
        raise BadInput(
            f"The state of {stack} has moved to another backend, and is set aside here as {prefix}{stack}. Nothing was "
            "changed. Get the new state.backend from whoever moved it, as with `git pull`. If the move was "
            "interrupted, run it again. If the new backend is lost, run `talostack move-state --take-back`."
        )
