"""Holds the cluster's lease while the command changes something outside the cluster's own update."""

import contextlib
import os
from collections.abc import Callable, Iterator

from talostack import codec
from talostack.clients.kubernetes import Kubernetes
from talostack.errors import TalostackError
from talostack.nodes.lease import Lease, Unavailable
from talostack.nodes.session import reach_kubernetes
from talostack.plan import serial
from talostack.plan.serial import Serial, StateIsOlder
from talostack.plan.stored import SERIAL
from talostack.project.deployed import Deployed
from talostack.project.folder import Project
from talostack.spec import bundle
from talostack.spec.children import Child, Verb


@contextlib.contextmanager
def held(
    project: Project, deployed: Deployed | None, *, restored: bool = False, may_be_old: bool = False
) -> Iterator[Callable[[], None]]:
    """Holds the lease, and yields a function that raises once it is lost. Refuses a state older than the cluster.

    An unreachable cluster gives only a warning. A cluster that was just `restored` has its backup's lease and serial,
    which are overwritten.
    """
    if not (deployed and deployed.is_complete and deployed.step(Verb.SECRETS)) or deployed.is_adoption_locked:
        yield lambda: None
        return
    saved, key = _serial(deployed), SERIAL + deployed.identity.cluster_id

    def check(api: Kubernetes) -> None:
        seen = Serial.parse(api.cluster_annotations().get(key))
        if not (restored or may_be_old):
            serial.require_current(saved, seen)
        elif restored and saved.number > seen.number:
            api.annotate_cluster(key, saved.annotation)

    lease = Lease(deployed.identity.cluster_id, lambda: _connect(deployed), project.log, pid=os.getpid(), check=check)
    try:
        try:
            lease.take(by_force=restored)
        except Unavailable as failure:
            advice = "make sure that no other run changes it"
            project.log(f"warning: the cluster's lease cannot be taken ({failure}), so {advice}.")
        else:
            lease.keep()
        yield lease.require
    finally:
        with project.engine.interrupts.deferred():
            lease.release()


def _serial(deployed: Deployed) -> Serial:
    stashes = (each for each in deployed.children if each.type == "pulumi:index:Stash")
    stash = next((each for each in stashes if each.name == Child.SERIAL.of(deployed.cluster_name)), None)
    return codec.decode(Serial, stash.outputs["input"]) if stash else Serial()


def _connect(deployed: Deployed) -> Kubernetes:
    access, talos_cas = deployed.access()
    try:
        return reach_kubernetes(access, talos_cas, bundle.ca(deployed.secrets_bundle, bundle.KUBERNETES))
    except StateIsOlder:
        # No serial can be read, and nothing could bring this state up to date. A destroy must still be possible.
        raise TalostackError("it answers with CAs that this state does not have") from None
