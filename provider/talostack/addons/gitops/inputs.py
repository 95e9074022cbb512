"""The inputs and outputs of Argo CD and of Flux."""

import re
from collections.abc import Iterator
from typing import Annotated

from pydantic import AfterValidator, Field

from talostack.addons.inputs import UNKNOWN, HttpsUrl, Line, ObjectName, OnCluster, Settings, Values
from talostack.spec import documents, fields
from talostack.spec.fields import Unique, matching, one_of
from talostack.spec.model import Late, Model, Secret
from talostack.spec.problems import Invalid, Problem, suggest


def _contexts(kubeconfig: str) -> list[str]:
    try:
        return [str(each["name"]) for each in documents.load(kubeconfig)[0]["contexts"]]
    except (Invalid, LookupError, TypeError):
        raise Invalid("it is not a kubeconfig", "Give the file's content, not its path") from None


def _kubeconfig(text: str) -> str:
    if text != UNKNOWN:
        _contexts(text)
    return text


def _repository(text: str) -> str:
    if re.match(r"https?://[^/]*@|\w+://[^/@]*:[^/@]*@", text):
        raise Invalid("it holds a login, which would be stored in clear", "Give that as username and password")
    if not re.fullmatch(r"(https?|ssh)://\S+|[\w.-]+@[\w.-]+:\S+", text):
        raise Invalid("it is not a Git URL", "Write it like https://git.example/apps.git or git@git.example:apps.git")
    return text


def _private_key(text: str) -> str:
    if text != UNKNOWN and "PRIVATE KEY-----" not in text:
        raise Invalid("it is not a private key", "Give the file's content, not its path")
    return text + "\n"


def _folder(text: str) -> str:
    if text.startswith("/") or ".." in text.split("/"):
        raise Invalid("it leads out of the repository", "Give a path from its top, such as clusters/prod")
    return text


# Argo CD splices these into lines of CSV.
_Subject = Annotated[Line, matching(r'[^,"]+', "a group or user", "Give each as an item, without quotes or commas")]
_Folder = Annotated[Line, AfterValidator(_folder)]


class Hub(Model):
    """The cluster where it runs. By default this cluster itself."""

    kubeconfig: Annotated[Annotated[fields.Text, AfterValidator(_kubeconfig)] | None, Late, Secret] = None
    """The content of a kubeconfig. By default `$KUBECONFIG` or `~/.kube/config`, and then `context` is required."""
    context: Line | None = None
    """A context of that kubeconfig."""


class HubSettings(Settings):
    hub: Hub | None = None
    name: ObjectName | None = None
    """The cluster's name on the hub, which no other cluster there may have. By default its own."""
    server: HttpsUrl | None = None
    """The cluster's API, as the hub reaches it. By default as in the kubeconfig."""
    cluster_role: Annotated[Line, matching(r"[^/%\s]+", "a role's name", "Name a ClusterRole")] = "cluster-admin"
    """The ClusterRole of its service account."""

    def problems(self) -> Iterator[Problem]:
        hub = self.hub
        if hub and not hub.kubeconfig and not hub.context:
            yield Problem(("hub",), "it names no cluster", "Give kubeconfig or context, or leave hub out")
        known = _contexts(hub.kubeconfig) if hub and hub.kubeconfig and hub.kubeconfig != UNKNOWN else None
        if hub and hub.context and known is not None and hub.context not in known:
            yield Problem(("hub", "context"), "hub.kubeconfig has no such context", suggest(hub.context, known))


class ArgoProject(Model):
    """The project whose applications may deploy to this cluster. It has the cluster's name."""

    admins: Unique[_Subject] = Field(default=[])
    """Single sign-on groups that may do anything with its applications."""
    users: Unique[_Subject] = Field(default=[])
    """Groups that may see its applications and their logs, and sync them."""
    source_repos: Unique[Line] = Field(default=["*"])
    """Patterns of the repositories that its applications may use."""


class ArgoRepository(Model):
    """A Git repository for Argo CD to know."""

    url: Annotated[Line, AfterValidator(_repository)] = Field(examples=["https://git.example/apps.git"])
    """Its HTTPS or SSH URL."""
    username: Annotated[Line | None, Late] = None
    """For HTTPS."""
    password: Annotated[Line | None, Late, Secret] = None
    """For HTTPS: a password or token."""
    ssh_private_key: Annotated[Annotated[fields.Text, AfterValidator(_private_key)] | None, Late, Secret] = None
    """For SSH."""


