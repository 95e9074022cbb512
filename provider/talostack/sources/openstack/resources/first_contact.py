"""Boots new control planes without a config, so that Nova never sees the cluster's keys.

From before its boot until it has its config, a server's ports have none of their security groups, and admit only the
machine that runs Pulumi. Ports that an interrupted run left like that show the next run where to continue.
"""

import asyncio
import contextlib
from collections import Counter
from collections.abc import AsyncIterator, Collection, Iterable, Iterator
from dataclasses import dataclass, field
from functools import cached_property, partial

from talostack.clients.http import HttpError
from talostack.errors import TalostackError
from talostack.nodes.session import Session
from talostack.plan.first_contact import Expected
from talostack.resources.values import known
from talostack.sources.openstack import stored
from talostack.sources.openstack.client import own_address
from talostack.sources.openstack.client.cloud import Cloud
from talostack.sources.openstack.resources.access import Access
from talostack.sources.openstack.resources.network import Network
from talostack.sources.openstack.rules import firewall, quota
from talostack.sources.openstack.rules.ownership import Kind
from talostack.sources.openstack.rules.requirements import EXPOSE_KEYS, why_keys_need_consent
from talostack.sources.openstack.steps.first_config import NewServer
from talostack.spec import addresses
from talostack.spec.problems import Problem, Refused, overlaps

_FIRST_CONTACT = ("openstack", "allow", "firstContact")
# The inputs that decide how a new control plane gets its config.
_DECIDING = (
    EXPOSE_KEYS,
    ("controlPlane", "userData"),
    *(("openstack", key) for key in ("allow", "network", "externalNetwork", "nodeFloatingIps")),
)


