"""Reading etcd's members, sizes and alarms."""

from types import SimpleNamespace

import pytest

from talostack.clients.talos.queries import EtcdStatus
from talostack.machineconfig.config import ETCD_QUOTA, MachineConfig
from talostack.nodes import etcd
from talostack.plan.etcd import Etcd, EtcdMember, advice, quota_of
from talostack.plan.observed import Machine, Member

GIB = 2**30


def config(quota):
    return MachineConfig([{"machine": {}}]).with_values({ETCD_QUOTA: quota})


def session(statuses, quota=None):
    members = [Member(f"id{n}", f"cp{n}", f"at{n}") for n in (3, 1, 2)]
    talos = SimpleNamespace(
        etcd_statuses=lambda _: statuses,
        machines=lambda nodes: dict.fromkeys(nodes, Machine("v1.12.6", None, config(quota))),
    )
    return SimpleNamespace(members=lambda: members, talos=talos)


def test_each_member_has_its_sizes_and_its_own_quota():
    statuses = {f"at{n}": EtcdStatus(f"id{n}", "id2", False, (), 10 * n, n) for n in (1, 2)}
    found = etcd.read(session(statuses), {"at2": config("25")})
    assert found.members == (
        EtcdMember("cp1", "at1", True, True, False, 10, 1, 2 * GIB),
        EtcdMember("cp2", "at2", True, True, True, 20, 2, 25),
        EtcdMember("cp3", "at3"),
    )
    assert (found.leader.name, found.alarms) == ("cp2", ())
    assert [each.is_nearly_full for each in found.members] == [False, True, False]


def test_another_member_at_the_address_does_not_answer_for_it():
    found = etcd.read(session({"at1": EtcdStatus("stranger", "stranger", False, ("alarm:NOSPACE",), 1, 1)}))
    assert not any(each.answers for each in found.members)
    assert found.alarms == ()


def test_each_alarm_is_named_once():
    errors = ("memberID:1 alarm:NOSPACE ", "memberID:2  alarm: NOSPACE", "memberID:1 alarm:CORRUPT", "no leader")
    found = etcd.read(session({"at1": EtcdStatus("id1", "id1", False, errors, 1, 1)}))
    assert found.alarms == ("CORRUPT", "NOSPACE")
    assert "CORRUPT, which Talostack leaves alone" in advice(found)


def test_the_advice_gives_a_way_past_the_brake():
    assert advice(Etcd()) == ""
    assert "--force" not in advice(Etcd(alarms=("NOSPACE",)))
    assert "`talostack defrag --force`" in advice(Etcd(alarms=("NOSPACE",)), brake="")


@pytest.mark.parametrize(("setting", "quota"), [("0", 2 * GIB), ("5", 5), ("-1", None), ("4Gi", None), ("010", None)])
def test_the_quota_is_read_as_etcd_reads_it(setting, quota):
    assert quota_of(setting) == quota
