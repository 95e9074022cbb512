"""Keeps a cluster in the project and the region of its first server."""

import asyncio
import contextlib
from dataclasses import asdict, dataclass, replace
from functools import cached_property

import pulumi

from talostack.resources.saved_state import SavedState
from talostack.resources.values import known, maybe
from talostack.sources.openstack import stored
from talostack.sources.openstack.resources.lookups import Found
from talostack.sources.openstack.resources.survey import Survey
from talostack.sources.openstack.rules import project
from talostack.sources.openstack.rules.ownership import Data, marks
from talostack.sources.openstack.rules.project import CloudProject, Pin
from talostack.spec.children import Child
from talostack.spec.problems import Invalid, Problem, Refused

_PATH = ("openstack",)


def saved_pin(cluster: str, saved: SavedState) -> Pin | None:
    return project.pinned(cluster, ((name, each.type, each.outputs) for name, each in saved.children.items()))


def _require(cluster: str, own: CloudProject, scope: Found) -> None:
    if refusal := project.refusal(cluster, own, project.of_login(scope)):
        raise Refused([Problem(_PATH, *refusal)])


@dataclass(repr=False)
class ProjectPin:
    parent: pulumi.Resource
    survey: Survey
    saved: SavedState
    _recording: "asyncio.Future[None] | None" = None

    @property
    def _cluster(self) -> str:
        return self.survey.spec.name

    @cached_property
    def _pin(self) -> Pin | None:
        return saved_pin(self._cluster, self.saved)

    async def require_after_last_pool(self) -> None:
        """Refuses another project's credential, to which the servers look gone: the engine would only forget them."""
        if self._pin and self._pin.is_fixed:
            with contextlib.suppress(Invalid):  # The engine's own deletes then fail, and say why.
                if scope := await self.survey.lookups.log_in():
                    _require(self._cluster, self._pin.project, scope)

    async def require(self, scope: Found) -> None:
        """Refuses another project's login. This comes first, because that project's answers would mislead."""
        if not (pin := self._pin) or pin.project.admits(project.of_login(scope)):
            return
        if pin.is_fixed or await self._sees_its_resources():
            _require(self._cluster, pin.project, scope)
        cause = f"{self._cluster} has no machine yet, so it moves from {pin.project} to {project.of_login(scope)}"
        fix = "Update with a refresh. What it has in the old project stays there, unless you first destroy it there"
        self.survey.problems.append(Problem(_PATH, cause, fix, warning=True))

    async def _sees_its_resources(self) -> bool:
        """Returns whether the login sees the cluster's resources. It would then split the cluster over two projects."""
        held = await self.survey.directly("the networks", lambda api: api.network_usage(self.survey.stack_tags))
        return bool(held and held.total())

    def require_owner_of(self, ports: list[Data], cluster_id: str) -> None:
        """Checks the ports' project if the state shows none, as in a recovery. An administrator sees all ports."""
        own = (CloudProject(port["project_id"]) for port in ports if stored.id_tag(cluster_id) in marks(port))
        if self._pin is None and self.survey.scope and (owner := project.most_common(own)):
            _require(self._cluster, owner, self.survey.scope)

    @property
    def is_due(self) -> bool:
        """Whether the cluster may have had a server before this run."""
        return bool(self._pin and self._pin.is_fixed) or not self.saved.is_known

    async def note(self) -> None:
        """In a child that no refresh can take from the state."""
        self._recording = self._recording or asyncio.ensure_future(self._note())
        await self._recording

    async def _note(self) -> None:
        scope = self.survey.scope
        login = project.of_login(scope) if scope else None
        if login and self._pin and self._pin.is_fixed and self._pin.project.region:
            login = replace(login, region=self._pin.project.region)
        options = pulumi.ResourceOptions(parent=self.parent, ignore_changes=["input"])
        record = pulumi.Stash(Child.CLOUD_PROJECT.of(self._cluster), input=maybe(login and asdict(login)), opts=options)
        # This is the only check if the engine does not show the state.
        if scope and (noted := await known(record.input)):
            _require(self._cluster, CloudProject(**noted), scope)
