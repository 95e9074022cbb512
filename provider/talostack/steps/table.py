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
from collections.abc import Callable
from typing import Any

from talostack.addons import stored as addons
from talostack.addons.openstack import stored as openstack
from talostack.addons.rancher import stored as rancher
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
    Verb.END_RECOVERY: "backup.steps.recovery:refuse_unfinished",
    addons.WAIT: "addons.steps:wait",
    openstack.KEEP: "addons.openstack.steps:keep",
    rancher.IMPORT: "addons.rancher.steps:register",
    rancher.JOIN: "addons.rancher.steps:join",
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
    Verb.KEEP_CLUSTER: "nodes.destroy_check:keep_cluster",
    Verb.CHECK_LEASE: "nodes.destroy_check:check_lease",
    Verb.CHECK_DESTROY: "nodes.destroy_check:check",
    Verb.BACK_UP: "backup.steps.last_backup:take",
    Verb.REPORT_OUTCOME: "nodes.reporting:fail_if_incomplete",
    openstack.REMOVE: "addons.openstack.steps:remove",
    rancher.REMOVE: "addons.rancher.steps:remove_or_warn",
}


def function_for(verb: str, mode: Mode) -> Callable[..., Any] | None:
    """Returns None if the step has nothing to do."""
    if verb not in CREATE | DELETE:
        raise TalostackError(f"This Talostack has no step '{verb}'. Update the provider.")
    path = (DELETE | (RECOVER if mode is Mode.RECOVER else CREATE)).get(verb)
    return pkgutil.resolve_name(f"talostack.{path}") if path else None
