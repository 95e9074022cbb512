"""Where the rotation of a key stands, when it waits, and what is refused."""

from dataclasses import replace

import pytest

from support.model_cluster import host, look, wanted
from talostack.certificates.key_resources import KeyState
from talostack.machineconfig.keys import KINDS, SECRETS_KEY, SERVICE_ACCOUNT_KEY, Keyring
from talostack.plan import losses, wording
from talostack.plan.key_rotation import KeyHistory
from talostack.plan.planner import DesiredCluster, decide
from talostack.plan.rotation import Rotation
from unit.api_server_keys import CONTRACT, NEW, OLD, config_with

TALOS, OLDER, KUBERNETES = "v1.14.1", "v1.13.9", "1.33.4"
every_kind = pytest.mark.parametrize("kind", KINDS.values(), ids=list(KINDS))


def stage(kind, number):
    accepting = (first := Keyring(kind, OLD[kind])).accepting([NEW[kind]])
    return [first, accepting, accepting.using(NEW[kind]), Keyring(kind, NEW[kind])][number]


def cluster(kind, *stages, talos=TALOS):
    live = look({f"cp{index + 1}": host(talos) for index in range(len(stages))} | {"w1": host(talos)})
    machines = {name: replace(seen, config=typed(name, seen.config)) for name, seen in live.machines.items()}
    for name, number in zip(machines, stages, strict=False):
        config = config_with(OLD | {kind: stage(kind, number)}, base=machines[name].config)
        machines[name] = replace(machines[name], config=config)
    return replace(live, machines=machines)


def typed(name, config):
    return config.with_values({"machine.type": "worker" if name == "w1" else "controlplane"})


def plan(live, *kinds, talos=TALOS, keys=OLD, restarts_pods=True):
    state = KeyState(unfinished=[kind.name for kind in kinds], configs={"cp1": live.machines["cp1"].config})
    configs = {name: typed(name, wanted(name).config) for name in live.machines}
    configs |= {n: state.for_node(n, config_with(keys, base=configs[n]), CONTRACT) for n in configs if n != "w1"}
    nodes = [wanted(name, talos, config=config) for name, config in configs.items()]
    due = Rotation(tuple(state.unfinished), restarts_pods=restarts_pods)
    return decide(DesiredCluster(nodes, KUBERNETES, rotation=due), live)


def problems(*arguments, **options):
    return "\n".join(map(str, plan(*arguments, **options).problems))


@every_kind
@pytest.mark.parametrize("stages", [(0, 0), (1, 0), (1, 1), (2, 1), (2, 2), (3, 2), (3, 3)])
def test_the_bundle_gets_the_new_key_only_once_the_old_one_is_gone(kind, stages):
    history, live = KeyHistory(kind, 2, {1: OLD[kind], 2: NEW[kind]}), cluster(kind, *stages)
    assert (history.is_unfinished(live), history.reached(live)) == ((False, 2) if stages == (3, 3) else (True, 1))


def test_it_is_unfinished_before_the_key_exists_and_until_the_step_has_ended():
    kind = SECRETS_KEY
    assert KeyHistory(kind, 2, {1: OLD[kind]}).is_unfinished(cluster(kind, 0))
    ending = replace(cluster(kind, 3), rotating_keys=(kind.name,))
    assert KeyHistory(kind, 2, {1: OLD[kind], 2: NEW[kind]}).is_unfinished(ending)


@every_kind
def test_meanwhile_a_control_plane_keeps_its_keys_and_a_new_one_gets_anothers(kind):
    running = {name: seen.config for name, seen in cluster(kind, 2, 1).machines.items() if name != "w1"}
    state = KeyState(unfinished=[kind.name], configs=running)
    rings = [kind.read(state.for_node(name, config_with(OLD), CONTRACT)) for name in ("cp1", "cp2", "cp3")]
    assert rings == [stage(kind, number) for number in (2, 1, 2)]


@every_kind
def test_a_control_plane_that_is_created_blindly_accepts_the_key_of_an_unfinished_rotation(kind):
    state = KeyState(maybe_in_use={kind.name: [NEW[kind]]})
    assert kind.read(state.for_node("cp1", config_with(OLD), CONTRACT)) == stage(kind, 1)


def test_the_plan_says_what_it_costs():
    live = cluster(SECRETS_KEY, 0)
    quiet, loud = plan(live, SECRETS_KEY), plan(live, *KINDS.values())
    assert list(wording.plan_lines(quiet, live)) == [
        "First rotate the Secrets key (each API server restarts three times; every Secret is written again; no reboot)"
    ]
    (line,) = wording.plan_lines(loud, live)
    assert line.startswith("First rotate the Secrets key, the service account key and the aggregator CA, which ends")
    assert (losses.drained_by(quiet, live), losses.drained_by(loud, live)) == (set(), {"cp1", "w1"})
    assert losses.drained_by(plan(live, SERVICE_ACCOUNT_KEY, restarts_pods=False), live) == set()


@every_kind
def test_an_older_talos_is_refused_and_one_that_is_being_upgraded_is_waited_for(kind):
    live = cluster(kind, 0, talos=OLDER)
    refusal = problems(live, kind, talos=OLDER)
    assert f"{'.'.join(kind.field)}: Talos v1.13.9 cannot accept the old and the new" in refusal
    assert "Upgrade the control planes to Talos 1.14" in refusal
    waiting = plan(live, kind)
    assert ([each for each in waiting.problems if not each.warning], waiting.nodes["cp1"].upgrades) == ([], True)
    assert waiting.rotation.waits_because.startswith("cp1 has to get Talos 1.14 first")


def test_a_downgrade_in_the_middle_is_refused():
    live = replace(cluster(SECRETS_KEY, 2), rotating_keys=(SECRETS_KEY.name,))
    assert "talos.version: the Secrets key is being rotated" in problems(live, SECRETS_KEY, talos=OLDER)


@every_kind
def test_a_config_without_the_key_in_use_is_refused(kind):
    assert problems(cluster(kind, 3), keys=OLD | {kind: NEW[kind]}) == ""
    assert f"cp1 has another {kind.title} than this generation's" in problems(cluster(kind, 3))


def test_an_update_takes_away_no_key_that_secrets_may_be_under():
    live = cluster(SECRETS_KEY, 1)
    assert "cp1 would lose a key that Secrets may still be under" in problems(live)
    assert problems(live, keys=OLD | {SECRETS_KEY: stage(SECRETS_KEY, 2)}) == ""
    marked = replace(seen := live.machines["cp1"], config=seen.config.with_restore_mark("snapshot"))
    assert "Run the same `talostack restore` again" in problems(replace(live, machines=live.machines | {"cp1": marked}))


def test_encryption_by_a_kms_is_neither_rotated_nor_dropped():
    live = cluster(SECRETS_KEY, 1)
    live.machines["cp1"].config.documents[-1]["config"]["resources"][0]["providers"].insert(0, {"kms": {}})
    assert "rotate the key by hand" in problems(live, SECRETS_KEY)
    assert "off it by hand first" in problems(live)
