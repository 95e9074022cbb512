"""In a recovery, each child that the cloud already has is imported, and not made."""

import asyncio
import re
from dataclasses import dataclass, field

import pulumi

from talostack.errors import TalostackError
from talostack.sources.openstack.resources.saved_volumes import keep_all
from talostack.sources.openstack.resources.survey import Survey
from talostack.sources.openstack.rules import listeners, tags
from talostack.sources.openstack.rules.ownership import (
    BALANCER_KINDS,
    CloudResource,
    Kind,
    OwnedResources,
    key_of,
    marks,
)
from talostack.sources.openstack.rules.volumes import RETAINED, SavedVolume

_ATTACHMENT = "openstack:compute/volumeAttach:VolumeAttach"
_MEMBERS = "openstack:loadbalancer/members:Members"


@dataclass
class Imports:
    own: OwnedResources
    things: list[CloudResource]
    _taken: set[str] = field(default_factory=set)

    @classmethod
    async def find(cls, survey: Survey, cluster_id: str) -> "Imports":
        spec = survey.declaration.spec
        if survey.api is None:
            raise TalostackError("The OpenStack provider gives no token, so the cluster cannot be looked for.")
        own = OwnedResources(survey.api.listing(), spec.name, cluster_id, survey.place_tags)
        unused = set() if listeners.balanced(spec) else set(BALANCER_KINDS)
        things = await asyncio.to_thread(lambda: [each for kind in Kind if kind not in unused for each in own.of(kind)])
        for group in own.of(Kind.GROUP):
            if group.data["tags"] and not set(survey.place_tags) <= marks(group.data):
                place = ", ".join(sorted(set(group.data["tags"]) - {tags.id_tag(cluster_id)}))
                raise TalostackError(
                    f"The cluster's resources have the tags {place}. Recover into a project and stack of those names."
                )
        if not own.of(Kind.GROUP):
            raise TalostackError(
                f"The cloud's project has nothing with the tag {tags.id_tag(cluster_id)}. Check the credential. If the "
                "cluster was destroyed from another copy of the state, destroy it here too."
            )
        return cls(own, things)

    @property
    def options(self) -> pulumi.ResourceOptions:
        return pulumi.ResourceOptions(transformations=[self._import])

    @property
    def servers(self) -> set[str]:
        return {thing.key for thing in self.things if thing.kind is Kind.SERVER}

    @property
    def left_out(self) -> list[CloudResource]:
        """Images are shared, and one child stands for all the members of an ingress pool."""
        rest = (thing for thing in self.things if thing.kind not in (Kind.IMAGE, Kind.MEMBER))
        return [thing for thing in rest if thing.id not in self._taken]

    async def take_retained_volumes(self, options: pulumi.ResourceOptions) -> None:
        """Those that no entry has claimed, so that one which is declared again gets its data back."""
        found = []
        for name in sorted({each.key for each in self.left_out if each.kind is Kind.VOLUME}):
            volume = self.own.find(Kind.VOLUME, name)
            parts = re.fullmatch(rf"({re.escape(self.own.cluster)}-(?:.+?-)??\d+)-(.+)", name)
            if volume and parts and volume.id not in self._taken and volume.data["description"] == RETAINED:
                found.append(SavedVolume(f"{parts[1]}-volume-{parts[2]}", volume.id, name, volume.data["size"]))
        await keep_all(found, options)

    def _import(self, args: pulumi.ResourceTransformationArgs) -> pulumi.ResourceTransformationResult | None:
        if not (found := self._id(args)):
            return None
        options = args.opts.merge(pulumi.ResourceOptions(import_=found))
        return pulumi.ResourceTransformationResult(args.props, options)

    def _id(self, args: pulumi.ResourceTransformationArgs) -> str | None:
        """The rest, such as the link to a user's floating IP, comes out the same when it is made twice."""
        if args.type_ == _ATTACHMENT:
            node, _, key = args.name.partition("-attachment-")
            server, volume = self.own.find(Kind.SERVER, node), self.own.find(Kind.VOLUME, f"{node}-{key}")
            return f"{server.id}/{volume.id}" if server and volume and volume.data["attachments"] else None
        if args.type_ == _MEMBERS:
            pool = self.own.find(Kind.POOL, "-".join(args.name.rsplit("-members-", 1)))
            return pool.id if pool else None
        if not (kind := Kind.of(args.type_)):
            return None
        if not (thing := self.own.find(kind, key_of(kind, args.name, args.props))):
            return None
        if kind is Kind.PORT and (server := self.own.find(Kind.SERVER, thing.key)):
            # Two copies of a state may each have made a port and a server of this name.
            ports = (each for each in self.own.of(kind) if each.key == thing.key)
            thing = next((each for each in ports if each.data["device_id"] == server.id), thing)
        self._taken.add(thing.id)
        return f"{thing.data['pool_id']}/{thing.id}" if kind is Kind.MEMBER else thing.id
