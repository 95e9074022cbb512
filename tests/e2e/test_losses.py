"""Pods that nothing would start again, and local volumes. The tests share one cluster."""

import copy
import json

import pytest
import yaml

from support.command import Folder
from support.hand_built import eventually
from support.rack import machines_of, metal_declaration, numbered, rack
from support.scenarios import continues
from support.stack import TIMEOUTS, Stack, secret
from support.workloads import bare_pod, bind_local_volume

pytestmark = pytest.mark.thorough
CLOUD = False
FIRST, SECOND = "keep-general-1", "keep-general-2"
REBOOTS = "machine: {env: {ROUND: '%d'}}"


@pytest.fixture(scope="module")
def stack(lab, tmp_path_factory):
    spec = metal_declaration("keep", 1, 2) | {"issueJoinToken": True}
    spec["timeouts"]["safe"] = "5s"
    rack(lab, machines_of(spec))
    stack = Stack(lab, tmp_path_factory.mktemp("keep"), {"keep": spec})
    stack.up()
    stack.save_credentials()
    return stack


def pods(stack):
    return stack.kubectl("get", "pods", "-o", "name").split()


def test_plain_pulumi_neither_empties_a_pool_nor_downgrades_on_a_yes_or_a_star(stack):
    declared = copy.deepcopy(stack.spec)
    stack.spec["talos"]["version"], stack.spec["rollout"] = "v1.12.5", {"allowLoss": ["*"]}
    del stack.spec["workers"]
    try:
        outputs = stack.up("--continue-on-error", ok=False), stack.preview(ok=False)
    finally:
        stack.clusters["keep"] = declared
    for output in outputs:
        assert "allowLoss: [pool/general, downgrade/talos/v1.12.5]" in output
    assert stack.events() == []
    stack.assert_settled()


def test_without_consent_the_safe_work_is_done_and_the_run_fails_naming_pod_and_volume(stack):
    stack.apply(bare_pod("notebook", FIRST))
    bind_local_volume(stack, "rows", SECOND)
    pool = stack.spec["workers"]["general"]
    pool |= {"configPatches": [REBOOTS % 1]}
    stack.spec["labels"] = {"node-role.kubernetes.io/edge": "yes"}
    machine = pool["machines"].pop(SECOND)
    try:
        preview, output = stack.preview(), stack.up(ok=False)
    finally:
        pool["machines"][SECOND] = machine
    for words in (preview, output):
        assert f"{FIRST}: end the pod default/notebook" in words
        assert f"{SECOND}: wipe the local volume pv-rows of the claim default/rows" in words
        assert "TALOSTACK_ALLOW_LOSS=pod/default/notebook,volume/default/rows" in words
    assert stack.events("cordon", "down", "reset") == []
    assert stack.nodes()[FIRST]["metadata"]["labels"]["node-role.kubernetes.io/edge"] == "yes"
    assert pods(stack) == ["pod/notebook"]


@continues(test_without_consent_the_safe_work_is_done_and_the_run_fails_naming_pod_and_volume)
def test_consent_covers_what_it_names_and_not_a_pod_that_comes_after_the_plan(stack):
    (stack.folder / "late.json").write_text(json.dumps(bare_pod("late", SECOND)))
    check = f"kubectl apply -f {stack.folder}/late.json"
    stack.spec["rollout"] = {"allowLoss": ["pod/default/note*"], "forceDrain": True, "checks": [check]}
    output = stack.up(ok=False)
    assert f"{SECOND}: end the pod default/late" in output
    assert stack.who("cordon") == stack.who("down") == [FIRST]
    assert pods(stack) == ["pod/late"]
    stack.kubectl("delete", "pod", "late")


@continues(test_consent_covers_what_it_names_and_not_a_pod_that_comes_after_the_plan)
def test_replacing_a_machine_by_flag_does_not_get_round_the_check(stack):
    stack.spec["rollout"] = {"applyMode": "staged"}
    output = stack.up("--replace", stack.urn(f"{SECOND}-claim"), ok=False)
    assert f"{SECOND}: wipe the local volume pv-rows" in output
    assert stack.events("cordon", "reset") == []


@continues(test_consent_covers_what_it_names_and_not_a_pod_that_comes_after_the_plan)
def test_a_dead_node_is_removed_while_a_pod_elsewhere_holds_the_roll_back(lab, stack):
    stack.apply(bare_pod("notebook", FIRST), bare_pod("dead", SECOND))
    lab.fault(SECOND, "power-off")
    eventually(lambda: SECOND not in stack.ready_nodes())
    pool = stack.spec["workers"]["general"]
    pool["configPatches"], stack.spec["rollout"] = [REBOOTS % 2], {}
    del pool["machines"][SECOND]
    output = stack.up(ok=False, env={"TALOSTACK_ALLOW_LOSS": "volume/default/rows"})
    assert "default/dead" not in output
    assert sorted(stack.nodes()) == ["keep-controlplane-1", FIRST]
    assert FIRST not in stack.who("cordon")


def test_the_destroy_of_a_worker_pool_takes_its_consent_from_the_variable(lab, stack, tmp_path):
    machines = numbered("guest", 2, 31)
    rack(lab, machines)
    spec = {key: stack.spec[key] for key in ("kubernetes", "timeouts")} | {"talos": {"version": "v1.12.6"}}
    spec |= {"joinToken": secret(stack.outputs()["joinToken"]), "machines": machines, "rollout": {"allowLoss": ["*"]}}
    pool = Stack(lab, tmp_path, {"guest": spec})
    pool.up()
    bind_local_volume(stack, "cache", "guest-2")
    assert "TALOSTACK_ALLOW_LOSS=volume/default/cache" in pool.destroy(ok=False)
    assert pool.events("cordon", "reset") == []
    pool.destroy(env={"TALOSTACK_ALLOW_LOSS": "volume/default/cache"})
    assert sorted(pool.who("reset")) == sorted(machines)


def test_the_command_asks_and_watch_never_answers_for_its_user(lab, tmp_path):
    machines = numbered("solo", 1, 41)
    rack(lab, machines)
    folder = Folder(lab, tmp_path)
    folder.run("init", "solo")
    with folder.editing() as spec:
        spec.clear()
        spec |= {"name": "solo", "talos": {"version": "v1.12.6"}, "controlPlane": {"machines": machines}}
        spec |= {"kubernetes": {"version": "1.34.3", "endpoint": "192.0.2.41"}, "timeouts": TIMEOUTS}
    folder.run("converge")
    folder.run("kubeconfig", "kubeconfig")
    (tmp_path / "pod.yaml").write_text(yaml.safe_dump(bare_pod("notebook", "solo-1")))

    def kubectl(*arguments):
        return folder.tool("kubectl", "--kubeconfig", "kubeconfig", *arguments)

    eventually(lambda: kubectl("apply", "-f", "pod.yaml"))
    with folder.editing() as spec:
        spec["talos"]["configPatches"] = [REBOOTS % 1]
    assert "solo-1: end the pod default/notebook" in folder.run("plan").stdout
    assert "end the pod default/notebook" in folder.run("converge", status=3).stderr
    with folder.started("watch", "--yes") as watch:
        eventually(lambda: "round: " in watch.said() or watch.poll() is not None, 240)
        assert "round: failure" in watch.said()
    assert "notebook" in kubectl("get", "pods")
    folder.run("converge", "--yes")
    assert "notebook" not in kubectl("get", "pods")