@dataclass
class FirstContact:
    access: Access
    _closed: dict[str, bool] = field(default_factory=dict)
    """Whether each node's ports are closed, for the nodes whose ports this run has changed."""
    _lock: asyncio.Lock = field(default_factory=asyncio.Lock)
    _floating_ip: asyncio.Lock = field(default_factory=asyncio.Lock)
    _group: str = ""
    _in_group: set[str] = field(default_factory=set)

    @property
    def _api(self) -> Cloud:
        assert self.access.survey.api
        return self.access.survey.api

    @cached_property
    def _open_to(self) -> list[str]:
        survey = self.access.survey
        spec, subnet = survey.spec, survey.cidr
        own = own_address.toward(subnet if spec.exposed_nodes == "none" else None, addresses.TALOS_PORT)
        allowed = spec.cloud.allow.ranges(subnet)["talos"]
        return spec.cloud.allow.first_contact or firewall.runner_ranges(allowed, own, subnet)

    @property
    def needs(self) -> Counter[str]:
        """The quota that the temporary security group takes."""
        return quota.group_needs(len(self._open_to))

    def refusals(self, new: Iterable[str]) -> Iterator[Problem]:
        """Reports why these new control planes cannot get their configs safely."""
        survey = self.access.survey
        declaration, names = survey.declaration, ", ".join(new)
        spec = declaration.spec
        # A preview that does not know how the server is reached leaves the decision to the update.
        is_unknown = any(overlaps(path, declaration.placeholders) for path in _DECIDING)
        if not names or spec.control_plane.expose_keys_in_user_data or is_unknown:
            return
        if cause := why_keys_need_consent(spec) or (None if survey.api else "the provider gives no token"):
            fix = "Set it to true if the cloud's admins, and pods on those nodes, may read the cluster's private keys"
            yield Problem(EXPOSE_KEYS, f"{names} would need the config in user data, as {cause}", fix)
        elif not self._open_to:
            cause = (
                f"until it has its config, {names} takes one from anybody, and openstack.allow.talos is too wide to "
                "tell which address this machine calls from"
            )
            yield Problem(_FIRST_CONTACT, cause, "Give that address, such as 198.51.100.7/32")

    def is_closed(self, node: str, cluster_id: str) -> bool:
        return self._closed.get(node, self.access.is_closed(node, cluster_id))

    async def close(self, network: Network, node: str) -> None:
        """Closes the node's ports, just before its server is created."""
        if problems := list(self.refusals([node])):
            raise Refused(problems)
        await self._close(network, node)

    async def _close(self, network: Network, node: str) -> None:
        """Replaces the ports' groups with one that admits only this machine, and lets Talos reach the metadata service.

        The group depends on this machine's address, so it is not in the state.
        Servers that boot together share it.
        """
        async with self._lock:
            if not self._in_group:
                name = stored.first_contact_group(self.access.survey.spec.name)
                order = (name, network.id_tag or "", addresses.TALOS_PORT, self._open_to)
                try:
                    self._group = await asyncio.to_thread(self._api.create_group, *order)
                except HttpError as error:
                    fix = "It takes one spare security group of the quota. Run `pulumi up` again."
                    raise TalostackError(f"The security group {name} cannot be created ({error}). {fix}") from None
            self._in_group.add(node)
        main = await known(network.ports[node].id)
        for port, declared in (await network.groups_by_port(node)).items():
            await self._change(port, adding=[self._group] if port == main else [], without=declared)
        self._closed[node] = True

    async def open(self, network: Network, node: str) -> None:
        """Gives the ports their declared groups. The main port is last, because it shows whether the work is done."""
        for port, declared in reversed((await network.groups_by_port(node)).items()):
            await self._change(port, adding=declared)
        self._closed[node] = False

    async def tidy(self, network: Network, cluster_id: str) -> None:
        """Cleans up after a run that was killed while a new control plane waited for its config."""
        for group in (
            each["id"] for each in self.access.own_groups(cluster_id) if stored.is_first_contact_group(each["name"])
        ):
            for port in (each for each in self.access.ports.values() if group in each["security_groups"]):
                await self._change(port["id"], without=[group])
            await asyncio.to_thread(self._api.delete, Kind.GROUP, group)
        if network.shared_talos_ip and any(self.is_closed(node, cluster_id) for node in self.access.ports):
            await self._point(network, network.shared_talos_ip[0])

    async def configure(self, network: Network, session: Session, expected: Expected, config: str) -> None:
        name, server = expected.name, expected.uuid or ""
        console, has_joined = partial(self._api.console_log, server), self.access.has_joined(name, server)
        new = NewServer(session, expected, console, self._open_to, has_joined)
        # It may have booted in an earlier run.
        await self._close(network, name)
        try:
            await asyncio.to_thread(new.wait_for_boot)
            async with self._floating_ip_at(network, name):
                await asyncio.to_thread(new.configure, config)
            await self.open(network, name)
        finally:
            await self._leave_group(network, name)

    async def _change(self, port: str, *, adding: Collection[str] = (), without: Collection[str] = ()) -> None:
        await asyncio.to_thread(self._api.change_groups, port, adding, without)

    async def _leave_group(self, network: Network, node: str) -> None:
        await self._change(await known(network.ports[node].id) or "", without=[self._group])
        async with self._lock:
            self._in_group.discard(node)
            if not self._in_group:
                await asyncio.to_thread(self._api.delete, Kind.GROUP, self._group)

    @contextlib.asynccontextmanager
    async def _floating_ip_at(self, network: Network, node: str) -> AsyncIterator[None]:
        """Points the cluster's only floating IP at the node for a while. No node proxies to one that has no config."""
        if not network.shared_talos_ip:
            yield
            return
        async with self._floating_ip:
            owner = network.shared_talos_ip[0]
            try:
                await self._point(network, node)
                yield
            finally:
                await self._point(network, owner)

    async def _point(self, network: Network, node: str) -> None:
        assert network.shared_talos_ip
        address, port = await known(network.shared_talos_ip[1].id), await known(network.ports[node].id)
        await asyncio.to_thread(self._api.point_floating_ip, address or "", port or "")
