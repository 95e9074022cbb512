"""Consent by name, for a stack."""

from talostack.plan.losses import VARIABLE


def allow(stack, *names):
    """For its later runs. Unlike an entry of rollout.allowLoss, the variable brings no warning once it is used up."""
    given = {*stack.env.get(VARIABLE, "").split(","), *names} - {""}
    stack.env = stack.env | {VARIABLE: ",".join(sorted(given))}
