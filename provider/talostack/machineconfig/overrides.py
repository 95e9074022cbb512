"""Patches that undo what an input or Talostack's own wiring has put into a config."""

import re
from collections.abc import Iterator

from talostack.machineconfig import machine
from talostack.machineconfig.flaws import Flaw, is_true
from talostack.machineconfig.machine import Config
from talostack.machineconfig.patches import MANAGED
from talostack.spec.documents import dig

_OTHER_KEYS = "and delete only other keys"
# A patch may add to these. Elsewhere a later value wins.
_KEPT = {
    "machine.certSANs": "Set talos.certSans, and let patches only add names",
    "cluster.apiServer.certSANs": "Set kubernetes.certSans, and let patches only add names",
    "machine.kubelet.extraConfig.registerWithTaints": f"Set taints instead, {_OTHER_KEYS}",
    "machine.nodeLabels": f"Set labels instead, for the pool or in nodeOverrides, {_OTHER_KEYS}",
    "machine.nodeAnnotations": f"Leave {machine.CLAIMANT} in, {_OTHER_KEYS}",
    "machine.env.no_proxy": "Add to it with talos.proxy.noProxy",
    "cluster.externalCloudProvider.enabled": "Set kubernetes.externalCloudProvider instead",
    "cluster.proxy.disabled": "Set kubernetes.kubeProxy instead",
    "VolumeConfig/EPHEMERAL.provisioning.diskSelector": "Choose the disk with ephemeralDisk, or leave that out",
    "ExtensionServiceConfig/tailscale.environment": "Set tailscale instead",
}
# A patch may give other ranges. With none, a service takes the lowest address, on whichever network.
_RANGES = ("machine.kubelet.nodeIP.validSubnets", "cluster.etcd.advertisedSubnets")


def undone(ours: Config, config: Config) -> Iterator[Flaw]:
    """`ours` are the documents of Talostack's own patches."""
    given, kept = _values(ours), _values(config)
    paths = {path for path, _ in kept}
    # Without a proxy, no exception to it is needed.
    spare = () if paths & {"machine.env.http_proxy", "machine.env.https_proxy"} else ("machine.env.no_proxy",)
    for path, _ in sorted(given - kept):
        field = next((each for each in _KEPT if f"{path}.".startswith(f"{each}.") and each not in spare), None)
        if field:
            keys = tuple(re.sub(r"/\w+", "", field).split("."))
            place = (*keys, path.removeprefix(f"{field}.")) if field.startswith("machine.node") else keys
            yield Flaw(f"it undoes {path}, which Talostack sets", _KEPT[field], (place,))
        elif path in _RANGES and path not in paths:
            cause = f"it deletes {path}, which picks the node's address"
            yield Flaw(cause, "Leave it in, or give other ranges in a later patch", (tuple(path.split(".")),))


def _values(config: Config) -> set[tuple[str, str]]:
    """Wherever in a list each stands."""
    flat = (each for document in config for each in machine.flatten([document]).items())
    return {(re.sub(r"\[\d+\]", "", path), value) for path, value in flat}


def bypassed(config: Config) -> Iterator[Flaw]:
    """Flags and switches that outrank a managed field."""
    main = machine.main(config)
    pods, services = (",".join(dig(main, "cluster", "network", key) or ()) for key in ("podSubnets", "serviceSubnets"))
    harmless = {("machine", "kubelet", "hostname-override"): ((), MANAGED["machine.network.hostname"])} | {
        ("cluster", part, flag): (values, fix)
        for part, flag, values, fix in (
            ("apiServer", "secure-port", ("6443",), MANAGED["cluster.controlPlane.localAPIServerPort"]),
            ("apiServer", "bind-address", ("0.0.0.0", "::"), "Remove it: the node and its peers use other addresses"),
            ("apiServer", "service-cluster-ip-range", (services,), MANAGED["cluster.network.serviceSubnets"]),
            ("controllerManager", "cluster-cidr", (pods,), MANAGED["cluster.network.podSubnets"]),
        )
        if not machine.is_worker(config)
    }
    for (*part, flag), (values, fix) in harmless.items():
        if dig(main, *(keys := (*part, "extraArgs", flag))) not in (None, *values):
            yield Flaw(f"it sets {'.'.join(keys)}, which Talostack manages", fix, (keys,))
    if is_true(dig(main, *(keys := (*machine.KUBELET, "skipNodeRegistration")))):
        yield Flaw("the kubelet would not register", "Remove it: Talostack knows each node by its Node", (keys,))
