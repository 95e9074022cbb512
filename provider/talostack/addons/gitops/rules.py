"""The objects that Argo CD and Flux get, and their conflicts with objects that exist."""

import base64
import json
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

from talostack.addons import rules as common
from talostack.addons.gitops.inputs import ArgoApps, ArgoCdSettings, FluxSettings, HubSettings
from talostack.addons.inputs import Api
from talostack.addons.rules import NAMESPACE, Manifest, manifest, merge_values, opaque_secret
from talostack.spec import documents, fields
from talostack.spec.documents import dig
from talostack.spec.problems import Problem

APPS_VALUES = ("apps", "values")
IN_CLUSTER = "https://kubernetes.default.svc"
RANCHER_ID = "talostack.io/rancher-cluster-id"
_ARGO = "argoproj.io/v1alpha1"
SECRET_TYPE = "argocd.argoproj.io/secret-type"
CLUSTER_SECRETS = f"{SECRET_TYPE}=cluster"
FORCED = "pulumi.com/patchForce"
_LOCAL_NAME = "in-cluster"
"""Argo CD's name for its own cluster, unless a Secret gives another."""
_PERMISSIONS = {
    "admin": [("applications", "*"), ("logs", "get"), ("exec", "create")],
    "user": [("applications", "get"), ("applications", "sync"), ("logs", "get")],
}
_RBAC = "rbac.authorization.k8s.io"


@dataclass(frozen=True)
class Target:
    """The cluster, as the hub knows it."""

    name: str
    server: str
    ca: str
    token: str = field(repr=False)

    @classmethod
    def of(cls, settings: HubSettings, api: Api, token: str) -> "Target":
        server = settings.server or (api.server if settings.hub else IN_CLUSTER)
        return cls(settings.name or api.name, server, api.ca, token)


@dataclass(frozen=True)
class Entry:
    """Argo CD's Secret for a cluster, and the name that it gives the cluster."""

    secret: str
    name: str
    selectable: bool = False
    """The Secret has, or had, labels by which an ApplicationSet may choose the cluster."""

    @classmethod
    def of(cls, target: Target) -> "Entry":
        return cls(f"cluster-{target.name}", _LOCAL_NAME if target.server == IN_CLUSTER else target.name)


def outlives_addon(settings: ArgoCdSettings, target: Target, entry: Entry) -> bool:
    """Returns whether the cluster's Secret must stay when the add-on is removed.

    Argo CD always knows its own cluster. So if that loses its labels or its name, ApplicationSets delete its workloads.
    """
    selectable = bool(entry.selectable or settings.labels or settings.rancher_cluster_id)
    return target.server == IN_CLUSTER and (selectable or entry.name != _LOCAL_NAME)


def argo_cd(settings: ArgoCdSettings, target: Target, entry: Entry) -> dict[str, Manifest]:
    """Returns Argo CD's objects in the order of creation, by the suffix of their resources' names."""
    name, namespace, repository = target.name, settings.namespace, settings.repository
    config = json.dumps({"bearerToken": target.token, "tlsClientConfig": {"caData": target.ca}})
    labels = merge_values(settings.labels, {SECRET_TYPE: "cluster", RANCHER_ID: settings.rancher_cluster_id})
    entries = {"name": entry.name, "server": target.server, "config": config}
    # A Secret that outlived the add-on must accept a new token when the add-on is declared again.
    forced = {FORCED: "true"} if outlives_addon(settings, target, entry) else {}
    manifests = {
        "cluster": opaque_secret(entry.secret, namespace, entries, labels=labels, annotations=forced),
        "project": manifest(_ARGO, "AppProject", name, namespace, spec=_project(settings, target)),
    }
    if repository:
        login = {
            "username": repository.username,
            "password": repository.password,
            "sshPrivateKey": repository.ssh_private_key,
        }
        manifests["repository"] = opaque_secret(
            f"repository-{name}",
            namespace,
            {"type": "git", "url": repository.url, **login},
            labels={SECRET_TYPE: "repository"},
        )
    if repository and settings.apps:
        # It gets a project of its own, because whoever can write to Argo CD's namespace controls all of its clusters.
        limits = {
            "sourceRepos": [repository.url],
            "destinations": [{"server": IN_CLUSTER, "namespace": namespace}],
            "namespaceResourceWhitelist": [
                {"group": "argoproj.io", "kind": kind} for kind in ("Application", "ApplicationSet")
            ],
        }
        root = _app_of_apps(settings, settings.apps, repository.url, target, entry)
        manifests["apps-project"] = manifest(_ARGO, "AppProject", f"{name}-apps", namespace, spec=limits)
        manifests["apps"] = manifest(_ARGO, "Application", f"{name}-apps", namespace, spec=root)
    return manifests


def _project(settings: ArgoCdSettings, target: Target) -> dict[str, Any]:
    name, project = target.name, settings.project
    roles = [
        {
            "name": role,
            "groups": groups,
            "policies": [
                f"p, proj:{name}:{role}, {what}, {verb}, {name}/*, allow" for what, verb in _PERMISSIONS[role]
            ],
        }
        for role, groups in (("admin", project.admins), ("user", project.users))
        if groups
    ]
    return {
        "sourceRepos": project.source_repos,
        "destinations": [{"server": target.server, "namespace": "*"}],
        "clusterResourceWhitelist": [{"group": "*", "kind": "*"}],
        **({"roles": roles} if roles else {}),
    }


