"""What the OpenStack provider has no function for: quota in use, listings, and work on a server that is there.

The token is the provider's own, so credentials are still read in one place only.
"""

import json
from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any
from urllib.parse import quote

from talostack.clients import http
from talostack.sources.openstack.client.api import OCTAVIA as OCTAVIA
from talostack.sources.openstack.client.api import Api
from talostack.sources.openstack.rules.quota import GROUP_MEMBERS, Allowance, Flavor
from talostack.sources.openstack.rules.servers import SOFT_DELETED, NovaServer
from talostack.sources.openstack.rules.volumes import Volume

_NOVA = {
    "instances": ("maxTotalInstances", "totalInstancesUsed"),
    "cores": ("maxTotalCores", "totalCoresUsed"),
    "MiB of RAM": ("maxTotalRAMSize", "totalRAMUsed"),
    "server groups": ("maxServerGroups", "totalServerGroupsUsed"),
    GROUP_MEMBERS: ("maxServerGroupMembers", ""),
}
_CINDER = {
    "volumes": ("maxTotalVolumes", "totalVolumesUsed"),
    "GiB of volumes": ("maxTotalVolumeGigabytes", "totalGigabytesUsed"),
}
_NEUTRON = {
    "networks": "network",
    "subnets": "subnet",
    "routers": "router",
    "ports": "port",
    "floating IPs": "floatingip",
    "security groups": "security_group",
    "security group rules": "security_group_rule",
}
_OCTAVIA = {
    "load balancers": "loadbalancer",
    "listeners": "listener",
    "load balancer pools": "pool",
    "health monitors": "healthmonitor",
    "load balancer members": "member",
}


