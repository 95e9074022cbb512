"""What a node reports about the encryption of its volumes."""

import json
import re

from support.hand_built import eventually

PLAIN = {"STATE": [], "EPHEMERAL": []}
BY_DEFAULT = {"STATE": ["nodeID"], "EPHEMERAL": ["static"]}


def volume_status(stack, node, volume):
    return json.loads(stack.talosctl(node, "get", "volumestatus", volume, "-o", "json"))["spec"]


def keys_of(stack, node, volumes=PLAIN):
    """Returns the kinds of key with which each volume was opened in this boot."""
    found = {name: volume_status(stack, node, name) for name in volumes}
    assert {status["phase"] for status in found.values()} == {"ready"}, found
    assert all(("encryptionProvider" in each) == ("configuredEncryptionKeys" in each) for each in found.values())
    return {name: status.get("configuredEncryptionKeys", []) for name, status in found.items()}


def failed_mounts(lab):
    return [(entry["node"], entry["problem"]) for entry in lab.journal() if entry["event"] == "mount-failed"]


def volume_patch(name, *keys):
    """Returns a patch for a volume. Each key is a slot and a mapping such as {"nodeID": {}}."""
    encryption = {"provider": "luks2", "keys": [{"slot": slot} | key for slot, key in keys]}
    return {"apiVersion": "v1alpha1", "kind": "VolumeConfig", "name": name, "encryption": encryption}


def passphrase_of(stack, node):
    # As YAML, the config is one text that may be folded anywhere.
    config = json.loads(stack.talosctl(node, "get", "machineconfig", "v1alpha1", "-o", "json"))["spec"]
    (passphrase,) = re.findall(r"passphrase: \W?(\w+)", config)
    return passphrase


def reboot(stack, node):
    """Cuts the node's power, and waits until it serves again."""
    ups = len([entry for entry in stack.lab.journal() if (entry["node"], entry["event"]) == (node, "up")])
    stack.lab.fault(node, "power-off")
    stack.lab.fault(node, "power-on")
    eventually(lambda: [(each["node"], each["event"]) for each in stack.lab.journal()].count((node, "up")) > ups)
