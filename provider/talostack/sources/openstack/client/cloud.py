"""The OpenStack calls that the provider has no function for: quota, listings, removal, and work on existing servers.

They use the provider's own token, so that credentials are read in one place only.
"""

import contextlib
import functools
import json
import re
from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from urllib.parse import quote

from talostack.clients.http import HttpError
from talostack.sources.openstack import stored
from talostack.sources.openstack.client.api import Api, expecting_schema
from talostack.sources.openstack.rules.foreign import cluster_of_group
from talostack.sources.openstack.rules.offer import EXTENSIONS, OCTAVIA
from talostack.sources.openstack.rules.ownership import CloudResource, Data, Kind, Listing
from talostack.sources.openstack.rules.quota import GROUP_MEMBERS, Quota
from talostack.sources.openstack.rules.servers import SOFT_DELETED, NovaServer
from talostack.sources.openstack.rules.volumes import Volume
from talostack.spec.documents import dig

_COLLECTIONS = {
    Kind.SERVER: ("compute", "/servers"),
    Kind.SERVER_GROUP: ("compute", "/os-server-groups"),
    Kind.NETWORK: ("network", "/v2.0/networks"),
    Kind.SUBNET: ("network", "/v2.0/subnets"),
    Kind.ROUTER: ("network", "/v2.0/routers"),
    Kind.INTERFACE: ("network", "/v2.0/ports"),
    Kind.PORT: ("network", "/v2.0/ports"),
    Kind.FLOATING_IP: ("network", "/v2.0/floatingips"),
    Kind.GROUP: ("network", "/v2.0/security-groups"),
    Kind.RULE: ("network", "/v2.0/security-group-rules"),
    Kind.BALANCER: (OCTAVIA, "/v2/lbaas/loadbalancers"),
    Kind.LISTENER: (OCTAVIA, "/v2/lbaas/listeners"),
    Kind.POOL: (OCTAVIA, "/v2/lbaas/pools"),
    Kind.MONITOR: (OCTAVIA, "/v2/lbaas/healthmonitors"),
    Kind.MEMBER: (OCTAVIA, "/v2/lbaas/pools/{pool_id}/members"),
    Kind.VOLUME: ("volume", "/volumes"),
    Kind.IMAGE: ("image", "/v2/images"),
}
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
    "networks": ("network", Kind.NETWORK),
    "subnets": ("subnet", Kind.SUBNET),
    "routers": ("router", Kind.ROUTER),
    "ports": ("port", Kind.PORT),
    "floating IPs": ("floatingip", Kind.FLOATING_IP),
    "security groups": ("security_group", Kind.GROUP),
    "security group rules": ("security_group_rule", Kind.RULE),
}
_OCTAVIA = {
    "load balancers": "loadbalancer",
    "listeners": "listener",
    "load balancer pools": "pool",
    "health monitors": "healthmonitor",
    "load balancer members": "member",
}
# Nova has no console log to give if its policy forbids that, the server is gone, or the hypervisor keeps none.
_NO_LOG = (403, 404, 501)


def _json_key(kind: Kind) -> str:
    return _COLLECTIONS[kind][1].rpartition("/")[2].removeprefix("os-").replace("-", "_")


def _location(kind: Kind, resource_id: str) -> tuple[str, str]:
    service, path = _COLLECTIONS[kind]
    return service, f"{path}/{quote(resource_id, safe='')}"


