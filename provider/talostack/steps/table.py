"""Which function runs for each verb. A module is imported only when one of its steps runs.

A function gets the arguments that it names:

- `task`: its task, decoded as the parameter's type.
- `session`: a Session with the task's access. A `delete` gets today's access in place of the saved one.
- `context`: the RunContext.
- `log`: writes a line to the step's row.
- `previous`: what the step printed on its last run, decoded as the parameter's type, or None.

What it returns is printed, and saved in the state.
"""

import pkgutil
from collections.abc import Callable, Mapping
from typing import Any

from talostack.errors import TalostackError
from talostack.nodes.context import Mode
from talostack.spec.children import Verb

CREATE: dict[str, str | None] = {
    Verb.IDLE: None,
    Verb.RECORD_ADOPTION: None,
    Verb.SECRETS: "nodes.bootstrap:create_secrets",
    Verb.BOOTSTRAP: "nodes.bootstrap:bootstrap",
    Verb.CONVERGE: "nodes.converge:converge",
    Verb.UPGRADE: "nodes.upgrade_steps:upgrade_cluster",
    Verb.PRUNE: "nodes.leave:prune",
    Verb.CLAIM: "sources.metal.steps:claim",
    Verb.KUBECONFIG: "certificates.steps.credentials:issue",
    Verb.NEW_CA: "certificates.steps.rotate:create_ca",
    Verb.ROTATE: "certificates.steps.rotate:rotate",
    Verb.NEW_KEY: "certificates.steps.rotate_keys:create_key",
    Verb.ROTATE_KEYS: "certificates.steps.rotate_keys:rotate_keys",
    Verb.RUN_CHECKS: "nodes.pacing:run_checks",
    Verb.START_REBUILD: "nodes.rebuild:start",
    Verb.CHOOSE_CANARY: "nodes.canary:choose_step",
    Verb.SOAK: "nodes.canary:soak_step",
    Verb.BIND_ROLES: "nodes.role_bindings:bind_roles",
    Verb.TAKE_BACKUP: "backup.steps.backup:take_for_update",
    Verb.PREPARE_RESTORE: "backup.steps.restore:prepare",
    Verb.END_RECOVERY: "backup.steps.recovery:refuse_unfinished",
}
# A recovery uses this table in place of CREATE. It changes no machine, so the other verbs do nothing.
RECOVER: dict[str, str | None] = {
    Verb.CONVERGE: "backup.steps.recovery:update_record",
    Verb.CLAIM: "backup.steps.recovery:identify_machine",
    Verb.KUBECONFIG: "backup.steps.recovery:issue_credentials",
}
DELETE: dict[str, str | None] = {
    Verb.LEAVE: "nodes.leave:leave",
    Verb.RELEASE: "sources.metal.steps:release",
    Verb.KEEP_SECRETS: "nodes.bootstrap:keep_secrets",
    Verb.KEEP_CA: "certificates.steps.rotate:keep_ca",
    Verb.KEEP_KEY: "certificates.steps.rotate_keys:keep_key",
    Verb.KEEP_CLUSTER: "nodes.destroy_check:keep_cluster",
    Verb.CHECK_LEASE: "nodes.destroy_check:check_lease",
    Verb.CHECK_DESTROY: "sources.openstack.steps.destroy_check:check",
    Verb.BACK_UP: "backup.steps.backup:take_last",
    Verb.REPORT_OUTCOME: "nodes.reporting:fail_if_incomplete",
}


def tables_for(verb: str) -> tuple[Mapping[str, str | None], Mapping[str, str | None]]:
    """Returns CREATE and DELETE, or the two tables of the add-on that has the verb. Only then are add-ons loaded."""
    if verb in CREATE | DELETE:
        return CREATE, DELETE
    for addon in pkgutil.resolve_name("talostack.addons.builtin:ADDONS").values():
        if verb in {*addon.create_steps, *addon.delete_steps}:
            return addon.create_steps, addon.delete_steps
    raise TalostackError(f"This Talostack has no step '{verb}'. Update the provider.")


def function_for(verb: str, mode: Mode) -> Callable[..., Any] | None:
    """Returns None if the step has nothing to do."""
    create, delete = tables_for(verb)
    path = {**delete, **(RECOVER if mode is Mode.RECOVER else create)}.get(verb)
    return pkgutil.resolve_name(f"talostack.{path}") if path else None
