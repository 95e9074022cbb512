"""A cluster on Nova's servers, built without Talostack."""

import json
from collections.abc import Sequence
from pathlib import Path

from support.hand_built import HandBuilt, eventually
from support.tenant import TALOS, Tenant


class OnServers(HandBuilt):
    """Its API is behind a shared address."""

    def __init__(self, tenant: Tenant, folder: Path) -> None:
        self.tenant = tenant
        tenant.allow(remote_ip_prefix="198.51.100.0/24")
        tenant.allow(remote_group_id=tenant.group.id)
        tenant.add_port("vip")
        self.pairs = [{"ip_address": tenant.private("vip")}]
        super().__init__(tenant.lab, folder, tenant.private("vip"), talos=TALOS, kubernetes="1.34.3")

    def boot(self, name: str, role: str) -> None:
        tenant = self.tenant
        tenant.add_port(name, allowed_address_pairs=self.pairs)
        patches = [{"machine": {"certSANs": [tenant.floating(name)]}}]
        if role == "controlplane":
            link = {"interface": "eth0", "dhcp": True, "vip": {"ip": tenant.private("vip")}}
            patches.append({"machine": {"network": {"interfaces": [link]}}})
            patches.append({"cluster": {"apiServer": {"certSANs": [tenant.floating("vip")]}}})
        tenant.boot(name, (self.folder / self.config(role, *patches)).read_bytes())

    def start(self, control_planes: Sequence[str], workers: Sequence[str]) -> None:
        names = (*control_planes, *workers)
        for name in names:
            self.boot(name, "controlplane" if name in control_planes else "worker")
        self.tenant.wait(*names)
        self.bootstrap(names[0])
        self.wait_until_up(*names)
        eventually(lambda: len(self.voters(names[0])) == len(control_planes))

    def kubectl(self, *argv: str, stdin: str = "") -> str:
        return super().kubectl(f"--server=https://{self.tenant.floating('vip')}:6443", *argv, stdin=stdin)

    def wait_until_up(self, *names: str) -> None:
        eventually(lambda: all(self.last_event(name) == "up" for name in names), seconds=240)

    def last_event(self, name: str) -> str | None:
        events = self.events(name, "up", "down")
        return events[-1]["event"] if events else None

    def reboot(self, *names: str) -> None:
        """Keeps them down until all have gone, however slow the machine is."""
        for name in names:
            self.lab.fault(name, "upgrade-hangs")
            installer = f"--image=ghcr.io/siderolabs/installer:{TALOS}"
            self.talosctl(name, "upgrade", installer, "--stage", "--force", "--wait=false")
            eventually(lambda name=name: self.last_event(name) == "down")
        for name in names:
            self.lab.fault(name, "clear")
        self.wait_until_up(*names)

    def reset(self, name: str) -> None:
        """Without a drain, and without leaving etcd."""
        options = ("--graceful=false", "--reboot", "--system-labels-to-wipe=STATE,EPHEMERAL", "--wait=false")
        self.talosctl(name, "reset", *options)
        eventually(lambda: self.events(name, "reset"))

    def run_pod(self, node: str) -> None:
        spec = {"nodeName": node, "containers": [{"name": "web", "image": "web"}]}
        pod = {"apiVersion": "v1", "kind": "Pod", "metadata": {"name": "web"}, "spec": spec}
        eventually(lambda: self.kubectl("apply", "-f", "-", stdin=json.dumps(pod)))
        eventually(lambda: self.get("pod", "web")["status"]["phase"] == "Running")

    def _target(self, node: str, via: str | None) -> list[str]:
        return ["-e", self.tenant.floating(via or node), "-n", self.tenant.private(node)]
