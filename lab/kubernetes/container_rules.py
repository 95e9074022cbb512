"""How a kubelet turns a pod of Talos's image into a container."""

import base64
from collections.abc import Mapping
from pathlib import Path

from lab.kubernetes import pod_rules
from lab.talos.config import Json, dig


class CannotStart(Exception):
    """The text is the reason of the container's waiting state."""


def runs_talos(pod: Json) -> bool:
    return str(container_of(pod)["image"]).rpartition("/")[2].partition(":")[0] == "talos"


def container_of(pod: Json) -> Json:
    first: Json = pod["spec"]["containers"][0]
    return first


def journal_name(pod: Json) -> str:
    """Returns the pod's name in the journal. The first pod of a StatefulSet uses the set's name."""
    name = str(pod["metadata"]["name"])
    return name.removesuffix("-0") if pod_rules.controller_kind(pod) == "StatefulSet" else name


def secret_names(pod: Json) -> set[str]:
    return {name for each in container_of(pod).get("env", []) if (name := dig(each, "valueFrom.secretKeyRef.name"))}


def claim_names(pod: Json) -> dict[str, str]:
    """Returns the name of each volume's claim."""
    volumes = dig(pod, "spec.volumes", [])
    return {each["name"]: name for each in volumes if (name := dig(each, "persistentVolumeClaim.claimName"))}


def environment(pod: Json, secrets: Mapping[str, Json | None]) -> dict[str, str]:
    def value(variable: Json) -> str:
        if not (reference := dig(variable, "valueFrom.secretKeyRef")):
            return str(variable.get("value", ""))
        data = dig(secrets[reference["name"]], "data", {})
        if reference["key"] not in data:
            raise CannotStart("CreateContainerConfigError")
        return base64.b64decode(data[reference["key"]]).decode()

    return {variable["name"]: value(variable) for variable in container_of(pod).get("env", [])}


def mounts(pod: Json, claimed: Mapping[str, Path], own: Path) -> dict[str, Path]:
    """`claimed` has the folder of each volume that is a claim. The others last as long as the pod."""
    return {
        mount["mountPath"]: claimed.get(mount["name"], own / mount["name"]) / mount.get("subPath", "")
        for mount in container_of(pod).get("volumeMounts", [])
    }


def probed_port(pod: Json) -> int | None:
    """Returns the port of the readiness probe. The lab runs only TCP probes."""
    container = container_of(pod)
    port = dig(container, "readinessProbe.tcpSocket.port")
    named = {each.get("name"): each["containerPort"] for each in container.get("ports", [])}
    return None if port is None else int(named.get(port, port))


def running_status(pod: Json, host_address: str, address: str, restarts: int, *, ready: bool) -> Json:
    status = pod_rules.running_status(pod, host_address, ready=ready)
    status["containerStatuses"][0]["restartCount"] = restarts
    return status | {"podIP": address, "podIPs": [{"$patch": "replace"}, {"ip": address}]}


def waiting_status(pod: Json, host_address: str, reason: str) -> Json:
    status = pod_rules.running_status(pod, host_address, ready=False)
    status["containerStatuses"][0] |= {"started": False, "state": {"waiting": {"reason": reason}}}
    return status | {"phase": "Pending"}
