"""Configs that mix formats: Talos 1.14 takes each section either as documents or in the main document."""

from collections.abc import Collection
from typing import Any

from talostack.machineconfig.config import MachineConfig
from talostack.machineconfig.patches import MANAGED
from talostack.spec.documents import Document, Keys, dig, with_value
from talostack.spec.layouts import lookup, v1_14
from talostack.spec.layouts.v1_9 import IMAGES

# No patch may delete these documents, as they hold what Talostack manages.
_KEPT_KINDS = {
    place.kind
    for path in (*MANAGED, *IMAGES.values(), "machine.nodeLabels")
    for place in lookup.places(lookup.split(path))
}


def other_contract(contract: str) -> str:
    return "v1.13" if lookup.has_document(contract, v1_14.CLUSTER) else "v1.14"


def newest_format(config: MachineConfig) -> tuple[int, int]:
    """Returns the newest contract of which the config shows a sign, and at least 1.12."""
    if any(each["kind"] != v1_14.RESOLVER for each in config.of_kind(*v1_14.GENERATED_KINDS)):
        return 1, 14
    # Every earlier contract writes that section, even if it is empty.
    return (1, 13) if config.of_kind("KubeSpanConfig") or _in_main(config, "machine.network") is None else (1, 12)


def mixed(config: MachineConfig, other: MachineConfig, kinds: Collection[str]) -> MachineConfig:
    """Returns the config with the sections of these kinds as the other has them. Each has one of the two formats."""
    # The API server does not start from its document without the second, and otherwise ignores it.
    swapped = [*kinds, *([v1_14.AUTHENTICATION] if v1_14.API_SERVER in kinds else [])]
    main, *others = [*config.without(*swapped).documents, *other.of_kind(*swapped)]
    for path, _ in lookup.excluded_by(config.of_kind(*swapped)):
        main = with_value(main, lookup.split(path), _in_main(other, path))
    for path, _ in lookup.excluded_by(others):
        main = _without(main, lookup.split(path))
    return MachineConfig([main, *others])


def kinds_in_other_format(generated: MachineConfig, running: MachineConfig) -> list[str]:
    """Returns the kinds for which `mixed` gives the generated config the format of the running one."""
    excluded = lookup.excluded_by(running.documents)
    ignored = {path for path, _ in excluded}
    kinds = {kind for path, kind in excluded if _in_main(generated, path) is not None}
    for path, kind in lookup.excluded_by(generated.documents):
        is_in_main = path not in ignored and _in_main(running, path) is not None
        if is_in_main or (kind in _KEPT_KINDS and not running.of_kind(kind)):
            kinds.add(kind)
    return sorted(kinds.intersection(v1_14.GENERATED_KINDS))


def _in_main(config: MachineConfig, path: str) -> Any:
    return dig(config.of_kind(None)[0], *lookup.split(path))


def _without(main: Document, keys: Keys) -> Document:
    """Also removes the section around the key if that is then empty, as Talos takes an empty one for set."""
    if dig(main, *keys) is None:
        return main
    main = with_value(main, keys, None)
    return main if dig(main, *keys[:-1]) else with_value(main, keys[:-1], None)
