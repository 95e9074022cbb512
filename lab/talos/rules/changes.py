"""How a running node compares a new config with its own."""

import copy
import difflib
from collections.abc import Iterable
from typing import Any

import yaml

from lab.talos.config import Json, MachineConfig

# The same from 1.9 to 1.12.
_LIVE_MACHINE_KEYS = (
    "ca acceptedCAs time certSANs install network sysfs sysctls logging controlPlane kubelet kernel"
    " registries pods seccompProfiles nodeAnnotations nodeLabels nodeTaints"
)
_LIVE_FEATURES = "kubernetesTalosAPIAccess kubePrism hostDNS imageCache nodeAddressSortAlgorithm"


def reboot_reason(running: MachineConfig, new: MachineConfig) -> str | None:
    """Returns why a config needs a reboot. Only the main document counts, even if another acts only at boot."""
    old, desired = _read_at_boot(running.main), _read_at_boot(new.main)
    # Go's comparison tells an empty section from a missing one, although the diff shows neither.
    if _pruned(old, (None,)) == _pruned(desired, (None,)):
        return None
    return f"this config change can't be applied in immediate mode\ndiff:\n{_diff([old], [desired])}"


def config_diff(running: MachineConfig, new: MachineConfig) -> str:
    """Returns the diff of two configs. Like Talos's, it ignores comments and layout, and hides no secret."""
    return _diff([running.main, *running.extras], [new.main, *new.extras])


def _read_at_boot(main: Json) -> Json:
    rest = copy.deepcopy({key: value for key, value in main.items() if key not in ("debug", "cluster")})
    machine = rest.get("machine") or {}
    for key in _LIVE_MACHINE_KEYS.split():
        machine.pop(key, None)
    for key in _LIVE_FEATURES.split():
        (machine.get("features") or {}).pop(key, None)
    return rest


def _diff(old: Iterable[Json], new: Iterable[Json]) -> str:
    return "".join(difflib.unified_diff(_lines(old), _lines(new), "a", "b"))


def _lines(documents: Iterable[Json]) -> list[str]:
    text: str = yaml.dump_all(map(_pruned, documents), Dumper=yaml.CSafeDumper, indent=4, width=1 << 20)
    return text.splitlines(keepends=True)


def _pruned(value: Any, blanks: tuple[Any, ...] = (None, [], {})) -> Any:
    """Drops what Go's encoder would leave out."""
    if isinstance(value, list):
        return [_pruned(item, blanks) for item in value]
    if not isinstance(value, dict):
        return value
    pruned = {key: _pruned(item, blanks) for key, item in value.items()}
    return {key: item for key, item in pruned.items() if item not in blanks}
