"""Derives every resource from the node's state."""

from collections.abc import Mapping
from ipaddress import ip_interface
from typing import Any

from lab.kubernetes.manifests import bootstrap_manifests
from lab.kubernetes.node_rules import is_ready
from lab.talos.config import Json
from lab.talos.resources import static_pods, storage
from lab.talos.resources.catalog import DEFINITION_SPECS
from lab.talos.rules import needs, network
from lab.talos.rules.versions import kubernetes_version, minor
from lab.talos.system import System

Specs = dict[str, Mapping[str, Any]]


def publish(system: System) -> None:
    before = system.resources.all("MachineStatus").get("machine")
    for kind, specs in (_machine(system) | storage.specs(system) | _network(system) | _cluster(system)).items():
        system.resources.replace(kind, specs)
    static_pods.publish(system)
    after = system.resources.all("MachineStatus")["machine"]
    if after is not before:
        status = {
            "ready": after.spec["status"]["ready"],
            "unmet_conditions": after.spec["status"]["unmetConditions"],
        }
        system.emit("MachineStatusEvent", stage=system.stage.upper().replace(" ", "_"), status=status)


def _unmet_conditions(system: System) -> list[Json]:
    if system.stage not in ("booting", "running"):
        return []
    required = ["apid", "machined", "kubelet", *(["etcd", "trustd"] if system.config.control_plane else [])]
    # One whose first check is still to come passes.
    failing = (name for name, service in system.services.items() if service.healthy is False)
    services = [f"{name} not healthy" for name in failing if system.running(name)]
    services += [f"{name} not running" for name in required if not system.running(name)]
    kubernetes, name = system.kubernetes, system.node_name
    reasons = {"time": "" if system.time_synced else "time is not synced", "services": ", ".join(services)}
    if kubernetes.api_server is not None and not kubernetes.api_server_ready:
        reasons["staticPods"] = f"kube-system/kube-apiserver-{name} not ready"
    if kubernetes.node is None or kubernetes.kubelet_version is None:
        reasons["nodeReady"] = f'node "{name}" status is not available yet'
    elif not is_ready(kubernetes.node):
        reasons["nodeReady"] = f'node "{name}" is not ready'
    return [{"name": check, "reason": reason} for check, reason in reasons.items() if reason]


def _machine(system: System) -> Specs:
    hardware, image, unmet = system.hardware, system.image, _unmet_conditions(system)
    configs = {"v1alpha1": system.config.text} if system.configured else {}
    if system.disk.state.config and minor(image.version) >= 10:
        configs["persistent"] = system.disk.state.config.text
    extensions = [(name, image.version) for name in needs.extension_names(image)]
    extensions += [("schematic", image.schematic)] if image.schematic else []
    cloud = hardware.platform == "openstack"
    instance = {
        "hostname": hardware.name,
        "instanceId": hardware.identity,
        "providerId": f"openstack:///{hardware.identity}",
    }
    maker = {"manufacturer": "OpenStack Foundation", "productName": "OpenStack Nova"}
    firmware = {"systeminformation": {**(maker if cloud else {}), "uuid": hardware.identity}}
    is_unattended = system.config.document("UnattendedInstallConfig") and not system.in_container
    disabled = system.in_container or network.time_sync_disabled(system.config)
    return {
        "ResourceDefinition": DEFINITION_SPECS,
        "MachineConfig": configs,
        "MachineType": {"machine-type": system.config.role if system.configured else "unknown"},
        "Version": {"version": {"version": image.version}},
        "ExtensionStatus": {
            str(index): {"image": f"{index}.sqsh", "metadata": {"name": name, "version": version}}
            for index, (name, version) in enumerate(extensions)
        },
        "MachineStatus": {"machine": {"stage": system.stage, "status": {"ready": not unmet, "unmetConditions": unmet}}},
        "UnattendedInstallStatus": {"unattended-install": system.install_status} if is_unattended else {},
        "PlatformMetadata": {"platformmetadata": {"platform": hardware.platform, **(instance if cloud else {})}},
        "SecurityState": {"securitystate": {"secureBoot": hardware.secure_boot}},
        "SystemInformation": {} if system.in_container else firmware,
        "TimeStatus": {"node": {"synced": system.time_synced, "epoch": 0, "syncDisabled": disabled}},
        "Service": {
            name: {"running": True, "healthy": service.healthy is True, "unknown": service.healthy is None}
            for name, service in system.services.items()
            if service.state == "Running"
        },
    }


def _network(system: System) -> Specs:
    hostname, _, domain = system.fqdn.partition(".")
    addresses = [("lo", "127.0.0.1/8"), *((nic.name, each) for nic in system.nics for each in nic.prefixes)]
    addresses += [(system.nics[0].name, str(ip_interface(address))) for address in sorted(system.held_addresses)]
    addresses += [(name, prefix) for name, prefixes in system.dummy_links.items() for prefix in prefixes]
    addresses += [("tailscale0", f"{system.tailnet_address}/32")] if system.tailnet_address else []
    servers = network.resolvers(system.config, system.host.nameservers)
    return {
        "HostnameStatus": {"hostname": {"hostname": hostname, "domainname": domain}},
        "ResolverStatus": {"resolvers": {"dnsServers": servers, "searchDomains": []}},
        "TimeServerStatus": {"timeservers": {"timeServers": network.time_servers(system.config)}},
        "LinkStatus": _links(system),
        "AddressStatus": {
            f"{link}/{address}": {
                "address": address,
                "linkName": link,
                "family": "inet6" if ":" in address else "inet4",
            }
            | {"scope": "host" if link == "lo" else "global"}
            for link, address in addresses
        },
    }


def _links(system: System) -> dict[str, Json]:
    def link(link_type: str, kind: str, state: str, mac: str = "") -> Json:
        return {"type": link_type, "kind": kind, "hardwareAddr": mac, "operationalState": state, "linkState": True}

    links = {"lo": link("loopback", "", "unknown", "00:00:00:00:00:00")}
    links |= {nic.name: link("ether", "veth" if system.in_container else "", "up", nic.mac) for nic in system.nics}
    links |= {name: link("ether", "dummy", "unknown") for name in system.dummy_links}
    return links | ({"tailscale0": link("nohdr", "tun", "unknown")} if system.tailnet_address else {})


def _cluster(system: System) -> Specs:
    if not system.configured:
        return {}
    config, talos, member_id = system.config, system.image.version, system.disk.ephemeral.etcd.member_id
    kubelet = config.get("machine.kubelet.image") or f"ghcr.io/siderolabs/kubelet:{kubernetes_version(None, talos)}"
    return {
        "Identity": {"local": {"nodeId": system.disk.node_id}},
        "EtcdMember": {"local": {"memberID": f"{member_id:016x}"}} if member_id and system.running("etcd") else {},
        "Nodename": {"nodename": {"nodename": system.node_name, "skipNodeRegistration": False}},
        "KubeletSpec": {"kubelet": {"image": kubelet, "expectedNodename": system.node_name}},
        "Manifest": bootstrap_manifests(config) if config.control_plane else {},
    }
