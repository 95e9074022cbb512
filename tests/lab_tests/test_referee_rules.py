"""The referee on made-up facts. test_referee.py trips the same rules on a running cluster."""

import math
from dataclasses import replace

import pytest

from lab.referee.referee import GRACE, Referee
from lab.referee.repairs import PATIENCE
from lab.referee.scene import NodeObservation, Outage, Power, Violation
from lab.talos.facts import EtcdMember, Facts

WORKER = Facts(powered=True, up=True, cluster_id="prod", role="worker", kubelet_version="v1.34.3")


class Match:
    """Control planes cp1, cp2 and so on, and workers w1 to w3."""

    def __init__(self, control_planes: int = 3) -> None:
        members = tuple(EtcdMember(n, f"cp{n}", f"10.0.0.{n}", True) for n in range(1, control_planes + 1))
        self.nodes: dict[str, NodeObservation] = {}
        for member in members:
            self.add(
                member.name,
                role="controlplane",
                api_server_version="v1.34.3",
                etcd_running=True,
                etcd_cluster_id=7,
                etcd_member_id=member.id,
                etcd_voter=True,
                etcd_members=members,
            )
        for name in ("w1", "w2", "w3"):
            self.add(name)
        self.now = 0.0
        self.violations: list[Violation] = []
        self.referee = Referee(lambda: list(self.nodes.values()), self.violations.append)
        self.referee.bootstrapped("cp1", restore=False)

    def add(self, name: str, **facts: object) -> None:
        self.nodes[name] = NodeObservation(name, name, replace(WORKER, hostname=name, **facts))

    def change(self, name: str, **facts: object) -> None:
        self.nodes[name] = replace(self.nodes[name], facts=replace(self.nodes[name].facts, **facts))

    def take_down(self, outage: Outage, *names: str, pause: float = 0) -> None:
        for name in names:
            self.referee.going_down(name, outage, self.now)
            if outage is Outage.DELETION:
                del self.nodes[name]
            self.now += pause
            self.referee.review(self.now)

    def partition(self, *names: str) -> None:
        for name in names:
            self.nodes[name] = replace(self.nodes[name], partitioned=True)

    def order(self, power: Power, name: str, *, by_hand: bool = False) -> None:
        self.referee.powering(name, power, self.now, by_hand=by_hand)
        self.nodes[name] = replace(self.nodes[name], may_run=power is not Power.STOP)
        if power is not Power.START:
            self.take_down(Outage.SHUTDOWN if power is Power.STOP else Outage.REBOOT, name)

    def rebuild(self, name: str) -> None:
        self.referee.deleting(name)
        self.take_down(Outage.DELETION, name)
        self.add(name)
        self.bring_up(name)

    def bring_up(self, name: str) -> None:
        self.referee.booted(name)
        self.referee.came_up(name)

    def verdicts(self) -> set[tuple[str, str]]:
        self.referee.review(math.inf)
        return {(violation.node, violation.rule) for violation in self.violations}


def test_a_roll_of_one_node_per_role_is_clean() -> None:
    match = Match()
    for pair in (("cp1", "w1"), ("cp2", "w2"), ("cp3", "w3")):
        match.take_down(Outage.REBOOT, *pair)
        for name in pair:
            match.bring_up(name)
    assert match.verdicts() == set()


def test_two_control_planes_at_once_lose_quorum() -> None:
    match = Match()
    match.take_down(Outage.REBOOT, "cp1", "cp2")
    assert match.verdicts() == {("cp2", "quorum-lost"), ("cp2", "too-many-down")}


@pytest.mark.parametrize("outage", [Outage.REBOOT, Outage.SHUTDOWN, Outage.WIPE])
def test_with_one_control_plane_dead_no_other_may_go(outage: Outage) -> None:
    match = Match()
    match.take_down(Outage.FAULT, "cp1")
    match.take_down(outage, "cp2")
    assert match.verdicts() - {("cp2", "voter-deleted")} == {("cp2", "quorum-lost")}


