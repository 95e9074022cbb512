"""Bare metal for a declaration."""

from support.hand_built import eventually
from support.stack import TIMEOUTS


def numbered(stem, count, first):
    """Returns machines that are named as servers are, at the addresses from 192.0.2.`first` on."""
    return {f"{stem}-{n + 1}": {"address": f"192.0.2.{first + n}", "installDisk": "/dev/sda"} for n in range(count)}


def metal_declaration(name, control_planes=3, workers=2, talos="v1.12.6", kubernetes="1.34.3"):
    """Returns a declaration on bare metal. Use it where the source does not matter: it is far cheaper than servers."""
    return {
        "talos": {"version": talos},
        "kubernetes": {"version": kubernetes},
        "controlPlane": {
            "vip": {"address": "192.0.2.10"},
            "machines": numbered(f"{name}-controlplane", control_planes, 11),
        },
        "workers": {"general": {"machines": numbered(f"{name}-general", workers, 21)}},
        "nodeOverrides": {},
        "rollout": {},
        "timeouts": dict(TIMEOUTS),
    }


def machines_of(spec):
    pools = [spec.get("controlPlane", spec), *spec.get("workers", {}).values()]
    return {name: machine for pool in pools for name, machine in pool.get("machines", {}).items()}


def in_maintenance_mode(lab, address):
    return lab.run(["talosctl", "get", "disks", "--insecure", "--nodes", address], check=False).returncode == 0


def rack(lab, machines, version="v1.12.6", **hardware):
    for name, machine in machines.items():
        lab.machine(name, machine["address"], version, **hardware)
    eventually(lambda: all(in_maintenance_mode(lab, machine["address"]) for machine in machines.values()))
