"""Canaries, and a pool with its own maxUnavailable. The tests share one cluster on machines."""

import json
import shlex
import signal
from datetime import UTC, datetime, timedelta

import pytest

from support.rack import machines_of, metal_declaration, numbered, rack
from support.scenarios import continues
from support.stack import Stack
from support.workloads import assert_converged, started
from talostack.plan import canary_record

CLOUD = False
pytestmark = pytest.mark.thorough
CONTROL_PLANE, CANARY, *OTHERS = ["bird-controlplane-1", *(f"bird-general-{n}" for n in (1, 2, 3))]
ROLL = ("cordon", "down", "upgrade", "uncordon", "apply")


@pytest.fixture(scope="module")
def verdict(tmp_path_factory):
    """The check fails for the node that this file names."""
    (file := tmp_path_factory.mktemp("verdict") / "sick").write_text("")
    return file


@pytest.fixture(scope="module")
def stack(lab, tmp_path_factory, verdict):
    spec = metal_declaration("bird", 1, 3, "v1.10.9", "1.32.4")
    check = f'kubectl get node "$TALOSTACK_NODE" && ! grep -x "$TALOSTACK_NODE" {shlex.quote(str(verdict))}'
    spec["rollout"] = {"canary": {"soak": "5s", "checks": [check]}}
    spec["workers"]["general"]["rollout"] = {"maxUnavailable": 2}
    spec["workers"]["other"] = {"machines": numbered("bird-other", 1, 31), "rollout": {"canary": {"enabled": False}}}
    spec["timeouts"]["check"] = "20s"
    rack(lab, machines_of(spec), "v1.10.9")
    return started(Stack(lab, tmp_path_factory.mktemp("bird"), {"bird": spec}))


def pending(stack):
    namespace = json.loads(stack.kubectl("get", "namespace", "kube-system", "-o", "json"))
    return canary_record.decode(namespace["metadata"]["annotations"]).pending


def events(stack, reason):
    found = json.loads(stack.kubectl("get", "events", "--field-selector", f"reason={reason}", "-o", "json"))
    return [(each["involvedObject"]["name"], each["message"]) for each in found["items"]]


def touched(stack):
    return {node for node, _ in stack.events(*ROLL)}


def general(stack):
    return stack.spec["workers"]["general"]


def test_a_failed_canary_leaves_the_other_nodes_untouched(stack, verdict):
    verdict.write_text(CANARY)
    general(stack)["extensions"] = ["siderolabs/iscsi-tools"]
    general(stack)["configPatches"] = ["machine: {sysctls: {vm.swappiness: '7'}}"]
    assert f"Soak the canary {CANARY} for 5s: it must stay Ready and pass 1 check" in stack.preview()
    output = stack.up(ok=False)
    assert f"The canary {CANARY} failed its soak, as rollout.canary.checks[0] exits with 1" in output
    assert "Run `pulumi up` again" not in output
    assert touched(stack) == {CANARY}
    assert [node for node, _ in events(stack, "CanaryFailed")] == [CANARY]


@continues(test_a_failed_canary_leaves_the_other_nodes_untouched)
def test_the_next_update_soaks_the_same_node_and_an_undo_is_not_blocked(stack):
    output = stack.up(ok=False)
    assert "It failed its last soak" in output
    assert f"The canary {CANARY} failed its soak" in output
    assert touched(stack) == set()
    del general(stack)["extensions"], general(stack)["configPatches"]
    stack.up()
    assert (touched(stack), pending(stack)) == ({CANARY}, None)
    assert_converged(stack)


@continues(test_the_next_update_soaks_the_same_node_and_an_undo_is_not_blocked)
def test_no_interruption_skips_a_soak_and_a_closed_window_does_not_lose_it(lab, stack, verdict):
    verdict.write_text("")
    general(stack)["configPatches"] = ["machine: {env: {TAKES: a-reboot}}"]
    general(stack)["rollout"]["canary"] = {"soak": "1h"}
    stack.up_until(lambda: (canary := pending(stack)) and canary.soaked > 0)
    soaked = pending(stack).soaked
    stack.up_until(lambda: pending(stack).soaked > soaked, signal.SIGINT)
    assert touched(stack) == set()

    general(stack)["rollout"]["canary"]["soak"] = f"{pending(stack).soaked + 5:.0f}s"
    opening = datetime.now(UTC) + timedelta(hours=12)
    stack.spec["rollout"]["windows"] = [{"cron": f"0 {opening.hour} * * *", "duration": "1h"}]
    assert f"Soak the canary {CANARY} for the remaining" in stack.up()
    assert (touched(stack), pending(stack)) == (set(), None)

    del stack.spec["rollout"]["windows"], general(stack)["rollout"]["canary"]
    with lab.workers_down(1, pools={"bird-general-*": 2}):
        assert "Soak the canary" not in stack.up()
    assert (touched(stack), stack.most_at_once()) == (set(OTHERS), 2)


@continues(test_no_interruption_skips_a_soak_and_a_closed_window_does_not_lose_it)
def test_each_version_on_the_way_and_the_kubelet_have_their_canaries(lab, stack, verdict):
    verdict.write_text(CANARY)
    general(stack)["rollout"]["maxUnavailable"] = 1
    stack.spec["talos"]["version"], stack.spec["kubernetes"]["version"] = "v1.12.6", "1.33.4"
    assert f"The canary {CANARY} failed its soak" in stack.up(ok=False)
    assert stack.who("upgrade") == [CONTROL_PLANE, CANARY]

    verdict.write_text("")
    before = events(stack, "CanaryPassed")
    stack.up()
    passed = [each for each in events(stack, "CanaryPassed") if each not in before]
    for node, changes in ((CANARY, ["Talos v1.11"]), (CONTROL_PLANE, [])):
        for change in (*changes, "its pool's change", "kubelet 1.33.4"):
            assert any(name == node and change in message for name, message in passed), (node, change, passed)
    assert stack.who("upgrade") == [*OTHERS, "bird-other-1", CONTROL_PLANE, CANARY, *OTHERS, "bird-other-1"]
    assert_converged(stack)
