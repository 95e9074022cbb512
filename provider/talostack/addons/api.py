"""The door between the `talostack` command and add-ons, ours and other people's.

An entry point in the group `talostack.addons` names an instance of `Addon`. Loading it, its template and `validate`
must import no Pulumi or Kubernetes library: import those inside `declare`.
"""

import importlib.metadata
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any

from talostack.errors import TalostackError
from talostack.spec import shapes
from talostack.spec.cluster import ClusterSpec
from talostack.spec.model import Secret
from talostack.spec.outputs import ClusterOutputs
from talostack.spec.problems import Path, Problem

GROUP = "talostack.addons"


@dataclass(frozen=True)
class Section:
    """An add-on's part of cluster.yaml, with its part of secrets.yaml merged in."""

    settings: Mapping[str, Any] = field(repr=False)
    secret: frozenset[Path] = frozenset()
    """The paths within `settings` that came from secrets.yaml."""

    def inputs(self) -> dict[str, Any]:
        """For `declare`: the settings, with the secret ones marked so."""
        return dict(_marked(dict(self.settings), (), self.secret))


@dataclass(frozen=True)
class Context:
    """All plain values, in the schema's spelling."""

    cluster_name: str
    cluster: Mapping[str, Any] = field(repr=False)
    """The TalosCluster's outputs."""
    section: Section
    results: Mapping[str, Mapping[str, Any]] = field(default_factory=dict, repr=False)
    """By add-on: those that ran earlier, and for `status` and `check` its own too."""

    def cluster_inputs(self) -> dict[str, Any]:
        """For `declare`: the cluster's outputs, with the secret ones marked so."""
        secret = frozenset((key,) for key, info in shapes.fields_of(ClusterOutputs).items() if Secret in info.metadata)
        return dict(_marked(dict(self.cluster), (), secret))


class Addon:
    name: str
    """Its top-level key in cluster.yaml."""
    summary: str
    template: str
    """What `init` appends. All comments, so that it is inert."""
    after: tuple[str, ...] = ()
    """Add-ons that go first, if they are in use."""

    def validate(self, section: Section, cluster: ClusterSpec) -> list[Problem]:
        """Offline. Paths start at the top of cluster.yaml, so most begin with `name`."""
        return []

    def declare(self, context: Context) -> Mapping[str, Any]:
        """Runs in a Pulumi program of its own. Returns its results, which may be Outputs."""
        raise NotImplementedError

    def status(self, context: Context) -> Mapping[str, Any]:
        """Its section of `talostack status`. Runs outside Pulumi."""
        return {}

    def check(self, context: Context) -> list[str]:
        """Findings, each of which fails `talostack check`. Runs outside Pulumi."""
        return []


@dataclass(frozen=True)
class Installed:
    addons: dict[str, Addon]
    """By name, in the order in which they run."""
    broken: dict[str, str]
    """Why an entry point cannot be used, by its name."""


def installed() -> Installed:
    """One broken package must not take the command down with it."""
    found: dict[str, Addon] = {}
    broken: dict[str, str] = {}
    for entry in importlib.metadata.entry_points(group=GROUP):
        try:
            addon = entry.load()
        except Exception as error:
            broken[entry.name] = f"{entry.value} does not load: {type(error).__name__}: {error}"
            continue
        if flaw := _flaw(addon, entry.name, found):
            broken[entry.name] = f"{entry.value} {flaw}"
        else:
            found[addon.name] = addon
    return Installed({addon.name: addon for addon in in_order(found.values())}, broken)


def _flaw(addon: Any, name: str, taken: Iterable[str]) -> str | None:
    if not isinstance(addon, Addon):
        return "is not an instance of talostack.addons.api.Addon"
    if missing := [key for key in ("name", "summary", "template") if not isinstance(getattr(addon, key, None), str)]:
        return f"has no {missing[0]}"
    if addon.name != name:
        return f"is named '{addon.name}', unlike its entry point"
    return f"takes the name '{name}', which is in use" if name in (*taken, *shapes.fields_of(ClusterSpec)) else None


def in_order(addons: Iterable[Addon]) -> list[Addon]:
    """Each after those that it names, and otherwise by name."""
    left = {addon.name: addon for addon in sorted(addons, key=lambda addon: addon.name)}
    ordered = []
    while left:
        free = next((addon for addon in left.values() if left.keys().isdisjoint(addon.after)), None)
        if free is None:
            raise TalostackError(f"The add-ons {', '.join(left)} wait for each other. Uninstall one, or fix `after`.")
        ordered.append(left.pop(free.name))
    return ordered


def is_inert(settings: Any) -> bool:
    """Absent, empty or all comments. An add-on that needs no settings is turned on by any one of its keys."""
    return settings in (None, {}, "")


def _marked(value: Any, path: Path, secret: frozenset[Path]) -> Any:
    import pulumi

    if path in secret and path:
        return pulumi.Output.secret(value)
    if isinstance(value, dict):
        whole = frozenset((key,) for key in value) if path in secret else frozenset()
        return {key: _marked(item, (*path, key), secret | whole) for key, item in value.items()}
    if isinstance(value, list):
        return [_marked(item, (*path, index), secret) for index, item in enumerate(value)]
    return value
