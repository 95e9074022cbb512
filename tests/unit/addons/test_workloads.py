"""When a release works."""

import pytest

from talostack.addons.rules import UNINITIALIZED, why_not_working


def workload(name, spec, status):
    return {"metadata": {"name": name, "generation": 2}, "spec": spec, "status": {"observedGeneration": 2} | status}


def agent(nodes=2, ready=1, updated=2, strategy="RollingUpdate", **status):
    spec = {"updateStrategy": {"type": strategy}, "template": {"spec": {"tolerations": [{"operator": "Exists"}]}}}
    counts = {"desiredNumberScheduled": nodes, "currentNumberScheduled": nodes, "numberReady": ready}
    return workload("agent", spec, counts | {"updatedNumberScheduled": updated} | status)


def relay(replicas=1, **status):
    return workload("relay", {"replicas": replicas}, {"replicas": replicas, "updatedReplicas": replicas} | status)


@pytest.mark.parametrize(
    ("workloads", "reason"),
    [
        ([agent(), relay(readyReplicas=1)], None),
        ([agent(), relay(replicas=0)], None),
        ([agent(updated=0, strategy="OnDelete")], None),
        ([agent(ready=0)], "agent has no ready pod"),
        ([agent(updated=1)], "agent has no ready pod"),
        ([agent(observedGeneration=1)], "agent has no ready pod"),
        ([agent(), relay()], "relay has no ready pod"),
        ([agent(nodes=0, ready=0, updated=0)], "agent has no pod on any node"),
    ],
)
def test_each_workload_needs_a_ready_pod_of_its_present_version(workloads, reason):
    assert why_not_working(workloads, [[], [UNINITIALIZED]]) == reason


def test_pods_that_wait_for_the_cloud_controller_do_not_keep_it_from_coming():
    assert why_not_working([agent(), relay()], [[UNINITIALIZED]]) is None
    assert why_not_working([agent(ready=0), relay()], [[UNINITIALIZED]]) == "agent has no ready pod"
