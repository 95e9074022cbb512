"""How a kubelet and a drain treat a pod."""

import datetime

from lab.kubernetes.addons import CNI_FOLDER
from lab.talos.config import Json, dig

MIRROR = "kubernetes.io/config.mirror"


def timestamp() -> str:
    return datetime.datetime.now(datetime.UTC).strftime("%Y-%m-%dT%H:%M:%S.%fZ")


def is_mirror(pod: Json) -> bool:
    return MIRROR in dig(pod, "metadata.annotations", {})


def is_finished(pod: Json) -> bool:
    return dig(pod, "status.phase") in ("Succeeded", "Failed")


def is_deleted(pod: Json) -> bool:
    return "deletionTimestamp" in pod["metadata"]


def controller_kind(pod: Json) -> str | None:
    return next((owner["kind"] for owner in dig(pod, "metadata.ownerReferences", []) if owner.get("controller")), None)


def is_evictable(pod: Json) -> bool:
    return not (is_mirror(pod) or is_finished(pod) or is_deleted(pod) or controller_kind(pod) == "DaemonSet")


def installs_cni(pod: Json) -> bool:
    return any(dig(volume, "hostPath.path", "").rstrip("/") == CNI_FOLDER for volume in dig(pod, "spec.volumes", []))


def running_status(pod: Json, host_address: str, *, ready: bool) -> Json:
    now = timestamp()
    truth = {"Initialized": True, "ContainersReady": ready, "Ready": ready}
    state = {
        "ready": ready,
        "started": True,
        "restartCount": 0,
        "imageID": "",
        "state": {"running": {"startedAt": now}},
    }
    return {
        "phase": "Running",
        "hostIP": host_address,
        "hostIPs": [{"$patch": "replace"}, {"ip": host_address}],
        "startTime": dig(pod, "status.startTime", now),
        "conditions": [
            {"type": name, "status": str(value), "lastTransitionTime": now} for name, value in truth.items()
        ],
        "containerStatuses": [
            {"name": each["name"], "image": each["image"], **state} for each in pod["spec"]["containers"]
        ],
    }


def mirror_pod(component: str, image: str, versions: dict[str, str], node: Json) -> Json:
    name = node["metadata"]["name"]
    owner = {
        "apiVersion": "v1",
        "kind": "Node",
        "name": name,
        "uid": node["metadata"]["uid"],
        "controller": True,
    }
    return {
        "metadata": {
            "name": f"{component}-{name}",
            "namespace": "kube-system",
            "labels": {"k8s-app": component, "component": component, "tier": "control-plane"},
            "annotations": {MIRROR: "-".join(versions.values()), **versions},
            "ownerReferences": [owner],
        },
        "spec": {
            "nodeName": name,
            "hostNetwork": True,
            "containers": [{"name": component, "image": image}],
            "tolerations": [{"operator": "Exists", "effect": "NoExecute"}],
        },
    }
