"""Whether a backup may be restored, and what that does to each control plane."""

import itertools

import pytest

from talostack.backup.rules import restore
from talostack.backup.rules.restore import Etcd, Observation
from talostack.errors import TalostackError
from talostack.plan.observed import KubeNode
from talostack.plan.stored import MachineSpec, Record

QUORUM, DATA, EMPTY, UNKNOWN, UNREACHABLE, GONE = Etcd
WITHOUT_QUORUM = [each for each in Etcd if each is not QUORUM]


def seen(*holds, source="openstack", **more):
    return [Observation(f"cp{index}", source, each, **more) for index, each in enumerate(holds)]


@pytest.mark.parametrize(
    ("holds", "wipe", "replace", "needs_engine"),
    [
        ((GONE, GONE, GONE), (), (), True),
        ((DATA, UNREACHABLE, UNREACHABLE), ("cp0",), ("cp1", "cp2"), True),
        ((GONE, GONE, UNREACHABLE), (), ("cp2",), True),
        ((DATA, EMPTY, EMPTY), ("cp0", "cp1", "cp2"), (), False),
    ],
)
def test_a_reachable_node_is_wiped_and_an_unreachable_one_is_replaced(holds, wipe, replace, needs_engine):
    assert restore.work(seen(*holds)) == restore.Work(wipe, replace, needs_engine, ())


def test_on_a_tailnet_the_engine_brings_the_key_before_a_wipe_and_a_blank_node_keeps_its_login():
    work = restore.work(seen(DATA, EMPTY, EMPTY), on_tailnet=True)
    assert (work.wipe, work.reboot, work.needs_engine) == (("cp0",), ("cp1", "cp2"), True)
    assert restore.work(seen(EMPTY), on_tailnet=True) == restore.Work((), (), False, (), reboot=("cp0",))


def test_on_a_tailnet_the_plan_tells_which_machine_to_remove_when():
    key, first, later = restore.work(seen(DATA, UNREACHABLE, GONE), on_tailnet=True).warnings
    assert "authKey must be valid, or cp0, cp1, cp2 cannot" in key
    assert "Remove cp1, cp2 from the tailnet first" in first
    assert "login of cp0. Once" in later


@pytest.mark.parametrize("source", ["openstack", "metal", "pods"])
def test_no_old_member_outlives_a_restore(source):
    allowed = 0
    for holds in itertools.product(WITHOUT_QUORUM, repeat=3):
        observations = seen(*holds, source=source)
        try:
            work = restore.work(observations)
        except TalostackError:
            assert UNREACHABLE in holds
            continue
        allowed += 1
        assert {each.name for each in observations if each.etcd not in (EMPTY, GONE)} <= {*work.wipe, *work.replace}
        assert not (work.wipe and source == "pods")
        assert not (work.replace and source == "metal")
    assert allowed >= 4**3


@pytest.mark.parametrize(
    "holds", [(UNREACHABLE,), (UNREACHABLE, UNREACHABLE, UNREACHABLE), (GONE, UNREACHABLE, UNREACHABLE)]
)
def test_an_unreachable_majority_may_be_a_healthy_cluster(holds):
    with pytest.raises(TalostackError, match="only out of reach"):
        restore.work(seen(*holds))
    assert restore.work(seen(*holds), stopped=["cp0", "cp1"]).replace


def test_a_control_plane_that_is_no_longer_declared_must_not_keep_its_data():
    def with_former(holds):
        return restore.work([*seen(DATA), Observation("old", "metal", holds, declared=False)])

    with pytest.raises(TalostackError, match="still on old"):
        with_former(DATA)
    assert with_former(UNREACHABLE).warnings == ("old is no longer declared. Wipe it before it is connected again.",)


@pytest.mark.parametrize(
    ("holds", "waits"),
    [
        ((DATA, DATA, GONE), True),
        ((DATA, UNREACHABLE, GONE), True),
        ((DATA, GONE, GONE), False),
        ((QUORUM, QUORUM, UNREACHABLE), False),
        ((EMPTY, EMPTY, EMPTY), False),
    ],
)
def test_etcd_is_given_time_only_if_it_could_come_back(holds, waits):
    assert bool(restore.why_wait(seen(*holds))) == waits


def test_a_snapshot_that_an_earlier_run_sent_is_given_time_to_start():
    assert restore.why_wait(seen(DATA, EMPTY, EMPTY, mark="snapshot-1"))


def test_a_cluster_is_known_by_its_id_and_secret_and_not_by_its_cas():
    def bundle(identifier="id", secret="secret", ca="first"):
        return f"cluster: {{id: {identifier}, secret: {secret}}}\ncerts: {{os: {{crt: {ca}}}}}"

    assert restore.same_cluster(bundle(), bundle(ca="second"))
    assert not restore.same_cluster(bundle(), bundle(identifier="other"))
    assert not restore.same_cluster(bundle(), bundle(secret="other"))


def test_a_backup_may_be_older_than_the_states_cas_but_not_newer():
    assert restore.rotation_warning({}, {"os": 1, "k8s": 1}) is None
    assert "rotation of the Kubernetes CA," in restore.rotation_warning({"os": 2}, {"os": 2, "k8s": 3})
    with pytest.raises(TalostackError, match="newer Talos CA"):
        restore.rotation_warning({"os": 2}, {"k8s": 2})


def test_no_api_server_is_older_than_the_data():
    survivor, new = seen(DATA, kubernetes="1.33.4"), seen(GONE)
    assert restore.version_warning("1.33.9", survivor + new, "1.34.3") is None
    assert "skips a minor" in restore.version_warning("1.32.0", new, "1.34.3")
    for observations, declared in ((survivor, "1.34.3"), (new, "1.33.4")):
        with pytest.raises(TalostackError, match=r"would run 1\.33\.4"):
            restore.version_warning("1.34.0", observations, declared)


def test_no_etcd_is_older_than_the_snapshot():
    restore.require_etcd_as_new(["v1.12.6"], seen(DATA, talos="v1.11.6"), "v1.10.9")
    restore.require_etcd_as_new(["v1.11.6", "v1.10.9"], seen(GONE), "v1.10.9")
    with pytest.raises(TalostackError, match=r"would run v1\.10\.9"):
        restore.require_etcd_as_new(["v1.11.6"], seen(DATA, talos="v1.12.6") + seen(GONE), "v1.10.9")


@pytest.mark.parametrize(
    ("source", "declared", "today", "stale"),
    [
        ("openstack", True, "then", False),
        ("openstack", True, "another", True),
        ("openstack", True, None, False),
        ("openstack", False, None, True),
        ("openstack", False, "then", False),
        ("metal", True, "0", False),
        ("metal", True, "1", True),
    ],
)
def test_a_node_is_deleted_only_if_its_machine_is_gone(source, declared, today, stale):
    node = KubeNode("w0", record=Record("then", "address", MachineSpec(generation="0", source=source)))
    assert restore.is_stale(node, ["w0"] * declared, {"w0": today} if today else {}) == stale
