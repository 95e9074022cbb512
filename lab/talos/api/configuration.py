"""ApplyConfiguration, in each of its modes."""

import asyncio
import enum

from grpclib.const import Status
from grpclib.exceptions import GRPCError

from lab.talos import sequences
from lab.talos.api.calls import Call
from lab.talos.config import Json, MachineConfig
from lab.talos.drives import NoDisk
from lab.talos.rules import partitions
from lab.talos.rules.changes import config_diff, reboot_reason
from lab.talos.rules.versions import minor
from lab.talos.system import NO_CONFIG, System
from lab.talos.validation import InvalidConfig, load_config


class Mode(enum.IntEnum):
    REBOOT = 0
    AUTO = 1
    NO_REBOOT = 2
    STAGED = 3
    TRY = 4

    @property
    def flag(self) -> str:
        return self.name.lower().replace("_", "-")


_DETAILS = {
    Mode.REBOOT: "Applied configuration with a reboot",
    Mode.NO_REBOOT: "Applied configuration without a reboot",
    Mode.TRY: "Applied configuration without a reboot",
    Mode.STAGED: "Staged configuration to be applied after the next reboot",
}


async def apply(call: Call) -> Json:
    system, mode = call.system, Mode(call.request.mode)
    if mode is not Mode.TRY:
        # Even a dry run or a refused config makes a tried one stay.
        await system.stop("try")
    config, warnings = await _load(call, "")
    if not config.main:
        raise GRPCError(
            Status.INVALID_ARGUMENT,
            "the applied machine configuration doesn't contain v1alpha1 config,"
            " did you mean to patch the machine config instead?",
        )
    if "cri" in system.services and (problem := partitions.change_problem(_provided_by(system), config)):
        raise GRPCError(Status.INVALID_ARGUMENT, problem)
    # From 1.14 a node neither reboots for a config, nor says that a setting waits for a reboot.
    never_reboots = minor(system.image.version) >= 14
    if never_reboots and mode is Mode.REBOOT:
        message = "the REBOOT mode is not supported, please use AUTO or NO_REBOOT modes instead"
        raise GRPCError(Status.UNIMPLEMENTED, message)
    reason, because = None if never_reboots else reboot_reason(system.config, config), ""
    if reason and mode in (Mode.NO_REBOOT, Mode.TRY):
        raise GRPCError(Status.INVALID_ARGUMENT, reason)
    if mode is Mode.AUTO:
        mode, because = (Mode.REBOOT, f": {reason}") if reason else (Mode.NO_REBOOT, "")
    difference = config_diff(system.config, config)
    if call.request.dry_run:
        summary = f"Dry run summary:\n{_DETAILS[mode]} (skipped in dry-run).\nConfig diff:\n\n"
        return {"mode": mode, "mode_details": summary + (difference or "No changes.")}
    system.record("apply", mode=mode.flag, changed=bool(difference))
    if mode is Mode.TRY:
        timeout = call.request.try_mode_timeout.seconds if call.request.HasField("try_mode_timeout") else 60
        because = f"\nThe config is applied in 'try' mode and will be automatically reverted back in {timeout}s"
        previous = system.config
        system.start("try", lambda _: _revert(system, previous, timeout))
    else:
        system.disk.state.config = config
    if mode in (Mode.TRY, Mode.NO_REBOOT):
        system.config = config
    if mode is Mode.REBOOT:
        sequences.Sequence(system, "reboot").start(sequences.reboot, takeover=True)
    system.changed()
    return {"mode": mode, "warnings": warnings, "mode_details": _DETAILS[mode] + because}


async def apply_in_maintenance(call: Call) -> Json:
    system, mode = call.system, Mode(call.request.mode)
    if mode in (Mode.NO_REBOOT, Mode.STAGED):
        message = f"apply configuration --mode='{mode.flag}' is not supported in maintenance mode"
        raise GRPCError(Status.UNIMPLEMENTED, message)
    config, warnings = await _load(call, "configuration validation failed: ")
    # A selector is tried now. A path that leads nowhere fails only the install.
    if system.hardware.platform == "metal" and config.get("machine.install.diskSelector") is not None:
        try:
            system.disk.drives.install_target(config)
        except NoDisk as error:
            message = f"runtime configuration validation failed: 1 error occurred:\n\t* {error}\n"
            raise GRPCError(Status.INVALID_ARGUMENT, message) from error
    if call.request.dry_run:
        details = "Dry run summary:\nNode is running in maintenance mode and does not have a config yet."
        return {"warnings": warnings, "mode_details": details}
    system.record("apply", mode="maintenance", changed=True)
    system.config = config
    system.changed()
    return {"warnings": warnings}


def _provided_by(system: System) -> MachineConfig:
    """Returns the config whose partitions exist. A container has none, whatever it was started with."""
    return NO_CONFIG if system.in_container else system.config


async def _load(call: Call, prefix: str) -> tuple[MachineConfig, list[str]]:
    system = call.system
    needs_install = system.hardware.platform == "metal" and not system.configured
    mode = "container" if system.in_container else "metal" if needs_install else "cloud"
    try:
        return await load_config(call.request.data, system.image.version, mode)
    except InvalidConfig as error:
        raise GRPCError(Status.INVALID_ARGUMENT, f"{prefix}{error}") from error


async def _revert(system: System, previous: MachineConfig, timeout: float) -> None:
    await asyncio.sleep(timeout)
    system.log("rolling back the configuration")
    system.config = previous
    system.changed()
