"""The cluster's ports and security groups: what the cloud has, what is revoked, and what was opened by hand."""

import asyncio
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

import pulumi

from talostack.clients.http import HttpError
from talostack.plan.observed import ObservedCluster
from talostack.resources.saved_state import SavedState
from talostack.sources.openstack import stored
from talostack.sources.openstack.client.cloud import Cloud
from talostack.sources.openstack.resources.survey import Survey
from talostack.sources.openstack.rules import exposure
from talostack.sources.openstack.rules.foreign import cluster_of_group
from talostack.sources.openstack.rules.ownership import Kind, marks
from talostack.sources.openstack.rules.servers import NovaServer
from talostack.spec.children import Child
from talostack.spec.problems import Problem

_RULE = "/secGroupRule:SecGroupRule"


@dataclass
class Access:
    """The ports and groups as they were before this run changed anything."""

    survey: Survey
    saved: SavedState
    groups: dict[str, dict[str, Any]] = field(default_factory=dict)
    """The project's security groups, by id."""
    ports: dict[str, dict[str, Any]] = field(default_factory=dict)
    """The cluster's ports, by name."""
    listed_ports: list[dict[str, Any]] | None = None
    """The same ports with any duplicates. None if there is no token to list them with."""
    _unsaved: list[NovaServer] | None = None
    _revoked: set[str] = field(default_factory=set)

    async def probe(self) -> None:
        if not (api := self.survey.api):
            return
        try:
            groups, ports = await asyncio.gather(
                asyncio.to_thread(api.owned, Kind.GROUP), asyncio.to_thread(api.ports, self.survey.stack_tags)
            )
        except HttpError as error:
            # Without these listings a run would revoke no access, and would take an old state for the latest.
            cause = f"the ports and security groups cannot be listed ({error})"
            self.survey.problems.append(Problem(("openstack",), cause, "Try again"))
            return
        self.groups = {group["id"]: group for group in groups}
        self.listed_ports = ports
        # If two ports have one name, a killed run left the one without a server.
        self.ports = {port["name"]: port for port in sorted(ports, key=lambda port: bool(port["device_id"]))}

    def own_groups(self, cluster_id: str) -> list[dict[str, Any]]:
        return [group for group in self.groups.values() if stored.id_tag(cluster_id) in marks(group)]

    def own_ports(self, cluster_id: str) -> list[dict[str, Any]]:
        return [port for port in self.listed_ports or () if stored.id_tag(cluster_id) in marks(port)]

    def holders(self, cluster_id: str) -> set[str]:
        """Returns the ids of the devices that hold the cluster's ports, and that the state lacks."""
        return {port["device_id"] for port in self.own_ports(cluster_id)} - {""} - self.saved.ids

    async def unsaved_servers(self, cluster_id: str) -> list[NovaServer]:
        """Returns the cluster's servers that the state lacks. It asks Nova only if a port shows that there is one."""
        if self.holders(cluster_id) and self._unsaved is None and (api := self.survey.api):
            listed = await asyncio.to_thread(api.servers, [stored.id_tag(cluster_id)])
            self._unsaved = [each for each in listed if each.id not in self.saved.ids and each.status != "DELETED"]
        return self._unsaved or []

    def is_closed(self, node: str, cluster_id: str) -> bool:
        """Returns whether the node's port has none of its groups, as until a new control plane has its config."""
        port, own = self.ports.get(node), self.own_groups(cluster_id)
        declared = {group["id"] for group in own if not stored.is_first_contact_group(group["name"])}
        secured = port and port.get("port_security_enabled", True)
        return bool(port and secured and declared and declared.isdisjoint(port["security_groups"]))

    def has_joined(self, node: str, server: str) -> bool:
        step = self.saved.children.get(node)
        return server in (step.outputs.get("triggers") or ()) if step else not self.saved.is_known

    def has_server(self, node: str) -> bool:
        return bool(self.ports.get(node, {}).get("device_id")) or Child.SERVER.of(node) in self.saved.children

    def has_lost_server(self, node: str) -> bool:
        """Returns whether the state has a server for the node that was deleted by hand."""
        return node in self.ports and not self.ports[node]["device_id"] and Child.SERVER.of(node) in self.saved.children

    def lost_rule(self, name: str) -> str | None:
        """Returns the rule's id if the state has it and the cloud no longer does."""
        saved = self.saved.children.get(name)
        if not (saved and (group := self.groups.get(saved.outputs["securityGroupId"]))):
            return None
        rule = str(saved.outputs["id"])
        return None if any(each["id"] == rule for each in group["security_group_rules"]) else rule

    async def revoke(self, cluster_id: str, declared: Collection[str], live: ObservedCluster | None) -> None:
        """Deletes the undeclared rules now. The engine would do so only at the end of a run that succeeds."""
        own = {group["id"] for group in self.own_groups(cluster_id)}
        saved = {name: rule.outputs for name, rule in self.saved.of_type(_RULE).items() if name not in declared}
        for rule in exposure.revoked(self.survey.spec.name, saved, own, live):
            if (api := self.survey.api) and rule not in self._revoked:
                await asyncio.to_thread(api.delete, Kind.RULE, rule)
                self._revoked.add(rule)

    def findings(self, cluster_id: str, declared: Mapping[str, Collection[str]]) -> Iterator[str]:
        """Reports what was opened by hand. `declared` has the groups of each port to check, by port id."""
        own = [group for group in self.own_groups(cluster_id) if not stored.is_first_contact_group(group["name"])]
        if self.saved.is_known:
            yield from exposure.undeclared_rules(own, self.saved.ids)
        ours = {group["id"] for group in self.own_groups(cluster_id)}
        for port in (port for port in self.ports.values() if port["id"] in declared):
            yield from exposure.opened_port(port, declared[port["id"]], ours, self.groups)


def keeping_service_groups(port: str, api: Cloud | None) -> pulumi.ResourceHookBinding | None:
    """Returns hooks that keep the cloud controller's security groups on a port through an update.

    The provider writes the whole list, and the controller checks it only when a Node or the Service changes.
    """
    if api is None:
        return None
    kept: list[str] = []

    async def remember(args: pulumi.ResourceHookArgs) -> None:
        if (args.old_inputs or {}).get("securityGroupIds") != (args.new_inputs or {}).get("securityGroupIds"):
            groups = await asyncio.to_thread(api.owned, Kind.GROUP)
            of_services = {each["id"] for each in groups if cluster_of_group(each)}
            kept[:] = [each for each in await asyncio.to_thread(api.groups_on, args.id) if each in of_services]

    async def put_back(args: pulumi.ResourceHookArgs) -> None:
        if kept:
            await asyncio.to_thread(api.change_groups, args.id, add=kept)

    return pulumi.ResourceHookBinding(
        before_update=[pulumi.ResourceHook(f"{port}-note-groups", remember)],
        after_update=[pulumi.ResourceHook(f"{port}-keep-groups", put_back)],
    )
