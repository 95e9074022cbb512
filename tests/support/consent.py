"""Consent by name, for a stack."""

from talostack.plan.losses import VARIABLE


def allow(stack, *names):
    """Gives consent for the stack's later runs, by a variable. Unlike rollout.allowLoss, it never warns once used."""
    given = {*stack.env.get(VARIABLE, "").split(","), *names} - {""}
    stack.env = stack.env | {VARIABLE: ",".join(sorted(given))}
