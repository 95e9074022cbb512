"""The last step of upgrade-k8s, which brings the cluster in line with the bootstrap manifests."""

from collections.abc import Sequence

from lab.talos.v1alpha1 import dig
from lab.talosctl.config.documents import Json
from lab.talosctl.errors import Failure, NotSimulated
from lab.talosctl.flags import Line
from lab.talosctl.kubectl import Kubectl

INVENTORY = "talos-bootstrap-manifests-inventory"
_OWNER = "config.k8s.io/owning-inventory"
_FIRST = ("CustomResourceDefinition", "Namespace")


def replace(kubectl: Kubectl, objects: Sequence[Json], line: Line) -> None:
    """What talosctl does while a control plane runs a Talos older than 1.13."""
    live = _live(kubectl, objects)
    if not line.is_on("dry-run"):
        for verb, exists in (("create", False), ("replace", True)):
            if chosen := [each for each in objects if (_key(each) in live) == exists]:
                _wait(kubectl, kubectl.items(verb, objects=chosen), live, "5m")


def apply(kubectl: Kubectl, objects: Sequence[Json], line: Line) -> None:
    """Applies on the server's side, and lists the objects in a ConfigMap, so that a later run can prune them."""
    if line.is_on("manifests-force") or line.every("manifests-inventory-policy"):
        raise NotSimulated("--manifests-force or --manifests-inventory-policy")
    found = kubectl.items("get", "configmap", INVENTORY, "--namespace=kube-system", "--ignore-not-found")
    inventory = set(dig(found[0], "data", {})) if found else _record(kubectl, "create", set())
    live = _live(kubectl, objects)
    for key, each in live.items():
        if dig(each, "metadata.annotations", {}).get(_OWNER, INVENTORY) != INVENTORY:
            cause = "inventory policy prevented actuation (status: NoMatch, policy: AdoptIfNoInventory)"
            raise Failure(f"error applying manifests: inventory policy check failure for object {key}, {cause}")
    if line.is_on("dry-run"):
        return
    for each in objects:
        each["metadata"]["annotations"] = dig(each, "metadata.annotations", {}) | {_OWNER: INVENTORY}
    ordered = sorted(objects, key=lambda each: each["kind"] not in _FIRST)
    try:
        applied = kubectl.items("apply", "--server-side", "--force-conflicts", "--field-manager=talos", objects=ordered)
    except Failure as error:
        raise Failure(f"error applying manifests: {error}") from None
    wanted = set(map(_key, applied))
    if line.is_on("manifests-no-prune"):
        wanted |= inventory
    for key in inventory - wanted:
        namespace, name, group, kind = _parse(key)
        kubectl.run("delete", f"{kind}.{group}", name, f"--namespace={namespace}", "--ignore-not-found", "--wait=false")
    _record(kubectl, "replace", wanted)
    if (timeout := line.text("manifests-reconcile-timeout", "5m")) not in ("0", "0s"):
        _wait(kubectl, applied, live, timeout)


def _key(item: Json) -> str:
    """The object's entry in the inventory."""
    metadata, group = item["metadata"], item["apiVersion"].rpartition("/")[0]
    return "_".join([metadata.get("namespace", ""), metadata["name"].replace(":", "__"), group, item["kind"]])


def _parse(key: str) -> tuple[str, str, str, str]:
    namespace, _, rest = key.partition("_")
    name, group, kind = rest.rsplit("_", 2)
    return namespace, name.replace("__", ":"), group, kind


def _record(kubectl: Kubectl, verb: str, keys: set[str]) -> set[str]:
    metadata = {"name": INVENTORY, "namespace": "kube-system"}
    data = dict.fromkeys(keys, "")
    kubectl.run(verb, objects=[{"apiVersion": "v1", "kind": "ConfigMap", "metadata": metadata, "data": data}])
    return keys


def _live(kubectl: Kubectl, objects: Sequence[Json]) -> dict[str, Json]:
    # kubectl would fill in the namespace `default`, as a node does. talosctl does not.
    rows = [row.split() for row in kubectl.run("api-resources", "--namespaced=true", "--no-headers").splitlines()]
    namespaced = {(row[-3], row[-1]) for row in rows}
    for each in objects:
        if (each["apiVersion"], each["kind"]) in namespaced and not each["metadata"].get("namespace"):
            name = f"{each['kind']}/{each['metadata']['name']}"
            raise Failure(f"error applying manifests: failed to diff object {name}, namespace not specified")
    return {_key(each): each for each in kubectl.items("get", "--ignore-not-found", objects=objects)}


def _wait(kubectl: Kubectl, written: list[Json], before: dict[str, Json], timeout: str) -> None:
    for each in written:
        is_changed = dig(before.get(_key(each)), "metadata.generation") != dig(each, "metadata.generation")
        if is_changed and each["kind"] in ("DaemonSet", "Deployment"):
            kubectl.run("rollout", "status", f"--timeout={timeout}", objects=[each])
