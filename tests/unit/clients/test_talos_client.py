"""What is asked of talosctl. The lab runs the real one, but only 1.12."""

import sys

import pytest

from talostack.clients.talos.api import Talos
from talostack.clients.talos.talosctl import Talosctl
from talostack.machineconfig.config import MachineConfig


@pytest.fixture
def recorded(tmp_path):
    """A client whose talosctl does nothing, and a function that gives its last arguments."""

    def make(version="v1.12.6"):
        script, log = tmp_path / "talosctl", tmp_path / "arguments"
        record = f"print(*sys.argv[1:], file=open({str(log)!r}, 'w'))"
        script.write_text(f"#!{sys.executable}\nimport sys\n{record}")
        script.chmod(0o755)
        return Talos(Talosctl(str(script), version), "context: none"), lambda: log.read_text().split()

    return make


@pytest.mark.parametrize(("version", "newer"), [("v1.12.6", False), ("v1.13.9", True), ("v1.14.0", True)])
def test_from_1_13_talosctl_is_told_to_upgrade_in_one_call_and_not_to_prune(recorded, version, newer):
    talos, arguments = recorded(version)
    talos.upgrade("10.0.0.1", "installer:tag", 30)
    assert ("--drain=false" in arguments(), "--legacy" in arguments()) == (newer, newer)
    talos.upgrade_kubernetes("10.0.0.1", MachineConfig([{}]), ("1.33.0", "1.34.0"), "https://10.0.0.9:6443", 30)
    assert ("--manifests-no-prune" in arguments()) == newer


def test_upgrade_k8s_keeps_mirrored_images_and_leaves_the_kubelets_alone(recorded):
    talos, arguments = recorded()
    config = [{"cluster": {"apiServer": {"image": "mirror.example:5000/kube-apiserver:v1.33.0"}}}]
    talos.upgrade_kubernetes("10.0.0.1", MachineConfig(config), ("1.33.0", "1.34.0"), "https://10.0.0.9:6443", 30)
    assert "--apiserver-image mirror.example:5000/kube-apiserver " in " ".join(arguments())
    assert "--upgrade-kubelet=false" in arguments()
