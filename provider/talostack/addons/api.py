"""The public API for add-ons, built-in or not.

An entry point in the group `talostack.addons` names an instance of `Addon`. Loading it, and calling its `validate`,
must import no Pulumi or Kubernetes library: import those inside `declare`.
"""

import importlib.metadata
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any

from talostack.errors import TalostackError
from talostack.spec.cluster import ClusterSpec
from talostack.spec.introspection import fields_of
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
        """Returns the settings as Pulumi inputs, with the secret ones marked. Call it only from `declare`."""
        return dict(_marked(dict(self.settings), (), self.secret))


@dataclass(frozen=True)
class Context:
    """What an add-on knows about its cluster. All values are plain, and keys are spelled as in the schema."""

    cluster_name: str
    cluster: Mapping[str, Any] = field(repr=False)
    """The TalosCluster's outputs."""
    section: Section
    results: Mapping[str, Mapping[str, Any]] = field(default_factory=dict, repr=False)
    """The results of the add-ons that ran earlier, by name. For `status` and `check` it has the add-on's own too."""

    def cluster_inputs(self) -> dict[str, Any]:
        """Returns the cluster's outputs as Pulumi inputs, with the secret ones marked. Call it only from `declare`."""
        secret = frozenset((key,) for key, info in fields_of(ClusterOutputs).items() if Secret in info.metadata)
        return dict(_marked(dict(self.cluster), (), secret))


class Addon:
    name: str
    """Its top-level key in cluster.yaml."""
    summary: str
    template: str
    """The text that `talostack init` appends to cluster.yaml. It must be all comments, so that the add-on is off."""
    after: tuple[str, ...] = ()
    """The names of the add-ons that run before this one, if they are in use."""

    def validate(self, section: Section, cluster: ClusterSpec) -> list[Problem]:
        """Returns the section's problems, without using the network. Paths start at the top of cluster.yaml."""
        return []

    def declare(self, context: Context) -> Mapping[str, Any]:
        """Declares the add-on's resources in a Pulumi program of its own. Returns its results, which may be Outputs."""
        raise NotImplementedError

    def status(self, context: Context) -> Mapping[str, Any]:
        """Returns the add-on's section of `talostack status`. It runs outside Pulumi."""
        return {}

    def check(self, context: Context) -> list[str]:
        """Returns findings, each of which fails `talostack check`. It runs outside Pulumi."""
        return []


@dataclass(frozen=True)
class Installed:
    addons: dict[str, Addon]
    """By name, in the order in which they run."""
    broken: dict[str, str]
    """Why an entry point cannot be used, by its name."""


def installed() -> Installed:
    """Loads every installed add-on. One that fails to load is recorded, so that it does not break the command."""
    found: dict[str, Addon] = {}
    broken: dict[str, str] = {}
    for entry in importlib.metadata.entry_points(group=GROUP):
        try:
            addon = entry.load()
        except Exception as error:
            broken[entry.name] = f"{entry.value} does not load: {type(error).__name__}: {error}"
            continue
        if reason := _why_unusable(addon, entry.name, found):
            broken[entry.name] = f"{entry.value} {reason}"
        else:
            found[addon.name] = addon
    return Installed({addon.name: addon for addon in in_order(found.values())}, broken)


def _why_unusable(addon: Any, name: str, taken: Iterable[str]) -> str | None:
    if not isinstance(addon, Addon):
        return "is not an instance of talostack.addons.api.Addon"
    if missing := [key for key in ("name", "summary", "template") if not isinstance(getattr(addon, key, None), str)]:
        return f"has no {missing[0]}"
    if addon.name != name:
        return f"is named '{addon.name}', unlike its entry point"
    return f"takes the name '{name}', which is in use" if name in (*taken, *fields_of(ClusterSpec)) else None


def in_order(addons: Iterable[Addon]) -> list[Addon]:
    """Sorts the add-ons so that each follows those in its `after`, and otherwise by name."""
    left = {addon.name: addon for addon in sorted(addons, key=lambda addon: addon.name)}
    ordered = []
    while left:
        free = next((addon for addon in left.values() if left.keys().isdisjoint(addon.after)), None)
        if free is None:
            raise TalostackError(f"The add-ons {', '.join(left)} wait for each other. Uninstall one, or fix `after`.")
        ordered.append(left.pop(free.name))
    return ordered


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
