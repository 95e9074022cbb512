"""A cluster's Talos API. Every change goes through talosctl, and what is asked often is read directly."""

import contextlib
import functools
import json
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import IO, Any, TypeVar

from talostack.clients import tls
from talostack.clients.talos import queries as questions
from talostack.clients.talos.rpc import Call, Channel, Question
from talostack.clients.talos.talosctl import File, Result, Talosctl, TalosError
from talostack.machineconfig import credentials, trust
from talostack.machineconfig.boot import repository
from talostack.machineconfig.config import MachineConfig
from talostack.machineconfig.redact import is_distinctive
from talostack.plan.observed import Machine, Member
from talostack.plan.services import Service
from talostack.plan.static_pods import StaticPods
from talostack.spec import documents, versions
from talostack.spec.bundle import KeyPair
from talostack.spec.documents import dig

T = TypeVar("T")

# A silent peer would cost apid and talosctl 20 s.
QUICK = 10
SLOW = 60


@dataclass(frozen=True)
class Status:
    stage: str
    unmet: dict[str, str]
    """Talos's own conditions for being ready, each with the reason why it does not hold."""


@dataclass(frozen=True, repr=False)
class Talos:
    """Nodes are named by their own addresses, and reached through the talosconfig's endpoints."""

    talosctl: Talosctl
    talosconfig: str
    door: str | None = None

    def through(self, door: str) -> "Talos":
        """With this endpoint alone. A worker serves as its own."""
        return replace(self, door=door)

    def call(
        self,
        nodes: str,
        *arguments: str | File,
        timeout: float = QUICK,
        config: MachineConfig | None = None,
        lend: IO[bytes] | None = None,
        output: IO[bytes] | None = None,
    ) -> Result:
        secrets = list(filter(is_distinctive, documents.scalars(config and config.documents)))
        route = ["--nodes", nodes, *(["--endpoints", self.door] if self.door else [])]
        line = [*arguments, "--talosconfig", File(self.talosconfig), *route]
        return self.talosctl.run(line, timeout, secrets, lend, output)

    def get(self, node: str, *resource: str) -> list[Any]:
        return [item["spec"] for item in json_values(self.call(node, "get", *resource, "-o", "json").checked())]

    def _ask_all(self, calls: Sequence[Call[Any]]) -> None:
        channel = _channel(self.talosconfig)
        (replace(channel, endpoints=[self.door]) if self.door else channel).exchange(calls, QUICK)

    def _ask(self, node: str, question: Question[T]) -> T:
        self._ask_all([call := Call(node, question)])
        return call.answer()

    def _one(self, node: str, question: Question[list[questions.Resource]], what: str) -> questions.Resource:
        for resource in self._ask(node, question):
            return resource
        raise TalosError(f"{node} has no {what} yet")

    def status(self, node: str) -> Status:
        spec = self._one(node, questions.MACHINE_STATUS, "machinestatus").spec
        unmet = dig(spec, "status", "unmetConditions") or []
        return Status(spec["stage"], {condition["name"]: condition["reason"] for condition in unmet})

    def clock_in_sync(self, node: str) -> bool:
        return bool(self._one(node, questions.TIME_STATUS, "timestatus").spec["synced"])

    def static_pods(self, node: str) -> StaticPods:
        self._ask_all(calls := [Call(node, question) for question in questions.STATIC_PODS])
        return questions.static_pods([call.answer() for call in calls])

    def boot_id(self, node: str) -> str:
        return self._ask(node, questions.BOOT_ID)

    def command_line(self, node: str) -> str:
        return self._ask(node, questions.COMMAND_LINE)

    def start_time(self, node: str) -> str:
        """When Talos last started. In a container the boot id is the host's, and never changes."""
        return self._one(node, questions.MACHINE_STATUS, "machinestatus").created

    def config(self, node: str) -> MachineConfig:
        return MachineConfig.parse(self._ask(node, questions.CONFIG))

    def machine(self, node: str) -> Machine:
        return _machine(*self._ask_for_machines([node])[node])

    def machines(self, nodes: Sequence[str]) -> dict[str, Machine]:
        """Of those that answer. The silent ones cost one timeout together."""
        found = {}
        for node, calls in self._ask_for_machines(nodes).items():
            with contextlib.suppress(TalosError):
                found[node] = _machine(*calls)
        return found

    def _ask_for_machines(self, nodes: Sequence[str]) -> dict[str, list[Call[Any]]]:
        asked: tuple[Question[Any], ...] = (
            questions.VERSION,
            questions.CONFIG,
            questions.EXTENSIONS,
            questions.SECURE_BOOT,
        )
        calls = {node: [Call(node, question) for question in asked] for node in nodes}
        self._ask_all([call for each in calls.values() for call in each])
        return calls

    def apply(self, node: str, config: MachineConfig, mode: str) -> None:
        text = File(config.dump())
        self.call(node, "apply-config", "--mode", mode, "--file", text, timeout=SLOW, config=config).checked()

    def try_config(self, node: str, config: MachineConfig, seconds: float) -> None:
        """Talos takes it back after so long, unless another is applied first."""
        mode = ["--mode", "try", "--timeout", f"{seconds:.0f}s"]
        self.call(node, "apply-config", *mode, "--file", File(config.dump()), config=config).checked()

    def bootstrap(self, node: str) -> None:
        self.call(node, "bootstrap", timeout=SLOW).checked()

    def kubeconfig(self, node: str) -> str:
        return self.call(node, "kubeconfig", "-", "--merge=false").checked()

    def kubernetes_login(self, node: str) -> tuple[str, KeyPair]:
        """The Kubernetes CA and an admin's certificate, for this process's own calls."""
        return credentials.read_kubeconfig(self._ask(node, questions.KUBECONFIG))

    def reboot(self, node: str) -> None:
        self.call(node, "reboot", "--wait=false", timeout=SLOW).checked()

    def restart_kubelet(self, node: str) -> None:
        self.call(node, "service", "kubelet", "restart", timeout=SLOW).checked()

    def reset(self, node: str, *volumes: str) -> None:
        """Only starts it: wipes these volumes, and reboots. Talos stays installed, and other disks keep their data."""
        wipe = ["--system-labels-to-wipe", ",".join(volumes)]
        self.call(node, "reset", "--graceful=false", "--reboot", "--wait=false", *wipe, timeout=SLOW).checked()

    def pull(self, node: str, image: str, timeout: float, namespace: str = "system") -> None:
        self.call(node, "image", "pull", "--namespace", namespace, image, timeout=timeout).checked()

    def upgrade(self, node: str, installer: str, timeout: float) -> None:
        """Only starts it. talosctl's own wait exits with 0 after a rollback, so the caller reads the result."""
        own_drain = ["--drain=false"] * versions.drains_on_upgrade(self.talosctl.version)
        self.call(node, "upgrade", "--image", installer, "--wait=false", *own_drain, timeout=timeout).checked()

    def upgrade_kubernetes(
        self,
        node: str,
        config: MachineConfig,
        path: tuple[str, str],
        url: str,
        timeout: float,
        *,
        only_check: bool = False,
    ) -> None:
        """Its output is dropped, as it prints the diffs of manifests, Secrets among them."""
        arguments = ["upgrade-k8s", "--from", path[0], "--to", path[1], "--endpoint", url, "--upgrade-kubelet=false"]
        arguments += ["--with-docs=false", "--with-examples=false"]
        arguments += ["--dry-run", "--pre-pull-images=false"] * only_check
        arguments += ["--manifests-no-prune"] * versions.drains_on_upgrade(self.talosctl.version)
        for name, image in config.images.items():
            arguments += [f"--{name}-image", repository(image)]
        self.call(node, *arguments, timeout=timeout, config=config).checked()

    def members(self, node: str) -> tuple[Member, ...]:
        if not (members := self._ask(node, questions.ETCD_MEMBERS)):
            raise TalosError(f"{node} lists no etcd members")
        return members

    def etcd_status(self, node: str) -> questions.EtcdStatus:
        return self._ask(node, questions.ETCD_STATUS)

    def etcd_statuses(self, nodes: Sequence[str]) -> dict[str, questions.EtcdStatus]:
        """Of those that answer."""
        self._ask_all(calls := [Call(node, questions.ETCD_STATUS) for node in nodes])
        found = {}
        for node, call in zip(nodes, calls, strict=True):
            with contextlib.suppress(TalosError):
                found[node] = call.answer()
        return found

    def healthy_voters(self, nodes: Sequence[str]) -> dict[str, bool]:
        """The ids of these nodes' own members that vote, and whether each leads."""
        return {each.member: each.member == each.leader for each in self.etcd_statuses(nodes).values() if each.votes}

    def disarm_etcd(self, node: str) -> None:
        self.call(node, "etcd", "alarm", "disarm", timeout=SLOW).checked()

    def etcd_answers(self, node: str) -> bool:
        """With or without a leader. One that has had no quorum since its start runs, but keeps every client waiting."""
        with contextlib.suppress(TalosError):
            return bool(self._ask(node, questions.ETCD_STATUS))
        return False

    def etcd_is_waiting(self, node: str) -> bool:
        """Whether its etcd does not run: before a bootstrap, but also after a boot or a crash."""
        return not any(each.id == "etcd" and each.spec["running"] for each in self._ask(node, questions.SERVICES))

    def is_healthy(self, node: str, service: str) -> bool:
        return any(each.id == service and each.spec["healthy"] for each in self._ask(node, questions.SERVICES))

    def service(self, node: str, name: str) -> Service:
        return self._ask(node, questions.SERVICE_LIST).get(name, Service())

    def forfeit_leadership(self, node: str) -> None:
        self.call(node, "etcd", "forfeit-leadership", timeout=SLOW).checked()

    def leave_etcd(self, node: str) -> None:
        self.call(node, "etcd", "leave", timeout=SLOW * 2).checked()

    def remove_member(self, survivor: str, member: Member) -> None:
        error = self.call(survivor, "etcd", "remove-member", member.id, timeout=SLOW).error
        if error and error.code != "NotFound":
            raise error


@functools.lru_cache(maxsize=8)
def _channel(talosconfig: str) -> Channel:
    config = documents.load(talosconfig)[0]
    context = config["contexts"][config["context"]]
    client = KeyPair(context["crt"], context["key"])
    return Channel(context.get("endpoints") or [], [tls.mutual(ca, client) for ca in trust.apart(context["ca"])])


def _machine(
    version: Call[str], config: Call[str], extensions: Call[list[questions.Resource]], secure_boot: Call[bool]
) -> Machine:
    tag, text, entries = version.answer(), config.answer(), (each.spec["metadata"] for each in extensions.answer())
    schematic = next((entry["version"] for entry in entries if entry["name"] == "schematic"), None)
    return Machine(tag, schematic, MachineConfig.parse(text), secure_boot=secure_boot.answer())


def json_values(text: str) -> Iterator[Any]:
    decoder, space, position = json.JSONDecoder(), re.compile(r"\s*"), 0
    while (position := space.match(text, position).end()) < len(text):  # type: ignore[union-attr]
        value, position = decoder.raw_decode(text, position)
        yield value
