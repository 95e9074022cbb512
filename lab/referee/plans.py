"""Holds a run to the plan that it showed. It reads the plan as a user would: from the text."""

import re
from collections import defaultdict
from collections.abc import Iterator, Sequence

from lab.journal import Entry
from lab.referee.scene import Violation

UNPLANNED = "unplanned"
_EVERY_NODE = "*"
_REBOOT = frozenset({"cordon", "down"})
_ANYTHING = _REBOOT | {"upgrade", "reset", "detach", "etcd-leave", "delete"}

# A pattern names its node in the first group, or else it is about all.
_PERMITS = [
    (r"([\w.-]+): .*\(drain and reboot\)", _REBOOT),
    (r"([\w.-]+): .*\(reboot without a drain\)", {"down"}),
    (
        r"([\w.-]+): .*\b(?:upgrade Talos|downgrade Talos|install schematic|come back)\b.*\(drain and reboot\)",
        {"upgrade"},
    ),
    (r"([\w.-]+): .*\bwipe\b.*\(drain and reboot\)", {"reset"}),
    (r"([\w.-]+): .*\bdetach\b.*\(drain and reboot\)", {"detach"}),
    # A container's node is a new pod after a restart.
    (r"([\w.-]+): restart, image .*\(drain and reboot\)", {"delete"}),
    (r"([\w.-]+): (?:remove: |rebuild for )(?!.*: waits, as)", _ANYTHING),
    # One that is half in may have booted another image than its own.
    (r"([\w.-]+): join\b", _REBOOT | {"upgrade"}),
    (r"On the way: .*drains and reboots the nodes", _REBOOT | {"upgrade"}),
    (r"First rotate .*each node is drained and rebooted", _REBOOT),
    # The engine's own lines. To create something permits nothing.
    (r"(?:Instance|StatefulSet|Command) (\S+?)(?:-server|-claim)? (?:replac|delet)", _ANYTHING),
]
_LISTED = re.compile(r"(?:replace|delete) \d+ x (?:Instance|StatefulSet): (.*)")
_AFTER_A_PREVIEW = re.compile(r"(?ms)(^Previewing update \(.*?)^Updating \(.*?(?=^Previewing update \(|\Z)")


def permitted(text: str) -> dict[str, set[str]]:
    """The events that the text announces, by node. Of a `pulumi up` that has a preview, only that counts."""
    text, found = _AFTER_A_PREVIEW.sub(r"\1", text), defaultdict[str, set[str]](set)
    for pattern, events in _PERMITS:
        for match in re.finditer(rf"(?<![\w.-]){pattern}", text):
            found[match[1] if match.groups() else _EVERY_NODE] |= events
    for names in _LISTED.findall(text):
        for name in names.split(", "):
            found[name.strip().removesuffix("-server")] |= _ANYTHING
    return found


def unplanned(text: str, before: Sequence[Entry], during: Sequence[Entry]) -> Iterator[Violation]:
    """Only a node that has served is protected: a first boot may include an upgrade and a reboot or two."""
    plan, served, cordoned, installing = permitted(text), set[str](), set[str](), set[str]()
    for entry in before:
        node, event = entry["node"], entry["event"]
        if event == "delete" or (event == "up" and entry["stage"] == "maintenance"):
            served.discard(node)
        elif event == "up":
            served.add(node)
        elif event in ("cordon", "uncordon"):
            cordoned = cordoned | {node} if event == "cordon" else cordoned - {node}
        elif event in ("down", "upgrade", "boot"):
            installing = installing | {node} if entry.get("cause") == "upgrade" else installing - {node}
    for entry in during:
        # Talos cordons its Node when Nova presses the power button.
        if entry["event"] == "power":
            cordoned.add(entry["node"])
        elif entry["event"] == "uncordon":
            cordoned.discard(entry["node"])
        node, event = entry["node"], entry["event"]
        # Faults cut the power too. If Nova did, there is a `power` event.
        is_fault = entry.get("cause") in ("power", "boot-timeout") or entry.get("dead") or entry.get("by_hand")
        # A kubelet that starts notes its old cordon again.
        is_old = event == "cordon" and node in cordoned
        if event in ("upgrade", "boot") and node in installing:
            # An earlier run started this installation, and was killed before it ended.
            installing.remove(node)
            continue
        forbidden = set() if is_fault or is_old else _ANYTHING - plan[node] - plan[_EVERY_NODE]
        if node in served and event in forbidden:
            yield Violation(node, UNPLANNED, f"the plan that was shown has no '{event}' for it")
        if event == "power" and entry["healthy"] and "down" in forbidden:
            yield Violation(node, UNPLANNED, f"the plan that was shown has no '{entry['action']}' for it")
        if event == "delete":
            served.discard(node)
