"""Starts the member: as a new cluster, from its own data, or as a learner that promotes itself."""

import asyncio
import contextlib
import time
from pathlib import Path

from lab.talos import limits, pki, pulls
from lab.talos.config import Json
from lab.talos.etcd import space
from lab.talos.etcd.client import CLIENT_PORT, PEER_PORT, Etcd, peer_url
from lab.talos.process import flags, run_program, write_file
from lab.talos.rules import addresses, registries
from lab.talos.sockets import host_and_port
from lab.talos.system import HEALTHY, Service, System

_TUNING = {
    "unsafe-no-fsync": "true",
    # Long enough that a busy machine causes no election.
    "heartbeat-interval": 300,
    "election-timeout": 3000,
    "pre-vote": "true",
    "logger": "zap",
    "log-level": "warn",
}


def has_data(system: System) -> bool:
    return system.disk.etcd_folder.exists()


async def run_etcd(system: System, *, bootstraps: bool = False) -> None:
    try:
        system.set_service("etcd", Service("Waiting", "Waiting for time sync"))
        await system.until(lambda: system.time_synced)
        system.set_service("etcd", Service("Waiting", "Waiting for etcd spec"))
        await system.until(lambda: _advertised(system) and addresses.etcd_listening(system.config, system.addresses))
        if not await pulls.prepare(system, "etcd", registries.etcd_image(system.config, system.image.version)):
            return
        if bootstraps:
            # Until now the order was only in memory, and to repeat it did no harm.
            system.record("bootstrap", recover=False)
            system.disk.etcd_folder.mkdir(mode=0o700, exist_ok=True)
        if has_data(system) or system.config.get("machine.type") == "init":
            await _serve(system, _alone(system))
        else:
            await _join(system)
    finally:
        if system.services["etcd"].state != "Failed":
            system.set_service("etcd", Service("Finished", "Service finished successfully"))


async def bootstrap(system: System, *, recover: bool, skip_hash_check: bool) -> None:
    """Bootstraps etcd. It asks no other node, so on a fresh control plane of a live cluster it starts a second one."""
    await system.stop("etcd")
    if recover:
        system.record("bootstrap", recover=True)
        system.start("etcd", lambda _: _recover(system, skip_hash_check))
    else:
        system.start("etcd", lambda _: run_etcd(system, bootstraps=True))


async def _recover(system: System, skip_hash_check: bool) -> None:
    """Restores a snapshot as the service's first stage.

    The call has returned by then, so its caller sees no failure.
    """
    system.set_service("etcd", Service("Preparing", "Running pre state"))
    snapshot = system.disk.recovery_snapshot
    options = {"data-dir": system.disk.etcd_folder, "skip-hash-check": str(skip_hash_check).lower()}
    options |= _identity(system) | {"initial-cluster": _alone(system)["initial-cluster"]}
    if await run_program(system, "etcdctl", "snapshot", "restore", str(snapshot), *flags(options)):
        system.disk.wipe_etcd()
        system.set_service("etcd", Service("Failed", "Failed to run pre stage: error recovering from the snapshot"))
        return
    snapshot.unlink()
    await run_etcd(system)


def _advertised(system: System) -> list[str]:
    return addresses.etcd_advertised(system.config, system.addresses)


def _peer_urls(system: System) -> list[str]:
    return sorted(map(peer_url, _advertised(system)))


def _identity(system: System) -> dict[str, object]:
    return {"name": system.hostname, "initial-advertise-peer-urls": ",".join(_peer_urls(system))}


def _alone(system: System) -> dict[str, object]:
    """Returns the flags for a one-member cluster. etcd ignores them once it has data."""
    return {
        "initial-cluster-state": "new",
        "initial-cluster": ",".join(f"{system.hostname}={url}" for url in _peer_urls(system)),
    }


async def _join(system: System) -> None:
    with Etcd.anywhere(system) as etcd:
        problem, deadline = "", time.monotonic() + limits.etcd_join(system)
        while True:
            try:
                member_id, peers = await _add_learner(system, etcd)
                break
            except OSError as error:
                if problem != (problem := str(error)):
                    system.log(f"etcd is waiting to join the cluster: {problem}")
                if time.monotonic() > deadline:
                    failure = f"Failed to run pre stage: failed to build cluster arguments: {problem}"
                    system.set_service("etcd", Service("Failed", failure))
                    return
                await asyncio.sleep(1)
        system.disk.ephemeral.etcd.member_id = member_id
        async with asyncio.TaskGroup() as group:
            group.create_task(_serve(system, {"initial-cluster-state": "existing", "initial-cluster": peers}))
            await _promote(system, etcd, member_id)


