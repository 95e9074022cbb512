"""Compares a node with its declared software, config and labels. The plan and the node's step both use this."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from talostack.machineconfig import diff, kernel_args, known_fields, merging, reboots, volume_keys
from talostack.machineconfig import labels as label_forms
from talostack.machineconfig.boot import CONTAINER, Boot, Schematic
from talostack.machineconfig.config import MachineConfig
from talostack.machineconfig.diff import Change
from talostack.plan.image_limits import LOWERED
from talostack.plan.observed import KubeNode, Machine
from talostack.plan.stored import Record
from talostack.spec.images import is_signed
from talostack.spec.layouts.layout import Group
from talostack.spec.problems import Invalid, Problem

_PLAIN_SCHEMATIC = Schematic().id
_MOST_NAMED = 5
ENCRYPTION_OF_MACHINE, _EVERY_KEY = "the disk's encryption", "every key of "


@dataclass(frozen=True)
class Software:
    version: str
    schematic: str | None
    """None when the installer's name does not include it."""
    installer: str
    in_container: bool = False
    """In a container Talos cannot upgrade itself, so the machine source changes its image."""
    kernel_args: list[str] = field(default_factory=list)
    factory: str | None = None
    """The Image Factory that knows the kernel arguments, if only the schematic's id is declared."""

    @classmethod
    def of(cls, boot: Boot) -> "Software":
        schematic = boot.expected_schematic
        software = cls(boot.version, schematic, boot.installer, boot.platform == CONTAINER)
        if boot.schematic and boot.schematic.id == schematic:
            return replace(software, kernel_args=list(boot.schematic.kernel_args))
        return replace(software, factory=boot.factory) if schematic and boot.is_from_factory else software

    def runs_on(self, machine: Machine) -> bool:
        # An image that no factory built reports no schematic, and has no extensions of ours.
        return self.version == machine.version and self.schematic in (None, machine.schematic or _PLAIN_SCHEMATIC)


@dataclass(frozen=True, repr=False)
class ConfigWork:
    config: MachineConfig = field(default_factory=lambda: MachineConfig([]))
    changes: tuple[Change, ...] = ()
    reboot_for: tuple[str, ...] = ()
    """The changed paths that need a reboot."""
    method: str | None = None
    """`apply`, `stage`, `reboot`, `refuse`, or None when there is nothing to send."""
    new_disks_for: tuple[str, ...] = ()
    for_installer: MachineConfig | None = None
    """The config that must be in effect before an upgrade, because the installer reads it."""
    restarts_containerd: bool = False
    oidc_issuer: str | None = None
    """The issuer that the API server must be able to use, if its OIDC settings change."""

    def is_readable_to(self, machine: Machine) -> bool:
        """Whether the node's running Talos knows every field of the config."""
        return not known_fields.unknown_to(machine.version, self.config)

    def needs_install(self, software: Software, machine: Machine) -> tuple[str, ...]:
        """Returns the changes that would need a rebuild, even once the node has that software."""
        if software.in_container:
            return ()
        misses_installer = self.for_installer is not None and software.runs_on(machine)
        return (*self.new_disks_for, kernel_args.EXTRA) if misses_installer else self.new_disks_for


def config_work(desired: MachineConfig, machine: Machine, record: Record | None, apply_mode: str) -> ConfigWork:
    config = desired.keeping_versions(machine.config).keeping_name(machine.config).adding_no_older_key(machine.config)
    # Whatever the plan says, no step may send a config with which the node could not mount its own disk.
    config = volume_keys.keeping_encryption(config, machine.config)
    running, staged = kernel_args.removed(machine.config), record and record.staged
    changes = (*diff.changes(running, config), *kernel_args.removal(machine.config))
    reboot_for = tuple(reboots.needs_reboot(running, config, machine.version)) if changes else ()
    if not reboot_for:
        config = reboots.for_live_apply(machine.config, config)
    method: str | None
    if not changes:
        # A staged config that is no longer wanted would take over at the next reboot.
        method = "apply" if staged and staged != config.digest() else None
    elif not reboot_for and all(map(_is_automatic, changes)):
        method = "apply"
    elif apply_mode == "staged":
        method = None if staged == config.digest() else "stage"
    elif apply_mode == "noReboot":
        method = "refuse" if reboot_for else "apply"
    else:
        method = "reboot" if reboot_for or apply_mode == "reboot" else "apply"
    locked_out = (_EVERY_KEY + name for name in volume_keys.lose_every_key(machine.config, config))
    new_disks_for = (*reboots.needs_new_disks(machine.config, config), *locked_out)
    for_installer = kernel_args.for_installer(running, config)
    restarts = reboots.restarts_containerd(changes, machine.version)
    return ConfigWork(config, changes, reboot_for, method, new_disks_for, for_installer, restarts)


def _is_automatic(change: Change) -> bool:
    """Whether Talostack itself causes the change. Such a change never needs a reboot."""
    is_ours = diff.touches([change], Group.AUTOMATIC, Group.OWNERSHIP)
    ends_pruning = any(change.is_kubelet_setting(key) and change.old == value for key, value in LOWERED.items())
    return is_ours or ends_pruning or merging.restores_erased_value(change)


def install_problems(needs: Mapping[str, Sequence[str]]) -> Iterator[Problem]:
    """Refuses the changes that only a rebuild would apply. `needs` has each node's `needs_install`."""
    for what in sorted({what for each in needs.values() for what in each}):
        names = [name for name, each in needs.items() if what in each]
        nodes = ", ".join(names[:_MOST_NAMED]) + (" and others" if len(names) > _MOST_NAMED else "")
        fix = "Undo the change, or rebuild each node by raising its generation"
        if what == kernel_args.EXTRA:
            fix += ". Or make the change with an upgrade, or use kernelArgs"
        elif what == ENCRYPTION_OF_MACHINE:
            fix += ", which wipes the machine. Give a hold to those that are to follow later"
        elif what.startswith(_EVERY_KEY):
            fix = "Add the new key in another slot, and remove the old one in a later update"
        cause = f"no reboot of {nodes} would change {what}, which is set at installation"
        yield Problem(("nodeOverrides",), cause, fix)


def labels_and_taints_patch(node: KubeNode, labels: dict[str, str], taints: dict[str, str]) -> dict[str, Any]:
    """Returns the merge patch that sets a Node's labels and taints, and removes those no longer declared."""
    our_labels, our_taints = (node.record.labels, node.record.taints) if node.record else ((), ())
    edits: dict[str, str | None] = {key: None for key in our_labels if key in node.labels and key not in labels}
    edits |= {key: value for key, value in labels.items() if node.labels.get(key) != value}
    foreign = [taint for taint in node.taints if taint["key"] not in (*our_taints, *taints)]
    desired = foreign + label_forms.taint_objects(taints)

    def as_set(every: Any) -> set[tuple[str, str, str]]:
        return {(taint["key"], taint.get("value", ""), taint["effect"]) for taint in every}

    patch: dict[str, Any] = {"metadata": {"labels": edits}} if edits else {}
    return patch | ({"spec": {"taints": desired}} if as_set(desired) != as_set(node.taints) else {})


def secure_boot_refusal(name: str, installer: str, *, enforced: bool) -> Invalid | None:
    """Refuses an installer whose image the firmware would not boot. The installer does not check that."""
    if not enforced or is_signed(installer) is not False:
        return None
    cause = f"{name} has Secure Boot on, and would not start again after the unsigned {installer}"
    return Invalid(cause, "Set secureBoot: true on its pool, or give the pool a signed installer")
