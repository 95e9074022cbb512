"""The resources from which Talos makes the control plane's pods, and what the kubelet says of the API server."""

from lab.talos.config import Json
from lab.talos.resources.catalog import STATIC_POD_KINDS
from lab.talos.rules import static_pods as rules
from lab.talos.rules.static_pods import API_SERVER, FILE_KINDS
from lab.talos.rules.versions import minor
from lab.talos.system import System

_ID, _FINAL = "static-pods", "final-"
# These two are in no catalog, so no caller can read them.
_AUTHENTICATION = "AuthenticationConfig"
_SECRETS = "KubernetesSecret"


def publish(system: System) -> None:
    if not (system.configured and system.config.control_plane):
        return
    config, store = system.config, system.resources
    sections = config.static_pods | {API_SERVER: rules.api_server_flags(config)}
    for name, kind in STATIC_POD_KINDS.items():
        _publish_config(system, kind, {name: sections[name]} if name in sections else {})
    for key, kind in FILE_KINDS.items():
        store.replace(kind, {key: {"config": config.get(f"cluster.apiServer.{key}")}})
    authentication = config.document("KubeAuthenticationConfig")
    store.replace(_AUTHENTICATION, {"authentication": authentication} if authentication else {})
    store.replace(_SECRETS, {_ID: rules.secrets(config)})
    store.replace("SecretStatus", {_ID: {"ready": True, "version": _version(system, _SECRETS)}})
    if rules.has_sound_files(config):
        files = "".join(_version(system, kind) for kind in (*FILE_KINDS.values(), "SchedulerConfig", _AUTHENTICATION))
        store.replace("ConfigStatus", {_ID: {"ready": True, "version": files}})
    store.replace("StaticPodStatus", _api_server_status(system))


def versions(system: System) -> dict[str, dict[str, str]]:
    """The annotations of each pod that Talos offers the kubelet. There is none until the files have been written."""
    if not (files := system.resources.all("ConfigStatus").get(_ID)):
        return {}
    return {
        name: {rules.CONFIG_VERSION: version, rules.SECRETS_VERSION: _version(system, _SECRETS)}
        | ({rules.FILE_VERSION: files.spec["version"]} if name == API_SERVER else {})
        for name, kind in STATIC_POD_KINDS.items()
        if (version := _version(system, kind))
    }


def _publish_config(system: System, kind: str, specs: dict[str, Json]) -> None:
    """From 1.14 a pod is made from a second resource. Nothing ties their versions together, so here they differ."""
    finals = {_FINAL + name: spec for name, spec in specs.items() if minor(system.image.version) >= 14}
    if finals.keys() - system.resources.all(kind).keys():
        system.resources.replace(kind, specs | {name: {} for name in finals})
    system.resources.replace(kind, specs | finals)


def _version(system: System, kind: str) -> str:
    found = system.resources.all(kind)
    names = [name for name in found if name.startswith(_FINAL)] or found
    return "".join(str(found[name].version) for name in names)


def _api_server_status(system: System) -> dict[str, Json]:
    pod = system.kubernetes.static_pods.get(API_SERVER)
    if not (pod and pod.starts):
        return {}
    ready = system.kubernetes.api_server_ready
    container = {
        "name": API_SERVER,
        "containerID": f"containerd://{system.boot_id}-{'-'.join(pod.versions.values())}-{pod.starts}",
        "ready": ready,
        "restartCount": pod.starts - 1,
    }
    status = {"phase": "Running", "conditions": [{"type": "Ready", "status": str(ready)}]}
    return {f"kube-system/{API_SERVER}-{system.node_name}": status | {"containerStatuses": [container]}}
