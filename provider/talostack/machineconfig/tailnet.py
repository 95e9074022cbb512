"""What a node needs to join a tailnet, and to be reached by its name there."""

from typing import Any

from talostack.machineconfig.machine import Config
from talostack.spec.cluster import ClusterSpec
from talostack.spec.tailscale import Tailscale


def service_document(tailscale: Tailscale) -> dict[str, Any]:
    flags = [f"--login-server={tailscale.login_server}"] * bool(tailscale.login_server)
    flags += [f"--advertise-tags={','.join(tailscale.tags)}"] * bool(tailscale.tags)
    # Without TS_AUTH_ONCE, each reboot would log in again, and fail once the key has expired.
    environment = [f"TS_AUTHKEY={tailscale.auth_key}", "TS_AUTH_ONCE=true"]
    environment += [f"TS_EXTRA_ARGS={' '.join(flags)}"] * bool(flags)
    return {"apiVersion": "v1alpha1", "kind": "ExtensionServiceConfig", "name": "tailscale", "environment": environment}


def with_login(config: Config, tailscale: Tailscale) -> Config:
    """What a patch has added to the document stays."""
    wanted = service_document(tailscale)
    return [
        each | wanted if (each.get("kind"), each.get("name")) == (wanted["kind"], wanted["name"]) else each
        for each in config
    ]


def name_of(spec: ClusterSpec, node: str) -> str | None:
    return f"{node}.{spec.tailnet}" if spec.tailnet else None