class OpenStack(Api):
    def allowances(self, service: str) -> dict[str, Allowance]:
        try:
            if service == "network":
                quota = self._call(service, "GET", f"/v2.0/quotas/{quote(self._project)}/details")["quota"]
                entries = {what: quota[key] for what, key in _NEUTRON.items() if key in quota}
                return {what: Allowance(e["limit"], e["used"] + e["reserved"]) for what, e in entries.items()}
            if service == OCTAVIA:
                quota = self._call(service, "GET", f"/v2/lbaas/quotas/{quote(self._project)}")["quota"]
                limits = {what: quota[key] for what, key in _OCTAVIA.items() if quota.get(key) not in (None, -1)}
                used = self.balancer_holdings([]) if limits else Counter()
                return {what: Allowance(limit, used[what]) for what, limit in limits.items()}
            limits = self._call(service, "GET", "/limits")["limits"]["absolute"]
            keys = _NOVA if service == "compute" else _CINDER
            return {what: Allowance(limits[limit], limits.get(used, 0)) for what, (limit, used) in keys.items()}
        except (KeyError, TypeError, ValueError):
            raise http.HttpError(f"the {service} service does not report its quota") from None

    def network_holdings(self, tags: Sequence[str]) -> Counter[str]:
        held: Counter[str] = Counter()
        for what, key in _NEUTRON.items():
            if key != "security_group_rule":
                found = self._list("network", f"/v2.0/{key.replace('_', '-')}s", f"{key}s", tags=",".join(tags))
                held[what] = len(found)
                held["security group rules"] += sum(len(item.get("security_group_rules", ())) for item in found)
        return held

    def servers(self, tags: Sequence[str]) -> list[NovaServer]:
        return list(map(_server, self._tagged_servers(tags)))

    def soft_deleted_servers(self, tags: Sequence[str]) -> list[NovaServer]:
        """Nova shows a member the deleted servers only among those that have changed since some time."""
        found = self._tagged_servers(tags, **{"status": SOFT_DELETED, "changes-since": "2000-01-01T00:00:00Z"})
        return [_server(each) for each in found if each["status"] == SOFT_DELETED]

    def _tagged_servers(self, tags: Sequence[str], **query: str) -> list[Any]:
        found = self._list("compute", "/servers/detail", "servers", tags=",".join(tags), **query)
        # Nova drops a filter that it does not know. Of a cell that is down, it lists little more than the ids.
        return [each for each in found if "name" in each and set(tags) <= set(each["tags"])]

    def find_server(self, server: str) -> NovaServer | None:
        found = self._call("compute", "GET", f"/servers/{quote(server)}")
        return _server(found["server"]) if found else None

    def _act(self, server: str, action: str, arguments: Any = None) -> None:
        self._call("compute", "POST", f"/servers/{quote(server)}/action", {action: arguments})

    def stop_server(self, server: str) -> None:
        self._act(server, "os-stop")

    def start_server(self, server: str) -> None:
        self._act(server, "os-start")

    def resize_server(self, server: str, flavor_id: str) -> None:
        self._act(server, "resize", {"flavorRef": flavor_id})

    def confirm_resize(self, server: str) -> None:
        self._act(server, "confirmResize")

    def force_delete_server(self, server: str) -> None:
        self._act(server, "forceDelete")

    def attach_volume(self, server: str, volume: str) -> None:
        body = {"volumeAttachment": {"volumeId": volume}}
        self._call("compute", "POST", f"/servers/{quote(server)}/os-volume_attachments", body)

    def detach_volume(self, server: str, volume: str) -> None:
        self._call("compute", "DELETE", f"/servers/{quote(server)}/os-volume_attachments/{quote(volume)}")

    def volume_status(self, volume: str) -> str | None:
        """None if it is gone."""
        found = self._call("volume", "GET", f"/volumes/{quote(volume)}")
        return found["volume"]["status"] if found else None

    def second_disk_gb(self, flavor_id: str) -> int:
        flavor = (self._call("compute", "GET", f"/flavors/{quote(flavor_id, safe='')}") or {}).get("flavor", {})
        return int(flavor.get("OS-FLV-EXT-DATA:ephemeral") or 0)

    def port_addresses(self, tags: Sequence[str]) -> dict[str, str]:
        """By name."""
        ports = self._list("network", "/v2.0/ports", "ports", tags=",".join(tags))
        return {port["name"]: port["fixed_ips"][0]["ip_address"] for port in ports if port["fixed_ips"]}

    def secures_ports(self, network_id: str) -> bool:
        network = (self._call("network", "GET", f"/v2.0/networks/{quote(network_id)}") or {}).get("network", {})
        return bool(network.get("port_security_enabled", True))

    def volume_types(self) -> dict[str, str]:
        """Each one's name, by its name and by its id."""
        found = self._list("volume", "/types", "volume_types")
        return {each[key]: each["name"] for each in found for key in ("name", "id")}

    def volumes(self, metadata: Mapping[str, str]) -> list[Volume]:
        found = self._list("volume", "/volumes/detail", "volumes", metadata=json.dumps(metadata))
        return list(map(_volume, found))

    def _octavia(self, kind: str, tags: Sequence[str]) -> list[Any]:
        found = self._list(OCTAVIA, f"/v2/lbaas/{kind}", kind, project_id=self._project)
        return [each for each in found if set(tags) <= set(each.get("tags") or ())]

    def balancers(self, tags: Sequence[str]) -> list[dict[str, Any]]:
        return self._octavia("loadbalancers", tags) if self.offers(OCTAVIA) else []

    def balancer_holdings(self, tags: Sequence[str]) -> Counter[str]:
        balancers, pools = self._octavia("loadbalancers", tags), self._octavia("pools", tags)
        return Counter(
            {
                "load balancers": len(balancers),
                "ports": len(balancers),
                "listeners": sum(len(balancer["listeners"]) for balancer in balancers),
                "load balancer pools": len(pools),
                "health monitors": sum(bool(pool["healthmonitor_id"]) for pool in pools),
                "load balancer members": sum(len(pool["members"]) for pool in pools),
            }
        )

    def balancer_providers(self) -> list[str]:
        return [provider["name"] for provider in self._list(OCTAVIA, "/v2/lbaas/providers", "providers")]

    def balancer_flavors(self) -> dict[str, str]:
        """Each one's name, by its id."""
        found = self._list(OCTAVIA, "/v2/lbaas/flavors", "flavors")
        return {flavor["id"]: flavor["name"] for flavor in found if flavor["enabled"]}

    def server_group_names(self) -> list[str]:
        return [group["name"] for group in self._list("compute", "/os-server-groups", "server_groups")]

    def server_statuses(self, name: str, tags: Sequence[str]) -> dict[str, str]:
        """By id. Nova goes on listing a server as DELETED until it has freed what that held."""
        found = self._tagged_servers(tags, name=f"^{name}$")
        return {server["id"]: server["status"] for server in found if server["name"] == name}

    def image(self, image_id: str) -> dict[str, Any] | None:
        """In the shape of the provider's getImage, which finds none by id."""
        found = self._call("image", "GET", f"/v2/images/{quote(image_id, safe='')}")
        return {"id": found["id"], "properties": found} if found and found["status"] == "active" else None

    def delete_unfinished_images(self, tags: Sequence[str]) -> None:
        query = {"owner": self._project, "status": "in:queued,saving,killed", "tag": tags}
        for image in self._list("image", "/v2/images", "images", **query):
            self._call("image", "DELETE", f"/v2/images/{quote(image['id'], safe='')}")

    def has_server(self, server: str) -> bool:
        return self._call("compute", "GET", f"/servers/{quote(server)}") is not None

    def delete_server(self, server: str) -> None:
        self._call("compute", "DELETE", f"/servers/{quote(server)}")


def _server(data: Mapping[str, Any]) -> NovaServer:
    flavor = data["flavor"]
    # One that boots from a volume has no image, and does not use its flavor's disk.
    disk = 0 if data.get("image") == "" else flavor.get("disk", 0)
    return NovaServer(
        data["id"],
        data["name"],
        Flavor(flavor.get("original_name", ""), flavor.get("vcpus", 0), flavor.get("ram", 0), disk),
        data["status"],
        is_busy=bool(data.get("OS-EXT-STS:task_state")),
        has_started=data.get("OS-SRV-USG:launched_at", "") is not None,
        zone=data.get("OS-EXT-AZ:availability_zone", ""),
        volumes=frozenset(each["id"] for each in data.get("os-extended-volumes:volumes_attached", ())),
    )


def _volume(data: Mapping[str, Any]) -> Volume:
    attached = bool(data["attachments"])
    return Volume(data["name"], data["size"], data["volume_type"], data["availability_zone"], attached, data["id"])
