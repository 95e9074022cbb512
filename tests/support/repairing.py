"""What a test of repairs reads in the cluster and in the lab's journal."""

import json
from datetime import datetime


class Onlooker:
    """A `Folder` whose cluster exists, with a kubeconfig outside it."""

    def __init__(self, folder, elsewhere):
        self.folder, self.lab, self._kubeconfig = folder, folder.lab, elsewhere / "kubeconfig"
        folder.run("kubeconfig", self._kubeconfig)
        self.command = f"kubectl --kubeconfig {self._kubeconfig}"
        self.forget()

    def forget(self):
        """From now on, `orders` lists only what follows."""
        self._known = len(self.lab.journal())

    def orders(self):
        """What Talostack has had Nova do to the servers' power."""
        self.lab.catch_up()
        entries = (each for each in self.lab.journal()[self._known :] if each["event"] == "power")
        return [(each["node"], each["action"]) for each in entries if not each["by_hand"]]

    def kubectl(self, *arguments):
        return self.folder.tool("kubectl", "--kubeconfig", self._kubeconfig, *arguments)

    def node(self, name):
        return json.loads(self.kubectl("get", "node", name, "-o", "json"))

    def readiness(self, name):
        """Whether the node is Ready, and when Kubernetes saw that change."""
        [ready] = (each for each in self.node(name)["status"]["conditions"] if each["type"] == "Ready")
        return ready["status"] == "True", datetime.fromisoformat(ready["lastTransitionTime"]).timestamp()

    def events(self, name):
        """The message of Talostack's last Event of each reason."""
        selector = f"source=talostack,involvedObject.name={name}"
        listed = self.kubectl("get", "events", "--field-selector", selector, "--sort-by=.lastTimestamp", "-o", "json")
        return {each["reason"]: each["message"] for each in json.loads(listed)["items"]}

    def server(self, name):
        [found] = (each for each in self.lab.openstack().compute.servers() if each.name == name)
        return found
