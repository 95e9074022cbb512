"""The steps that import a cluster into Rancher, and keep its agent and its members as declared.

Rancher rewrites its agent once the agent has connected, and removes it with the cluster. So the agent is not a Pulumi
resource: a step installs it when it is missing.
"""

from dataclasses import dataclass, field
from datetime import timedelta

from talostack.addons.client.objects import Objects
from talostack.addons.rancher import rules
from talostack.addons.rancher.client import Rancher, RancherCluster, RancherError
from talostack.addons.rancher.rules import Changes, Grant, Principal
from talostack.addons.rancher.stored import AGENT_ANNOTATION, Entry, Imported, Membership
from talostack.nodes import pacing
from talostack.nodes.waiting import Log, NotYet, until
from talostack.spec.problems import Invalid, Problem, Refused

_AGENT = ("apps/v1", "deployments", "cattle-system", "cattle-cluster-agent")
_TIMEOUT = 120
_EXPIRY_NOTICE = timedelta(days=14)


@dataclass(frozen=True)
class Survey:
    cluster: RancherCluster | None
    to_import: list[str]
    to_join: list[str]
    """Like `to_import`, a message for each change that the step has to make."""
    warnings: list[str] = field(default_factory=list)


def survey(task: Membership) -> Survey:
    """Reads Rancher and the cluster, and returns the work that the steps have to do."""
    entry, rancher = task.entry, Rancher(task.entry)
    cluster, desired = _find(rancher, entry), grants(rancher, task.people)
    objects = Objects(task.kubeconfig)
    _refuse_another_agent(objects)
    if cluster is None:
        joining = ["install the agent", *rules.changes(desired, [], "").lines()]
        return Survey(None, [f"import the cluster as {entry.name}"], joining, _expiry_warnings(rancher))
    agent = [] if _has_agent(objects, entry, cluster) else ["install the agent"]
    renaming = [f"rename {cluster.name} to {entry.name}"] if cluster.name != entry.name else []
    labelling = [] if cluster.labelled else ["label the bindings that Talostack created"]
    joining = agent + labelling + _changes(rancher, cluster, desired).lines()
    return Survey(cluster, renaming, joining, _expiry_warnings(rancher))


def _expiry_warnings(rancher: Rancher) -> list[str]:
    if (end := rancher.token_expiry()) and end - pacing.now() < _EXPIRY_NOTICE:
        return [f"Rancher's API key expires on {end:%F}. Create a new one, and give it as token."]
    return []


def register(task: Entry) -> Imported:
    rancher = Rancher(task)
    cluster = _find(rancher, task) or rancher.import_cluster(task.name, task.cluster_id, task.holder)
    if (cluster.name, cluster.holder) != (task.name, task.holder):
        rancher.update_cluster(cluster.id, task.name, task.holder)
    return Imported(cluster.id)


def join(task: Membership, log: Log) -> None:
    entry, rancher, objects = task.entry, Rancher(task.entry), Objects(task.kubeconfig)

    def listed() -> RancherCluster:
        if not (found := _find(rancher, entry)):
            raise NotYet("it is not listed")
        return found

    def install() -> None:
        if not (manifests := rancher.agent_manifests(cluster.id)):
            raise NotYet("Rancher has no manifest for it", "Check Rancher's setting server-url.")
        # The annotation comes first, so that a killed run's objects are not mistaken for someone else's agent.
        objects.annotate_cluster(AGENT_ANNOTATION, "")
        for manifest in manifests:
            objects.put(manifest)
        objects.annotate_cluster(AGENT_ANNOTATION, f"{entry.url}/{cluster.id}")

    _refuse_another_agent(objects)
    cluster = until(log, "the cluster in Rancher", _TIMEOUT, listed)
    if not _has_agent(objects, entry, cluster):
        until(log, "Rancher's agent to be installed", _TIMEOUT, install)
    reconcile(rancher, cluster, task.people, log)


def reconcile(rancher: Rancher, cluster: RancherCluster, people: dict[str, list[str]], log: Log) -> None:
    desired = grants(rancher, people)
    changes = _changes(rancher, cluster, desired)
    # Adding comes first, so that a user who changes roles always has one.
    for grant in changes.add:
        rancher.bind(cluster.id, grant)
    for binding in changes.remove:
        rancher.unbind(binding)
    if not cluster.labelled:
        rancher.label_bindings(cluster.id, changes.label)

    def settled() -> None:
        if left := _changes(rancher, cluster, desired).lines():
            raise NotYet(f"still to {left[0]}", "Something else may be managing the cluster's members.")

    until(log, "Rancher to show the members", _TIMEOUT, settled)


def remove(task: Entry, log: Log) -> None:
    """Deletes the import, and only warns if the saved token has expired, because no retry could succeed."""
    try:
        rancher = Rancher(task)
        for cluster in rancher.clusters():
            if (cluster.owner, cluster.holder) == (task.cluster_id, task.holder):
                rancher.delete_cluster(cluster.id)
    except RancherError as error:
        if error.status != 401:
            raise
        log(
            f"warning: Rancher at {task.url} no longer takes the token, so the cluster '{task.name}' stays there. "
            "Delete it in Rancher, which keeps its access to the cluster until then."
        )


def grants(rancher: Rancher, people: dict[str, list[str]]) -> list[Grant]:
    found, problems = [], []
    provider = rancher.own_provider()
    for key, names in people.items():
        for index, name in enumerate(names):
            try:
                found.append(Grant(rules.ROLES[key], _principal(rancher, name, provider)))
            except Invalid as invalid:
                problems.append(invalid.at(key, index))
    if problems:
        raise Refused(problems)
    return found


def _principal(rancher: Rancher, name: str, provider: str) -> Principal:
    if "://" in name:
        given = rules.as_given(name)
        if not rules.can_look_up(name, provider):
            return given
        return rancher.principal(name) or rules.pick(name, [], provider)
    bare = name.removeprefix("group:")
    return rules.pick(bare, rancher.search(bare, group=bare != name), provider)


def _find(rancher: Rancher, entry: Entry) -> RancherCluster | None:
    """Finds the import by our label. A destroy deletes what this finds, so a matching name is not enough."""
    clusters = [each for each in rancher.clusters() if each.state != "removing"]
    if any(each.name == entry.name and each.owner != entry.cluster_id for each in clusters):
        cause = f"Rancher has another cluster named '{entry.name}'"
        raise Refused([Problem(("name",), cause, "Choose another name, or delete that one in Rancher")])
    return next((each for each in clusters if each.owner == entry.cluster_id), None)


def _has_agent(objects: Objects, entry: Entry, cluster: RancherCluster) -> bool:
    is_ours = objects.cluster_annotations().get(AGENT_ANNOTATION) == f"{entry.url}/{cluster.id}"
    return is_ours and objects.exists(*_AGENT)


def _refuse_another_agent(objects: Objects) -> None:
    """Refuses a cluster with someone else's agent. Ours has the same names, and would disconnect that Rancher."""
    if AGENT_ANNOTATION not in objects.cluster_annotations() and objects.exists(*_AGENT):
        cause = "it has a Rancher agent that Talostack did not install"
        fix = "Remove the cluster from that Rancher, or delete the Deployment cattle-system/cattle-cluster-agent"
        raise Refused([Problem(("cluster",), cause, fix)])


def _changes(rancher: Rancher, cluster: RancherCluster, desired: list[Grant]) -> Changes:
    return rules.changes(desired, rancher.bindings(cluster.id), rancher.own_user_id(), labelled=cluster.labelled)
