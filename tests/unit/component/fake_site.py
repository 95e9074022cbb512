"""A cloud, an Image Factory and a cluster in memory, behind the lowest calls of the clients."""

import io
import itertools
import json
import socket
import time
from dataclasses import dataclass, field, replace
from pathlib import Path
from unittest import mock
from urllib.parse import parse_qs, urlsplit

import urllib3
import yaml

from talostack.clients.talos.api import Talos
from talostack.clients.talos.maintenance_mode import MaintenanceMode
from talostack.clients.talos.queries import EtcdStatus
from talostack.clients.talos.talosctl import TalosError
from talostack.machineconfig.config import MachineConfig
from talostack.machineconfig.keys import SECRETS_KEY, Keyring
from talostack.plan.disks import Disk
from talostack.plan.first_contact import Waiting
from talostack.plan.observed import Machine, Member
from talostack.spec.bundle import KeyPair

GOLDEN = Path(__file__).parents[2] / "golden" / "children"
BUNDLE = (GOLDEN / "bundle.yaml").read_text()
CAS = yaml.safe_load(BUNDLE)["certs"]
NEXT_CA = yaml.safe_load((GOLDEN / "next-talos-ca.yaml").read_text())
NEXT_KEY = "secretbox:key2:bmV3IGtleSBvZiB0aGlydHktdHdvIGJ5dGVzLi4uLi4="
EXTENSIONS = ("allowed-address-pairs", "router", "security-group", "standard-attr-tag", "port-security")
LIMITS = ("ServerGroups", "ServerGroupMembers", "TotalVolumes", "TotalVolumeGigabytes")
LIMITS += ("TotalInstances", "TotalCores", "TotalRAMSize")
CONTROL_PLANE = "node-role.kubernetes.io/control-plane"
RECORD = "talostack.io/record"
LOOKUPS = {
    "getAuthScope": {
        "tokenId": "token",
        "projectId": "project-id",
        "projectName": "project",
        "region": "region",
        "serviceCatalogs": [
            {"type": kind, "endpoints": [{"interface": "public", "region": "region", "url": f"http://{kind}.test"}]}
            for kind in ("compute", "network", "image", "volumev3", "load-balancer")
        ],
    },
    "getAvailabilityZones": {"names": ["az1", "az2"]},
    "getAvailabilityZonesV3": {"names": ["az1", "az2"]},
}
SUBNETS = {"shared": "10.0.0.0/23", "storage": "10.8.0.0/24", "raw": "10.9.0.0/24"}
"""The only subnet of each existing network, by their common name."""
FIXED_ANSWERS = {
    **{f"/v2.0/networks/{name}-id": {"network": {"port_security_enabled": name == "storage"}} for name in SUBNETS},
    "/v2/lbaas/quotas/project-id": {"quota": {}},
    "/v2/lbaas/providers": {"providers": [{"name": "amphora"}, {"name": "ovn"}]},
    "/v2/lbaas/flavors": {"flavors": [{"id": "pair-id", "name": "pair", "enabled": True}]},
    "/types": {"volume_types": [{"id": f"{name}-id", "name": name} for name in ("default", "fast")]},
    "/": {"version": {"version": "2.95"}},
    "/v2.0/extensions": {"extensions": [{"alias": each} for each in EXTENSIONS]},
    "/v2.0/quotas/project-id/details": {"quota": {}},
    "/v2.0/networks/public-id": {"network": {"subnets": ["hidden"]}},
    "/limits": {"limits": {"absolute": {f"max{each}": -1 for each in LIMITS}}},
    "/versions": ["v1.11.6", "v1.12.6", "v1.14.1"],
}