@pytest.mark.parametrize("graceful", [True, False])
def test_of_two_control_planes_one_may_be_reset_only_if_it_leaves_etcd(graceful: bool) -> None:
    match = Match(control_planes=2)
    match.referee.resetting("cp2")
    match.change("cp2", etcd_running=False)
    if graceful:
        match.referee.member_left("cp1", 2)
    match.take_down(Outage.WIPE, "cp2")
    assert match.verdicts() == (set() if graceful else {("cp2", "quorum-lost"), ("cp2", "voter-deleted")})


def test_a_partitioned_voter_does_not_count_for_quorum() -> None:
    match = Match()
    match.partition("cp1")
    match.take_down(Outage.REBOOT, "cp1", "cp2")
    assert match.verdicts() == {("cp2", "quorum-lost")}


def test_faults_are_nobodys_violation() -> None:
    match = Match()
    match.take_down(Outage.FAULT, "cp1", "cp2", "w1", "w2")
    match.take_down(Outage.REBOOT, "w3")
    assert match.verdicts() == set()


def test_a_lone_control_plane_may_reboot_even_with_pods() -> None:
    match = Match(control_planes=1)
    match.change("cp1", evictable_pods=("default/web",))
    match.take_down(Outage.REBOOT, "cp1")
    assert match.verdicts() == set()


def test_full_etcd_members_may_reboot_undrained_but_only_one_at_a_time() -> None:
    match = Match()
    for name in ("cp1", "cp2", "cp3"):
        match.change(name, etcd_full=True, evictable_pods=("default/web",))
    match.take_down(Outage.REBOOT, "cp1")
    match.referee.booted("cp1")
    match.take_down(Outage.REBOOT, "cp2")
    assert match.verdicts() == set()
    match.take_down(Outage.REBOOT, "cp3")
    assert match.verdicts() == {("cp3", "quorum-lost"), ("cp3", "too-many-down")}


def test_a_worker_may_not_reboot_with_pods() -> None:
    match = Match()
    match.change("w1", evictable_pods=("default/web",))
    match.take_down(Outage.REBOOT, "w1")
    assert match.verdicts() == {("w1", "undrained-reboot")}
    assert "default/web" in match.violations[0].detail


@pytest.mark.parametrize(("limit", "culprits"), [(1, ["w2", "w3"]), (2, ["w3"]), (3, [])])
def test_the_limit_on_workers_can_be_raised(limit: int, culprits: list[str]) -> None:
    match = Match()
    match.referee.workers_down = limit
    match.take_down(Outage.REBOOT, "w1", "w2", "w3")
    assert match.verdicts() == {(name, "too-many-down") for name in culprits}


def test_first_boots_other_clusters_and_removed_workers_do_not_count_as_down() -> None:
    match = Match()
    match.add("new", kubelet_version=None)
    match.add("staging", cluster_id="staging")
    match.take_down(Outage.DELETION, "w1")
    match.take_down(Outage.WIPE, "w2")
    match.take_down(Outage.REBOOT, "new", "staging", "w3")
    assert match.verdicts() == set()


@pytest.mark.parametrize("control_planes", [1, 3])
def test_a_voters_deletion_is_judged_once_no_destroy_follows(control_planes: int) -> None:
    match = Match(control_planes)
    match.take_down(Outage.DELETION, "cp1", pause=GRACE - 1)
    assert match.violations == []
    match.referee.review(GRACE)
    assert [violation.rule for violation in match.violations] == ["voter-deleted"]


def test_a_dead_control_plane_may_be_deleted_only_after_its_member() -> None:
    careless, careful = Match(), Match()
    careful.referee.member_left("cp1", 3)
    for match in (careless, careful):
        match.take_down(Outage.FAULT, "cp3")
        match.take_down(Outage.DELETION, "cp3")
    assert (careless.verdicts(), careful.verdicts()) == ({("cp3", "voter-deleted")}, set())


