"""Defragments one member of etcd. It answers no client meanwhile, and goes on if the caller is killed."""

from dataclasses import dataclass

from talostack.clients.talos import snapshots
from talostack.clients.talos.talosctl import TalosError
from talostack.errors import TalostackError
from talostack.nodes import events
from talostack.nodes.session import Session
from talostack.nodes.waiting import NotYet
from talostack.plan.room import size_text


@dataclass(frozen=True)
class Defragmented:
    name: str
    before: int
    after: int

    def __str__(self) -> str:
        return f"Defragmented etcd on {self.name} from {size_text(self.before)} to {size_text(self.after)}"

    def record(self, session: Session, why: str) -> None:
        events.record(session, "EtcdDefragmented", f"{self}, as {why}.", node=self.name)


def member(session: Session, name: str, address: str) -> Defragmented:
    """Returns once the member votes again."""
    talos = session.talos
    before = session.retry(f"etcd on {name}", lambda: talos.etcd_status(address))
    if reason := talos.room(address).why_no_copy(name, before.in_use):
        raise TalostackError(f"etcd is not defragmented: {reason}")
    session.log(f"defragmenting etcd on {name}")
    try:
        with snapshots.IN_PROGRESS:
            talos.defragment_etcd(address, session.deadlines.node)
    except TalosError as error:
        fix = "`talosctl logs etcd` tells why"
        raise TalostackError(f"The defragmentation of etcd on {name} failed: {error}. {fix}.") from None
    wait_for_vote(session, name, address)
    done = Defragmented(name, before.size, session.retry(f"etcd on {name}", lambda: talos.etcd_status(address)).size)
    session.log(str(done))
    return done


def wait_for_vote(session: Session, name: str, address: str) -> None:
    def attempt() -> None:
        if not (session.talos.is_healthy(address, "etcd") and session.talos.healthy_voters([address])):
            raise NotYet("it does not vote", "`talosctl logs etcd` tells why.")

    session.until(f"etcd on {name}", attempt)
