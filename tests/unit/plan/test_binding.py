from dataclasses import replace

import pytest

from support.model_cluster import KUBERNETES, SHAPE, dead, host, look, wanted
from talostack.plan import binding, wording
from talostack.plan.binding import Shown
from talostack.plan.planner import DesiredCluster, decide

NEWER = "v1.12.6"


def hosts(**changed):
    return {"cp0": host(), "w0": host(), "w1": host()} | changed


def goal(kubernetes=KUBERNETES, **changed):
    nodes = {name: wanted(name) for name in hosts()} | changed
    return DesiredCluster([node for node in nodes.values() if node], kubernetes)


def shown(aim, state=None, held=None, knows_inputs=True):
    live = look(state or hosts())
    return binding.shown(aim, decide(aim, live, held), live, knows_inputs=knows_inputs)


def beyond(before, aim, state=None):
    live = look(state or hosts())
    return binding.beyond(before, aim, decide(aim, live), live)


EDITS = {
    "w0: install Talos v1.12.6": goal(w0=wanted("w0", NEWER)),
    "w0: drain and reboot": goal(w0=wanted("w0", udev="2")),
    "w0: change its flavor to large": goal(w0=wanted("w0", machine_spec=replace(SHAPE, flavor="large"))),
    "w0: rebuild": goal(w0=wanted("w0", machine_spec=replace(SHAPE, generation="1"))),
    "w0: remove": goal(w0=None),
    "w2: join": goal(w2=wanted("w2")),
    "w0: take another config": goal(w0=wanted("w0", sysctl="2")),
    "move to Kubernetes 1.34.3": goal("1.34.3"),
}


@pytest.mark.parametrize("action", EDITS)
def test_an_update_does_what_was_shown_or_less_and_nothing_else(action):
    assert beyond(shown(EDITS[action]), EDITS[action]) == []
    assert beyond(shown(EDITS[action]), goal()) == []
    assert action in beyond(shown(goal()), EDITS[action])


def test_a_reboot_that_was_shown_covers_no_upgrade_and_one_config_no_other():
    both = goal(w0=wanted("w0", NEWER, udev="2"))
    assert beyond(shown(EDITS["w0: drain and reboot"]), both) == ["w0: install Talos v1.12.6"]
    assert beyond(shown(EDITS["w0: take another config"]), goal(w0=wanted("w0", sysctl="3")))


def test_a_window_that_opens_after_the_preview_starts_nothing():
    upgrade = EDITS["w0: install Talos v1.12.6"]
    assert "w0: drain and reboot" in beyond(shown(upgrade, held="no rollout window is open"), upgrade)


def test_an_unknown_input_may_change_a_config_but_reboots_nothing():
    before = shown(goal(), knows_inputs=False)
    assert beyond(before, EDITS["w0: take another config"]) == []
    assert beyond(before, EDITS["w0: drain and reboot"]) == ["w0: drain and reboot"]


@pytest.mark.parametrize("action", EDITS)
def test_a_plan_made_without_sight_covers_only_new_nodes(action):
    assert bool(beyond(Shown(), EDITS[action])) == (action != "w2: join")


def test_a_node_that_lost_its_record_is_rebooted_only_if_the_plan_says_so():
    state = hosts(w0=host(recorded=False))
    plain = decide(goal(), look(state)).nodes["w0"]
    assert (wording.of_node(plain), plain.reboots, plain.upgrades) == ("join the cluster", False, False)
    upgrade = EDITS["w0: install Talos v1.12.6"]
    behind = decide(upgrade, look(state)).nodes["w0"]
    assert wording.of_node(behind) == "join the cluster, upgrade Talos v1.11.6 -> v1.12.6 (drain and reboot)"
    assert (behind.reboots, behind.upgrades) == (True, True)
    assert "w0: drain and reboot" in beyond(shown(goal(), state), upgrade, state)


def test_a_step_may_upgrade_only_where_the_plan_names_a_version():
    assert not decide(EDITS["w0: change its flavor to large"], look(hosts())).nodes["w0"].upgrades
    away = decide(EDITS["w0: install Talos v1.12.6"], look(hosts(w0=dead(cordoned=True)))).nodes["w0"]
    assert away.upgrades
    assert f"bring it to Talos {NEWER}" in wording.of_node(away)
