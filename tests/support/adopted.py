"""What the nodes of a hand-built cluster look like before and after Talostack takes them over."""

from talostack.machineconfig import diff
from talostack.machineconfig.config import MachineConfig
from talostack.spec.layouts.layout import Group


def configs(old):
    return {name: MachineConfig.parse(old.spec(name, "machineconfig", "v1alpha1")) for name in old.addresses}


def _static_pods(old):
    pods = old.get("pods", "--namespace=kube-system")["items"]
    return {pod["metadata"]["uid"] for pod in pods if pod["metadata"]["ownerReferences"][0]["kind"] == "Node"}


def assert_adopted_untouched(lab, old, folder):
    """Unlocks the adoption. The nodes get Talostack's markers and nothing else, and nothing restarts."""
    before, pods, start = configs(old), _static_pods(old), len(lab.journal())
    assert folder.run("plan").stdout.count("(no differences)") == len(before)
    with folder.editing() as spec:
        spec["adoption"]["locked"] = False
    folder.run("converge")
    assert [each for each in lab.journal()[start:] if each["event"] in ("boot", "bootstrap", "reset", "cordon")] == []
    for name, config in configs(old).items():
        assert config.claimant
        assert [each.path for each in diff.changes(before[name], config) if not each.is_in(Group.OWNERSHIP)] == []
    assert _static_pods(old) == pods != set()
    assert folder.run("plan").stdout == "cluster: unchanged\n"