class ArgoApps(Model):
    """An app of apps: a folder of `repository` that holds Applications."""

    path: _Folder = Field(examples=["clusters/prod"])
    """The folder."""
    revision: Line = "HEAD"
    """A branch, tag or commit."""
    helm: fields.Flag = False
    """The folder is a chart. It gets the values `cluster.name`, `.server`, `.project` and `.rancherId`."""
    values: Values = Field(default={})
    """More values for that chart."""
    auto_sync: fields.Flag = True
    """Sync without being asked."""
    prune: fields.Flag = False
    """In such a sync, delete the Applications that have left the folder."""


class ArgoCdSettings(HubSettings):
    namespace: ObjectName = "argocd"
    """Argo CD's namespace on the hub."""
    service_account: ObjectName = "talostack-argocd"
    """The service account that Talostack creates for it, in this cluster's kube-system."""
    labels: dict[fields.LabelKey, fields.LabelValue] = Field(default={})
    """Labels of the cluster Secret, for ApplicationSets to select."""
    project: ArgoProject = Field(default_factory=ArgoProject)
    repository: ArgoRepository | None = None
    apps: ArgoApps | None = None
    rancher_cluster_id: Annotated[fields.LabelValue | None, Late] = None
    """The Rancher add-on's output of this name. It becomes the label `talostack.io/rancher-cluster-id`."""

    def problems(self) -> Iterator[Problem]:
        yield from super().problems()
        if self.name == "default":
            yield Problem(("name",), "Argo CD's own project has this name", "Choose another")
        if self.apps and not self.repository:
            yield Problem(("repository",), "apps needs it", "Add it, such as: repository: {url: ...}")
        if self.apps and self.apps.values and not self.apps.helm:
            yield Problem(("apps", "values"), "only a chart takes values", "Set apps.helm, or remove them")
        if repository := self.repository:
            by_ssh = not repository.url.startswith(("http://", "https://"))
            if by_ssh and not repository.ssh_private_key:
                yield Problem(("repository", "sshPrivateKey"), "an SSH URL needs it", "Add it, or use an HTTPS URL")
            if by_ssh and repository.password:
                yield Problem(("repository", "password"), "an SSH URL takes none", "Remove it, or use an HTTPS URL")
            if not by_ssh and repository.ssh_private_key:
                yield Problem(("repository", "sshPrivateKey"), "the URL is not SSH", "Remove it, or use an SSH URL")
            if not by_ssh and repository.password and not repository.username:
                yield Problem(("repository", "username"), "a password needs it", "Add it; with a token, any will do")


class ArgoCdSpec(ArgoCdSettings, OnCluster):
    """Hands a cluster to an Argo CD that runs already."""


class FluxSource(Model):
    """A source that Flux has already."""

    name: Annotated[fields.Text, matching(fields.DNS_NAME, "a Kubernetes name", "Name a source")] = "flux-system"
    """Its name."""
    kind: Annotated[str, one_of("GitRepository", "OCIRepository", "Bucket")] = "GitRepository"
    """`GitRepository`, `OCIRepository` or `Bucket`."""
    namespace: ObjectName | None = None
    """By default that of the Kustomization."""


class FluxSettings(HubSettings):
    path: _Folder = Field(examples=["clusters/prod"])
    """The source's folder that is applied to this cluster."""
    source: FluxSource = Field(default_factory=FluxSource)
    namespace: ObjectName = "flux-system"
    """The namespace of the Kustomization and its Secret on the hub."""
    service_account: ObjectName = "talostack-flux"
    """The service account that Talostack creates for it, in this cluster's kube-system."""
    interval: fields.Duration = "10m"
    """How often Flux repairs drift."""
    prune: fields.Flag = True
    """Delete the objects that have left the folder."""

    def problems(self) -> Iterator[Problem]:
        yield from super().problems()
        if self.name == "flux-system":
            yield Problem(("name",), "Flux's own Kustomization has this name", "Choose another")


class FluxSpec(FluxSettings, OnCluster):
    """Hands a cluster to a Flux that runs already."""


class HubOutputs(Model):
    name_on_hub: str
    """The name of the project or Kustomization."""
    server: str
    """The cluster's API, as the hub reaches it."""
    service_account: str
    """The service account in kube-system that the hub acts as."""
