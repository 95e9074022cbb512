"""A lab, as a test uses it."""

import contextlib
import re
import shlex
import subprocess
import time
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import openstack
import pytest
import requests
import yaml

from lab import control, environment
from lab.cloud import config
from lab.hardware import Drive
from lab.journal import Entry, Journal
from lab.journal import read as read_journal
from lab.network import knock, links
from lab.paths import State
from lab.profiles import catalog, ipv6
from lab.referee import plans
from lab.world import client
from support import lab_http
from support.site import Argv, Site, Variables, start

_SHOWS_A_PLAN = re.compile(r"\b(pulumi up|talostack (converge|watch))\b")
# A block of the manual may also act by other means.
_ACTS_BESIDE = re.compile(r"\b(destroy|talostack restore|kubectl|talosctl|openstack server)\b")


class Lab(Site):
    inputs: Mapping[str, Any] = {
        "openstack": {"externalNetwork": "public", "allow": {"talos": ["198.51.100.0/24"]}},
        "controlPlane": {"flavor": "medium"},
        "workers": {"general": {"flavor": "medium"}},
    }

    def __init__(self, folder: Path) -> None:
        self.state = State(folder.resolve())
        self._supervisor: subprocess.Popen[bytes] | None = None
        self._entries_judged = 0
        self._spawned: list[subprocess.Popen[str]] = []

    def start(self, *, cloud: bool = True, profile: str = catalog.PLAIN) -> None:
        if profile == catalog.DUAL_STACK:
            skip_without_ipv6()
        self._supervisor = control.start(self.state, tethered=True, cloud=cloud, profile=profile)
        self._entries_judged = 0

    def stop(self) -> None:
        control.stop(self.state)
        if self._supervisor:
            self._supervisor.communicate()
            self._supervisor = None

    def spawn(
        self, argv: Argv, *, cwd: Path | None = None, env: Variables | None = None, caller: str = "default"
    ) -> subprocess.Popen[str]:
        """Starts a command in the lab, as `lab/run exec` would."""
        variables = {**environment.for_caller(self.state, caller), **(env or {})}
        self._spawned.append(start(control.command_line(self.state, caller, list(map(str, argv))), cwd, variables))
        return self._spawned[-1]

    def run(self, argv: Argv, **options: Any) -> subprocess.CompletedProcess[str]:
        said = ""
        with self.held_to_its_output(argv, lambda: said):
            result = super().run(argv, **options | {"check": False})
            said = result.stdout + result.stderr
        if options.get("check", True) and result.returncode:
            raise AssertionError(f"`{shlex.join(map(str, argv))}` ended with status {result.returncode}:\n{said}")
        return result

    @contextlib.contextmanager
    def held_to(self, plan: str | Callable[[], str]) -> Iterator[set[str]]:
        """Whatever disrupts a node in this block and is not in that text is a violation.

        Add to the set the nodes that the block itself disrupts, other than by cutting their power.
        """
        began, excused = len(self.journal()), set[str]()
        yield excused
        entries, text = self.journal(), plan if isinstance(plan, str) else plan()
        during = [entry for entry in entries[began:] if entry["node"] not in excused]
        for each in plans.unplanned(text, entries[:began], during):
            Journal(self.state.journal).record(each.node, "violation", rule=each.rule, detail=each.detail)

    @contextlib.contextmanager
    def held_to_its_output(self, argv: Argv, output: Callable[[], str]) -> Iterator[None]:
        """Checks a command against the plan that it prints. With concurrent runs, events cannot be attributed."""
        line = " ".join(map(str, argv))
        if not _SHOWS_A_PLAN.search(line) or _ACTS_BESIDE.search(line):
            yield
            return
        self._spawned = [each for each in self._spawned if each.poll() is None]
        with self.held_to(output) as excused:
            yield
            acting = (each for each in self._spawned if _may_act(" ".join(map(str, each.args))))
            if len(list(acting)) > 1:
                excused.update(entry["node"] for entry in self.journal())

    def http(self) -> requests.Session:
        """Returns an HTTP session that reaches the cloud's APIs and the factory."""
        return lab_http.session(self.state)

    def openstack(self, cloud: str = "demo") -> Any:
        """An openstacksdk connection with an entry of the lab's clouds.yaml. No rate limit counts it."""
        settings = yaml.safe_load(self.state.clouds_yaml.read_text())["clouds"][cloud]
        connection = openstack.connect(load_yaml_config=False, load_envvars=False, **settings)
        connection.session.session = self.http()
        return connection

    def offer_ipv6(self) -> None:
        """Adds what the profile `dual-stack` has. Routers that exist get no IPv6 address on their gateway."""
        skip_without_ipv6()
        ipv6.offer(self.openstack("admin").network)

    def knock(self, address: str, port: int, *, caller: str = "default") -> str:
        """Tries to connect, and returns `open`, `refused`, `silent` (no response) or `unroutable`."""
        return self._knock(address, [port], caller)[port]

    def reachable_ports(self, address: str, ports: Iterable[int], *, caller: str = "default") -> set[int]:
        """Returns the ports that the caller's packets get to, whether or not anything listens there."""
        return {port for port, seen in self._knock(address, list(ports), caller).items() if seen in ("open", "refused")}

    def _knock(self, address: str, ports: Sequence[int], caller: str) -> dict[int, str]:
        seen = self.run(["python", "-I", knock.__file__, address, *map(str, ports)], caller=caller).stdout.split()
        return dict(zip(ports, seen, strict=True))

    def journal(self) -> list[Entry]:
        return read_journal(self.state.journal)

    def fault(self, node: str, kind: str) -> None:
        control.fault(self.state, node, kind)

    @contextlib.contextmanager
    def policy(self, service: str, rules: Mapping[str, str]) -> Iterator[None]:
        """Adds rules to the service's policy file. Nothing else may be asking the service as they change."""
        folder = self.state.run / "cloud"
        usual = catalog.noted(folder).policies.get(service, {})
        config.write_policy(folder, service, {**usual, **rules})
        try:
            yield
        finally:
            config.write_policy(folder, service, usual)

    def small_disk(self) -> Path:
        """A folder on a file system that is small enough to fill."""
        return control.small_disk(self.state)

    def machine(
        self,
        name: str,
        address: str,
        version: str,
        *,
        disks: Sequence[Drive] = (),
        architecture: str = "amd64",
        secure_boot: bool = False,
        ipv6: str | None = None,
    ) -> None:
        """Racks a machine, in place of any that is at the address. By default it has one disk, sda."""
        control.machine(self.state, name, address, version, disks, architecture, secure_boot=secure_boot, ipv6=ipv6)

    def move_machine(self, name: str, address: str) -> None:
        """Cuts a racked machine's power, and starts it with its disks at another address."""
        client.move_machine(self.state.run, name, address)

    def fingerprint(self, name: str) -> str:
        """What the node's console shows for `--cert-fingerprint`, once it is in maintenance mode."""
        deadline = time.monotonic() + 60
        while not (fingerprint := client.fingerprint(self.state.run, name)):
            assert time.monotonic() < deadline, f"{name} is not in maintenance mode"
            time.sleep(0.1)
        return fingerprint

    def tailnet_names(self) -> dict[str, str]:
        """The address of each of the tailnet's devices, by its short name."""
        return client.tailnet_names(self.state.run)

    def forget_tailnet_name(self, name: str) -> None:
        """The admin removes the device that has the name, and gives it to the newest one that asked for it."""
        client.forget_tailnet_name(self.state.run, name)

    def catch_up(self) -> None:
        """Waits until the network and the nodes have followed what the cloud has finished doing."""
        client.catch_up(self.state.run)

    @contextlib.contextmanager
    def workers_down(self, count: int, pools: Mapping[str, int] | None = None) -> Iterator[None]:
        """Lets so many of a cluster's workers be down together, in place of one. Those in `pools` count apart."""
        client.allow_workers_down(self.state.run, count, pools or {})
        try:
            yield
        finally:
            client.allow_workers_down(self.state.run, 1, {})

    @contextlib.contextmanager
    def harmed_on_purpose(self) -> Iterator[None]:
        assert not (earlier := self.take_violations()), earlier
        yield
        self.take_violations()

    def settle(self) -> None:
        """Waits until the referee has judged all that happened."""
        if self._supervisor:
            control.require_running(self.state)
            client.settle(self.state.run)

    def take_violations(self) -> list[Entry]:
        """Returns the violations since the last call. Any that a test does not take fail it."""
        self.settle()
        entries = self.journal()[self._entries_judged :]
        self._entries_judged += len(entries)
        return [entry for entry in entries if entry["event"] == "violation"]


def skip_without_ipv6() -> None:
    if not links.kernel_has_ipv6():
        pytest.skip("the kernel has no IPv6")


def _may_act(line: str) -> bool:
    return bool(_SHOWS_A_PLAN.search(line) or re.search(r"\b(destroy|restore|drain|cordon|reboot|reset)\b", line))
