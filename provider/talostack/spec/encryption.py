"""Inputs about the encryption of a node's disk, and their checks."""

import contextlib
from collections.abc import Iterator
from typing import TYPE_CHECKING, Annotated, Any
from urllib.parse import urlsplit

from pydantic import AfterValidator, BeforeValidator, Field

from talostack.spec import addresses, fields, tailscale, versions
from talostack.spec.fields import one_of
from talostack.spec.model import Late, Model
from talostack.spec.problems import Invalid, Path, Problem, format_path

if TYPE_CHECKING:
    from talostack.spec.cluster import ClusterSpec
    from talostack.spec.pools import Pool

NODE_ID, KMS, GENERATED = "nodeId", "kms", "generated"
# From this version on a VolumeConfig holds the keys, and can lock one to STATE.
LOCKS_TO_STATE = (1, 11)
OF_CLUSTER: Path = ("talos", "diskEncryption")
_LOCAL_RANGES = ("127.0.0.0/8", "::1/128")
_LOCAL_DOMAINS = (".localhost", ".svc", ".cluster.local")


def _kms_endpoint(text: str) -> str:
    """Returns the URL with a scheme, without which Talos would send the keys unencrypted."""
    scheme, _, rest = (text if "://" in text else f"https://{text}").partition("://")
    with contextlib.suppress(Invalid):
        url = urlsplit(addresses.public_url(f"https://{rest}"))
        if not url.path and (scheme.lower() == "https" or (scheme.lower() == "grpc" and url.port)):
            return f"{scheme.lower()}://{url.netloc}"
    fix = "Write it like https://kms.example.com, or without TLS like grpc://192.0.2.9:4050. Give no path or login"
    raise Invalid("it is not the address of a KMS", fix)


def _not_a_passphrase(value: Any) -> Any:
    if isinstance(value, str) and value.strip().lower() in (GENERATED, "static"):
        cause = "Talos would write STATE's passphrase on the same disk, unencrypted"
        raise Invalid(cause, f"Use {NODE_ID} or {KMS}")
    return value


class DiskEncryption(Model):
    """Encrypts Talos's volumes STATE and EPHEMERAL with LUKS2. `{}` takes the defaults. A pool's keys override those of
    `talos.diskEncryption` one by one. Turning it on or off, or changing a key, rebuilds the nodes."""

    enabled: fields.Flag = True
    """Set it to `false` to leave a pool of an encrypted cluster unencrypted."""
    state: Annotated[str, one_of(NODE_ID, KMS), BeforeValidator(_not_a_passphrase)] | None = None
    """The key of STATE, which holds the machine config: `nodeId`, which is made from the machine's UUID, or `kms`. By
    default `kms` if there is a `kmsEndpoint`, and else `nodeId`."""
    ephemeral: Annotated[str, one_of(GENERATED, NODE_ID, KMS)] | None = None
    """The key of EPHEMERAL, and of any partition that holds a part of it, such as ETCD: `nodeId`, `kms`, or
    `generated`, which needs Talos 1.11 and works only together with the node's own STATE. By default `generated`, and
    under a config contract before v1.11 the same as `state`."""
    kms_endpoint: Annotated[Annotated[fields.Text, AfterValidator(_kms_endpoint)] | None, Late] = Field(
        default=None, examples=["https://kms.example.com"]
    )
    """The URL of a server with Sidero's KMS API, outside this cluster. It must answer each time that a node boots."""

    @property
    def state_key(self) -> str:
        return self.state or (KMS if self.kms_endpoint else NODE_ID)

    def ephemeral_key(self, contract: str) -> str:
        """The default follows the contract, which is fixed, so that no upgrade changes a key."""
        return self.ephemeral or (GENERATED if versions.series(contract) >= LOCKS_TO_STATE else self.state_key)


def of_pool(spec: "ClusterSpec", pool: "Pool") -> DiskEncryption | None:
    """Returns the settings that apply to the pool, or None if they leave it unencrypted."""
    shared, own = spec.talos.disk_encryption, pool.disk_encryption
    settings = shared.model_copy(update=own.model_dump(exclude_none=True)) if shared and own else own or shared
    return settings if settings and settings.enabled else None


def check(spec: "ClusterSpec") -> Iterator[Problem]:
    for path, pool in spec.pools_by_path().items():
        if settings := of_pool(spec, pool):
            yield from _check_pool(spec, pool, path, settings)


def _check_pool(spec: "ClusterSpec", pool: "Pool", path: Path, settings: DiskEncryption) -> Iterator[Problem]:
    own = (*path, "diskEncryption")
    related = tuple((*each, key) for each in (own, OF_CLUSTER) for key in ("enabled", "kmsEndpoint"))

    def where(field: str, key: str) -> Path:
        return (*(own if getattr(pool.disk_encryption, field, None) else OF_CLUSTER), key)

    if pool.traits.in_container:
        fix = "Set it to {enabled: false}, and use an encrypted storage class of the host cluster"
        yield Problem(own, "Talos encrypts no volume in a pod", fix, related)
        return
    chosen = {"state": settings.state_key, "ephemeral": settings.ephemeral}
    for volume in (volume for volume, key in chosen.items() if key == KMS and not settings.kms_endpoint):
        yield Problem(where(volume, volume), "a KMS key needs kmsEndpoint", "Add it, or use another key", related)
    if settings.ephemeral == GENERATED and versions.series(talos := spec.talos_version(pool)) < LOCKS_TO_STATE:
        cause = f"Talos {talos} cannot lock a passphrase to STATE, so any copy of a config would open the disks"
        fix = f"Use {NODE_ID} or {KMS}, or Talos {versions.format_series(LOCKS_TO_STATE)} or later"
        yield Problem(where("ephemeral", "ephemeral"), cause, fix, (("talos", "version"), (*path, "talosVersion")))
    host = urlsplit(settings.kms_endpoint or "").hostname
    if host and KMS in chosen.values() and (place := _place_in_cluster(spec, host)):
        cause = f"it is {place}, which a node can reach only after its disk is open"
        yield Problem(where("kms_endpoint", "kmsEndpoint"), cause, "Run the KMS outside this cluster and its tailnet")


def _place_in_cluster(spec: "ClusterSpec", host: str) -> str | None:
    """Returns what the host is, if it works only while this cluster's nodes run."""
    name = f".{host.removesuffix('.')}"
    if name.endswith(_LOCAL_DOMAINS) or addresses.covered(host, _LOCAL_RANGES):
        return "on the node or in its cluster"
    for path, ranges in spec.kubernetes.ranges.items():
        if addresses.covered(host, ranges):
            return f"in {format_path(path)}"
    tailnets = (".ts.net", f".{spec.tailnet}") if spec.tailnet else (".ts.net",)
    if spec.tailscale and (name.endswith(tailnets) or addresses.covered(host, [tailscale.RANGE])):
        return "on the tailnet"
    machines = (machine.address for pool in spec.pools.values() for machine in pool.machines.values())
    shared = (address for each in spec.shared_addresses.values() for address in (each.fixed_ip, each.supplied_ip))
    vip = spec.control_plane.vip.address if spec.control_plane.vip else None
    # Otherwise the endpoint is a load balancer of the user's, which may serve a KMS too.
    is_ours = vip or spec.control_plane.traits.provides_endpoint
    endpoint = urlsplit(spec.kubernetes.endpoint or "").hostname if is_ours else None
    return "an address of this cluster" if host in (*machines, *shared, vip, endpoint) else None
