from dataclasses import replace

import pytest

from support.model_cluster import SHAPE, TALOS, config
from talostack.machineconfig.boot import Schematic
from talostack.plan.node_work import Software, config_work, labels_and_taints_patch
from talostack.plan.observed import KubeNode, Machine
from talostack.plan.stored import Record

RECORD = Record("server", "address", SHAPE)
SAME, LIGHT, HEAVY = config(), config(sysctl="2"), config(udev="2")
INSTALLER = SAME.with_values({"machine.install.image": "installer:new"})

WAYS = {
    "no change sends nothing": (SAME, None, "reboot", None),
    "Kubernetes's version is not a change of config": (config(kubelet="1.34.3"), None, "auto", None),
    "auto applies what needs no reboot": (LIGHT, None, "auto", "apply"),
    "auto reboots for the rest": (HEAVY, None, "auto", "reboot"),
    "noReboot applies what it can": (LIGHT, None, "noReboot", "apply"),
    "noReboot refuses the rest": (HEAVY, None, "noReboot", "refuse"),
    "reboot always reboots": (LIGHT, None, "reboot", "reboot"),
    "but never for the installer alone": (INSTALLER, None, "reboot", "apply"),
    "staged stages everything": (LIGHT, None, "staged", "stage"),
    "but only once": (LIGHT, LIGHT, "staged", None),
    "a newer change is staged over an older": (HEAVY, LIGHT, "staged", "stage"),
    "a staged change that was taken back is dropped": (SAME, HEAVY, "staged", "apply"),
    "one that a reboot took needs nothing more": (SAME, SAME, "staged", None),
}


@pytest.mark.parametrize(("wanted", "staged", "mode", "way"), WAYS.values(), ids=WAYS)
def test_how_a_config_reaches_a_node(wanted, staged, mode, way):
    record = replace(RECORD, staged=staged and staged.digest())
    assert config_work(wanted, Machine(TALOS, None, SAME), record, mode).method == way


def test_a_change_without_a_reboot_keeps_the_blanks_that_talos_compares():
    running, wanted = config(), config(sysctl="2")
    running.documents[0]["machine"] |= {"env": {}, "features": {"rbac": "true", "kubePrism": {"port": "1"}}, "time": {}}
    wanted.documents[0]["machine"] |= {"files": [], "features": {"rbac": "true", "hostDNS": {"enabled": "true"}}}
    work = config_work(wanted, Machine(TALOS, None, running), RECORD, "auto")
    assert work.method == "apply"
    assert work.config.documents[0]["machine"] == LIGHT.documents[0]["machine"] | {
        "env": {},
        "features": wanted.documents[0]["machine"]["features"],
    }


SOFTWARE = {
    "version and schematic match": (TALOS, "a", "a", True),
    "another version does not": ("v1.12.6", "a", "a", False),
    "another schematic does not": (TALOS, "a", "b", False),
    "an installer that tells no schematic goes by version": (TALOS, None, "b", True),
    "an image from no factory is the plain one": (TALOS, Schematic().id, None, True),
    "and has no extensions": (TALOS, "a", None, False),
}


@pytest.mark.parametrize(("version", "wanted", "running", "matches"), SOFTWARE.values(), ids=SOFTWARE)
def test_software(version, wanted, running, matches):
    assert Software(version, wanted, "installer").runs_on(Machine(TALOS, running, SAME)) is matches


OURS, THEIRS = {"key": "ours", "value": "1", "effect": "NoSchedule"}, {"key": "theirs", "effect": "NoExecute"}
NODE = KubeNode(
    "w0",
    labels={"ours": "1", "theirs": "1"},
    taints=(OURS, THEIRS),
    record=replace(RECORD, labels=("ours",), taints=("ours",)),
)


def test_a_node_that_matches_needs_no_patch():
    assert labels_and_taints_patch(NODE, {"ours": "1"}, {"ours": "1:NoSchedule"}) == {}


def test_only_our_own_labels_and_taints_are_dropped():
    assert labels_and_taints_patch(NODE, {}, {}) == {
        "metadata": {"labels": {"ours": None}},
        "spec": {"taints": [THEIRS]},
    }


def test_a_changed_label_or_taint_takes_the_old_ones_place():
    assert labels_and_taints_patch(NODE, {"ours": "2"}, {"ours": "1:NoExecute"}) == {
        "metadata": {"labels": {"ours": "2"}},
        "spec": {"taints": [THEIRS, OURS | {"effect": "NoExecute"}]},
    }
