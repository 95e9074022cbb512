"""All that a project has of each kind, and the removal of one resource."""

import functools
from urllib.parse import quote

from talostack.clients.http import HttpError
from talostack.sources.openstack.client.boot_images import BootImages
from talostack.sources.openstack.client.cloud import OCTAVIA
from talostack.sources.openstack.client.node_access import NodeAccess
from talostack.sources.openstack.rules import tags
from talostack.sources.openstack.rules.foreign import cluster_of_group
from talostack.sources.openstack.rules.ownership import CloudResource, Data, Kind, Listing
from talostack.sources.openstack.rules.servers import SOFT_DELETED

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


def _list_key(collection: str) -> str:
    return collection.rpartition("/")[2].removeprefix("os-").replace("-", "_")


class Inventory(BootImages, NodeAccess):
    def listing(self) -> Listing:
        """It asks about a kind once, when that is first wanted."""

        @functools.cache
        def listing(kind: Kind) -> list[Data]:
            return self._members(listing(Kind.POOL)) if kind is Kind.MEMBER else self._all(kind)

        return listing

    def _all(self, kind: Kind) -> list[Data]:
        service, path = _COLLECTIONS[kind]
        if not self.offers(service):
            return []
        if kind is Kind.IMAGE:
            return self._images()
        key = _list_key(path)
        if service in ("compute", "volume"):
            return self._list(service, path + "/detail" * (kind is not Kind.SERVER_GROUP), key)
        # An administrator would get every project's. Another project's port on our network blocks it too.
        return self._list(service, path, key, **({} if kind is Kind.PORT else {"project_id": self._project}))

    def _members(self, pools: list[Data]) -> list[Data]:
        service, path = _COLLECTIONS[Kind.MEMBER]

        def members(pool: str) -> list[Data]:
            try:
                return self._list(service, path.format(pool_id=quote(pool)), "members")
            except HttpError as error:
                if error.status != 404 or self._call(service, "GET", f"/v2/lbaas/pools/{quote(pool)}"):
                    raise
                return []  # The pool has gone since it was listed.

        return [member | {"pool_id": pool["id"]} for pool in pools if pool["members"] for member in members(pool["id"])]

    def server(self, server: str) -> Data | None:
        return (self._call("compute", "GET", f"/servers/{quote(server)}") or {}).get("server")

    def flavor_name(self, flavor_id: str) -> str | None:
        found = self._call("compute", "GET", f"/flavors/{quote(flavor_id, safe='')}")
        return found["flavor"]["name"] if found else None

    def service_groups_on(self, port: str) -> list[str]:
        """Those that the cloud controller has put there."""
        services = {each["id"] for each in self._all(Kind.GROUP) if cluster_of_group(each)}
        return [each for each in self._groups_on(port) if each in services]

    def discard(self, thing: CloudResource) -> bool:
        """Asks for its deletion, unless that is under way. True once it is gone."""
        service, collection = _COLLECTIONS[thing.kind]
        path = f"{collection.format_map(thing.data)}/{quote(thing.id)}"
        if (found := self._call(service, "GET", path)) is None:
            return True
        now = found if thing.kind is Kind.IMAGE else found[_list_key(collection).removesuffix("s")]
        states = {str(now.get(key)).lower() for key in ("status", "provisioning_status", "OS-EXT-STS:task_state")}
        if thing.kind is Kind.GROUP and (cluster_of_group(thing.data) or tags.is_first_contact_group(thing.key)):
            for port in self._list(service, "/v2.0/ports", "ports", security_groups=thing.id):
                self.change_groups(port["id"], remove=[thing.id])
        if thing.kind is Kind.INTERFACE:
            router = f"/v2.0/routers/{quote(thing.data['device_id'])}"
            self._call(service, "PUT", f"{router}/remove_router_interface", {"port_id": thing.id})
        elif thing.kind is Kind.SERVER and now["status"] == SOFT_DELETED and "deleting" not in states:
            self.force_delete_server(thing.id)
        elif not states & {"deleting", "soft-deleting", "pending_delete", "deleted"}:
            self._call(service, "DELETE", path + "?cascade=true" * (thing.kind is Kind.BALANCER))
        return "deleted" in states or self._call(service, "GET", path) is None

    def drop_volume_metadata(self, volume: str, key: str) -> None:
        self._call("volume", "DELETE", f"/volumes/{quote(volume)}/metadata/{quote(key)}")
