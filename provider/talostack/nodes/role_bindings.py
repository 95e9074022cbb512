"""The step that grants and revokes the roles of OpenID Connect groups."""

from talostack.nodes.session import Session
from talostack.nodes.tasks import GrantsTask
from talostack.plan.role_bindings import DesiredGrants, groups_by_binding, plan_grants
from talostack.plan.stored import OIDC_BINDINGS


def bind_roles(session: Session, task: GrantsTask) -> None:
    def attempt() -> None:
        session.require_lease()
        # A probe looks for the bindings only while the annotation is there, so it comes first and goes last.
        session.kubernetes.annotate_cluster(OIDC_BINDINGS, "true")
        found = session.rbac.read()
        plan = plan_grants(DesiredGrants(frozenset(task.grants)), found)
        for (role, namespace), groups in groups_by_binding(plan, found.grants).items():
            session.rbac.bind(role, namespace, groups)
        if not task.grants:
            session.kubernetes.annotate_cluster(OIDC_BINDINGS, None)

    session.retry("the role bindings", attempt)
