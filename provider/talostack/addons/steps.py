"""The step that waits until a Helm release has working pods."""

from talostack.addons.client.objects import Objects
from talostack.addons.rules import why_not_working
from talostack.addons.stored import WaitTask
from talostack.nodes.waiting import Log, NotYet, until


def wait(task: WaitTask, log: Log) -> None:
    if not task.seconds:
        return
    objects = Objects(task.kubeconfig)

    def working() -> None:
        taints = [[taint["key"] for taint in node.taints] for node in objects.nodes().values()]
        if reason := why_not_working(objects.workloads(task.namespace, task.release), taints):
            fix = f"`kubectl -n {task.namespace} describe pods` tells why. To go on without them, set wait to false."
            raise NotYet(reason, fix)

    until(log, f"the pods of {task.release}", task.seconds, working)
