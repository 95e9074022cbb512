"""`talostack repair NODE`."""

from dataclasses import dataclass, field

import pytest

from talostack.errors import BadInput, NotConfirmed, TalostackError
from talostack.plan.stored import BRAKE
from talostack.project.reporter import Reporter
from talostack.repair.commands import by_hand
from unit.repair.world import AFTER, REBUILDS, START, W1, W2

HOUR = 3600


@dataclass
class Person(Reporter):
    agrees: bool = True
    lines: list = field(default_factory=list)
    asked: str = ""

    def write(self, message):
        self.lines.append(message)

    def confirm(self, deletions):
        self.asked = "\n".join(deletions)
        if not self.agrees:
            raise NotConfirmed


def repair(world, name=W1, *, agrees=True, dry_run=False):
    by_hand.repair(world.project, person := Person(agrees), name, world.update, dry_run=dry_run)
    return person


def test_it_does_not_wait_for_the_delay_and_needs_no_declaration(cluster):
    world = cluster({"repair": None})
    world.servers[W1].fault = "hang"
    person = repair(world)
    assert world.verbs == [(W1, "reboot")] and world.orders[0][0] < START + 60
    assert "rebuild" not in person.asked and person.lines[-1] == f"{W1}: it is Ready again"


def test_it_asks_for_the_rebuild_before_the_reboot(cluster):
    world = cluster(REBUILDS)
    world.servers[W1].fault = "hang-for-good"
    assert "rebuild it, which loses all on its disks" in repair(world).asked
    assert [verb for _, verb in world.verbs] == ["reboot", "stop", "taint", "update", "rebuild"] and world.is_ready(W1)


def test_a_dry_run_and_a_refusal_change_nothing(cluster):
    world = cluster(REBUILDS)
    world.servers[W1].fault = "hang"
    assert f"{W1}: hard-reboot its server, as it has not been Ready" in repair(world, dry_run=True).lines[0]
    with pytest.raises(NotConfirmed):
        repair(world, agrees=False)
    assert (world.orders, world.events, world.annotations) == ([], [], {})


def test_a_ready_node_is_left_as_it_is(cluster):
    assert repair(world := cluster()).lines == [f"{W1} is Ready, so there is nothing to repair."]
    assert world.orders == []


def test_a_misspelt_node_gets_a_suggestion(cluster):
    with pytest.raises(BadInput, match="Did you mean 'prod-general-1'"):
        repair(cluster(), "prod-genral-1")


@pytest.mark.parametrize(
    ("prepare", "words"),
    [
        (lambda world: world.annotations.update({BRAKE: ""}), "the brake is on"),
        (lambda world: world.edit({"rollout": {"paused": True}}), "rollout.paused"),
        (lambda world: world.edit({"nodeOverrides": {W1: {"hold": True}}}), "has hold"),
        (lambda world: world.order(W1, "stop") or world.wait(100), "openstack server start"),
        (lambda world: setattr(world, "cut_off", True), "talostack doctor"),
        (lambda world: setattr(world, "nova_is_down", True), "the cloud cannot be asked"),
        (lambda world: setattr(world, "lease", "colleague"), "lease"),
        (lambda world: setattr(world.deployed, "is_adoption_locked", True), "adoption.locked"),
    ],
)
def test_what_stops_watch_for_safety_stops_it_too(cluster, prepare, words):
    world = cluster(REBUILDS)
    world.servers[W1].fault = "hang"
    prepare(world)
    with pytest.raises(TalostackError, match=words):
        repair(world)
    assert world.orders == []


def test_it_waits_its_turn(cluster):
    world = cluster(workers=8)
    world.servers[W1].fault = world.servers[W2].fault = "hang-for-good"
    world.watch(1.5 * AFTER)
    with pytest.raises(TalostackError, match=f"the repair of {W1} is under way"):
        repair(world, W2)


def test_it_goes_ahead_with_a_warning_when_too_many_are_dead(cluster):
    world = cluster()
    world.servers[W1].fault = world.servers[W2].fault = "hang"
    repair(world)
    assert world.verbs == [(W1, "reboot")] and "watch would repair nothing" in world.lines[0]


def test_it_tries_once_more_after_a_failure_and_fails_if_that_does_not_help(cluster):
    world = cluster()
    world.servers[W1].fault = "hang-for-good"
    world.watch(2 * HOUR)
    with pytest.raises(TalostackError, match="still dead after one try"):
        repair(world)
    assert world.verbs == [(W1, "reboot")] * 4


def test_only_a_person_who_was_told_the_risk_rebuilds_a_server_that_may_still_write(cluster):
    world = cluster(REBUILDS, {"workers": {"general": {"dataVolumes": {"data": {"sizeGb": 1}}}}})
    world.servers[W1].fault = "host-down"
    with pytest.raises(TalostackError, match="Make sure that it is off"):
        repair(world)
    assert "risk its volumes" in repair(world).asked
    assert world.verbs == [(W1, "reboot"), ("", "update"), (W1, "rebuild")]


def test_clearing_gives_watch_its_tries_back(cluster):
    world = cluster()
    world.servers[W1].fault = "hang-for-good"
    world.watch(2 * HOUR)
    by_hand.clear(world.project, Person(), W1, dry_run=True)
    assert world.records[W1].failed
    by_hand.clear(world.project, Person(), W1, dry_run=False)
    assert world.findings() == []
    world.watch(2 * HOUR)
    assert world.verbs == [(W1, "reboot")] * 6


def test_clearing_calls_off_a_rebuild_and_leaves_the_server_off(cluster):
    world = cluster(REBUILDS)
    world.servers[W1].fault, world.updates_fail = "hang-for-good", True
    world.watch(3 * AFTER)
    assert world.is_tainted(W1)
    by_hand.clear(world.project, Person(), W1, dry_run=False)
    world.updates_fail = False
    world.watch(HOUR)
    assert not world.is_tainted(W1) and world.servers[W1].status == "SHUTOFF"
