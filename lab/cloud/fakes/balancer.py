"""Stands in for Octavia's workers. The amphora driver is the real one, and nobody hears its messages."""

from collections.abc import Iterator
from typing import Any

from octavia.api.drivers.driver_agent import driver_updater
from octavia.db import api, models

from lab.cloud.fakes import ovn

ACTIVE = {"provisioning_status": "ACTIVE", "operating_status": "ONLINE"}
DELETED = {"provisioning_status": "DELETED"}

# Children first, because deleting a parent removes them.
KINDS = {
    "healthmonitors": models.HealthMonitor,
    "members": models.Member,
    "l7rules": models.L7Rule,
    "l7policies": models.L7Policy,
    "pools": models.Pool,
    "listeners": models.Listener,
    "loadbalancers": models.LoadBalancer,
}


def _pending(session: Any) -> Iterator[tuple[str, str, dict[str, str]]]:
    for kind, model in KINDS.items():
        for row in session.query(model).filter(model.provisioning_status.like("PENDING%")):
            if row.provisioning_status != "PENDING_DELETE":
                yield kind, row.id, ACTIVE
                continue
            if kind == "loadbalancers":  # A cascade marks only the load balancer.
                yield from (("pools", pool.id, DELETED) for pool in row.pools)
                yield from (("listeners", listener.id, DELETED) for listener in row.listeners)
            yield kind, row.id, DELETED


def finish_pending() -> None:
    """Reports every pending change as done."""
    with api.session().begin() as session:
        changes = list(_pending(session))
    for kind, row_id, status in changes:
        if kind == "loadbalancers" and status is DELETED:
            ovn.delete_vip_port(row_id)
        result = driver_updater.DriverUpdater().update_loadbalancer_status({kind: [{"id": row_id, **status}]})
        if result["status_code"] != 200:
            raise RuntimeError(result)
