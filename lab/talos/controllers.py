"""The controllers of a configured node: its clock, discovery, firewall, dummy links and VIP."""

import asyncio
import functools
import time

from lab.network.ruleset import Rule
from lab.talos import discovery
from lab.talos.config import seconds
from lab.talos.etcd.election import LEASE_SECONDS, TALOS_LEASE_SECONDS, while_elected
from lab.talos.pki import is_address
from lab.talos.rules import addresses, firewall, network
from lab.talos.system import System

# For a whole cluster, so that each node of a large one looks less often.
_DISCOVERIES_PER_SECOND = 20


async def sync_time(system: System) -> None:
    started = time.monotonic()
    while not (system.in_container or network.time_sync_disabled(system.config) or _reaches_a_clock(system)):
        timeout = system.config.document("TimeSyncConfig").get("bootTimeout")
        patience = seconds(timeout or system.config.get("machine.time.bootTimeout", ""))
        if patience and time.monotonic() - started > patience:
            break
        await asyncio.sleep(1)
    system.time_synced = True
    system.changed()


def _reaches_a_clock(system: System) -> bool:
    services = ["ntp", "nts"] if network.uses_nts(system.config, system.image.version) else ["ntp"]
    for server in network.time_servers(system.config):
        if server.startswith("/dev/"):
            # KVM gives a guest one PTP clock.
            if server in ("/dev/ptp0", "/dev/ptp_kvm") and system.hardware.platform == "openstack":
                return True
        elif (is_address(server) or system.resolve(server) or system.has_dns()) and all(
            system.host.reaches(service, server) for service in services
        ):
            return True
    return False


def discovery_registry(system: System) -> discovery.Registry | None:
    config = system.config
    if not config.get("cluster.discovery.enabled") or config.get("cluster.discovery.registries.service.disabled"):
        return None
    if not system.has_dns() and not network.goes_through_proxy(
        config.get("machine.env", {}), "discovery.talos.dev", 443
    ):
        return None
    return discovery.registry(system.run_dir, config.get("cluster.id"), config.get("cluster.secret"))


async def discover(system: System) -> None:
    while True:
        members = []
        if system.addresses and (registry := discovery_registry(system)):
            # Talos's clients try all addresses at once. The lab's try them in turn, so the likeliest goes first.
            listed = sorted(system.addresses, key=lambda address: address != system.node_address)
            registry.announce(
                discovery.Member(
                    system.disk.node_id,
                    system.fqdn,
                    tuple(listed),
                    system.config.role,
                    system.image.version,
                    system.config.api_server_port,
                )
            )
            members = registry.members()
        if members is not system.members and members != system.members:
            system.members = members
            system.resources.replace("Member", {member.hostname: member.resource for member in members})
            system.changed()
        await asyncio.sleep(max(1, len(members) / _DISCOVERIES_PER_SECOND))


async def keep_firewall(system: System) -> None:
    async def enforce(rules: tuple[Rule, ...]) -> None:
        system.host.filter(rules)
        try:
            await system.until(lambda: False)
        finally:
            system.host.filter(())

    rules_of = functools.lru_cache(maxsize=1)(firewall.ingress_rules)
    await system.follow(lambda: rules_of(system.config) or None, enforce)


async def keep_dummy_links(system: System) -> None:
    def show(links: dict[str, list[str]]) -> None:
        before = set(system.own_addresses)
        system.dummy_links = links
        for address in set(system.own_addresses) - before:
            system.host.add_address(address)
        for address in before - set(system.own_addresses):
            system.host.remove_address(address)
        system.changed()

    try:
        while True:
            show(addresses.dummy_links(system.config))
            await system.until(lambda: addresses.dummy_links(system.config) != system.dummy_links)
    finally:
        show({})


async def share_addresses(system: System) -> None:
    async def hold(address: str) -> None:
        system.host.claim(address)
        try:
            system.log(f"enabled shared IP {address}")
            system.held_addresses.add(address)
            system.changed()
            await system.until(lambda: False)
        finally:
            system.host.release(address)
            system.held_addresses.discard(address)
            system.changed()

    async def contend(address: str) -> None:
        seconds = TALOS_LEASE_SECONDS if "address-moves-slowly" in system.faults else LEASE_SECONDS
        await while_elected(system, f"vip:election:{address}", lambda: hold(address), seconds)

    async def contend_for_all(addresses: list[str]) -> None:
        async with asyncio.TaskGroup() as group:
            for address in addresses:
                group.create_task(contend(address))

    await system.until(lambda: system.kubernetes.kubelet_has_started)
    await system.follow(
        lambda: network.shared_addresses(system.config, system.nics) if system.running("etcd") else None,
        contend_for_all,
    )
