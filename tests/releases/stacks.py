"""A stack as a fixture, and how it meets a cluster again.

A fixture holds the program, the exported state, and what the steps noted in Kubernetes. Its secrets are throwaways,
under the lab's passphrase.
"""

import contextlib
import itertools
import json
import time
from pathlib import Path

from support.hand_built import HandBuilt, eventually
from support.rack import machines_of, rack
from support.stack import Stack

_WHERE_IT_RAN = ("sourcePosition", "stackTrace")
_SERIALS = itertools.count()


def write_program(folder, program):
    (folder / "Pulumi.yaml").write_text(json.dumps(program))


def _stack(lab, folder, program):
    folder.mkdir(exist_ok=True)
    write_program(folder, program)
    return Stack(lab, folder, env={"PULUMI_BACKEND_URL": folder.as_uri()})


def _machines(program):
    every = (machines_of(resource["properties"]) for resource in program["resources"].values())
    return {name: machine for machines in every for name, machine in machines.items()}


def _rack(lab, program):
    """Racks the machines, under names that the lab has never had."""
    rack(lab, {f"{name}-{next(_SERIALS)}": machine for name, machine in _machines(program).items()})


def _cloud_ids(lab):
    """Returns the cloud's ids. They differ in each installation of the lab, so a fixture has placeholders."""
    cloud = lab.openstack()
    return {"ID-OF-THE-PROJECT": cloud.current_project_id, "ID-OF-PUBLIC": cloud.network.find_network("public").id}


def build(lab, folder, program, provider):
    _rack(lab, program)
    stack = _stack(lab, folder, program | {"plugins": {"providers": [{"name": "talostack", "path": str(provider)}]}})
    stack.up()
    stack.save_credentials()
    assert str(provider) in stack.run("sh", "-c", 'cat "$PULUMI_HOME/talostack/any"').stdout
    return stack


def as_fixture(stack, program):
    state = json.loads(stack.export())
    state["deployment"].pop("metadata", None)
    for resource, key in itertools.product(state["deployment"]["resources"], _WHERE_IT_RAN):
        resource.pop(key, None)
    # The OpenStack plugin's default for a cache that Talostack does not use.
    text = json.dumps(state).replace(f'"{Path.home()}/.terraform/', '"~/.terraform/')
    for placeholder, own in _cloud_ids(stack.lab).items():
        text = text.replace(own, placeholder)
    return {
        "recorded": int(time.time()),
        "program": program,
        "noted": _recorded_patches(stack),
        "state": json.loads(text),
    }


def _recorded_patches(stack):
    """Returns what the steps recorded in Kubernetes, as a merge patch for each object."""
    found = {}
    for item in (*stack.nodes().values(), json.loads(stack.kubectl("get", "ns/kube-system", "-o", "json"))):
        metadata = item["metadata"]
        notes = {key: text for key, text in metadata.get("annotations", {}).items() if key.startswith("talostack.io/")}
        taints = {"spec": {"taints": taints}} if (taints := item["spec"].get("taints")) else {}
        patch = {"metadata": {"labels": metadata["labels"], "annotations": notes}, **taints}
        found[f"{item['kind']}/{metadata['name']}"] = patch
    return found


def reopen(lab, folder, fixture):
    """Imports the fixture's stack into a backend that has never seen it."""
    text = json.dumps(fixture["state"])
    for placeholder, own in _cloud_ids(lab).items():
        text = text.replace(placeholder, own)
    stack = _stack(lab, folder, fixture["program"])
    stack.pulumi("stack", "import", stdin=text)
    return stack


@contextlib.contextmanager
def image_in_glance(lab, fixture):
    """Creates the stack's image, or the provider would upload it again. Nothing boots from it."""
    (image,) = (each for each in fixture["state"]["deployment"]["resources"] if each["type"].endswith(":Image"))
    glance, named = lab.openstack().image, {key: image["inputs"][key] for key in ("name", "tags")}
    created = glance.create_image(
        **named, data=bytes(512), disk_format="raw", container_format="bare", allow_duplicates=True
    )
    try:
        yield
    finally:
        glance.delete_image(created)


def revive(stack, fixture):
    """Rebuilds the cluster without Talostack: machines get their config from the state, and Nodes their records."""
    outputs, program = stack.outputs(), fixture["program"]
    addresses = {name: machine["address"] for name, machine in _machines(program).items()}
    (folder := stack.folder / "by-hand").mkdir()
    (folder / "secrets.yaml").write_text(outputs["secretsBundle"])
    declared = {key: program["resources"]["kept"]["properties"][key]["version"] for key in ("talos", "kubernetes")}
    cluster = HandBuilt(stack.lab, folder, addresses["kept-a"], **declared)
    cluster.addresses = addresses
    _rack(stack.lab, program)
    for name, config in (outputs["machineConfigs"] | outputs["poolConfigs"]).items():
        (folder / "config.yaml").write_text(config)
        cluster.talosctl(name, "apply-config", "--insecure", "-f", "config.yaml")
    cluster.bootstrap("kept-a")
    eventually(lambda: cluster.ready_nodes() == addresses.keys())
    for name, patch in fixture["noted"].items():
        cluster.kubectl("patch", name, "--type=merge", "--patch", json.dumps(patch))
    return cluster
