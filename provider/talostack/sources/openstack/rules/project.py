"""The OpenStack project and region that a cluster or a WorkerPool is in.

Keystone picks each project's id at random, so the id identifies the cloud too, whatever the URL and the user.
"""

import json
from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any

from talostack.sources.openstack import stored
from talostack.spec.children import Child, Verb

SavedResource = tuple[str, str, Mapping[str, Any]]
"""A child's name, type and outputs."""


@dataclass(frozen=True)
class CloudProject:
    id: str
    region: str = ""
    """Empty if it is not known."""
    name: str = ""

    @classmethod
    def from_record(cls, record: Mapping[str, str]) -> "CloudProject":
        return cls(record["id"], record["region"], record["name"])

    def to_record(self) -> dict[str, str]:
        """Returns the stored input of the child NAME-cloud-project."""
        return {"id": self.id, "region": self.region, "name": self.name}

    def admits(self, login: "CloudProject") -> bool:
        return self.id == login.id and (self.region == login.region or "" in (self.region, login.region))

    def __str__(self) -> str:
        named = f"{self.name} ({self.id})" if self.name else self.id
        return f"the project {named} in {self.region}" if self.region else f"the project {named}"


@dataclass(frozen=True)
class SavedProject:
    project: CloudProject
    is_fixed: bool
    """False until there has been a machine."""


def of_login(scope: Mapping[str, Any]) -> CloudProject:
    """Returns the project in getAuthScope's answer. Without a region, the provider takes the catalog's first."""
    services = (each for each in scope.get("serviceCatalogs") or () if each["type"] == "compute")
    first = next((endpoint["region"] for each in services for endpoint in each["endpoints"]), "")
    return CloudProject(scope.get("projectId") or "", scope.get("region") or first, scope.get("projectName") or "")


def saved_project_in(cluster: str, children: Iterable[SavedResource]) -> SavedProject | None:
    """Returns the project that the state shows.

    A refresh with another project's credential drops every cloud resource, and leaves only records and steps.
    """
    every = list(children)
    by_name = {name: outputs for name, _, outputs in every}
    if recorded := by_name.get(Child.CLOUD_PROJECT.of(cluster), {}).get("input"):
        return SavedProject(CloudProject.from_record(recorded), is_fixed=True)
    mark = stored.tag("cluster", cluster)
    own = [(kind, outputs) for _, kind, outputs in every if mark in (outputs.get("tags") or ())]
    at_creation = of_check(by_name.get(Child.DESTROY_CHECK.of(cluster), {}))
    has_node = any(
        name.startswith(f"{cluster}-") and each.get("delete") == Verb.LEAVE for name, each in by_name.items()
    )
    is_fixed = any(kind.endswith(":Instance") for kind, _ in own) or bool(at_creation and has_node)
    owners = (CloudProject(each["tenantId"], each.get("region") or "") for _, each in own if each.get("tenantId"))
    found = most_common(owners) or (at_creation if is_fixed else None)
    return SavedProject(found, is_fixed) if found else None


def of_check(outputs: Mapping[str, Any]) -> CloudProject | None:
    """Returns the project that the destroy check was created for."""
    task = json.loads(outputs.get("stdin") or "{}")
    return CloudProject(task["project_id"], task["region"]) if task.get("project_id") else None


def most_common(owners: Iterable[CloudProject]) -> CloudProject | None:
    """Returns the usual owner, because an administrator's run may have put a few resources in another project."""
    return next((project for project, _ in Counter(owners).most_common(1)), None)


def refusal(cluster: str, own: CloudProject, login: CloudProject) -> tuple[str, str] | None:
    """Returns the cause and the fix if the login is for another project or region."""
    if own.admits(login):
        return None
    cause = f"{cluster} is in {own}, and the cloud credential is for {login if login.id else 'no project'}"
    fix = "Nothing was changed. Use the cluster's credential"
    return cause, f"{fix}, with its region" if own.id == login.id else fix