def _app_of_apps(settings: ArgoCdSettings, apps: ArgoApps, url: str, target: Target, entry: Entry) -> dict[str, Any]:
    """Returns the root Application's spec. It has no finalizer, so removing the add-on deletes no workload."""
    name, rancher_id = target.name, settings.rancher_cluster_id
    cluster = {"name": entry.name, "server": target.server, "project": name, "rancherId": rancher_id}
    helm = {"valuesObject": merge_values({"cluster": cluster}, apps.values)} if apps.helm else None
    return merge_values(
        {
            "project": f"{name}-apps",
            "source": {"repoURL": url, "path": apps.path, "targetRevision": apps.revision, "helm": helm},
            "destination": {"server": IN_CLUSTER, "namespace": settings.namespace},
            "syncPolicy": {"automated": {"prune": apps.prune, "selfHeal": True}} if apps.auto_sync else None,
        }
    )


def flux(settings: FluxSettings, target: Target) -> dict[str, Manifest]:
    name, namespace, user = target.name, settings.namespace, settings.service_account
    kubeconfig = {
        "apiVersion": "v1",
        "kind": "Config",
        "clusters": [{"name": name, "cluster": {"server": target.server, "certificate-authority-data": target.ca}}],
        "users": [{"name": user, "user": {"token": target.token}}],
        "contexts": [{"name": name, "context": {"cluster": name, "user": user}}],
        "current-context": name,
    }
    spec = {
        "sourceRef": settings.source.model_dump(exclude_none=True),
        "path": settings.path,
        "interval": f"{fields.seconds(settings.interval)}s",
        "prune": settings.prune,
        # Otherwise removing the add-on would delete every workload.
        "deletionPolicy": "Orphan",
        "kubeConfig": {"secretRef": {"name": f"{name}-kubeconfig", "key": "value"}},
    }
    return {
        "kubeconfig": opaque_secret(f"{name}-kubeconfig", namespace, {"value": documents.dump([kubeconfig])}),
        "kustomization": manifest("kustomize.toolkit.fluxcd.io/v1", "Kustomization", name, namespace, spec=spec),
    }


def argo_entry(target: Target, secrets: Sequence[Manifest]) -> Entry:
    """Returns the cluster's entry in Argo CD, given Argo CD's cluster Secrets.

    ApplicationSets name their Applications after the cluster. On Argo CD's own cluster they delete those of a former
    name, with all their objects. So an existing entry for that cluster keeps its name.
    """
    for each in filter(common.is_ours, secrets):
        if _text(each, "server") == target.server == IN_CLUSTER:
            metadata = each["metadata"]
            labels = metadata["labels"].keys() - {SECRET_TYPE, common.MANAGED_BY}
            selectable = bool(labels) or FORCED in metadata.get("annotations", {})
            return Entry(metadata["name"], _text(each, "name"), selectable)
    return Entry.of(target)


def other_entries(target: Target, entry: Entry, holder: str, secrets: Sequence[Manifest]) -> Iterator[Problem]:
    """Yields a problem for each other entry with the same address or name, because Argo CD might use either."""
    if any(_is_entry(each, entry, holder) for each in secrets):
        return
    for each in secrets:
        if _text(each, "server").rstrip("/") == target.server:
            cause = f"Argo CD has this cluster already, from the Secret {common.full_name(each)}"
            yield Problem((), cause, "Do without this add-on, or delete that Secret if no ApplicationSet needs it")
        elif _text(each, "name") == entry.name:
            cause = f"Argo CD has another cluster named '{entry.name}', from the Secret {common.full_name(each)}"
            yield Problem(("name",), cause, "Choose another name, or rename that cluster")


def _is_entry(secret: Manifest, entry: Entry, holder: str) -> bool:
    return common.holder_of(secret) == holder or (common.is_ours(secret) and secret["metadata"]["name"] == entry.secret)


def _text(secret: Manifest, key: str) -> str:
    return base64.b64decode(dig(secret, "data", key) or "").decode(errors="replace")


def service_account(name: str) -> Manifest:
    return manifest("v1", "ServiceAccount", name, NAMESPACE, automountServiceAccountToken=False)


def role_binding(account: str, role: str) -> Manifest:
    return manifest(
        f"{_RBAC}/v1",
        "ClusterRoleBinding",
        account,
        None,
        roleRef={"apiGroup": _RBAC, "kind": "ClusterRole", "name": role},
        subjects=[{"kind": "ServiceAccount", "name": account, "namespace": NAMESPACE}],
    )


def token_name(account: str) -> str:
    return f"{account}-token"


def token_request(account: str) -> Manifest:
    """Returns a Secret that Kubernetes fills with a token, which is valid until the Secret is deleted."""
    metadata = {"annotations": {"kubernetes.io/service-account.name": account}}
    kind = "kubernetes.io/service-account-token"
    return manifest("v1", "Secret", token_name(account), NAMESPACE, metadata=metadata, type=kind)
