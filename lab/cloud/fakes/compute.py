"""Nova's fake hypervisor, with a node identity that survives a restart."""

import contextlib
import functools
import time
import uuid
from pathlib import Path
from typing import Any

from nova import exception
from nova.compute import manager
from nova.virt import fake

from lab.cloud.topology import ARM_HOST
from lab.outages import HYPERVISORS_FAIL, NO_CONSOLE_LOG, Outages
from lab.server_marks import HARD_REBOOTS, HOST_DOWN, HUNG, ServerMarks

# As much as the libvirt driver gives.
_CONSOLE_BYTES = 100 * 1024
# A fifth of the minute that Nova gives a guest to obey the power button.
_SHUTDOWN_SECONDS = 12


def _node_id(name: str) -> str:
    return str(uuid.uuid5(uuid.NAMESPACE_DNS, name))


def _fail_if_told(instance: Any) -> None:
    if Outages(Path.cwd(), "nova").strikes(HYPERVISORS_FAIL, server=instance.display_name):
        raise exception.BuildAbortException(instance_uuid=instance.uuid, reason="the hypervisor failed")


def confirm_resizes_at_once() -> None:
    """As Nova's periodic task would, if it came by just as each resize ended."""
    finish = manager.ComputeManager.finish_resize

    def finish_and_confirm(
        self: Any, context: Any, disk_info: object, image: object, instance: Any, **more: Any
    ) -> None:
        finish(self, context, disk_info, image, instance, **more)
        instance.refresh()
        # The caller may still have been first.
        with contextlib.suppress(exception.MigrationNotFoundByStatus, exception.InstanceInvalidState):
            self.compute_api.confirm_resize(context.elevated(), instance)

    manager.ComputeManager.finish_resize = finish_and_confirm


def hold_orders_while_the_host_is_down() -> None:
    """Nova's API accepts an order for a host that is down, and the message waits in the host's queue."""

    def held(carry_out: Any) -> Any:
        @functools.wraps(carry_out)
        def wait_and_carry_out(self: Any, context: Any, instance: Any, **more: Any) -> None:
            while ServerMarks(Path.cwd()).has(instance.uuid, HOST_DOWN):
                time.sleep(0.5)
            carry_out(self, context, instance=instance, **more)

        return wait_and_carry_out

    for name in ("reboot_instance", "stop_instance", "start_instance"):
        setattr(manager.ComputeManager, name, held(getattr(manager.ComputeManager, name)))


class Host(fake.FakeDriver):
    vcpus = 256
    memory_mb = 1024 * 1024
    local_gb = 20_000

    def get_available_resource(self, nodename: str) -> dict[str, Any]:
        guests = [("aarch64" if nodename == ARM_HOST else "x86_64", "fake", "hvm")]
        return {**super().get_available_resource(nodename), "uuid": _node_id(nodename), "supported_instances": guests}

    def spawn(self, context: object, instance: object, *args: object, **kwargs: object) -> None:
        _fail_if_told(instance)
        super().spawn(context, instance, *args, **kwargs)

    def destroy(self, context: object, instance: object, network_info: Any, *args: object, **kwargs: object) -> None:
        # Nova's own fake keeps them, and then refuses to attach the port to another server.
        for interface in network_info or ():
            self._interfaces.pop(interface["id"], None)
        super().destroy(context, instance, network_info, *args, **kwargs)

    def reboot(self, context: object, instance: Any, network_info: object, reboot_type: str, **more: object) -> None:
        if reboot_type == "HARD":
            instance.system_metadata[HARD_REBOOTS] = str(int(instance.system_metadata.get(HARD_REBOOTS, 0)) + 1)
        super().reboot(context, instance, network_info, reboot_type, **more)

    def power_off(self, instance: Any, timeout: int = 0, retry_interval: int = 0) -> None:
        if timeout and ServerMarks(Path.cwd()).has(instance.uuid, HUNG):
            time.sleep(_SHUTDOWN_SECONDS)
        super().power_off(instance, timeout, retry_interval)

    def soft_delete(self, instance: object) -> None:
        raise NotImplementedError  # As the libvirt driver, so that Nova cuts the power.

    def get_console_output(self, context: object, instance: Any) -> bytes:
        if Outages(Path.cwd(), "nova").strikes(NO_CONSOLE_LOG):
            raise NotImplementedError
        log = Path.cwd().parent / "consoles" / str(instance.uuid)
        return log.read_bytes()[-_CONSOLE_BYTES:] if log.exists() else b""

    def get_nodenames_by_uuid(self, refresh: bool = False) -> dict[str, str]:
        return {_node_id(name): name for name in self.get_available_nodes()}
