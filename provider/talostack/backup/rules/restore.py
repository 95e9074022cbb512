"""Decides whether a backup may be restored, and what the restore does to each control plane."""

import enum
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass

from talostack.errors import TalostackError
from talostack.machineconfig import trust
from talostack.machineconfig.keys import Keyring
from talostack.plan import safety
from talostack.plan.observed import KubeNode
from talostack.spec import bundle, versions
from talostack.spec.documents import dig
from talostack.spec.pools import traits_of
from talostack.spec.sources.traits import SourceTraits

AGAIN = "run the same restore again"
ADOPTED = "A restore wipes the control planes. Set adoption.locked to false and adoption.mayReset to true."
HEALTHY = (
    "etcd has quorum, and a healthy cluster is not restored. Nothing was changed. "
    "To go back in time all the same, take a backup, and stop or reset every control plane first."
)


class Etcd(enum.Enum):
    """The state of etcd on a control plane."""

    QUORUM = "has quorum"
    DATA = "has etcd's data, and no quorum"
    EMPTY = "has no etcd data"
    UNKNOWN = "cannot tell yet whether it has etcd's data"
    UNREACHABLE = "does not answer"
    GONE = "is gone"


@dataclass(frozen=True)
class Observation:
    name: str
    source: str
    etcd: Etcd
    declared: bool = True
    mark: str | None = None
    """The id of the snapshot whose restore began on this node and has not ended."""
    kubernetes: str | None = None
    talos: str | None = None
    secrets_key: Keyring | None = None

    @property
    def traits(self) -> SourceTraits:
        return traits_of(self.source)


@dataclass(frozen=True)
class Work:
    wipe: tuple[str, ...]
    """The nodes to wipe. Blank ones are included, as Talos stops trying to join etcd after half an hour."""
    replace: tuple[str, ...]
    """The nodes whose servers or pods are replaced, so that no old member comes back beside the restored etcd."""
    needs_engine: bool
    warnings: tuple[str, ...]
    reboot: tuple[str, ...] = ()
    """On a tailnet, the blank nodes. They only reboot, because a wipe would delete their login."""


def same_cluster(first: str, second: str) -> bool:
    """Returns whether two secrets bundles are of one cluster. It ignores their CAs, which may have been rotated."""
    ours, theirs = (bundle.parse(text) for text in (first, second))
    return all(str(dig(ours, "cluster", key)) == str(dig(theirs, "cluster", key)) for key in ("id", "secret"))


def rotation_warning(saved: Mapping[str, int], current: Mapping[str, int]) -> str | None:
    """Compares the CA generations of the backup and of the state. Returns a warning, or raises.

    The workers trust only the current CAs, so a restore never brings a retired one back.
    """
    gaps = {title: current.get(kind, 1) - saved.get(kind, 1) for kind, title in trust.TITLES.items()}
    if newer := [title for title, gap in gaps.items() if gap < 0]:
        raise TalostackError(
            f"The backup has a newer {newer[0]} than the state, so no worker would rejoin. Nothing was changed. "
            "Use the latest state, or rebuild it from this backup with `talostack recover`."
        )
    if rotated := [title for title, gap in gaps.items() if gap]:
        return f"The backup is from before the rotation of the {' and the '.join(rotated)}, which is not undone."
    return None


def with_quorum(seen: Sequence[Observation]) -> bool:
    return any(each.etcd is Etcd.QUORUM for each in seen)


def why_wait(seen: Sequence[Observation]) -> str | None:
    """Returns why it is too early to give etcd up, or None. It may only be rebooting, or electing a leader."""
    if with_quorum(seen):
        return None
    declared = [each for each in seen if each.declared]
    holding = [each for each in declared if each.etcd is Etcd.DATA]
    doubtful = [each for each in declared if each.etcd in (Etcd.UNREACHABLE, Etcd.UNKNOWN)]
    if len(holding) >= safety.quorum(len(declared)) or any(each.mark for each in holding):
        doubtful += holding
    return ", ".join(f"{each.name} {each.etcd.value}" for each in doubtful) or None


