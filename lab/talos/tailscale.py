"""The Tailscale extension's service."""

import asyncio
import re
import uuid

from lab.talos.config import dig
from lab.talos.rules.needs import extension_names
from lab.talos.system import System


async def run(system: System) -> None:
    """Runs the service, and restarts it when its config changes, as Talos does."""

    def desired() -> dict[str, str] | None:
        document = system.config.document("ExtensionServiceConfig", "tailscale")
        if not document or "tailscale" not in extension_names(system.image):
            return None
        return {name: value for name, _, value in (each.partition("=") for each in dig(document, "environment", []))}

    await system.follow(desired, lambda environment: _stay_joined(system, environment))


async def _stay_joined(system: System, environment: dict[str, str]) -> None:
    state = system.disk.ephemeral
    node_key = state.tailnet_key or uuid.uuid4().hex
    logged_in = state.tailnet_key and environment.get("TS_AUTH_ONCE", "").lower() in ("1", "t", "true")
    auth_key = None if logged_in else environment.get("TS_AUTHKEY") or environment.get("TS_AUTH_KEY")
    flag = re.search(r"--hostname[= ](\S+)", environment.get("TS_EXTRA_ARGS", ""))
    hostname = flag[1] if flag else environment.get("TS_HOSTNAME") or system.hostname
    if (address := system.host.join_tailnet(node_key, auth_key, hostname)) is None:
        system.log("ext-tailscale: failed to auth tailscale")
    while address is None:
        await asyncio.sleep(1)
        address = system.host.join_tailnet(node_key, auth_key, hostname)
    try:
        state.tailnet_key, system.tailnet_address = node_key, address
        system.log(f"ext-tailscale: running as {hostname} at {address}")
        system.changed()
        await system.until(lambda: False)
    finally:
        system.host.leave_tailnet()
        system.tailnet_address = None
        system.changed()
