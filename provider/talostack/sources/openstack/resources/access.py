"""The cloud's side of who may reach the nodes: what it has now, what is revoked, and what was opened by hand."""

import asyncio
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

from talostack.clients.http import HttpError
from talostack.plan.observed import ObservedCluster
from talostack.resources.saved_state import SavedState
from talostack.sources.openstack.resources.survey import Survey
from talostack.sources.openstack.rules import exposure, tags
from talostack.sources.openstack.rules.ownership import marks
from talostack.sources.openstack.rules.servers import NovaServer
from talostack.spec.problems import Problem

_RULE = "/secGroupRule:SecGroupRule"


@dataclass
class Access:
    """As it was before this run changed anything."""

    survey: Survey
    saved: SavedState
    groups: dict[str, dict[str, Any]] = field(default_factory=dict)
    """The project's security groups, by id."""
    ports: dict[str, dict[str, Any]] = field(default_factory=dict)
    """The cluster's, by name."""
    _every_port: list[dict[str, Any]] | None = None
    """None if there is no token to ask with."""
    _unsaved: list[NovaServer] | None = None
    _revoked: set[str] = field(default_factory=set)

    async def look(self) -> None:
        if not (api := self.survey.api):
            return
        try:
            groups, ports = await asyncio.gather(
                asyncio.to_thread(api.security_groups), asyncio.to_thread(api.ports, self.survey.place_tags)
            )
        except HttpError as error:
            # Without them a run would revoke no access, and take an old state for the latest.
            cause = f"the ports and security groups cannot be listed ({error})"
            self.survey.problems.append(Problem(("openstack",), cause, "Try again"))
            return
        self.groups = {group["id"]: group for group in groups}
        self._every_port = ports
        # Of two with one name, a killed run left the one that has no server.
        self.ports = {port["name"]: port for port in sorted(ports, key=lambda port: bool(port["device_id"]))}

    def own_groups(self, cluster_id: str) -> list[dict[str, Any]]:
        return [group for group in self.groups.values() if tags.id_tag(cluster_id) in marks(group)]

    @property
    def lists_ports(self) -> bool:
        return self._every_port is not None

    def own_ports(self, cluster_id: str) -> list[dict[str, Any]]:
        return [port for port in self._every_port or () if tags.id_tag(cluster_id) in marks(port)]

    async def unsaved_servers(self, cluster_id: str) -> list[NovaServer]:
        """The cluster's that the state lacks. Nova is asked only if a port shows that there is one."""
        holders = {port["device_id"] for port in self.own_ports(cluster_id)} - {""} - self.saved.ids
        if holders and self._unsaved is None and (api := self.survey.api):
            listed = await asyncio.to_thread(api.servers, [tags.id_tag(cluster_id)])
            self._unsaved = [each for each in listed if each.id not in self.saved.ids and each.status != "DELETED"]
        return self._unsaved or []

    def is_closed(self, node: str, cluster_id: str) -> bool:
        """Whether its port has none of its groups, as from before a control plane's boot until it has its config."""
        port, own = self.ports.get(node), self.own_groups(cluster_id)
        declared = {group["id"] for group in own if not tags.is_first_contact_group(group["name"])}
        secured = port and port.get("port_security_enabled", True)
        return bool(port and secured and declared and declared.isdisjoint(port["security_groups"]))

    def has_joined(self, node: str, server: str) -> bool:
        step = self.saved.children.get(node)
        return server in (step.outputs.get("triggers") or ()) if step else not self.saved.is_known

    def has_server(self, node: str) -> bool:
        return bool(self.ports.get(node, {}).get("device_id")) or f"{node}-server" in self.saved.children

    def has_lost_server(self, node: str) -> bool:
        """The state has one that was deleted by hand."""
        return node in self.ports and not self.ports[node]["device_id"] and f"{node}-server" in self.saved.children

    def lost_rule(self, name: str) -> str | None:
        """The id of a rule that the state has, and the cloud no longer."""
        saved = self.saved.children.get(name)
        if not (saved and (group := self.groups.get(saved.outputs["securityGroupId"]))):
            return None
        rule = str(saved.outputs["id"])
        return None if any(each["id"] == rule for each in group["security_group_rules"]) else rule

    async def revoke(self, cluster_id: str, declared: Collection[str], live: ObservedCluster | None) -> None:
        """The engine deletes only at the end of a run that has not failed. Access must not wait for that."""
        own = {group["id"] for group in self.own_groups(cluster_id)}
        saved = {name: rule.outputs for name, rule in self.saved.of_type(_RULE).items() if name not in declared}
        for rule in exposure.revoked(self.survey.declaration.spec.name, saved, own, live):
            if (api := self.survey.api) and rule not in self._revoked:
                await asyncio.to_thread(api.delete_rule, rule)
                self._revoked.add(rule)

    def findings(self, cluster_id: str, declared: Mapping[str, Collection[str]]) -> Iterator[str]:
        """`declared` gives the security groups of each port that is to be checked, by the port's id."""
        own = [group for group in self.own_groups(cluster_id) if not tags.is_first_contact_group(group["name"])]
        if self.saved.is_known:
            yield from exposure.strange_rules(own, self.saved.ids)
        ours = {group["id"] for group in self.own_groups(cluster_id)}
        for port in (port for port in self.ports.values() if port["id"] in declared):
            yield from exposure.opened_port(port, declared[port["id"]], ours, self.groups)
