"""The inputs of a WorkerPool. Talostack reads them as a cluster with one pool and no control plane of its own."""

from collections.abc import Iterable, Iterator
from dataclasses import replace
from typing import Annotated, Any

from pydantic import Field

from talostack.spec import encryption, fields, introspection
from talostack.spec.cluster import CONTROL_PLANE, ClusterSpec, Timeouts
from talostack.spec.documents import dig
from talostack.spec.join_token import JoinToken
from talostack.spec.model import Late, Model, Secret
from talostack.spec.parse import NAME, Declaration, parse
from talostack.spec.pools import NodeOverride, Pool
from talostack.spec.problems import Invalid, Path, Problem, Refused, suggest
from talostack.spec.rollout import Rollout
from talostack.spec.sources.openstack import Allowlist, Image, LateReference, Network
from talostack.spec.tailscale import Tailscale
from talostack.spec.talos import Talos
from talostack.spec.validator import InputValidator, is_blank

TOKEN: Path = ("joinToken",)


class Kubelets(Model):
    """The Kubernetes settings of the pool's nodes."""

    version: fields.KubernetesVersion = Field(examples=["1.34.3"])
    """The Kubernetes release of the kubelets. Its minor version must be the control plane's, or at most three older."""
    image_max_age: fields.Duration | None = None
    """How long a container image may stay unused before the kubelet removes it. By default as in the cluster."""


class PoolAllow(Model):
    """Who may reach the pool's servers, in addition to the cluster's own servers."""

    nodes: Allowlist = Field(default=[])
    """Address ranges that may reach every port. List the cluster's nodes that are not OpenStack servers."""


class PoolOpenStack(Model):
    """The OpenStack settings of a pool that has a `flavor`. The credentials are those of the pulumi-openstack
    provider."""

    network: Network = Field(default_factory=Network)
    """An existing network or subnet. By default the cluster's. Fixed at creation."""
    allow: PoolAllow = Field(default_factory=PoolAllow)
    image: Image = Field(default_factory=Image)
    key_pair: LateReference = None
    """A key pair for new servers, for clouds that require one."""
    config_drive: fields.Flag = True
    """Give new servers their machine config on a config drive."""


class WorkerPoolSpec(Pool):
    """Workers for a TalosCluster that another stack or team manages. Servers and pods are named CLUSTER-NAME-1 and so
    on."""

    join_token: Annotated[fields.Text, Late, Secret]
    """The cluster's output `joinToken`."""
    name: fields.Name = ""
    """The pool's name. By default the name of the Pulumi resource. Fixed at creation."""
    talos: Talos
    """The same settings as a cluster has. The Image Factory, name servers, time, trusted CAs, proxy, mirrors and disk
    encryption default to the cluster's."""
    kubernetes: Kubelets
    openstack: PoolOpenStack | None = None
    tailscale: Tailscale | None = None
    node_overrides: dict[fields.Text, NodeOverride] = Field(default={})
    """Settings for single nodes, by node name."""
    rollout: Rollout = Field(default_factory=Rollout)
    timeouts: Timeouts = Field(default_factory=Timeouts)


_SECTIONS = ("talos", "kubernetes", "openstack", "tailscale", "nodeOverrides", "rollout", "timeouts")
_NARROWED: dict[tuple[str, ...], type[Model]] = {
    (): WorkerPoolSpec,
    ("kubernetes",): Kubelets,
    ("openstack",): PoolOpenStack,
    ("openstack", "allow"): PoolAllow,
}
_CLUSTERS_OWN = (("talos", "secretsBundle"), ("tailscale", "tailnet"))
_SHARED = {
    "talos": ("imageFactory", "nameservers", "time", "trustedCas", "proxy", "registries"),
    "kubernetes": ("cni", "kubeProxy", "podCidrs", "serviceCidrs", "externalCloudProvider", "imageMaxAge"),
}


