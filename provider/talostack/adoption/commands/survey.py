"""Reads a cluster that Talostack does not manage yet, without changing it."""

from dataclasses import dataclass, replace
from urllib.parse import urlsplit

from talostack.adoption.commands.connection import ConnectionHints, Login
from talostack.adoption.rules.installers import Installed
from talostack.clients.parallel import in_parallel
from talostack.clients.talos.api import Talos
from talostack.clients.talos.talosctl import TalosError
from talostack.errors import TalostackError
from talostack.machineconfig import diff
from talostack.machineconfig.config import MachineConfig
from talostack.nodes import tasks
from talostack.nodes.session import Session
from talostack.plan.observed import KubeNode, Machine
from talostack.spec import bundle, versions
from talostack.spec.addresses import https_url
from talostack.spec.problems import Invalid

_CONTROL_PLANE_TYPES = ("controlplane", "init")
_AT_ONCE = 16
# Talos lists these among its extensions.
_NO_EXTENSIONS = ("schematic", "modules.dep")


@dataclass(frozen=True, repr=False)
class Found:
    node: KubeNode
    machine: Machine
    installed: Installed
    staged: bool = False
    """Whether it would boot with another config than the one that it runs."""


@dataclass(frozen=True, repr=False)
class Survey:
    config: MachineConfig
    """The config of one control plane."""
    secrets: str
    kubernetes_url: str
    """The URL at which Kubernetes was reachable."""
    talos_endpoints: list[str]
    """Empty if the control planes are reachable at their own addresses."""
    nodes: list[Found]
    left_out: dict[str, str]
    """The other nodes, each with the reason."""


def survey(hints: ConnectionHints, kubernetes_url: str | None) -> Survey:
    login, endpoint, control_plane, config = _connect(hints)
    talos = _session(login, [endpoint], control_plane).talos
    try:
        secrets = bundle.normalise(config.dump())
    except Invalid as invalid:
        raise TalostackError(f"The config of {control_plane} cannot be adopted: {invalid.cause}.") from None
    candidates = list(dict(hints.routes))
    passing = in_parallel(lambda each: _config(talos.through(each), control_plane), candidates, _AT_ONCE)
    endpoints = [each for each, result in zip(candidates, passing, strict=True) if not isinstance(result, TalosError)]
    urls = [kubernetes_url] if kubernetes_url else [with_port(config.endpoint), *map(https_url, endpoints)]
    version = talos.machine(control_plane).version
    session = _session(Login(bundle.ca(secrets, "os")), endpoints or [endpoint], control_plane, urls, version)
    try:
        nodes = session.kubernetes.nodes()
    except TalostackError as error:
        raise TalostackError(f"Kubernetes does not answer ({error}). Give --kubernetes-endpoint.") from None
    results = in_parallel(lambda node: _read(session.talos, node), list(nodes.values()), _AT_ONCE)
    readings = dict(zip(nodes, results, strict=True))
    for name, reason in readings.items():
        if nodes[name].control_plane and isinstance(reason, str):
            raise TalostackError(f"The control plane {name} cannot be adopted, as {reason}. Repair or remove it first.")
    found = [each for each in readings.values() if isinstance(each, Found)]
    own = [each.node.address or "" for each in found if each.node.control_plane]
    if not own:
        raise TalostackError("No control plane has a Node. Talostack adopts only a cluster that runs.")
    direct = set(own) & set(endpoints) or not isinstance(_config(session.talos.through(own[0]), own[0]), TalosError)
    left_out = {name: reason for name, reason in readings.items() if isinstance(reason, str)}
    return Survey(config, secrets, session.kubernetes.url, [] if direct else endpoints, found, left_out)


def with_port(url: str) -> str:
    """Adds the port. Talos assumes 443 without one, but `kubernetes.endpoint` would assume 6443."""
    parts = urlsplit(url)
    return f"https://{parts.netloc.lower()}{'' if parts.port else ':443'}"


def _session(
    login: Login, endpoints: list[str], control_plane: str, urls: list[str] | None = None, version: str | None = None
) -> Session:
    url, *more = urls or [""]
    talos = version or versions.TALOS_INTERMEDIATES[versions.DEFAULT_CONTRACT]
    settings = tasks.SessionSettings(tasks.Endpoints(endpoints, [control_plane], url, talos, more))
    return Session(tasks.Access("adopted", login.ca, settings, login.client), lambda _: None)


def _config(talos: Talos, node: str) -> MachineConfig | TalosError:
    try:
        return talos.config(node)
    except TalosError as error:
        return error


def _connect(hints: ConnectionHints) -> tuple[Login, str, str, MachineConfig]:
    """Returns the first login, endpoint and node that reach a control plane, and that node's config."""
    tries = [(login, endpoint, node) for endpoint, node in hints.routes for login in hints.logins]
    failures = {}
    for start in range(0, len(tries), _AT_ONCE):
        batch = tries[start : start + _AT_ONCE]
        results = in_parallel(
            lambda route: _config(_session(route[0], [route[1]], route[2]).talos, route[2]), batch, _AT_ONCE
        )
        for (login, endpoint, node), result in zip(batch, results, strict=True):
            if isinstance(result, TalosError):
                failures[endpoint] = str(result)
            elif result.role in _CONTROL_PLANE_TYPES:
                return login, endpoint, node, result
            else:
                failures[endpoint] = f"{node} is a worker"
    listed = "".join(f"\n  - {endpoint}: {why}" for endpoint, why in list(failures.items())[:5])
    raise TalostackError(
        f"No control plane answers:{listed}\nGive --endpoint with an address at which one does, and, if that is a "
        "floating IP, --node with its own. It takes an admin's credentials."
    )


def _read(talos: Talos, node: KubeNode) -> Found | str:
    """Reads one node, or returns the reason to leave it out."""
    if node.foreign:
        return "a WorkerPool manages it"
    if not node.talos:
        return "it does not run Talos"
    if not node.address or ":" in node.address:
        return "its first address is not IPv4"
    try:
        machine = talos.machine(node.address)
        (platform,) = (each["platform"] for each in talos.get(node.address, "platformmetadata"))
        names = [each["metadata"]["name"] for each in talos.get(node.address, "extensions")]
        # From Talos 1.10, the one on its disk is listed too.
        configs = talos.get(node.address, "machineconfig")
    except TalosError as error:
        return f"it does not answer at {node.address} ({error})"
    if platform == "container":
        return "it runs in a container, which Talos cannot upgrade"
    extensions = tuple(name for name in names if name not in _NO_EXTENSIONS)
    installed = Installed(machine.config.installer, machine.schematic, extensions, platform, machine.secure_boot)
    staged = any(diff.changes(machine.config, MachineConfig.parse(text)) for text in configs)
    # Talos labels a control plane's Node only some time after it has registered.
    node = replace(node, control_plane=machine.config.role in _CONTROL_PLANE_TYPES)
    return Found(node, machine, installed, staged)