@dataclass
class Site:
    cloud: dict = field(default_factory=dict)
    """The type and the outputs of each OpenStack resource, by id."""
    nodes: dict = field(default_factory=dict)
    """Kubernetes's Node objects, by name."""
    machines: dict = field(default_factory=dict)
    """By address."""
    annotations: dict = field(default_factory=dict)
    lease: dict | None = None
    is_down: bool = False

    def install(self, log):
        """Replaces the clients' calls for the rest of this process. `log` is told of each change."""
        self.lease = None

        def urlopen(pool, method, url, body=None, **options):
            status, answer = self._answer(log, pool.host, method, urlsplit(url), json.loads(body or "null"))
            data = io.BytesIO(json.dumps(answer).encode())
            return urllib3.HTTPResponse(data, status=status, preload_content=options.get("preload_content", True))

        def unfaked(*_, **__):
            raise AssertionError("a call that the fake site does not have")

        for patch in (
            mock.patch.object(urllib3.HTTPConnectionPool, "urlopen", urlopen),
            mock.patch.object(socket, "getaddrinfo", unfaked),
            mock.patch("talostack.sources.openstack.client.own_address.toward", lambda *_: "198.51.100.7"),
            mock.patch.object(MaintenanceMode, "probe", lambda mode: self._maintenance_mode(mode.address)),
            mock.patch.multiple(
                Talos,
                call=unfaked,
                machines=lambda _, nodes: {each: self.machines[each] for each in nodes if each in self.machines},
                config=lambda _, node: self.machines[node].config,
                members=lambda *_: self._if_up(self._members()),
                status=lambda *_: self._if_up(None),
                etcd_status=lambda *_: EtcdStatus("1", "1", False, (), 0, 0),
                kubernetes_login=lambda *_: self._if_up((CAS["k8s"]["crt"], KeyPair(**CAS["k8s"]))),
            ),
        ):
            patch.start()

    def _if_up(self, answer):
        if self.is_down or not self.machines:
            raise TalosError("connection refused")
        return answer

    def _members(self):
        nodes = ((name, node) for name, node in self.nodes.items() if CONTROL_PLANE in node["metadata"]["labels"])
        return tuple(Member(name, name, _address(node)) for name, node in nodes)

    def _maintenance_mode(self, address):
        if address in self.machines:
            raise TalosError("tls: certificate required")
        return Waiting(f"uuid-{address}", "v1.12.6", (Disk("/dev/sda", 50 * 2**30),), since="noon")

    def _answer(self, log, host, method, url, body):
        if url.path.startswith("/api"):
            return (503, {}) if self.is_down else self._kubernetes(log, method, url.path, body)
        if method != "GET":
            log(f"{method} {host}{url.path}")
            return 200, {}
        if url.path in FIXED_ANSWERS:
            return 200, FIXED_ANSWERS[url.path]
        key = url.path.removesuffix("/detail").rpartition("/")[2].removeprefix("os-").replace("-", "_")
        tags = set(filter(None, parse_qs(url.query).get("tags", [""])[0].split(",")))
        found = (each for each in self._listing(key) if tags <= set(each["tags"]))
        names = parse_qs(url.query).get("name") if key == "subnets" else None
        return 200, {key: [each for each in found if not names or each["name"] in names]}

    def _kubernetes(self, log, method, path, body):
        if "/leases" in path:
            if method == "POST":
                log("take the lease")
                self.lease = body | {"metadata": body["metadata"] | {"resourceVersion": "1"}}
            return (200, self.lease) if self.lease else (404, {})
        if method == "PATCH":
            log(f"annotate {' '.join(body['metadata']['annotations'])}")
            self.annotations |= body["metadata"]["annotations"]
        if "/namespaces/kube-system" in path:
            return 200, {"metadata": {"uid": "uid", "annotations": self.annotations}}
        return 200, {"metadata": {}, "items": list(self.nodes.values()) if path == "/api/v1/nodes" else []}

    def lookup(self, function, arguments):
        """Answers a function of the OpenStack provider."""
        name = arguments.get("name") or arguments.get("subnetId", arguments.get("networkId", "")).removesuffix("-id")
        found = {"id": f"{name}-id", "name": name}
        if function == "getFlavor":
            return found | {"vcpus": 4, "ram": 8192, "disk": 0 if name == "diskless" else 40}
        if function in ("getNetwork", "getRouter", "getSecGroup", "getKeypair"):
            return found | {"mtu": 1500, "externalNetworkId": "public-id"}
        if function == "getSubnet":
            return found | {"networkId": found["id"], "cidr": SUBNETS[name], "ipVersion": 4, "enableDhcp": True}
        if function == "getSubnetIdsV2":
            return {"ids": [found["id"]]}
        if function == "getFloatingIp":
            return {"address": arguments["address"], "pool": "public-id"}
        if function == "getImageIds":
            return {"ids": [each["id"] for each in self._all("Image") if set(arguments["tags"]) <= set(each["tags"])]}
        return LOOKUPS[function]

    def _all(self, kind):
        return [outputs for token, outputs in self.cloud.values() if token.endswith(f":{kind}")]

    def _listing(self, key):
        servers, attachments = self._all("Instance"), self._all("VolumeAttach")
        holders = {network["port"]: each["id"] for each in servers for network in each["networks"]}
        rules = [
            {
                "id": each["id"],
                "direction": "ingress",
                "security_group_id": each["securityGroupId"],
                "remote_group_id": each.get("remoteGroupId"),
                "remote_ip_prefix": each.get("remoteIpPrefix"),
                "protocol": each.get("protocol"),
                **dict.fromkeys(("port_range_min", "port_range_max"), each.get("portRangeMin")),
            }
            for each in self._all("SecGroupRule")
        ]
        kinds = {"servers": "Instance", "security_groups": "SecGroup", "floatingips": "FloatingIp"}
        kinds |= {"loadbalancers": "LoadBalancer"}
        return [
            {
                **{"name": "", "tags": [], "description": "", "metadata": {}} | each,
                "project_id": "project-id",
                "status": "ACTIVE",
                "device_id": holders.get(each["id"], ""),
                "device_owner": "compute:az1" if each["id"] in holders else "",
                "network_id": each.get("networkId"),
                "fixed_ips": [],
                "subnetpool_id": None,
                "security_groups": each.get("securityGroupIds", []),
                "security_group_rules": [rule for rule in rules if rule["security_group_id"] == each["id"]],
                "flavor": {"original_name": each.get("flavorName"), "disk": 40},
                "members": [],
                "vip_address": each.get("vipAddress"),
                "volume_type": each.get("volumeType", "default"),
                "availability_zone": each.get("availabilityZone"),
                "OS-EXT-AZ:availability_zone": each.get("availabilityZone"),
                "attachments": [{"server_id": a["instanceId"]} for a in attachments if a["volumeId"] == each["id"]],
                "os-extended-volumes:volumes_attached": [
                    {"id": a["volumeId"]} for a in attachments if a["instanceId"] == each["id"]
                ],
            }
            for each in self._all(kinds.get(key) or key.title().replace("_", "").removesuffix("s"))
        ]

    def run_step(self, name, verb, task):
        """Changes the cluster as the step would, and returns what it prints."""
        match verb:
            case "secrets":
                new = {"cluster_id": f"id-of-{name.removesuffix('-secrets')}", "created": time.time()}
                new |= {"bundle": "" if task["guest"] else BUNDLE, "generations": task["generations"]}
                return task["recovered"] or new
            case "authority":
                return {"kind": task["kind"], "generation": task["generation"], "pair": NEXT_CA}
            case "rotate" if task["lineages"]:
                for each in self.machines.values():
                    ca = each.config.documents[0]["machine"]["ca"]
                    ca |= {"crt": NEXT_CA["crt"], "key": ca.get("key") and NEXT_CA["key"]}
                return {"generations": task["in_effect"] | {"os": 2}}
            case "rotate":
                return {"generations": task["in_effect"]}
            case "new-key":
                return {"kind": task["kind"], "generation": task["generation"], "key": task["supplied"] or NEXT_KEY}
            case "rotate-keys":
                for new, (address, each) in itertools.product(task["new"], self.machines.items()):
                    if not each.config.is_worker:
                        config = SECRETS_KEY.write(each.config, Keyring(SECRETS_KEY, new["key"]), task["contract"])
                        self.machines[address] = replace(each, config=config)
                return {"generations": task["reached"] | {new["kind"]: new["generation"] for new in task["new"]}}
            case "claim":
                return {"uuid": f"uuid-{task['expected']['address']}"}
            case "converge":
                self._converge(task)
            case "walk":
                return {"kubernetes": next((hop["kubernetes"] for hop in reversed(task["hops"])), None)}
            case "prune":
                for node in task["names"]:
                    del self.machines[_address(self.nodes.pop(node))]
            case "take-backup":
                return {"location": task["request"]["place"]}
            case "run-checks":
                return {"held": None}
            case "kubeconfig":
                return {"kubernetes_ca": CAS["k8s"]["crt"], "kubernetes_client": CAS["k8s"], "talos_client": CAS["os"]}
        return None

    def _converge(self, task):
        target, software, config = task["target"], task["software"], list(yaml.safe_load_all(task["config"]))
        old = self.machines.get(target["address"])
        stays = old and target["source"] != "pods" and not task["may_upgrade"]
        version = old.version if stays else software["version"]
        self.machines[target["address"]] = Machine(version, software["schematic"], MachineConfig(config))
        record = {key: task[key] for key in ("server", "shape", "secret_marks", "adopter", "authorities")}
        record |= {"address": target["address"], "labels": sorted(task["labels"]), "taints": sorted(task["taints"])}
        labels = config[0]["machine"].get("nodeLabels", {}) | task["labels"]
        kubelet = config[0]["machine"]["kubelet"]["image"].rpartition(":")[2]
        self.nodes[target["name"]] = {
            "metadata": {
                "name": target["name"],
                "resourceVersion": "1",
                "labels": labels | ({CONTROL_PLANE: ""} if target["control_plane"] else {}),
                "annotations": {RECORD: json.dumps({"format": 1, **record})},
            },
            "status": {
                "addresses": [{"type": "InternalIP", "address": target["address"]}],
                "conditions": [{"type": "Ready", "status": "True"}],
                "nodeInfo": {"kubeletVersion": kubelet, "osImage": f"Talos ({version})"},
            },
        }
        self.annotations["talostack.io/revision"] = f"after-{target['name']}"

    def forget_talostack(self):
        """Makes the cluster look as if another tool had built it."""
        self.annotations.clear()
        for node in self.nodes.values():
            node["metadata"]["annotations"].clear()
        marks = [each.config.documents[0]["machine"] for each in self.machines.values()]
        marks = [each.get(key, {}) for each in marks for key in ("nodeAnnotations", "nodeLabels")]
        for each in (*marks, *(node["metadata"]["labels"] for node in self.nodes.values())):
            for key in [key for key in each if key.startswith("talostack.io/")]:
                del each[key]
        for each in self.machines.values():
            each.config.documents[0]["machine"] = {
                key: value for key, value in each.config.documents[0]["machine"].items() if value != {}
            }


def _address(node):
    return node["status"]["addresses"][0]["address"]