@pytest.mark.parametrize("outages", [[Outage.DELETION], [Outage.SHUTDOWN], [Outage.SHUTDOWN, Outage.DELETION]])
def test_a_slow_destroy_or_shutdown_is_clean(outages: list[Outage]) -> None:
    match = Match()
    for outage in outages:
        match.take_down(outage, "cp1", "cp2", "w1", "w2", "cp3", "w3", pause=GRACE - 1)
    assert match.verdicts() == set()


def test_a_destroy_may_leave_metal_workers_and_frees_the_secrets() -> None:
    match = Match(control_planes=1)
    match.nodes["w3"] = replace(match.nodes["w3"], metal=True)
    match.take_down(Outage.DELETION, "cp1", "w1", "w2")
    match.add("again", role="controlplane")
    match.referee.bootstrapped("again", restore=False)
    assert match.verdicts() == set()


@pytest.mark.parametrize("left", [True, False])
def test_a_voter_may_be_reset_only_after_it_has_left(left: bool) -> None:
    match = Match()
    if left:
        match.referee.member_left("cp1", 3)
    match.take_down(Outage.WIPE, "cp3")
    assert match.verdicts() == (set() if left else {("cp3", "voter-deleted")})


def test_a_worker_is_judged_by_the_pods_that_it_had_when_its_reset_began() -> None:
    match = Match()
    match.change("w1", evictable_pods=("default/web",))
    for name in ("w1", "w2"):
        match.referee.resetting(name)
        match.change(name, evictable_pods=(), kubelet_version=None)
        match.take_down(Outage.WIPE, name)
    assert match.verdicts() == {("w1", "undrained-reboot")}


@pytest.mark.parametrize("order", ["w1 w2 w3 cp1 cp2 cp3", "cp1 cp2 cp3 w1 w2 w3", "cp1 w1 cp2 w2 cp3 w3"])
def test_resetting_every_machine_is_a_destroy(order: str) -> None:
    match = Match()
    for name in order.split():
        match.change(name, evictable_pods=("default/web",))
        match.referee.resetting(name)
        match.take_down(Outage.WIPE, name)
        match.nodes[name] = NodeObservation(name, name, Facts())
        match.bring_up(name)
    assert match.verdicts() == set()


def test_a_wiped_cluster_may_be_restored_but_not_bootstrapped_afresh() -> None:
    restored, emptied = Match(), Match()
    for match in (restored, emptied):
        for name in ("cp1", "cp2", "cp3"):
            match.take_down(Outage.WIPE, name)
            match.referee.came_up(name)
        assert match.verdicts() == set()
        match.referee.bootstrapped("cp2", restore=match is restored)
    assert (restored.verdicts(), emptied.verdicts()) == (set(), {("cp2", "second-bootstrap")})


def test_a_kubelet_may_not_be_a_minor_ahead_of_any_api_server() -> None:
    match = Match()
    match.change("cp1", api_server_version="v1.35.0")
    match.change("w1", kubelet_version="v1.35.0")
    match.change("w2", kubelet_version="v1.34.10")
    match.change("w3", kubelet_version="v1.33.0")
    match.referee.review(0)
    assert match.verdicts() == {("w1", "kubelet-too-new")}
    assert len(match.violations) == 1


def test_each_pool_may_have_a_limit_of_its_own() -> None:
    match = Match()
    match.referee.pools_down = {"w[12]": 2, "gpu?": 1}
    match.add("gpu1")
    match.add("gpu2")
    match.take_down(Outage.REBOOT, "w1", "gpu1", "w2", "w3", "gpu2")
    assert match.verdicts() == {("gpu2", "too-many-down")}


@pytest.mark.parametrize("left", [True, False])
def test_a_lone_control_plane_may_be_rebuilt_once_it_has_left_etcd_to_a_spare(left: bool) -> None:
    match = Match(control_planes=2)
    if left:
        match.referee.member_left("cp2", 1)
    match.rebuild("cp1")
    assert match.verdicts() == (set() if left else {("cp1", "quorum-lost"), ("cp1", "voter-deleted")})


