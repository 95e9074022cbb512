"""Keeps a cluster in the project and the region of its first server."""

import asyncio
import contextlib
from dataclasses import dataclass, replace
from functools import cached_property

import pulumi

from talostack.resources.saved_state import SavedState
from talostack.resources.values import known, maybe
from talostack.sources.openstack import stored
from talostack.sources.openstack.resources.lookups import Found
from talostack.sources.openstack.resources.survey import Survey
from talostack.sources.openstack.rules import project
from talostack.sources.openstack.rules.ownership import Data, marks
from talostack.sources.openstack.rules.project import CloudProject, SavedProject
from talostack.spec.children import Child
from talostack.spec.problems import Invalid, Problem, Refused

_PATH = ("openstack",)


def project_in(cluster: str, saved: SavedState) -> SavedProject | None:
    return project.saved_project_in(cluster, ((name, each.type, each.outputs) for name, each in saved.children.items()))


def _require(cluster: str, own: CloudProject, scope: Found) -> None:
    if refusal := project.refusal(cluster, own, project.of_login(scope)):
        raise Refused([Problem(_PATH, *refusal)])


@dataclass(repr=False)
class ProjectGuard:
    parent: pulumi.Resource
    survey: Survey
    saved: SavedState
    _recording: "asyncio.Future[None] | None" = None

    @property
    def _cluster(self) -> str:
        return self.survey.spec.name

    @cached_property
    def _saved_project(self) -> SavedProject | None:
        return project_in(self._cluster, self.saved)

    async def require_after_last_pool(self) -> None:
        """Refuses another project's credential, to which the servers look gone: the engine would only forget them."""
        if self._saved_project and self._saved_project.is_fixed:
            with contextlib.suppress(Invalid):  # The engine's own deletes then fail, and say why.
                if scope := await self.survey.lookups.log_in():
                    _require(self._cluster, self._saved_project.project, scope)

    async def require(self, scope: Found) -> None:
        """Refuses another project's login. This comes first, because that project's answers would mislead."""
        if not (saved_project := self._saved_project) or saved_project.project.admits(project.of_login(scope)):
            return
        if saved_project.is_fixed or await self._sees_its_resources():
            _require(self._cluster, saved_project.project, scope)
        cause = (
            f"{self._cluster} has no machine yet, so it moves from {saved_project.project} to {project.of_login(scope)}"
        )
        fix = "Update with a refresh. What it has in the old project stays there, unless you first destroy it there"
        self.survey.problems.append(Problem(_PATH, cause, fix, warning=True))

    async def _sees_its_resources(self) -> bool:
        """Returns whether the login sees the cluster's resources. It would then split the cluster over two projects."""
        held = await self.survey.directly("the networks", lambda api: api.network_usage(self.survey.stack_tags))
        return bool(held and held.total())

    def require_owner_of(self, ports: list[Data], cluster_id: str) -> None:
        """Checks the ports' project if the state shows none, as in a recovery. An administrator sees all ports."""
        own = (CloudProject(port["project_id"]) for port in ports if stored.id_tag(cluster_id) in marks(port))
        if self._saved_project is None and self.survey.scope and (owner := project.most_common(own)):
            _require(self._cluster, owner, self.survey.scope)

    @property
    def is_due(self) -> bool:
        """Whether the cluster may have had a server before this run, so that its project is recorded at once."""
        return bool(self._saved_project and self._saved_project.is_fixed) or not self.saved.is_known

    async def record(self) -> None:
        """Records the project once, in a child that no refresh can drop from the state."""
        self._recording = self._recording or asyncio.ensure_future(self._record())
        await self._recording

    async def _record(self) -> None:
        scope = self.survey.scope
        login = project.of_login(scope) if scope else None
        if login and self._saved_project and self._saved_project.is_fixed and self._saved_project.project.region:
            login = replace(login, region=self._saved_project.project.region)
        options = pulumi.ResourceOptions(parent=self.parent, ignore_changes=["input"])
        record = pulumi.Stash(
            Child.CLOUD_PROJECT.of(self._cluster), input=maybe(login.to_record() if login else None), opts=options
        )
        # This is the only check if the engine does not show the state.
        if scope and (recorded := await known(record.input)):
            _require(self._cluster, CloudProject.from_record(recorded), scope)
