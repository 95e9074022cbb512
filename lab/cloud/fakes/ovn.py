"""An Octavia provider that accepts and refuses what ovn-octavia-provider does, and names its VIP port alike."""

from collections.abc import Collection
from typing import Any

from octavia.common import utils
from octavia_lib.api.drivers import exceptions, provider_base

PROTOCOLS = ("TCP", "UDP", "SCTP")
ALGORITHMS = ("SOURCE_IP_PORT",)
MONITORS = ("TCP", "UDP-CONNECT")
PORT_PREFIX = "ovn-lb-vip-"


def _refuse(what: str) -> None:
    message = f"OVN provider does not support {what}"
    raise exceptions.UnsupportedOptionError(user_fault_string=message, operator_fault_string=message)


def _require(value: object, supported: Collection[str], what: str) -> None:
    """What an update leaves out is false."""
    if value and value not in supported:
        _refuse(f"{value} {what}")


def _neutron() -> Any:
    return utils.get_network_driver().network_proxy


def delete_vip_port(balancer_id: str) -> None:
    for port in _neutron().ports(name=PORT_PREFIX + balancer_id):
        _neutron().delete_port(port)


class Provider(provider_base.ProviderDriver):
    """The base class refuses the rest: flavors, zones, failover and L7 policies."""

    def _accept(self, *args: object, **kwargs: object) -> None:
        return None

    loadbalancer_update = loadbalancer_delete = listener_delete = pool_delete = member_delete = _accept
    health_monitor_update = health_monitor_delete = _accept

    def create_vip_port(
        self, balancer_id: str, project_id: str, vip: dict[str, Any], _more: object
    ) -> tuple[dict[str, Any], list[object]]:
        if vip.get("vip_port_id"):
            return vip, []
        wanted = {"subnet_id": vip["vip_subnet_id"], "ip_address": vip.get("vip_address")}
        port = _neutron().create_port(
            name=PORT_PREFIX + balancer_id,
            project_id=project_id,
            network_id=vip["vip_network_id"],
            fixed_ips=[{key: value for key, value in wanted.items() if value}],
            device_owner="ovn-lb:vip",
            device_id=f"lb-{balancer_id}",
        )
        return {**vip, "vip_port_id": port.id, "vip_address": port.fixed_ips[0]["ip_address"]}, []

    def loadbalancer_create(self, balancer: Any) -> None:
        for listener in balancer.listeners or ():
            self.listener_create(listener)
        for pool in balancer.pools or ():
            self.pool_create(pool)

    def listener_create(self, listener: Any) -> None:
        _require(listener.protocol, PROTOCOLS, "protocol")
        if listener.allowed_cidrs:
            _refuse("allowed_cidrs option")

    def listener_update(self, _old: object, listener: Any) -> None:
        self.listener_create(listener)

    def pool_create(self, pool: Any) -> None:
        _require(pool.protocol, PROTOCOLS, "protocol")
        _require(pool.lb_algorithm, ALGORITHMS, "algorithm")
        _require((pool.session_persistence or {}).get("type"), ["SOURCE_IP"], "session persistence")
        self.member_batch_update(pool.pool_id, pool.members or ())
        if pool.healthmonitor:
            self.health_monitor_create(pool.healthmonitor)

    def pool_update(self, _old: object, pool: Any) -> None:
        self.pool_create(pool)

    def member_create(self, member: Any) -> None:
        if member.monitor_address or member.monitor_port:
            _refuse("monitor options")

    def member_update(self, _old: object, member: Any) -> None:
        self.member_create(member)

    def member_batch_update(self, _pool_id: str, members: Collection[Any]) -> None:
        for member in members:
            self.member_create(member)

    def health_monitor_create(self, monitor: Any) -> None:
        _require(monitor.type, MONITORS, "health monitor type")
