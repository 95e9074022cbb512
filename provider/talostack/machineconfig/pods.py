"""What Talos needs in a pod."""

from typing import Any

from talostack.machineconfig import machine
from talostack.machineconfig.machine import Config

LINK = "talostack0"


def in_pod(config: Config, address: str) -> Config:
    """Edits one node's own copy of its config. `address` is the one that it keeps across restarts.

    That is a Service's. Talos advertises only addresses that it has, so a dummy link holds this one.
    """
    main, only = machine.main(config), f"{address}/32"
    network = _section(main, "machine", "network")
    link = {"interface": LINK, "dummy": True, "addresses": [only]}
    network["interfaces"] = [*(network.get("interfaces") or []), link]
    _section(main, "machine", "kubelet", "nodeIP")["validSubnets"] = [only]
    if main["machine"]["type"] != "worker":
        # What is sent to the Service arrives at the pod's own address, so etcd has to listen there too.
        _section(main, "cluster", "etcd").update(advertisedSubnets=[only], listenSubnets=["0.0.0.0/0"])
    return config


def _section(holder: dict[str, Any], *keys: str) -> dict[str, Any]:
    for key in keys:
        holder[key] = holder.get(key) or {}
        holder = holder[key]
    return holder
