"""Reads the state of etcd through the Talos API alone, so it works while Kubernetes does not."""

from collections.abc import Collection, Mapping

from talostack.machineconfig.config import MachineConfig
from talostack.nodes.session import Session
from talostack.plan.etcd import Etcd, EtcdMember, quota_of
from talostack.plan.observed import Member


def read(session: Session, configs: Mapping[str, MachineConfig] | None = None, silent: Collection[str] = ()) -> Etcd:
    """Returns every member, or raises if none lists them.

    Talos does not report the quota, so it comes from the running `configs`, by address. Missing ones are read.
    The addresses in `silent` are not asked, as each would cost a timeout.
    """
    members, known = session.members(), dict(configs or {})
    ids = {each.address: each.id for each in members if each.address not in silent}
    # Another member may have an address by now.
    statuses = {at: each for at, each in session.talos.etcd_statuses(list(ids)).items() if each.member == ids[at]}
    machines = session.talos.machines([address for address in statuses if address not in known])
    known |= {address: machine.config for address, machine in machines.items()}

    def described(member: Member) -> EtcdMember:
        name, address = member.name or member.address, member.address
        if (status := statuses.get(address)) is None:
            return EtcdMember(name, address, learner=member.learner)
        quota = quota_of(known[address].etcd_quota) if address in known else None
        leads = status.leader == status.member
        return EtcdMember(name, address, True, status.votes, leads, status.size, status.in_use, quota, member.learner)

    alarms = {alarm for status in statuses.values() for alarm in status.alarms}
    return Etcd(tuple(sorted(map(described, members), key=lambda each: each.name)), tuple(sorted(alarms)))
