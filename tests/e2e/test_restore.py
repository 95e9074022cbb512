"""Backups and restores in a Pulumi program's folder: across an upgrade and a rotation, on servers and on metal."""

import io
import shutil

import pytest
import yaml

from support import leaks
from support.command import Folder
from support.hand_built import eventually
from support.rack import machines_of, metal_declaration, rack
from support.stack import Stack, declaration, secret
from talostack.backup.client import age, archive

pytestmark = pytest.mark.thorough
VARIABLES = {"TALOSTACK_BACKUP_PASSPHRASE": "the passphrase of the backups"}


def built(lab, folder, name, spec):
    stack = Stack(lab, folder, {name: spec | {"backup": {"to": "backups"}}}, env=VARIABLES)
    stack.up()
    stack.save_credentials()
    stack.kubectl("create", "secret", "generic", "kept", "--from-literal=word=unmistakable")
    return stack


def assert_restored(stack, file):
    """Returns the restore's warnings."""
    output = stack.run("talostack", "restore", file, "--yes").stderr
    assert stack.kubectl("get", "secret", "kept", "-o", "jsonpath={.data.word}") == "dW5taXN0YWthYmxl"
    assert stack.ready_nodes() == [f"{stack.cluster}-controlplane-1", f"{stack.cluster}-general-1"]
    stack.up()
    assert stack.events("down", "bootstrap") == []
    stack.assert_settled()
    return output


def test_a_backup_from_before_an_upgrade_and_a_rotation_undoes_neither(lab, tmp_path):
    stack = built(lab, tmp_path, "aged", declaration(1, 1, kubernetes="1.33.4"))
    (tmp_path / "old-kubeconfig").write_text((tmp_path / "kubeconfig").read_text())
    stack.spec["kubernetes"]["version"] = "1.34.3"
    stack.up()
    (file,) = (tmp_path / "backups").iterdir()
    stack.spec["certificates"] = {"talosCaGeneration": 2, "kubernetesCaGeneration": 2, "restartPods": False}
    stack.up()
    stack.save_credentials()

    lab.fault("aged-controlplane-1", "power-off")
    refusal = stack.run("talostack", "restore", file, "--yes", check=False)
    assert (refusal.returncode, "may be healthy and only out of reach" in refusal.stderr) == (1, True), refusal.stderr
    lab.openstack().compute.delete_server(stack.server("aged-controlplane-1"))
    eventually(lambda: "aged-controlplane-1" not in stack.servers())

    assert "before the rotation of the Talos CA and the Kubernetes CA" in assert_restored(stack, file)
    assert ":v1.34.3" in stack.kubectl("get", "daemonset", "kube-proxy", "--namespace=kube-system", "-o", "wide")
    old = ("kubectl", "--kubeconfig=old-kubeconfig", "--insecure-skip-tls-verify", "get", "nodes")
    assert "logged in" in stack.run(*old, check=False).stderr

    assert leaks.leaked(leaks.needles(stack.outputs()["secretsBundle"]), {"state": stack.export()}) == []
    (tmp_path / "backups").rename(tmp_path / "earlier")
    (tmp_path / "backups").touch()
    assert "set TALOSTACK_SKIP_BACKUP=1" in stack.destroy(ok=False)
    assert len(stack.servers()) == 2
    (tmp_path / "backups").unlink()
    stack.destroy()
    (last,) = (tmp_path / "backups").glob("aged-*-destroy-*")
    contents = archive.read(io.BytesIO(last.read_bytes()), age.Keys.of(VARIABLES))
    assert contents.manifest.generations == {"os": 2, "k8s": 2}

    stack.spec["talos"]["secretsBundle"] = secret(contents.bundle)
    stack.up()
    stack.save_credentials()
    lab.fault("aged-controlplane-1", "power-off")
    lab.openstack().compute.delete_server(stack.server("aged-controlplane-1"))
    eventually(lambda: "aged-controlplane-1" not in stack.servers())
    assert_restored(stack, last)


def test_a_blank_machine_takes_the_place_of_the_only_control_plane(lab, tmp_path):
    spec = metal_declaration("bare", 1, 1)
    rack(lab, machines_of(spec))
    stack = built(lab, tmp_path, "bare", spec)
    file = stack.run("talostack", "backup").stdout.strip()
    lab.fault("bare-controlplane-1", "power-off")
    rack(lab, spec["controlPlane"]["machines"])
    stack.spec["nodeOverrides"]["bare-controlplane-1"] = {"generation": 1}
    assert (
        "A restore would:\n  - create bare-controlplane-1 again"
        in stack.run("talostack", "restore", file, "--dry-run").stderr
    )
    assert_restored(stack, file)


def test_a_program_without_a_place_or_a_living_node_is_not_held_up(lab, tmp_path):
    stack = Stack(lab, tmp_path, {"plain": declaration(1, 0, kubernetes="1.34.2") | {"backup": {"to": "backups"}}})
    stack.up()
    stack.assert_settled()
    place, stack.spec["kubernetes"]["version"] = stack.spec.pop("backup"), "1.34.3"
    assert stack.preview().partition("Diagnostics:")[2].count("No backup is taken before the upgrade") == 1
    stack.up()
    stack.spec["backup"], stack.spec["workers"] = place, {"general": {"count": 1, "flavor": "medium"}}
    stack.up()
    stack.assert_settled()
    for name in stack.servers():
        lab.fault(name, "power-off")
    stack.destroy()
    assert (stack.servers(), (tmp_path / "backups").exists()) == ({}, False)


def test_the_states_passphrase_is_all_that_a_recovery_needs(lab, tmp_path):
    folder, spec = Folder(lab, tmp_path), declaration(1, 0) | {"name": "keyed", "backup": {"to": "backups"}}
    (tmp_path / "cluster.yaml").write_text(yaml.safe_dump(spec))
    (tmp_path / "secrets.yaml").touch(0o600)
    (tmp_path / "secrets.yaml").write_text("state: {passphrase: that of the state}")
    folder.run("converge")
    file = folder.run("backup").stdout.strip()
    shutil.rmtree(tmp_path / ".talostack")
    folder.run("recover", file)
    assert "cluster: unchanged" in folder.run("plan").stdout
    folder.run("destroy", "--yes")
    assert len(list((tmp_path / "backups").glob("keyed-*-destroy-*"))) == 1
