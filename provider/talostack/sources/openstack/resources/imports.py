"""Imports, in a recovery, each child that the cloud already has."""

import asyncio
import re
from dataclasses import dataclass, field

import pulumi

from talostack.errors import TalostackError
from talostack.sources.openstack import stored
from talostack.sources.openstack.resources.survey import Survey
from talostack.sources.openstack.resources.volumes import keep_all
from talostack.sources.openstack.rules import balancers, ownership
from talostack.sources.openstack.rules.ownership import CloudResource, Kind, OwnedResources
from talostack.sources.openstack.rules.volumes import SavedVolume
from talostack.sources.openstack.stored import RETAINED

_ATTACHMENT = "openstack:compute/volumeAttach:VolumeAttach"
_MEMBERS = "openstack:loadbalancer/members:Members"


@dataclass
class Imports:
    own: OwnedResources
    resources: list[CloudResource]
    _taken: set[str] = field(default_factory=set)

    @classmethod
    async def find(cls, survey: Survey, cluster_id: str) -> "Imports":
        spec = survey.spec
        if survey.api is None:
            raise TalostackError("The OpenStack provider gives no token, so the cluster cannot be looked for.")
        own = OwnedResources(survey.api.listing(), spec.name, cluster_id, survey.stack_tags)
        unused = set() if balancers.balanced(spec) else set(ownership.BALANCER_KINDS)
        resources = await asyncio.to_thread(
            lambda: [each for kind in Kind if kind not in unused for each in own.of(kind)]
        )
        for group in own.of(Kind.GROUP):
            if group.data["tags"] and not set(survey.stack_tags) <= ownership.marks(group.data):
                stack = ", ".join(sorted(set(group.data["tags"]) - {stored.id_tag(cluster_id)}))
                raise TalostackError(
                    f"The cluster's resources have the tags {stack}. Recover into a project and stack of those names."
                )
        if not own.of(Kind.GROUP):
            raise TalostackError(
                f"The cloud's project has nothing with the tag {stored.id_tag(cluster_id)}. Check the credential. "
                "If the cluster was destroyed from another copy of the state, destroy it here too."
            )
        return cls(own, resources)

    @property
    def options(self) -> pulumi.ResourceOptions:
        return pulumi.ResourceOptions(transformations=[self._import])

    @property
    def servers(self) -> set[str]:
        return {resource.key for resource in self.resources if resource.kind is Kind.SERVER}

    @property
    def left_out(self) -> list[CloudResource]:
        """The resources that no child has imported, except shared images and members, for which one child may stand."""
        rest = (resource for resource in self.resources if resource.kind not in (Kind.IMAGE, Kind.MEMBER))
        return [resource for resource in rest if resource.id not in self._taken]

    async def take_retained_volumes(self, options: pulumi.ResourceOptions) -> None:
        """Imports the retained volumes, so that one which is declared again gets its data back."""
        found = []
        for name in sorted({each.key for each in self.left_out if each.kind is Kind.VOLUME}):
            volume = self.own.find(Kind.VOLUME, name)
            parts = re.fullmatch(rf"({re.escape(self.own.cluster)}-(?:.+?-)??\d+)-(.+)", name)
            if volume and parts and volume.id not in self._taken and volume.data["description"] == RETAINED:
                found.append(SavedVolume(stored.volume_child(parts[1], parts[2]), volume.id, name, volume.data["size"]))
        await keep_all(found, options)

    def _import(self, args: pulumi.ResourceTransformationArgs) -> pulumi.ResourceTransformationResult | None:
        if not (found := self._id(args)):
            return None
        options = args.opts.merge(pulumi.ResourceOptions(import_=found))
        return pulumi.ResourceTransformationResult(args.props, options)

    def _id(self, args: pulumi.ResourceTransformationArgs) -> str | None:
        """Returns the id to import a child by. Other children, such as a floating IP's link, can be created twice."""
        if args.type_ == _ATTACHMENT:
            node, _, key = args.name.partition(stored.attachment_child("", ""))
            server, volume = self.own.find(Kind.SERVER, node), self.own.find(Kind.VOLUME, stored.volume_name(node, key))
            return f"{server.id}/{volume.id}" if server and volume and volume.data["attachments"] else None
        if args.type_ == _MEMBERS:
            pool = self.own.find(Kind.POOL, "-".join(args.name.rsplit("-members-", 1)))
            return pool.id if pool else None
        if not (kind := Kind.of(args.type_)):
            return None
        if not (resource := self.own.find(kind, ownership.key_of(kind, args.name, args.props))):
            return None
        if kind is Kind.PORT and (server := self.own.find(Kind.SERVER, resource.key)):
            # Two copies of a state may each have created a port and a server of this name.
            ports = (each for each in self.own.of(kind) if each.key == resource.key)
            resource = next((each for each in ports if each.data["device_id"] == server.id), resource)
        self._taken.add(resource.id)
        return f"{resource.data['pool_id']}/{resource.id}" if kind is Kind.MEMBER else resource.id
