"""The cluster's lease, for what the command changes outside the cluster's own update."""

import contextlib
import os
from collections.abc import Callable, Iterator

from talostack.clients.kubernetes import Kubernetes
from talostack.errors import TalostackError
from talostack.nodes import tasks
from talostack.nodes.lease import Lease, Unavailable
from talostack.nodes.session import reach_kubernetes
from talostack.nodes.waiting import Say
from talostack.plan import lease as lease_policy
from talostack.plan import observed, serial
from talostack.plan.serial import Serial, StateIsOlder
from talostack.project import interrupts
from talostack.project.deployed import Deployed
from talostack.project.failures import BadInput, Locked
from talostack.spec import bundle


@contextlib.contextmanager
def held(
    deployed: Deployed | None, say: Say, *, restored: bool = False, may_be_old: bool = False
) -> Iterator[Callable[[], None]]:
    """Refuses a state that is older than the cluster. It gives a function that raises once the lease is lost.

    A cluster that does not answer is no obstacle. One that was just `restored` has the lease and the serial of its
    backup's day.
    """
    if not (deployed and deployed.is_whole and deployed.step("secrets")) or (
        deployed.adoption and deployed.adoption.locked
    ):
        yield lambda: None
        return
    saved, key = _serial(deployed), observed.SERIAL + deployed.identity.cluster_id

    def check(api: Kubernetes) -> None:
        seen = Serial.parse(api.cluster_annotations().get(key))
        if not (restored or may_be_old):
            serial.require_current(saved, seen)
        elif restored and saved.number > seen.number:
            api.annotate_cluster(key, saved.annotation)

    lease = Lease(deployed.identity.cluster_id, lambda: _connect(deployed), say, pid=os.getpid(), check=check)
    try:
        try:
            lease.take(by_force=restored)
        except Unavailable as failure:
            say(f"warning: the cluster's lease cannot be taken ({failure}), so make sure that no other run changes it.")
        else:
            lease.keep()
        yield lambda: _require(lease)
    except (lease_policy.Held, StateIsOlder) as error:
        raise as_failure(str(error)) or error from None
    finally:
        with interrupts.deferred():
            lease.release()


def require_free(deployed: Deployed, say: Say) -> None:
    """For work that gives way to an update that starts later."""
    with held(deployed, say):
        pass


def as_failure(words: str) -> TalostackError | None:
    """The provider's refusals reach the command as text."""
    for headline, kind in ((lease_policy.HELD, Locked), (serial.OLDER, BadInput)):
        if headline in words:
            return kind(words[words.index(headline) :].partition("\n")[0])
    return None


def _require(lease: Lease) -> None:
    try:
        lease.require()
    except lease_policy.Held as error:
        raise Locked(str(error)) from None


def _serial(deployed: Deployed) -> Serial:
    stashes = (each for each in deployed.children if each.type == "pulumi:index:Stash")
    stash = next((each for each in stashes if each.name == f"{deployed.cluster_name}-serial"), None)
    return tasks.decode(Serial, stash.outputs["input"]) if stash else Serial()


def _connect(deployed: Deployed) -> Kubernetes:
    access, authorities = deployed.access()
    try:
        return reach_kubernetes(access, authorities, bundle.authority(deployed.secrets_bundle, bundle.KUBERNETES))
    except StateIsOlder:
        # No serial can be read, and nothing could bring this state up to date: it must still be able to destroy.
        raise TalostackError("it answers with CAs that this state does not have") from None
