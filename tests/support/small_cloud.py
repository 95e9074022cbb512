"""The answers of a small cloud, for the unit tests' loopback server."""

import json

TOKEN, SECRET = "a-token-of-this-cloud", "a-Secret-0f-this-cloud"
EXTENSIONS = ("standard-attr-tag", "security-group", "router", "allowed-address-pairs", "port-security")


def serve(web, *, network="public", flavor="medium", zones=("nova",), keystone_region="One"):
    """Returns the OS_* variables that lead to it."""
    places = {"compute": ("One", "/nova/v2.1/p1"), "network": ("One", "/neutron"), "identity": (keystone_region, "/v3")}
    catalog = [
        {"type": kind, "endpoints": [{"interface": "public", "region": region, "url": web.url + path}]}
        for kind, (region, path) in places.items()
    ]
    token = {"token": {"user": {"id": "u1"}, "project": {"id": "p1", "name": "demo"}, "catalog": catalog}}
    limits = ("maxTotalInstances", "maxTotalCores", "maxTotalRAMSize", "maxServerGroups", "maxServerGroupMembers")
    pages = {
        "/nova/v2.1/": {"version": {"version": "2.96"}},
        "/nova/v2.1/p1/limits": {"limits": {"absolute": dict.fromkeys(limits, -1) | {"maxTotalInstances": 3}}},
        "/nova/v2.1/p1/flavors/detail?": {
            "flavors": [{"id": "f", "name": flavor, "vcpus": 2, "ram": 4096, "disk": 20}]
        },
        "/nova/v2.1/p1/os-availability-zone": {
            "availabilityZoneInfo": [
                {"zoneName": name, "zoneState": {"available": name != "down"}} for name in (*zones, "down")
            ]
        },
        "/neutron/v2.0/extensions": {"extensions": [{"alias": each} for each in EXTENSIONS]},
        "/neutron/v2.0/networks?": {"networks": [{"id": "n", "name": network, "router:external": True}]},
        "/neutron/v2.0/subnets?": {"subnets": []},
        "/neutron/v2.0/routers?project_id=p1": {"routers": []},
        "/neutron/v2.0/quotas/p1/details": {"quota": {"floatingip": {"limit": 2, "used": 0, "reserved": 0}}},
    }
    web.pages |= {path: json.dumps(body).encode() for path, body in pages.items()}
    web.pages |= {path.removesuffix("?"): web.pages[path] for path in pages}
    web.pages["/v3/auth/tokens"] = (201, {"X-Subject-Token": TOKEN}, json.dumps(token).encode())
    return {
        "OS_AUTH_URL": f"{web.url}/v3",
        "OS_REGION_NAME": "One",
        "OS_APPLICATION_CREDENTIAL_ID": "id",
        "OS_APPLICATION_CREDENTIAL_SECRET": SECRET,
    }