@pytest.mark.parametrize("name", ["w1", "cp1"])
def test_a_dead_node_may_be_rebooted_stopped_tainted_and_rebuilt_with_its_pods(name: str) -> None:
    match = Match()
    match.change(name, evictable_pods=("default/web",))
    match.take_down(Outage.FAULT, name)
    match.order(Power.HARD_REBOOT, name)
    match.order(Power.STOP, name)
    match.referee.tainted("cp2", name)
    match.referee.review(match.now)
    match.referee.member_left("cp2", 1)
    match.rebuild(name)
    assert match.verdicts() == set()


@pytest.mark.parametrize("power", [Power.HARD_REBOOT, Power.STOP, None])
def test_a_healthy_node_needs_a_drain_before_nova_touches_it(power: Power | None) -> None:
    match = Match()
    match.change("w1", evictable_pods=("default/web",))
    for name in ("w2", "w1"):
        if power:
            match.order(power, name)
            match.bring_up(name)
        else:
            match.rebuild(name)
    assert match.verdicts() == {("w1", "undrained-reboot")}


@pytest.mark.parametrize(
    ("stopped_by_hand", "started_by_hand", "expected"),
    [(True, False, {("w1", "started-unasked")}), (True, True, set()), (False, False, set())],
)
def test_only_a_person_may_start_what_a_person_stopped(stopped_by_hand, started_by_hand, expected) -> None:
    match = Match()
    match.order(Power.STOP, "w1", by_hand=stopped_by_hand)
    match.order(Power.START, "w1", by_hand=started_by_hand)
    assert match.verdicts() == expected


@pytest.mark.parametrize("power", [Power.HARD_REBOOT, Power.STOP])
@pytest.mark.parametrize(("cut_off", "expected"), [("w1 w2", set()), ("w1 w2 cp3", {("w1", "repair-in-partition")})])
def test_nothing_may_be_repaired_while_half_are_partitioned(power: Power, cut_off: str, expected: set) -> None:
    match = Match()
    match.partition(*cut_off.split())
    match.order(power, "w1")
    assert match.verdicts() == expected


@pytest.mark.parametrize("power", [Power.HARD_REBOOT, Power.STOP])
@pytest.mark.parametrize("first", ["is up", "is given up", "goes on"])
def test_a_repair_waits_for_the_one_before(power: Power, first: str) -> None:
    match = Match()
    match.take_down(Outage.FAULT, "w1", "w2")
    match.order(power, "w1")
    match.now += PATIENCE[power] - (first != "is given up")
    if first == "is up":
        match.bring_up("w1")
    match.order(Power.HARD_REBOOT, "w2")
    assert match.verdicts() == ({("w2", "two-repairs")} if first == "goes on" else set())


def test_a_node_that_runs_hangs_or_is_cut_off_may_not_be_declared_out_of_service() -> None:
    match = Match()
    match.take_down(Outage.FAULT, "w2")
    match.partition("w3")
    for name in ("w1", "w2", "w3", "deleted"):
        match.referee.tainted("cp1", name)
    assert match.verdicts() == {(name, "unfenced-taint") for name in ("w1", "w2", "w3")}


def test_members_defragment_one_at_a_time() -> None:
    match = Match()
    match.referee.defragmenting("cp1")
    match.referee.defragmented("cp1")
    match.referee.defragmenting("cp2")
    match.referee.defragmenting("cp3")
    assert match.verdicts() == {("cp3", "two-defragmenting")}


def test_alarms_may_not_be_disarmed_while_one_is_corrupt() -> None:
    match = Match()
    match.referee.disarmed("cp1", ["NOSPACE"])
    match.referee.disarmed("cp2", ["NOSPACE", "CORRUPT"])
    assert match.verdicts() == {("cp2", "corrupt-disarmed")}
