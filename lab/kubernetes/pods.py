"""The kubelet's work on pods. Unless its image is Talos's, no container runs: a pod is what its status says."""

from lab.kubernetes import container_rules, pod_rules
from lab.kubernetes.client import ApiError, Client, key_of, pod_path
from lab.kubernetes.node_rules import is_ready
from lab.talos.config import Json, dig
from lab.talos.rules.static_pods import API_SERVER
from lab.talos.rules.versions import kubernetes_version
from lab.talos.system import System


def desired_mirrors(system: System) -> dict[str, tuple[Json, bool]]:
    """Each static pod's mirror, and whether it is ready."""
    state, mirrors = system.kubernetes, {}
    if state.node is None or not system.running("etcd"):
        return {}
    for component, static in state.static_pods.items():
        default = f"registry.k8s.io/{component}:{kubernetes_version(None, system.image.version)}"
        pod = pod_rules.mirror_pod(component, static.section.get("image") or default, static.versions, state.node)
        serving = static.starts > 0 and state.api_server_ready and system.healthy("etcd")
        mirrors[key_of(pod)] = pod, serving or component != API_SERVER
    return mirrors


def network_pods_crash(system: System) -> bool:
    """Returns whether the CNI's pods crash, as on an unsuitable kernel. Their config stays, so the Node is Ready."""
    return "network-pods-crash" in system.faults & system.faults_at_boot


async def sync_pods(system: System, client: Client) -> None:
    pods, mirrors, ephemeral = system.kubernetes.pods, desired_mirrors(system), system.disk.ephemeral
    for key, pod in pods.items():
        if container_rules.runs_talos(pod):
            continue
        mirror, ready = mirrors.get(key, (None, True))
        if pod_rules.is_deleted(pod) or (pod_rules.is_mirror(pod) and not _same_mirror(pod, mirror)):
            options = {"gracePeriodSeconds": 0, "preconditions": {"uid": pod["metadata"]["uid"]}}
            # A delete takes two writes, so one that was cut off between them has to be sent again.
            if not (pod["metadata"].get("finalizers") and pod["metadata"].get("deletionGracePeriodSeconds") == 0):
                await _unless_stale(client, "DELETE", pod_path(pod), options)
        elif not pod_rules.is_finished(pod) and (ephemeral.cni_configured or dig(pod, "spec.hostNetwork")):
            if dig(pod, "spec.hostNetwork") and pod_rules.controller_kind(pod) == "DaemonSet":
                ready = not network_pods_crash(system)
            uid, started = pod["metadata"]["uid"], system.kubernetes.started_pods
            is_of_last_boot = uid not in started and not pod_rules.is_mirror(pod)
            if dig(pod, "status.phase") != "Running" or is_ready(pod) != ready or is_of_last_boot:
                status = pod_rules.running_status(pod, system.node_address or system.host.address, ready=ready)
                patch = {"metadata": {"uid": uid}, "status": status}
                await _unless_stale(client, "PATCH", f"{pod_path(pod)}/status", patch)
                started.add(uid)
            if pod_rules.installs_cni(pod) and not ephemeral.cni_configured:
                ephemeral.cni_configured = True
                system.changed()
    for key in mirrors.keys() - pods.keys():
        await _unless_stale(client, "POST", "/api/v1/namespaces/kube-system/pods", mirrors[key][0])


def _same_mirror(pod: Json, desired: Json | None) -> bool:
    def identity(each: Json) -> tuple[object, ...]:
        metadata = each["metadata"]
        versions = metadata["annotations"][pod_rules.MIRROR]
        return versions, each["spec"]["containers"][0]["image"], metadata["ownerReferences"][0]["uid"]

    return desired is not None and identity(pod) == identity(desired)


async def _unless_stale(client: Client, method: str, path: str, body: Json) -> None:
    """Makes an API call, and ignores that the object has changed: the watch will soon show the change."""
    try:
        await client.call(method, path, body)
    except ApiError as error:
        if error.status not in (404, 409):
            raise
