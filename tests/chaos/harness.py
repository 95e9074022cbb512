"""The lab, the stack, and the runner's disk that the rounds share."""

import contextlib
import shutil
from collections import Counter

from chaos.checkouts import Program, home_in
from chaos.desired import CLUSTER, LONG_TIMEOUTS, rack_address
from chaos.inventory import CloudInventory
from chaos.team import Team
from support import leaks
from support.rack import rack
from support.stack import Stack
from support.workloads import guarded_deployment


class Harness:
    def __init__(self, lab, folder, desired):
        self.lab, self.desired = lab, desired
        self.repairs, self.consents = Counter(), []
        self.dead = set()
        """The nodes that will never come back."""
        self.racked = set()
        self.samples = {}
        """What was to be seen for a moment, such as arguments and temporary files, by its place."""
        self.disk = lab.small_disk()
        for name in ("backend", "tmp"):
            (self.disk / name).mkdir()
        variables = {
            "PULUMI_BACKEND_URL": f"file://{self.disk}/backend",
            "PULUMI_HOME": home_in(lab, self.disk / "home"),
            "TMPDIR": f"{self.disk}/tmp",
        }
        self.stack = Stack(lab, folder, {CLUSTER: desired.spec(self.repairs)}, env=variables)
        self.state_file = self.disk / f"backend/.pulumi/stacks/{CLUSTER}/{self.stack.name}.json"
        self.cloud = None if desired.metal else lab.openstack()
        self.inventory = None if desired.metal else CloudInventory(lab)
        original = Program(self.stack, self.disk / "backend")
        self.team = Team(original, self.inventory, folder.with_name(f"{folder.name}-copies"), desired, self.repairs)

    @property
    def has_credentials(self):
        return (self.stack.folder / "kubeconfig").exists()

    def begin_round(self, desired):
        self.consents = self.desired.consents_for(desired)
        self.desired, self.samples, self.stack.transcript = desired, {}, []
        # Pulumi keeps every state that it ever had, which would fill the disk.
        shutil.rmtree(self.disk / "backend/.pulumi/history", ignore_errors=True)
        for old in self.backups()[:-1]:
            old.unlink()

    def backups(self):
        """Pulumi's copies of the state, of which it takes one as each update ends."""
        return sorted(self.disk.glob("backend/.pulumi/backups/**/*.json"))

    def converge(self, *flags):
        """Runs one `up` with no fault, and returns the outputs."""
        self.declare(LONG_TIMEOUTS)
        self.stack.up(*flags)
        is_new, outputs = not self.has_credentials, self.stack.save_credentials()
        if is_new:
            self.stack.apply(*guarded_deployment("web", 2))
        return outputs

    def withdraw_consents(self):
        """Removes the consents from the declaration, as the manual advises once they have been used."""
        self.consents = []
        self.declare(LONG_TIMEOUTS)

    def declare(self, timeouts):
        self.stack.clusters[CLUSTER] = self.desired.spec(self.repairs, self.consents) | {"timeouts": timeouts}
        if self.desired.metal:
            self.rack(set(self.desired.nodes) - self.racked)

    def rack(self, nodes):
        rack(self.lab, {node: {"address": rack_address(node)} for node in nodes})
        self.racked |= nodes

    def sample_temporary_files(self):
        with contextlib.suppress(OSError):
            self.samples |= leaks.files_under(self.disk / "tmp")
