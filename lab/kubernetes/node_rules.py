"""What a kubelet and Talos write on their Node object."""

import copy
import json
from collections.abc import Mapping

from lab.hardware import BootImage
from lab.talos.config import CONTROL_PLANE, Json, MachineConfig, dig
from lab.talos.rules.needs import extension_names
from lab.talos.rules.versions import minor

_CORDONED = "talos.dev/cordoned"


def is_ready(item: Json) -> bool:
    """Returns whether a Node or a pod is Ready."""
    return any(each["type"] == "Ready" and each["status"] == "True" for each in dig(item, "status.conditions", []))


def registration(config: MachineConfig, name: str, image: BootImage) -> Json:
    """Returns the Node that a kubelet registers. Its taints apply only if the Node does not exist yet."""
    given = config.get("machine.kubelet.extraArgs", {})
    arguments = {flag: ",".join(value) if isinstance(value, list) else value for flag, value in given.items()}
    labels = {"kubernetes.io/hostname": name, "kubernetes.io/os": "linux", "kubernetes.io/arch": image.architecture}
    labels |= {key: value for key, _, value in _pairs(arguments.get("node-labels", ""))}
    taints = [_flag_taint(entry) for entry in arguments.get("register-with-taints", "").split(",") if entry]
    if not taints:
        taints = list(config.get("machine.kubelet.extraConfig.registerWithTaints", []))
        listed = {taint["key"] for taint in taints}
        # Before 1.14, Talos adds the other taints only afterwards.
        own = {
            key: each for key, each in config.node_taints.items() if minor(image.version) >= 14 or key == CONTROL_PLANE
        }
        taints += [_flag_taint(f"{key}={each}") for key, each in own.items() if key not in listed]
    if config.get("cluster.externalCloudProvider.enabled") or arguments.get("cloud-provider") == "external":
        taints.append(
            {"key": "node.cloudprovider.kubernetes.io/uninitialized", "value": "true", "effect": "NoSchedule"}
        )
    return {"metadata": {"name": name, "labels": labels}, "spec": {"taints": taints}}


def with_talos_settings(node: Json, config: MachineConfig, image: BootImage, *, cordon: bool) -> Json:
    """Returns the Node with Talos's settings. They go in one update, so one forbidden field fails them all."""
    node = copy.deepcopy(node)
    metadata, spec = node["metadata"], node.setdefault("spec", {})
    notes = metadata.setdefault("annotations", {})
    labels = {f"extensions.talos.dev/{name}": image.version for name in extension_names(image)}
    labels |= _text(config.node_labels)
    annotations = _text(config.get("machine.nodeAnnotations", {}))
    annotations |= {"extensions.talos.dev/schematic": image.schematic} if image.schematic else {}
    _apply_owned(metadata.setdefault("labels", {}), labels, notes, "labels")
    _apply_owned(notes, annotations, notes, "annotations")
    _apply_taints(spec, config, notes)
    if cordon and not spec.get("unschedulable"):
        spec["unschedulable"], notes[_CORDONED] = True, "true"
    elif not cordon and spec.get("unschedulable") and _CORDONED in notes:
        del spec["unschedulable"], notes[_CORDONED]
    if not notes:
        del metadata["annotations"]
    return node


def _apply_taints(spec: Json, config: MachineConfig, notes: dict[str, str]) -> None:
    existing = spec.get("taints", [])
    before = {taint["key"]: f"{taint.get('value', '')}:{taint['effect']}" for taint in existing}
    after = dict(before)
    _apply_owned(after, config.node_taints, notes, "taints")
    if after != before:
        kept = [taint for taint in existing if after.get(taint["key"]) == before[taint["key"]]]
        spec["taints"] = kept + [_flag_taint(f"{key}={each}") for key, each in after.items() if before.get(key) != each]


def _apply_owned(current: dict[str, str], desired: Mapping[str, str], notes: dict[str, str], what: str) -> None:
    """Talos changes and removes only the keys that it set, or found with its own value."""
    ledger = f"talos.dev/owned-{what}"
    owned = set(json.loads(notes.pop(ledger, "[]")))
    for key in owned - desired.keys():
        current.pop(key, None)
    mine = {key: value for key, value in desired.items() if key in owned or current.get(key, value) == value}
    current.update(mine)
    if mine:
        notes[ledger] = json.dumps(sorted(mine), separators=(",", ":"))


def _flag_taint(entry: str) -> Json:
    """Reads `key=value:Effect`."""
    pair, _, effect = entry.rpartition(":")
    key, _, value = pair.partition("=")
    return {"key": key, **({"value": value} if value else {}), "effect": effect}


def _pairs(text: str) -> list[tuple[str, str, str]]:
    return [entry.partition("=") for entry in text.split(",") if entry]


def _text(values: Mapping[str, object]) -> dict[str, str]:
    """Converts values to strings, because Go reads any YAML scalar as a string here."""
    return {
        key: json.dumps(value) if isinstance(value, bool) else "" if value is None else str(value)
        for key, value in values.items()
    }