def work(seen: Sequence[Observation], stopped: Collection[str] = (), *, on_tailnet: bool = False) -> Work:
    """Returns what the restore does to each control plane.

    Raises if an old member could outlive the restore, because two of those would form a second cluster at the same
    address. `stopped` are the nodes whose servers the cloud reports as not running.
    """
    declared, former = ([each for each in seen if each.declared is desired] for desired in (True, False))
    unreachable = [each for each in declared if each.etcd is Etcd.UNREACHABLE]
    reachable = [each for each in declared if each.etcd not in (Etcd.UNREACHABLE, Etcd.GONE)]
    if not reachable and sum(each.name not in stopped for each in unreachable) >= safety.quorum(len(declared)):
        raise TalostackError(
            f"No control plane answers ({_names(unreachable)}), so the cluster may be healthy and only out of reach. "
            "Nothing was changed. `talostack doctor` names the broken link. If they are dead for good, "
            "run `openstack server stop` on each, or boot the machines into maintenance mode, and run this again."
        )
    if machines := [each for each in unreachable if each.traits.rebuilt_by_reset]:
        raise TalostackError(
            f"No answer comes from {_names(machines)}, whose old etcd could come back beside the restored one. "
            "Nothing was changed. Wait for it, boot it into maintenance mode, or unplug it and stop declaring it."
        )
    if left := [each for each in former if each.etcd in (Etcd.QUORUM, Etcd.DATA)]:
        raise TalostackError(f"etcd's data is still on {_names(left)}. Declare it again, or switch it off for good.")
    # Talos wipes nothing in a container, so there the volume goes with its pod.
    pods = [each for each in reachable if each.traits.in_container]
    replace = tuple(each.name for each in (*unreachable, *pods) if each.etcd is not Etcd.EMPTY)
    reboot = tuple(each.name for each in reachable if on_tailnet and each.etcd is Etcd.EMPTY and each not in pods)
    wipe = tuple(each.name for each in reachable if each not in pods and each.name not in reboot)
    warnings = [f"{each.name} is no longer declared. Wipe it before it is connected again." for each in former]
    if on_tailnet:
        warnings += _tailnet_warnings(wipe, [*replace, *(each.name for each in declared if each.etcd is Etcd.GONE)])
    is_incomplete = bool(replace) or any(each.etcd in (Etcd.GONE, Etcd.UNKNOWN) for each in declared)
    # Only the program knows the current auth key.
    return Work(wipe, replace, is_incomplete or (on_tailnet and bool(wipe)), tuple(warnings), reboot)


def _tailnet_warnings(wiped: Sequence[str], new: Sequence[str]) -> Iterator[str]:
    if wiped or new:
        yield f"tailscale.authKey must be valid, or {', '.join((*wiped, *new))} cannot join the tailnet again."
    if new:
        yield f"Remove {', '.join(new)} from the tailnet first, so that the name is free for each one's successor."
    if wiped:
        yield (
            f"The wipe takes the tailnet login of {', '.join(wiped)}. Once each is back with -1 added to its name, "
            "and not before, remove its old machine from the tailnet and rename the new one. The restore waits."
        )


def version_warning(saved: str, seen: Sequence[Observation], declared: str) -> str | None:
    """Raises if an API server would be older than the data, and returns a warning if it would skip a version.

    A control plane that is created again runs `declared`.
    """
    running = sorted({each.kubernetes or declared for each in seen if each.declared}, key=versions.parse)
    if versions.series(running[0]) < versions.series(saved):
        raise TalostackError(
            f"The backup is of Kubernetes {saved}, and a control plane would run {running[0]}, which may not read it. "
            f"Nothing was changed. Declare {saved} and stop that control plane, or take an older backup."
        )
    if versions.series(running[-1])[1] > versions.series(saved)[1] + 1:
        return f"The backup is of Kubernetes {saved}, and will be read by {running[-1]}, which skips a minor version."
    return None


def require_etcd_as_new(saved: Collection[str], seen: Sequence[Observation], declared: str) -> None:
    """Raises if a control plane's etcd would be too old for the snapshot. The arguments are Talos versions.

    The oldest member decides a snapshot's format, and an older etcd cannot read it.
    """
    oldest = min((each.talos or declared for each in seen if each.declared), key=versions.parse)
    needed = min(saved, key=versions.parse, default=oldest)
    if versions.etcd_of(oldest) < versions.etcd_of(needed):
        raise TalostackError(
            f"The backup is of Talos {needed}, and a control plane would run {oldest}, whose etcd cannot read it. "
            f"Nothing was changed. Declare {needed} and stop that control plane, or take an older backup."
        )


def is_stale(node: KubeNode, declared: Collection[str], incarnations: Mapping[str, str]) -> bool:
    """Returns whether a Node in the backup belongs to a machine that has since been removed or rebuilt.

    A node's incarnation is its server's id, or a machine's generation, which survives the loss of the state.
    """
    if node.name not in incarnations:
        return node.ours and node.name not in declared
    if not (record := node.record):
        return False
    by_generation = traits_of(record.machine_spec.source).rebuilt_by_reset
    return incarnations[node.name] != (record.machine_spec.generation if by_generation else record.server)


def _names(seen: Sequence[Observation]) -> str:
    return ", ".join(each.name for each in seen)
