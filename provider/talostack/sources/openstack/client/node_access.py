"""The calls to OpenStack that decide who can reach a node, and the one that tells which node answers."""

import contextlib
from collections.abc import Collection, Sequence
from typing import Any
from urllib.parse import quote

from talostack.clients import http
from talostack.sources.openstack.client.cloud import OpenStack
from talostack.spec.documents import dig

_GROUPS, _RULES = "/v2.0/security-groups", "/v2.0/security-group-rules"
# The cloud's policy forbids it, the server is gone, or its hypervisor keeps none.
_NO_LOG = (403, 404, 501)


class NodeAccess(OpenStack):
    def security_groups(self) -> list[dict[str, Any]]:
        """With their rules."""
        return self._list("network", _GROUPS, "security_groups", project_id=self._project)

    def ports(self, tags: Sequence[str]) -> list[dict[str, Any]]:
        return self._list("network", "/v2.0/ports", "ports", tags=",".join(tags))

    def external_ranges(self, network: str) -> list[str]:
        """Many clouds hide an external network's subnets. Then the project's addresses there are all that is known."""
        subnets = self._list("network", "/v2.0/subnets", "subnets", network_id=network)
        return [subnet["cidr"] for subnet in subnets] or self._addresses_on(network)

    def _addresses_on(self, network: str) -> list[str]:
        floating = self._list("network", "/v2.0/floatingips", "floatingips", floating_network_id=network)
        gateways = (each["external_gateway_info"] or {} for each in self._list("network", "/v2.0/routers", "routers"))
        fixed = (ip for each in gateways if each.get("network_id") == network for ip in each["external_fixed_ips"])
        return [*(each["floating_ip_address"] for each in floating), *(ip["ip_address"] for ip in fixed)]

    def _groups_on(self, port: str) -> list[str]:
        return list(dig(self._call("network", "GET", f"/v2.0/ports/{quote(port)}"), "port", "security_groups") or ())

    def change_groups(self, port: str, add: Collection[str] = (), remove: Collection[str] = ()) -> None:
        if (groups := {*(present := self._groups_on(port)), *add} - {*remove}) != {*present}:
            self._call("network", "PUT", f"/v2.0/ports/{quote(port)}", {"port": {"security_groups": sorted(groups)}})

    def make_group(self, name: str, description: str, port: int, sources: Sequence[str]) -> str:
        """It lets the sources reach that TCP port."""
        body = {"security_group": {"name": name, "description": description}}
        group = str(self._call("network", "POST", _GROUPS, body)["security_group"]["id"])
        rule = {"security_group_id": group, "direction": "ingress", "protocol": "tcp"}
        with contextlib.ExitStack() as on_failure:
            on_failure.callback(self.delete_group, group)
            for source in sources:
                ports = {"port_range_min": port, "port_range_max": port, "remote_ip_prefix": source}
                self._call("network", "POST", _RULES, {"security_group_rule": rule | ports})
            on_failure.pop_all()
        return group

    def delete_group(self, group: str) -> None:
        self._call("network", "DELETE", f"{_GROUPS}/{quote(group)}")

    def delete_rule(self, rule: str) -> None:
        self._call("network", "DELETE", f"{_RULES}/{quote(rule)}")

    def point_floating_ip(self, floating_ip: str, port: str) -> None:
        self._call("network", "PUT", f"/v2.0/floatingips/{quote(floating_ip)}", {"floatingip": {"port_id": port}})

    def console_log(self, server: str) -> str | None:
        """None if the cloud shows none."""
        try:
            found = self._call("compute", "POST", f"/servers/{quote(server)}/action", {"os-getConsoleOutput": {}})
        except http.HttpError as error:
            if error.status not in _NO_LOG:
                raise
            return None
        return found["output"] if found else None
