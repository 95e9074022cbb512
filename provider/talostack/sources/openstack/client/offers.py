"""Reading what a cloud offers."""

import contextlib
import re
from collections.abc import Callable, Iterator
from functools import partial
from ipaddress import ip_network
from typing import Any

from talostack.clients.http import HttpError
from talostack.clients.parallel import in_parallel
from talostack.sources.openstack.client.api import NAMES, OCTAVIA
from talostack.sources.openstack.client.inventory import Inventory
from talostack.sources.openstack.rules.offer import EXTENSIONS, Network, Offer, Router, Subnet
from talostack.sources.openstack.rules.quota import Flavor

_WITH_QUOTA = ("compute", "network", "volume", OCTAVIA)


@contextlib.contextmanager
def _making_sense(service: str) -> Iterator[None]:
    try:
        yield
    except (LookupError, TypeError, ValueError, AttributeError):
        raise HttpError(f"{NAMES[service]}'s answer is not as its API describes") from None


class Offers(Inventory):
    def nova_version(self) -> str:
        """The newest microversion. Empty for the legacy endpoint, which has none."""
        # Nova tells it at the endpoint's root, and an older catalog has the project's id after that.
        root = re.sub(rf"/{re.escape(self._project)}/*$", "", self._catalog.get("compute", ""))
        nova = Offers(self._token, self._project, {"compute": root} if root else {}, self._tls)
        try:
            with _making_sense("compute"):
                newest: str = nova._call("compute", "GET", "/")["version"]["version"]
                if not re.fullmatch(r"(\d+\.\d+)?", newest):
                    raise ValueError(newest)
                return newest
        except HttpError as error:
            # One that is older than the microversion of our calls refuses even this one.
            if error.status == 406 and (found := re.search(r"maximum is (\d+\.\d+)", str(error))):
                return found[1]
            raise

    def neutron_extensions(self) -> list[str]:
        """Those that matter to a cluster."""
        with _making_sense("network"):
            listed = {each["alias"] for each in self._call("network", "GET", "/v2.0/extensions")["extensions"]}
        return [alias for alias in EXTENSIONS if alias in listed]

    def offer(self) -> Offer:
        """A part that cannot be read is noted, and the rest is still read."""
        parts: list[tuple[str, str, Callable[[], Any]]] = [
            ("compute", "nova_version", self.nova_version),
            ("compute", "flavors", self._flavors),
            ("compute", "zones", partial(self._zones, "compute")),
            ("network", "neutron_extensions", self.neutron_extensions),
            ("network", "networks", self._networks),
            ("network", "subnets", self._subnets),
            ("network", "routers", self._routers),
            ("volume", "volume_zones", partial(self._zones, "volume")),
            ("volume", "volume_types", lambda: sorted(set(self.volume_types().values()))),
            (OCTAVIA, "balancer_providers", self.balancer_providers),
            *((service, f"{service} quota", partial(self.allowances, service)) for service in _WITH_QUOTA),
        ]
        parts = [part for part in parts if part[0] in ("compute", "network") or self.offers(part[0])]

        def read(part: tuple[str, str, Callable[[], Any]]) -> Any:
            try:
                with _making_sense(part[0]):
                    return part[2]()
            except HttpError as error:
                return error

        found: dict[str, Any] = {"quota": {}, "unread": {}}
        for (_, name, _), answer in zip(parts, in_parallel(read, parts), strict=True):
            if isinstance(answer, HttpError):
                found["unread"][name.replace("_", " ")] = str(answer)
            elif name.endswith(" quota"):
                found["quota"] |= answer
            else:
                found[name] = answer
        return Offer(sorted(self._catalog), **found)

    def _flavors(self) -> list[Flavor]:
        return [
            Flavor(each["name"], int(each["vcpus"]), int(each["ram"]), int(each["disk"]), each["id"])
            for each in self._list("compute", "/flavors/detail", "flavors")
            if not each.get("OS-FLV-DISABLED:disabled")
        ]

    def _zones(self, service: str) -> list[str]:
        listed = self._call(service, "GET", "/os-availability-zone")["availabilityZoneInfo"]
        return sorted(each["zoneName"] for each in listed if each["zoneState"]["available"])

    def _networks(self) -> list[Network]:
        return [
            Network(
                each["id"],
                each["name"],
                is_external=bool(each.get("router:external")),
                is_own=each.get("project_id") == self._project,
                is_shared=bool(each.get("shared")),
                is_default=bool(each.get("is_default")),
                has_port_security=each.get("port_security_enabled") is not False,
            )
            for each in self._list("network", "/v2.0/networks", "networks")
            if each.get("admin_state_up", True)
        ]

    def _subnets(self) -> list[Subnet]:
        listed = self._list("network", "/v2.0/subnets", "subnets")
        return [Subnet(each["id"], each["name"], each["network_id"], str(ip_network(each["cidr"]))) for each in listed]

    def _routers(self) -> list[Router]:
        listed = self._list("network", "/v2.0/routers", "routers", project_id=self._project)
        ports = self._list("network", "/v2.0/ports", "ports", project_id=self._project) if listed else []

        def router(data: dict[str, Any]) -> Router:
            gateway = data.get("external_gateway_info") or {}
            inside = (ip for port in ports if port["device_id"] == data["id"] for ip in port["fixed_ips"])
            outside = tuple(ip["ip_address"] for ip in gateway.get("external_fixed_ips") or ())
            subnets = tuple(ip["subnet_id"] for ip in inside)
            return Router(data["id"], data["name"], gateway.get("network_id"), outside, subnets)

        return list(map(router, listed))