def parse_pool(
    given: dict[str, Any], default_name: str, unknown: Iterable[Path] = (), secret: Iterable[Path] = ()
) -> Declaration:
    unknown = set(unknown)
    token, name = _head(given, default_name, unknown)
    root: Path = ("workers", name)
    pool = {key: value for key, value in given.items() if key in introspection.fields_of(Pool) and key not in _SECTIONS}
    sections = {key: _over(token.inherited.get(key), given.get(key)) for key in _SECTIONS}
    if not is_blank(own := dig(given, "openstack", "network")):
        sections["openstack"]["network"] = own
    whole = sections | {"name": f"{token.cluster}-{name}", "controlPlane": {"count": 1}, "workers": {name: pool}}

    def moved(paths: Iterable[Path]) -> list[Path]:
        return [path if path[0] in _SECTIONS else (*root, *path) for path in paths if path not in (TOKEN, NAME)]

    declaration = parse(whole, name, moved(unknown), moved(secret))
    spec = declaration.spec.as_worker_pool(token)
    problems = (*declaration.problems, *declaration.reliable(_needs_network(spec, name)))
    return replace(declaration, spec=spec, problems=problems, root=root, resource_name=default_name)


def _head(given: dict[str, Any], default_name: str, unknown: set[Path]) -> tuple[JoinToken, str]:
    """Returns the join token and the pool's name, without which no other input can be read."""
    validator = InputValidator(frozenset(unknown), frozenset())
    name = validator.value(fields.Name, default_name if is_blank(given.get("name")) else given["name"], NAME)
    problems = [*validator.problems, *_misplaced(given)]
    if name == CONTROL_PLANE:
        problems.append(Problem(NAME, "this name is reserved for the control planes", "Rename the pool"))
    try:
        token = JoinToken.decode(str(given.get("joinToken") or ""))
    except Invalid as invalid:
        raise Refused([invalid.at(*TOKEN), *problems]) from None
    if problems:
        raise Refused(problems)
    return token, name


def _misplaced(given: dict[str, Any]) -> Iterator[Problem]:
    for path, model in _NARROWED.items():
        known, section = introspection.fields_of(model), dig(given, *path)
        if isinstance(section, dict):
            yield from (Problem((*path, k), "unknown key", suggest(k, known)) for k in section if k not in known)
        elif not is_blank(section):
            yield Problem(path, "it has the wrong type", "Give a mapping")
    for path in (path for path in _CLUSTERS_OWN if not is_blank(dig(given, *path))):
        yield Problem(path, "only the cluster can set it", "Leave it out")


def _over(inherited: Any, given: Any) -> Any:
    if isinstance(inherited, dict) and isinstance(given, dict):
        return {key: _over(inherited.get(key), given.get(key)) for key in inherited | given}
    return inherited if is_blank(given) and inherited is not None else given


def _needs_network(spec: ClusterSpec, name: str) -> Iterator[Problem]:
    if spec.workers[name].flavor and not spec.cloud.network.exists:
        related: tuple[Path, ...] = (("openstack", "network", "name"), ("openstack", "network", "subnet"))
        fix = "Name an existing one that is routed to the cluster's nodes"
        yield Problem(("openstack", "network"), "the cluster has no OpenStack network to share", fix, related)


def inherited(declaration: Declaration, subnet_id: str, ipv6_subnet_id: str = "") -> dict[str, Any]:
    """Returns the settings that the cluster's WorkerPools share, without logins and whatever the user marked secret."""
    whole = declaration.spec.model_dump(by_alias=True, exclude_defaults=True, warnings=False)
    for registry in whole["talos"].get("registries", {}).values():
        registry.pop("username", None)
        registry.pop("password", None)
    if "@" in str(whole["talos"].get("proxy")):
        del whole["talos"]["proxy"]

    def is_open(section: str, key: str) -> bool:
        marked = (path for path in declaration.secret if path[-1] not in ("username", "password"))
        return key in whole[section] and not any(path[:2] == (section, key)[: len(path)] for path in marked)

    found = {name: {key: whole[name][key] for key in keys if is_open(name, key)} for name, keys in _SHARED.items()}
    network = {"subnet": subnet_id} | ({"ipv6": {"subnet": ipv6_subnet_id}} if ipv6_subnet_id else {})
    if (disks := declaration.spec.talos.disk_encryption) and disks.enabled:
        if declaration.is_secret((*encryption.OF_CLUSTER, "kmsEndpoint")):
            # The pool is then refused until it names the KMS itself, and never falls back to a weaker key.
            disks = disks.model_copy(update={"state": disks.state_key, "kms_endpoint": None})
        found["talos"]["diskEncryption"] = disks.model_dump(by_alias=True, exclude_defaults=True)
    return found | ({"openstack": {"network": network}} if subnet_id else {})
