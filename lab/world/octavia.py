"""Reads the load balancers from Octavia's tables."""

from ipaddress import IPv4Network
from sqlite3 import Connection, Row

from lab.network.addresses import ANYWHERE
from lab.network.topology import Backend, Balancer, Listener, Member

_IN_FORCE = "enabled AND provisioning_status IN ('ACTIVE', 'PENDING_UPDATE')"


def read_balancers(octavia: Connection) -> tuple[Balancer, ...]:
    query = f"SELECT * FROM load_balancer JOIN vip ON load_balancer_id = id WHERE {_IN_FORCE} ORDER BY id"
    return tuple(
        Balancer(row["port_id"], _listeners(octavia, row["id"]), transparent=row["provider"] == "ovn")
        for row in octavia.execute(query)
    )


def _listeners(octavia: Connection, balancer: str) -> tuple[Listener, ...]:
    rows = _in_force(octavia, "listener", "load_balancer_id", balancer)
    return tuple(
        Listener(row["protocol_port"], _members(octavia, row["default_pool_id"]), _sources(octavia, row["id"]))
        for row in rows
        if row["protocol"] not in ("UDP", "SCTP")
    )


def _sources(octavia: Connection, listener: str) -> tuple[IPv4Network, ...]:
    rows = octavia.execute("SELECT cidr FROM listener_cidr WHERE listener_id = ? ORDER BY cidr", [listener]).fetchall()
    return tuple(IPv4Network(cidr, strict=False) for (cidr,) in rows if ":" not in cidr) if rows else (ANYWHERE,)


def _members(octavia: Connection, pool: str | None) -> tuple[Member, ...]:
    if pool is None or not _in_force(octavia, "pool", "id", pool):
        return ()
    monitored = bool(_in_force(octavia, "health_monitor", "pool_id", pool))
    return tuple(
        Member(
            Backend(row["ip_address"], row["protocol_port"]),
            _monitored_at(row) if monitored else None,
            backup=bool(row["backup"]),
        )
        for row in _in_force(octavia, "member", "pool_id", pool)
        if row["weight"] != 0 and ":" not in row["ip_address"]
    )


def _monitored_at(member: Row) -> Backend:
    return Backend(member["monitor_address"] or member["ip_address"], member["monitor_port"] or member["protocol_port"])


def _in_force(octavia: Connection, table: str, column: str, value: str) -> list[Row]:
    return octavia.execute(f"SELECT * FROM {table} WHERE {column} = ? AND {_IN_FORCE} ORDER BY id", [value]).fetchall()
