"""One reading of a cluster that Talostack does not manage yet. It changes nothing."""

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
from talostack.machineconfig.network import api_url
from talostack.nodes import tasks
from talostack.nodes.session import Session
from talostack.plan.observed import KubeNode, Machine
from talostack.spec import bundle, versions
from talostack.spec.problems import Invalid

_CONTROL_PLANE_TYPES = ("controlplane", "init")
_AT_ONCE = 16
# Talos lists these among its extensions.
_NO_EXTENSIONS = ("schematic", "modules.dep")


@dataclass(frozen=True, repr=False)
class Found:
    node: KubeNode
    seen: Machine
    installed: Installed
    staged: bool = False
    """Whether it would boot with another config than the one that it runs."""


@dataclass(frozen=True, repr=False)
class Survey:
    config: MachineConfig
    """A control plane's."""
    secrets: str
    kubernetes_url: str
    """The one that answered."""
    talos_endpoints: list[str]
    """Empty if the control planes answer at their own addresses."""
    nodes: list[Found]
    left_out: dict[str, str]
    """The other nodes, each with the reason."""


def survey(leads: ConnectionHints, kubernetes_url: str | None) -> Survey:
    login, door, control_plane, config = _way_in(leads)
    talos = _session(login, [door], control_plane).talos
    try:
        secrets = bundle.tidy(config.dump())
    except Invalid as invalid:
        raise TalostackError(f"The config of {control_plane} cannot be adopted: {invalid.cause}.") from None
    candidates = list(dict(leads.routes))
    passing = in_parallel(lambda each: _config(talos.through(each), control_plane), candidates, _AT_ONCE)
    doors = [each for each, answer in zip(candidates, passing, strict=True) if not isinstance(answer, TalosError)]
    urls = [kubernetes_url] if kubernetes_url else [with_port(config.endpoint), *map(api_url, doors)]
    version = talos.machine(control_plane).version
    session = _session(Login(bundle.authority(secrets, "os")), doors or [door], control_plane, urls, version)
    try:
        nodes = session.kubernetes.nodes()
    except TalostackError as error:
        raise TalostackError(f"Kubernetes does not answer ({error}). Give --kubernetes-endpoint.") from None

    def read(node: KubeNode) -> Found | str:
        return _read(session.talos, node)

    readings = dict(zip(nodes, in_parallel(read, list(nodes.values()), _AT_ONCE), strict=True))
    for name, reason in readings.items():
        if nodes[name].control_plane and isinstance(reason, str):
            raise TalostackError(f"The control plane {name} cannot be adopted, as {reason}. Repair or remove it first.")
    found = [each for each in readings.values() if isinstance(each, Found)]
    own = [each.node.address or "" for each in found if each.node.control_plane]
    if not own:
        raise TalostackError("No control plane has a Node. Talostack adopts only a cluster that runs.")
    direct = set(own) & set(doors) or not isinstance(_config(session.talos.through(own[0]), own[0]), TalosError)
    left_out = {name: reason for name, reason in readings.items() if isinstance(reason, str)}
    return Survey(config, secrets, session.kubernetes.url, [] if direct else doors, found, left_out)


def with_port(url: str) -> str:
    """To Talos a URL without a port means 443, and to `kubernetes.endpoint` it would mean 6443."""
    parts = urlsplit(url)
    return f"https://{parts.netloc.lower()}{'' if parts.port else ':443'}"


def _session(
    login: Login, doors: list[str], control_plane: str, urls: list[str] | None = None, version: str | None = None
) -> Session:
    url, *more = urls or [""]
    talos = version or versions.TALOS_STOPS[versions.NEWEST_TESTED_TALOS]
    terms = tasks.Terms(doors, [control_plane], url, talos, tasks.Deadlines(0, 0, 0, 0, 0), more_kubernetes_urls=more)
    return Session(tasks.Access("adopted", login.authority, terms, login.client), lambda _: None)


def _config(talos: Talos, node: str) -> MachineConfig | TalosError:
    try:
        return talos.config(node)
    except TalosError as error:
        return error


def _way_in(leads: ConnectionHints) -> tuple[Login, str, str, MachineConfig]:
    """The first that leads to a control plane: the login, the endpoint, the node and its config."""
    tries = [(login, door, node) for door, node in leads.routes for login in leads.logins]
    failures = {}
    for start in range(0, len(tries), _AT_ONCE):
        batch = tries[start : start + _AT_ONCE]
        answers = in_parallel(lambda way: _config(_session(way[0], [way[1]], way[2]).talos, way[2]), batch, _AT_ONCE)
        for (login, door, node), answer in zip(batch, answers, strict=True):
            if isinstance(answer, TalosError):
                failures[door] = str(answer)
            elif answer.role in _CONTROL_PLANE_TYPES:
                return login, door, node, answer
            else:
                failures[door] = f"{node} is a worker"
    listed = "".join(f"\n  - {door}: {why}" for door, why in list(failures.items())[:5])
    raise TalostackError(
        f"No control plane answers:{listed}\nGive --endpoint with an address at which one does, and, if that is a "
        "floating IP, --node with its own. It takes an admin's credentials."
    )


def _read(talos: Talos, node: KubeNode) -> Found | str:
    """The text is the reason to leave it out."""
    if node.foreign:
        return "a WorkerPool manages it"
    if not node.talos:
        return "it does not run Talos"
    if not node.address or ":" in node.address:
        return "its first address is not IPv4"
    try:
        seen = talos.machine(node.address)
        (platform,) = (each["platform"] for each in talos.get(node.address, "platformmetadata"))
        names = [each["metadata"]["name"] for each in talos.get(node.address, "extensions")]
        # From Talos 1.10, the one on its disk is listed too.
        configs = talos.get(node.address, "machineconfig")
    except TalosError as error:
        return f"it does not answer at {node.address} ({error})"
    if platform == "container":
        return "it runs in a container, which Talos cannot upgrade"
    image = seen.config.installer
    installed = Installed(
        image, seen.schematic, tuple(n for n in names if n not in _NO_EXTENSIONS), platform, seen.secure_boot
    )
    staged = any(diff.changes(seen.config, MachineConfig.parse(text)) for text in configs)
    # Talos labels a control plane's Node only some time after it has registered.
    node = replace(node, control_plane=seen.config.role in _CONTROL_PLANE_TYPES)
    return Found(node, seen, installed, staged)
