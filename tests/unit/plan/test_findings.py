"""What needs attention in an observation."""

import pytest

from talostack.plan import findings
from talostack.plan.observation import Backups
from talostack.plan.stored import BRAKE, CANARIES
from unit.observations import DEAD, member, node, observation

SILENT = {"answers": False, "votes": False, "size": 0, "quota": None}
ONE_DOWN = [member("a"), member("b"), member("c", **SILENT)]
TWO_DOWN = [member("a"), member("b", **SILENT), member("c", **SILENT)]
FAILED = '{"pending": {"node": "w", "step": "", "goal": "a", "stage": "failed", "failure": "it has rebooted"}}'
CASES = {
    "all is well": (observation(node("w")), {}),
    "dead": (observation(node("w", **DEAD)), {"node-down w": "w is not Ready (for 6 min), and does not answer"}),
    "not Ready": (observation(node("w", down_for=5)), {"node-down w": "Kubernetes says: PLEG is not healthy."}),
    "no Node": (observation(node("w", **DEAD, kube=None)), {"node-down w": "w has no Node"}),
    "only Talos is silent": (observation(node("w", answers=False)), {"node-unreachable w": "w does not answer"}),
    "held": (observation(node("w", **DEAD, held=True)), {"held-node-down w": "It has a hold"}),
    "held and well": (observation(node("w", held=True)), {}),
    "in maintenance": (observation(node("c", **DEAD, in_maintenance=True), members=ONE_DOWN), {}),
    "the brake mutes nothing": (observation(node("w", **DEAD), annotations={BRAKE: ""}), {"node-down w": "w is"}),
    "a member is down": (observation(members=ONE_DOWN), {"etcd-member-down c": "one more failure loses the quorum"}),
    "a member joins": (observation(members=[*map(member, "abc"), member("d", votes=False, learner=True)]), {}),
    "no quorum": (
        observation(members=TWO_DOWN, kubernetes_problem="timeout"),
        {"kubernetes-silent": "The Kubernetes API does not answer (timeout)", "etcd-no-quorum": "1 of 3 members"},
    ),
    "Kubernetes proves a quorum that we cannot reach": (
        observation(members=TWO_DOWN),
        {"etcd-member-down b": "1 of 3", "etcd-member-down c": "1 of 3"},
    ),
    "a lone control plane boots": (
        observation(members=[member("a", **SILENT)], kubernetes_problem="refused"),
        {"kubernetes-silent": "refused"},
    ),
    "full": (
        observation(members=[member("a", size=1000)], alarms=("NOSPACE",)),
        {"etcd-alarm NOSPACE": "Kubernetes takes no writes"},
    ),
    "corrupt": (observation(alarms=("CORRUPT",)), {"etcd-alarm CORRUPT": "CORRUPT"}),
    "nearly full": (observation(members=[member("a", size=800, in_use=200)]), {"etcd-nearly-full a": "25% of that"}),
    "a canary failed": (observation(annotations={CANARIES: FAILED}), {"canary-failed w": "as it has rebooted"}),
    "a WorkerPool that may be gone": (observation(annotations={f"{CANARIES}-abc": FAILED}), {}),
    "its record is damaged": (observation(annotations={CANARIES: "{"}), {"canary-failed": "is damaged"}),
    "no quota": (observation(members=[member("a", size=10**12, quota=None)]), {}),
    "a backup is being taken": (observation(backup=Backups(3600, 1, 3800)), {}),
    "a backup is late": (observation(backup=Backups(3600, 1, 3901)), {"backup-stale": "is 65 min old"}),
    "no backup ever": (observation(backup=Backups(60, None, 121)), {"backup-stale": "There is no scheduled backup"}),
}


@pytest.mark.parametrize(("seen", "expected"), CASES.values(), ids=CASES)
def test_findings(seen, expected):
    found = {f"{each.kind} {each.subject}".strip(): each.message for each in findings.of(seen)}
    assert found.keys() == expected.keys()
    assert [message for key, message in found.items() if expected[key] not in message] == []


def test_no_node_is_called_ready_while_kubernetes_is_silent():
    seen = observation(node("w", answers=False), kubernetes_problem="timeout")
    assert [findings.state_of(seen, each) for each in seen.nodes.values()] == [*["unknown"] * 3, "unreachable"]
