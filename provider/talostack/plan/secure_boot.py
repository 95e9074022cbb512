"""Checks that a machine's firmware would boot what an installer writes. The installer does not check that."""

from talostack.spec.images import is_signed
from talostack.spec.problems import Invalid


def refusal(name: str, installer: str, *, enforced: bool) -> Invalid | None:
    if not enforced or is_signed(installer) is not False:
        return None
    cause = f"{name} has Secure Boot on, and would not start again after the unsigned {installer}"
    return Invalid(cause, "Set secureBoot: true on its pool, or give the pool a signed installer")
