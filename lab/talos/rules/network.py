"""A node's names, servers and shared addresses, by Talos's order of precedence."""

import ipaddress
from collections.abc import Iterable, Mapping, Sequence

from lab.hardware import Nic
from lab.talos.config import Json, MachineConfig, dig
from lab.talos.pki import is_address
from lab.talos.rules.selectors import glob
from lab.talos.rules.versions import minor


def full_hostname(config: MachineConfig, offered: str) -> str:
    """Returns the host name. One from DHCP or the cloud overrides `auto: stable`, and the lab always offers one."""
    own = config.document("HostnameConfig").get("hostname") or config.get("machine.network.hostname")
    return str(own or offered)


def node_name(config: MachineConfig, fqdn: str) -> str:
    name = fqdn if config.get("machine.kubelet.registerWithFQDN") else fqdn.partition(".")[0]
    return name.lower().replace("_", "-")


def resolvers(config: MachineConfig, offered: Sequence[str]) -> list[str]:
    own = [server["address"] for server in dig(config.document("ResolverConfig"), "nameservers", [])]
    return list(own or config.get("machine.network.nameservers") or offered or ["1.1.1.1", "8.8.8.8"])


def time_servers(config: MachineConfig) -> list[str]:
    return _own_time_servers(config) or ["time.cloudflare.com"]


def uses_nts(config: MachineConfig, talos: str) -> bool:
    """From 1.14 the default server is asked over NTS, with no fallback to plain NTP."""
    if _own_time_servers(config):
        return bool(dig(config.document("TimeSyncConfig"), "ntp.useNTS"))
    return minor(talos) >= 14


def _own_time_servers(config: MachineConfig) -> list[str]:
    document = config.document("TimeSyncConfig")
    own = dig(document, "ntp.servers") or dig(document, "ptp.devices") or config.get("machine.time.servers")
    return list(own or [])


def time_sync_disabled(config: MachineConfig) -> bool:
    return config.document("TimeSyncConfig").get("enabled") is False or config.get("machine.time.disabled", False)


def static_hosts(config: MachineConfig) -> dict[str, str]:
    entries = [(entry["ip"], entry["aliases"]) for entry in config.get("machine.network.extraHostEntries", [])]
    entries += [(entry["name"], entry["hostnames"]) for entry in config.documents("StaticHostConfig")]
    return {name: address for address, names in entries for name in names}


def shared_addresses(config: MachineConfig, nics: Sequence[Nic]) -> list[str]:
    """Returns the VIPs that the node may claim. One on a link that does not exist is left out."""
    old = [
        interface["vip"]["ip"]
        for interface in config.get("machine.network.interfaces", [])
        if dig(interface, "vip.ip") and any(_selects(interface, nic) for nic in nics)
    ]
    links = {*(nic.name for nic in nics), *(alias["name"] for alias in config.documents("LinkAliasConfig"))}
    return old + [vip["name"] for vip in config.documents("Layer2VIPConfig") if vip["link"] in links]


def _selects(interface: Json, nic: Nic) -> bool:
    """The lab's links have no driver or bus, so a selector's pattern for those is taken on trust."""
    if (selector := interface.get("deviceSelector")) is None:
        return interface.get("interface") in (nic.name, f"enx{nic.mac.replace(':', '')}")
    patterns = [selector.get(key) or "*" for key in ("hardwareAddr", "permanentAddr")]
    return bool(selector) and selector.get("physical", True) and all(glob(each.lower(), nic.mac) for each in patterns)


def talos_api_names(config: MachineConfig, fqdn: str, addresses: Iterable[str]) -> list[str]:
    return sorted({*config.get("machine.certSANs", []), *addresses, fqdn, fqdn.partition(".")[0]})


def api_server_names(config: MachineConfig, fqdn: str, addresses: Iterable[str]) -> list[str]:
    domain = config.get("cluster.network.dnsDomain", "cluster.local")
    return sorted(
        {
            config.endpoint_target[0],
            *config.get("cluster.apiServer.certSANs", []),
            *(f"kubernetes{suffix}" for suffix in ("", ".default", ".default.svc", f".default.svc.{domain}")),
            *(str(ipaddress.ip_network(subnet, strict=False)[1]) for subnet in config.service_subnets),
            *("localhost", "127.0.0.1", fqdn, fqdn.partition(".")[0], *addresses),
        }
    )


def goes_through_proxy(environment: Mapping[str, str], host: str, port: int) -> bool:
    """Go's reading of the proxy variables, for a TLS connection."""
    if not (environment.get("HTTPS_PROXY") or environment.get("https_proxy")):
        return False
    exceptions = environment.get("NO_PROXY") or environment.get("no_proxy") or ""
    return not any(_excepts(entry.strip().lower(), host, port) for entry in exceptions.split(",") if entry.strip())


def _excepts(entry: str, host: str, port: int) -> bool:
    if "/" in entry:
        try:
            return ipaddress.ip_address(host) in ipaddress.ip_network(entry, strict=False)
        except ValueError:
            return False
    name = entry.removesuffix(f":{port}")
    return name in ("*", host) or (not is_address(host) and host.endswith("." + name.lstrip("*.")))
