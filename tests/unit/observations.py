"""Builds what the monitor sees."""

import time
from types import SimpleNamespace

from talostack.operations import tasks
from talostack.operations.monitor import Look
from talostack.plan.etcd import Etcd, EtcdMember
from talostack.plan.observation import Observation, ObservedNode
from talostack.plan.observed import KubeNode

NOW = 1_000_000
DEAD = {"down_for": 400, "answers": False}


def node(name, **changes):
    kube = KubeNode(name, ready="down_for" not in changes, not_ready_because="PLEG is not healthy")
    return ObservedNode(name, **{"kube": kube, "answers": True, "pool": "general"} | changes)


def member(name, **changes):
    healthy = {"answers": True, "votes": True, "is_leader": name == "a", "size": 100, "in_use": 60, "quota": 1000}
    return EtcdMember(name, name, **healthy | changes)


def observation(*nodes, members=None, alarms=(), **changes):
    """Three healthy control planes, a to c, and these nodes, which may take their place."""
    every = {each.name: each for each in (*(node(name, control_plane=True) for name in "abc"), *nodes)}
    return Observation(NOW, every, etcd=Etcd(tuple(members or map(member, "abc")), alarms), **changes)


def look(seen, *, age=0, locked=False):
    watched = SimpleNamespace(deployed=SimpleNamespace(is_adoption_locked=locked), project=None)
    return Look(watched, None, seen, tasks.findings.of(seen), time.monotonic() - age, 0, time.time() - age)