class Cloud(Api):
    def find(self, kind: Kind, **query: object) -> list[Data]:
        """Lists the resources that match the query."""
        service, path = _COLLECTIONS[kind]
        detail = "/detail" if kind in (Kind.SERVER, Kind.VOLUME) else ""
        return self.list_all(service, path + detail, _json_key(kind), **query)

    def owned(self, kind: Kind) -> list[Data]:
        """Lists the project's resources. An administrator would otherwise get those of every project."""
        service, _ = _COLLECTIONS[kind]
        if not self.offers(service):
            return []
        # Ports are not filtered, because another project's port on the cluster's network blocks a destroy too.
        if service in ("compute", "volume") or kind is Kind.PORT:
            return self.find(kind)
        return self.find(kind, **{"owner" if kind is Kind.IMAGE else "project_id": self.project})

    def get(self, kind: Kind, resource_id: str) -> Data | None:
        """Returns the resource, or None if it is gone."""
        service, path = _location(kind, resource_id)
        return _unwrapped(kind, self.call(service, "GET", path))

    def delete(self, kind: Kind, resource_id: str) -> None:
        service, path = _location(kind, resource_id)
        self.call(service, "DELETE", path)

    def listing(self) -> Listing:
        """Returns a function that lists each kind once, when it is first needed."""

        @functools.cache
        def listing(kind: Kind) -> list[Data]:
            if kind is not Kind.MEMBER:
                return self.owned(kind)
            return [each for pool in listing(Kind.POOL) if pool["members"] for each in self._members(pool["id"])]

        return listing

    def _members(self, pool: str) -> list[Data]:
        try:
            found = self.list_all(OCTAVIA, _COLLECTIONS[Kind.MEMBER][1].format(pool_id=quote(pool)), "members")
        except HttpError as error:
            if error.status != 404 or self.get(Kind.POOL, pool) is not None:
                raise
            return []  # The pool was deleted after it was listed.
        return [member | {"pool_id": pool} for member in found]

    def discard(self, resource: CloudResource) -> bool:
        """Asks for the resource's deletion, unless that is under way. Returns whether it is gone."""
        kind, (service, collection) = resource.kind, _COLLECTIONS[resource.kind]
        path = f"{collection.format_map(resource.data)}/{quote(resource.id)}"
        if (now := _unwrapped(kind, self.call(service, "GET", path))) is None:
            return True
        states = {str(now.get(key)).lower() for key in ("status", "provisioning_status", "OS-EXT-STS:task_state")}
        if kind is Kind.GROUP and (cluster_of_group(resource.data) or stored.is_first_contact_group(resource.key)):
            for port in self.find(Kind.PORT, security_groups=resource.id):
                self.change_groups(port["id"], remove=[resource.id])
        if kind is Kind.INTERFACE:
            _, router = _location(Kind.ROUTER, resource.data["device_id"])
            self.call(service, "PUT", f"{router}/remove_router_interface", {"port_id": resource.id})
        elif kind is Kind.SERVER and now["status"] == SOFT_DELETED and "deleting" not in states:
            self.act(resource.id, "forceDelete")
        elif not states & {"deleting", "soft-deleting", "pending_delete", "deleted"}:
            self.call(service, "DELETE", f"{path}?cascade=true" if kind is Kind.BALANCER else path)
        return "deleted" in states or self.call(service, "GET", path) is None

    def quotas(self, service: str) -> dict[str, Quota]:
        """Returns the service's quotas by what they limit."""
        try:
            if service == "network":
                quota = self.call(service, "GET", f"/v2.0/quotas/{quote(self.project)}/details")["quota"]
                entries = {what: quota[key] for what, (key, _) in _NEUTRON.items() if key in quota}
                return {what: Quota(each["limit"], each["used"] + each["reserved"]) for what, each in entries.items()}
            if service == OCTAVIA:
                quota = self.call(service, "GET", f"/v2/lbaas/quotas/{quote(self.project)}")["quota"]
                limits = {what: quota[key] for what, key in _OCTAVIA.items() if quota.get(key) not in (None, -1)}
                usage = self.balancer_usage([]) if limits else Counter()
                return {what: Quota(limit, usage[what]) for what, limit in limits.items()}
            limits = self.call(service, "GET", "/limits")["limits"]["absolute"]
            keys = _NOVA if service == "compute" else _CINDER
            return {what: Quota(limits[limit], limits.get(used, 0)) for what, (limit, used) in keys.items()}
        except (KeyError, TypeError, ValueError):
            raise HttpError(f"the {service} service does not report its quota") from None

    def nova_version(self) -> str:
        """Returns the newest microversion. It is empty for the legacy endpoint, which has none."""
        # Nova reports it at the endpoint's root, to which an older catalog appends the project's id.
        root = re.sub(rf"/{re.escape(self.project)}/*$", "", self.catalog.get("compute", ""))
        nova = Api(self.token, self.project, {"compute": root} if root else {}, self.tls)
        try:
            with expecting_schema("compute"):
                newest: str = nova.call("compute", "GET", "/")["version"]["version"]
                if not re.fullmatch(r"(\d+\.\d+)?", newest):
                    raise ValueError(newest)
                return newest
        except HttpError as error:
            # A Nova that is older than the microversion of our calls refuses even this one.
            if error.status == 406 and (found := re.search(r"maximum is (\d+\.\d+)", str(error))):
                return found[1]
            raise

    def servers(self, tags: Sequence[str], **query: str) -> list[NovaServer]:
        """Lists the servers that have all the tags. Nova lists one as DELETED until it has freed what that held."""
        found = self.find(Kind.SERVER, tags=",".join(tags), **query)
        # Nova ignores a filter that it does not know. For a cell that is down, it lists little more than the ids.
        return [NovaServer.parse(each) for each in found if "name" in each and set(tags) <= set(each["tags"])]

    def soft_deleted_servers(self, tags: Sequence[str]) -> list[NovaServer]:
        # Nova shows a project's member the deleted servers only among those that have changed since some time.
        found = self.servers(tags, **{"status": SOFT_DELETED, "changes-since": "2000-01-01T00:00:00Z"})
        return [each for each in found if each.status == SOFT_DELETED]

    def find_server(self, server: str) -> NovaServer | None:
        return None if (found := self.get(Kind.SERVER, server)) is None else NovaServer.parse(found)

    def act(self, server: str, action: str, arguments: Data | None = None) -> Data | None:
        """Runs one of Nova's server actions, such as `os-stop`."""
        answer: Data | None = self.call("compute", "POST", f"/servers/{quote(server)}/action", {action: arguments})
        return answer

    def console_log(self, server: str) -> str | None:
        """Returns None if the cloud shows none."""
        try:
            found = self.act(server, "os-getConsoleOutput", {})
        except HttpError as error:
            if error.status not in _NO_LOG:
                raise
            return None
        return found["output"] if found else None

    def flavor(self, flavor_id: str) -> Data:
        """Returns an empty mapping if there is no such flavor."""
        return dig(self.call("compute", "GET", f"/flavors/{quote(flavor_id, safe='')}"), "flavor") or {}

    def volumes(self, metadata: Mapping[str, str]) -> list[Volume]:
        return list(map(Volume.parse, self.find(Kind.VOLUME, metadata=json.dumps(metadata))))

    def volume_status(self, volume: str) -> str | None:
        """Returns None if the volume is gone."""
        return found["status"] if (found := self.get(Kind.VOLUME, volume)) is not None else None

    def volume_types(self) -> dict[str, str]:
        """Returns each type's name, by its name and by its id."""
        found = self.list_all("volume", "/types", "volume_types")
        return {each[key]: each["name"] for each in found for key in ("name", "id")}

    def attach_volume(self, server: str, volume: str) -> None:
        body = {"volumeAttachment": {"volumeId": volume}}
        self.call("compute", "POST", f"/servers/{quote(server)}/os-volume_attachments", body)

    def detach_volume(self, server: str, volume: str) -> None:
        self.call("compute", "DELETE", f"/servers/{quote(server)}/os-volume_attachments/{quote(volume)}")

    def drop_volume_metadata(self, volume: str, key: str) -> None:
        self.call("volume", "DELETE", f"/volumes/{quote(volume)}/metadata/{quote(key)}")

    def neutron_extensions(self) -> list[str]:
        """Returns the extensions that matter to a cluster."""
        with expecting_schema("network"):
            listed = {each["alias"] for each in self.call("network", "GET", "/v2.0/extensions")["extensions"]}
        return [alias for alias in EXTENSIONS if alias in listed]

    def ports(self, tags: Sequence[str]) -> list[Data]:
        return self.find(Kind.PORT, tags=",".join(tags))

    def network_usage(self, tags: Sequence[str]) -> Counter[str]:
        """Counts the tagged resources against Neutron's quotas."""
        usage: Counter[str] = Counter()
        for what, (_, kind) in _NEUTRON.items():
            found = [] if kind is Kind.RULE else self.find(kind, tags=",".join(tags))
            usage[what] += len(found)
            usage["security group rules"] += sum(len(each.get("security_group_rules", ())) for each in found)
        return usage

    def secures_ports(self, network: str) -> bool:
        return bool((self.get(Kind.NETWORK, network) or {}).get("port_security_enabled", True))

    def external_ranges(self, network: str) -> list[str]:
        """Returns the network's subnets. Many clouds hide them, and then it returns the project's addresses there."""
        if subnets := self.find(Kind.SUBNET, network_id=network):
            return [subnet["cidr"] for subnet in subnets]
        floating = self.find(Kind.FLOATING_IP, floating_network_id=network)
        gateways = (each["external_gateway_info"] or {} for each in self.find(Kind.ROUTER))
        fixed = (ip for each in gateways if each.get("network_id") == network for ip in each["external_fixed_ips"])
        return [*(each["floating_ip_address"] for each in floating), *(ip["ip_address"] for ip in fixed)]

    def groups_on(self, port: str) -> list[str]:
        return list(dig(self.get(Kind.PORT, port), "security_groups") or ())

    def change_groups(self, port: str, add: Collection[str] = (), remove: Collection[str] = ()) -> None:
        """Changes a port's security groups, and keeps the others, such as those of Kubernetes's Services."""
        if (groups := {*(present := self.groups_on(port)), *add} - {*remove}) != {*present}:
            self.call("network", "PUT", f"/v2.0/ports/{quote(port)}", {"port": {"security_groups": sorted(groups)}})

    def create_group(self, name: str, description: str, port: int, sources: Sequence[str]) -> str:
        """Creates a security group that lets the sources reach one TCP port, and returns its id."""
        body = {"security_group": {"name": name, "description": description}}
        group = str(self.call("network", "POST", "/v2.0/security-groups", body)["security_group"]["id"])
        rule = {"security_group_id": group, "direction": "ingress", "protocol": "tcp"}
        with contextlib.ExitStack() as on_failure:
            on_failure.callback(self.delete, Kind.GROUP, group)
            for source in sources:
                ports = {"port_range_min": port, "port_range_max": port, "remote_ip_prefix": source}
                self.call("network", "POST", "/v2.0/security-group-rules", {"security_group_rule": rule | ports})
            on_failure.pop_all()
        return group

    def point_floating_ip(self, floating_ip: str, port: str) -> None:
        self.call("network", "PUT", f"/v2.0/floatingips/{quote(floating_ip)}", {"floatingip": {"port_id": port}})

    def tagged(self, kind: Kind, tags: Sequence[str]) -> list[Data]:
        """Lists the project's resources that have all the tags, without relying on the service's filter."""
        return [each for each in self.owned(kind) if set(tags) <= set(each.get("tags") or ())]

    def balancer_usage(self, tags: Sequence[str]) -> Counter[str]:
        """Counts the tagged load balancers and their parts against the quotas."""
        balancers, pools = self.tagged(Kind.BALANCER, tags), self.tagged(Kind.POOL, tags)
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
        return [provider["name"] for provider in self.list_all(OCTAVIA, "/v2/lbaas/providers", "providers")]

    def balancer_flavors(self) -> dict[str, str]:
        """Returns the name of each enabled flavor, by its id."""
        found = self.list_all(OCTAVIA, "/v2/lbaas/flavors", "flavors")
        return {flavor["id"]: flavor["name"] for flavor in found if flavor["enabled"]}


def _unwrapped(kind: Kind, answer: Data | None) -> Data | None:
    """Every service but Glance puts a single resource under the name of its kind."""
    return answer if answer is None or kind is Kind.IMAGE else answer[_json_key(kind).removesuffix("s")]
