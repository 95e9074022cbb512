"""Finds patches that undo what an input or Talostack itself has put into a config."""

import re
from collections.abc import Iterator

from talostack.machineconfig.checks.flaws import Flaw
from talostack.machineconfig.config import CLAIMANT, HOSTNAME, MachineConfig
from talostack.machineconfig.patches import MANAGED
from talostack.spec.documents import Document
from talostack.spec.layouts import lookup
from talostack.spec.layouts.v1_9 import COMPONENTS, IMAGES

_OTHER_KEYS = "and delete only other keys"
_ENVIRONMENT, _NO_PROXY = "EnvironmentConfig", "machine.env.no_proxy"
# A patch may add to these, but may not remove Talostack's values. Anywhere else, the patch wins.
_KEPT = {
    "machine.certSANs": "Set talos.certSans, and let patches only add names",
    "cluster.apiServer.certSANs": "Set kubernetes.certSans, and let patches only add names",
    "machine.kubelet.extraConfig.registerWithTaints": f"Set taints instead, {_OTHER_KEYS}",
    "machine.nodeLabels": f"Set labels instead, for the pool or in nodeOverrides, {_OTHER_KEYS}",
    "machine.nodeAnnotations": f"Leave {CLAIMANT} in, {_OTHER_KEYS}",
    _NO_PROXY: "Add to it with talos.proxy.noProxy",
    "cluster.externalCloudProvider.enabled": "Set kubernetes.externalCloudProvider instead",
    "cluster.proxy.disabled": "Set kubernetes.kubeProxy instead",
    "VolumeConfig/EPHEMERAL.provisioning.diskSelector": "Choose the disk with ephemeralDisk, or leave that out",
    "ExtensionServiceConfig/tailscale.environment": "Set tailscale instead",
}
# A patch may give other ranges. With none, a service takes the lowest address, on whichever network.
_RANGES = ("machine.kubelet.nodeIP.validSubnets", "cluster.etcd.advertisedSubnets")


def undone(ours: list[Document], config: MachineConfig) -> Iterator[Flaw]:
    """Yields the values of Talostack's own patches, `ours`, that are missing from the rendered config."""
    given, kept = _values(ours), _values(_with_environment(config).documents)
    paths = {path for path, _ in kept}
    # Without a proxy, no exception to it is needed.
    spare = () if paths & {"machine.env.http_proxy", "machine.env.https_proxy"} else (_NO_PROXY,)
    for path, _ in sorted(given - kept):
        field = next((each for each in _KEPT if f"{path}.".startswith(f"{each}.") and each not in spare), None)
        if field:
            keys = tuple(re.sub(r"/\w+", "", field).split("."))
            place = (*keys, path.removeprefix(f"{field}.")) if field.startswith("machine.node") else keys
            places = (place, (_ENVIRONMENT, "variables", "no_proxy")) if path == _NO_PROXY else (place,)
            yield Flaw(f"it undoes {config.path_of(path)}, which Talostack sets", _KEPT[field], places)
        elif path in _RANGES and path not in paths:
            cause = f"it deletes {config.path_of(path)}, which picks the node's address"
            yield Flaw(cause, "Leave it in, or give other ranges in a later patch", (tuple(path.split(".")),))


def _with_environment(config: MachineConfig) -> MachineConfig:
    """Returns the config with the variables that its services get. The document's override those of `machine.env`."""
    variables = (config.get("machine.env") or {}) | (config.get(f"{_ENVIRONMENT}.variables") or {})
    return config.with_values({"machine.env": variables})


def _values(documents: list[Document]) -> set[tuple[str, str]]:
    """Returns each value with its original path, without list indexes."""
    flat = (each for document in documents for each in MachineConfig([document]).flatten().items())
    return {(re.sub(r"\[\d+\]", "", lookup.original(path)), value) for path, value in flat}


def bypassed(config: MachineConfig) -> Iterator[Flaw]:
    """Yields the flags and switches that would override a setting that Talostack manages."""
    pods, services = ",".join(config.pod_cidrs), ",".join(config.service_cidrs)
    # Each flag, with its harmless values and the fix for any other.
    flags: list[tuple[str, str, tuple[str, ...], str]] = [("kubelet", "hostname-override", (), MANAGED[HOSTNAME])]
    if not config.is_worker:
        flags += [
            ("apiserver", "secure-port", ("6443",), MANAGED["cluster.controlPlane.localAPIServerPort"]),
            ("apiserver", "bind-address", ("0.0.0.0", "::"), "Remove it: the node and its peers use other addresses"),
            ("apiserver", "service-cluster-ip-range", (services,), MANAGED["cluster.network.serviceSubnets"]),
            ("controller-manager", "cluster-cidr", (pods,), MANAGED["cluster.network.podSubnets"]),
        ]
    for component, flag, harmless, fix in flags:
        if config.get(path := f"{COMPONENTS[component]}.extraArgs.{flag}") not in (None, *harmless):
            yield Flaw(f"it sets {config.path_of(path)}, which Talostack manages", fix, (lookup.split(path),))
    if config.is_on(path := "machine.kubelet.skipNodeRegistration"):
        fix = "Remove it: Talostack knows each node by its Node"
        yield Flaw("the kubelet would not register", fix, (lookup.split(path),))


def pinned_to_other_version(config: MachineConfig, kubernetes: str) -> Iterator[Flaw]:
    for path in (IMAGES[name] for name in config.pinned_to_other_than(kubernetes)):
        cause = f"{config.path_of(path)} has a digest, but not the tag of kubernetes.version"
        yield Flaw(cause, f"Give the tag and the digest of v{kubernetes}, or no digest", (lookup.split(path),))