async def _add_learner(system: System, etcd: Etcd) -> tuple[int, str]:
    urls = _peer_urls(system)
    for member in await etcd.members():
        # A nameless learner at this address is our own, from an attempt whose answer was lost.
        abandoned = member.get("isLearner") and "name" not in member and member["peerURLs"] == urls
        if member.get("name") == system.hostname or abandoned:
            await etcd.change_members("remove", ID=member["ID"])
    added = await etcd.change_members("add", peerURLs=urls, isLearner=True)
    own = added["member"]["ID"]
    system.disk.ephemeral.etcd.cluster_id = int(added["header"]["cluster_id"])
    names = {member["ID"]: member.get("name", "") for member in added["members"]} | {own: system.hostname}
    peers = [f"{names[member['ID']]}={url}" for member in added["members"] for url in member["peerURLs"]]
    return int(own), ",".join(peers)


async def _promote(system: System, etcd: Etcd, member_id: int) -> None:
    while not system.disk.ephemeral.etcd.voter:
        await asyncio.sleep(0.5)
        # etcd 3.4 would promote a learner that never started while the log is still short.
        with contextlib.suppress(OSError), Etcd.local(system) as own:
            if (await own.call("maintenance/status")).get("leader"):
                await etcd.change_members("promote", ID=member_id)
    system.record("etcd-join", member=f"{member_id:016x}")


def _urls(hosts: list[str], port: int) -> str:
    return ",".join(f"https://{host_and_port(host, port)}" for host in hosts)


def _certify(system: System) -> Path:
    names = ["localhost", "127.0.0.1", *system.addresses_ever, system.hostname]
    identity = system.config.authority("cluster.etcd.ca").issue(system.hostname, pki.SERVER + pki.CLIENT, names=names)
    return write_file(system, "etcd.pem", identity.pem)


async def _serve(system: System, cluster: dict[str, object]) -> None:
    authority = system.config.authority("cluster.etcd.ca")
    identity = _certify(system)
    listening = addresses.etcd_listening(system.config, system.addresses)
    for_clients = listening if listening == ["0.0.0.0"] else ["127.0.0.1", *listening]
    trusted = write_file(system, "etcd-ca.crt", authority.certificate)
    tls = {
        "cert-file": identity,
        "key-file": identity,
        "trusted-ca-file": trusted,
        "client-cert-auth": "true",
    }
    options = {
        "data-dir": system.disk.etcd_folder,
        "listen-peer-urls": _urls(listening, PEER_PORT),
        "listen-client-urls": _urls(for_clients, CLIENT_PORT),
        "advertise-client-urls": _urls(_advertised(system), CLIENT_PORT),
        **_identity(system),
        **cluster,
        **tls,
        **{f"peer-{name}": value for name, value in tls.items()},
        **_TUNING,
        space.QUOTA_FLAG: space.quota_setting(system),
    }
    while True:
        system.set_service("etcd", Service("Running", "Started task etcd"))
        async with asyncio.TaskGroup() as group:
            monitor = group.create_task(_monitor(system))
            # With time to stop, a leader hands over first.
            code = await run_program(system, "etcd", *flags(options), grace=4)
            monitor.cancel()
        system.set_service(
            "etcd", Service("Waiting", f"Error running etcd, going to restart forever: exit code {code}")
        )
        await asyncio.sleep(5)


async def _monitor(system: System) -> None:
    record, certified = system.disk.ephemeral.etcd, system.addresses_ever
    with Etcd.local(system) as etcd:
        while True:
            if certified != (certified := system.addresses_ever):
                _certify(system)
            try:
                if record.member_id is None:
                    header = (await etcd.call("maintenance/status", needs_leader=False))["header"]
                    record.cluster_id, record.member_id = int(header["cluster_id"]), int(header["member_id"])
                members = await etcd.members()
                system.set_service("etcd", HEALTHY)
                await _update_peer_urls(system, etcd, members)
            except OSError as error:
                system.set_service("etcd", Service("Running", f"Health check failed: {error}", healthy=False))
            await asyncio.sleep(2 if system.healthy("etcd") else 0.3)


async def _update_peer_urls(system: System, etcd: Etcd, members: list[Json]) -> None:
    """Talos tells the cluster of a new address at once, whether or not the others can reach it."""
    desired = _peer_urls(system)
    for member in members:
        if int(member["ID"]) == system.disk.ephemeral.etcd.member_id and desired and member["peerURLs"] != desired:
            system.log(f"updating etcd peer URLs to {desired}")
            await etcd.change_members("update", ID=member["ID"], peerURLs=desired)
