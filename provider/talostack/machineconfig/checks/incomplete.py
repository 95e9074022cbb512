"""Finds what Talos did by itself for the main document, but leaves to the documents of contract 1.14."""

from collections.abc import Iterator
from typing import Any

from talostack.machineconfig.checks.flaws import Flaw
from talostack.machineconfig.config import MachineConfig
from talostack.spec.documents import dig, is_true
from talostack.spec.layouts.forms import items
from talostack.spec.layouts.v1_14 import API_SERVER, AUTHENTICATION, AUTHORIZER, CONTROL_PLANE, INSTALL, NODE

_PROBED = {"/livez", "/readyz"}


def role_flaws(config: MachineConfig) -> Iterator[Flaw]:
    if not config.is_worker and config.of_kind(NODE) and dig(config.get(f"{NODE}.labels"), CONTROL_PLANE) is None:
        cause = f"the label {CONTROL_PLANE} is missing, by which Talostack and Kubernetes know a control plane"
        yield Flaw(cause, f"Keep it in {NODE}.labels", ((NODE, "labels", CONTROL_PLANE), (NODE,)))


def install_flaws(config: MachineConfig) -> Iterator[Flaw]:
    if _is_off(config.get(f"{INSTALL}.reboot")):
        cause = "a machine would wait for a reboot after its installation"
        yield Flaw(cause, f"Remove {INSTALL}.reboot", ((INSTALL, "reboot"),))


def api_server_flaws(config: MachineConfig) -> Iterator[Flaw]:
    authentication = config.of_kind(AUTHENTICATION)
    if not config.of_kind(API_SERVER):
        if authentication:
            cause = f"Talos would ignore {AUTHENTICATION}, as the config has cluster.apiServer and no {API_SERVER}"
            yield Flaw(cause, "Remove it, and give flags in cluster.apiServer.extraArgs", ((AUTHENTICATION,),))
        return
    if not authentication:
        cause = f"the API server would not start without a {AUTHENTICATION}"
        yield Flaw(cause, "Keep the one that talosctl generates", ((AUTHENTICATION,), (API_SERVER,)))
    elif _refuses_probes(authentication[0]) and not _is_off(config.get(f"{API_SERVER}.startupProbes")):
        cause = "the API server would refuse the kubelet's probes, and be restarted again and again"
        fix = "Write `anonymous: {enabled: true, conditions: [{path: /livez}, {path: /readyz}, {path: /healthz}]}`"
        yield Flaw(cause, fix, ((AUTHENTICATION, "configuration"),))
    for missing in sorted({"Node", "RBAC"} - {str(each.get("type")) for each in config.of_kind(AUTHORIZER)}):
        cause = f"no {AUTHORIZER} has the type {missing}, without which nodes and controllers cannot use the API"
        yield Flaw(cause, "Keep the two that talosctl generates, node and rbac", ((AUTHORIZER,), (API_SERVER,)))


def _is_off(flag: Any) -> bool:
    return flag is not None and not is_true(flag)


def _refuses_probes(authentication: dict[str, Any]) -> bool:
    """Without the section, or without conditions in it, anonymous requests may ask for any path."""
    if (anonymous := dig(authentication, "configuration", "anonymous")) is None:
        return False
    paths = {str(dig(each, "path")) for each in items(dig(anonymous, "conditions"))}
    return not is_true(dig(anonymous, "enabled")) or bool(paths and _PROBED - paths)
