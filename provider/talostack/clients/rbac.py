"""Reads and writes the role bindings that Talostack keeps for OpenID Connect groups."""

from collections.abc import Sequence
from urllib.parse import quote

from talostack.clients.kubernetes import APPLY, Kubernetes
from talostack.plan.role_bindings import Grant, Rbac
from talostack.plan.stored import OIDC_BINDING_PREFIX, OIDC_BINDINGS
from talostack.spec.documents import dig

_GROUP = "rbac.authorization.k8s.io"
_ROOT = f"/apis/{_GROUP}/v1"


class RbacClient(Kubernetes):
    def read(self) -> Rbac:
        kinds = ("clusterrolebindings", "rolebindings")
        bindings = (each for kind in kinds for each in self._list(f"{_ROOT}/{kind}", labelSelector=OIDC_BINDINGS))
        grants = frozenset(
            Grant(subject["name"], binding["roleRef"]["name"], dig(binding, "metadata", "namespace") or "")
            for binding in bindings
            # A copy under another name, which has kept the label, is the user's.
            if binding["metadata"]["name"] == OIDC_BINDING_PREFIX + binding["roleRef"]["name"]
            for subject in binding.get("subjects") or ()
            if subject["kind"] == "Group"
        )
        roles = (each["metadata"]["name"] for each in self._list(f"{_ROOT}/clusterroles"))
        active = self._list("/api/v1/namespaces", fieldSelector="status.phase=Active")
        return Rbac(grants, frozenset(roles), frozenset(each["metadata"]["name"] for each in active))

    def bind(self, role: str, namespace: str, groups: Sequence[str]) -> None:
        """Leaves exactly these groups in the role's binding. It is named after the role, which it cannot change."""
        name, kind, path = OIDC_BINDING_PREFIX + role, _kind(namespace), _path(role, namespace)
        if not groups:
            self._unless_gone("DELETE", path)
            return
        binding = {
            "apiVersion": f"{_GROUP}/v1",
            "kind": kind,
            "metadata": {"name": name, "labels": {OIDC_BINDINGS: "true"}},
            "roleRef": {"apiGroup": _GROUP, "kind": "ClusterRole", "name": role},
            "subjects": [{"apiGroup": _GROUP, "kind": "Group", "name": group} for group in groups],
        }
        self._call(APPLY, f"{path}?fieldManager=talostack&force=true", binding)

    def disown(self) -> None:
        """Leaves the bindings to the user. The annotation goes last, so that an interrupted call can be repeated."""
        for path in sorted({_path(each.role, each.namespace) for each in self.read().grants}):
            self._unless_gone("PATCH", path, {"metadata": {"labels": {OIDC_BINDINGS: None}}})
        self.annotate_cluster(OIDC_BINDINGS, None)


def _kind(namespace: str) -> str:
    return "RoleBinding" if namespace else "ClusterRoleBinding"


def _path(role: str, namespace: str) -> str:
    scope = f"/namespaces/{quote(namespace, '')}" if namespace else ""
    return f"{_ROOT}{scope}/{_kind(namespace).lower()}s/{quote(OIDC_BINDING_PREFIX + role, '')}"
