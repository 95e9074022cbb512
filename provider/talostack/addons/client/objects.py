"""Reads and writes the objects of add-ons, and reads Helm's release records."""

import base64
import gzip
import json
from collections.abc import Collection
from datetime import datetime
from typing import Any
from urllib.parse import quote

import yaml

from talostack.addons.inputs import Api
from talostack.addons.rules import Pending, desired_pods, ready_pods
from talostack.clients import http
from talostack.clients.kubernetes import Kubernetes, api_root
from talostack.errors import TalostackError
from talostack.machineconfig.credentials import read_kubeconfig
from talostack.spec.documents import dig


class Objects(Kubernetes):
    def __init__(self, kubeconfig: str) -> None:
        super().__init__([Api.of(kubeconfig).server], *read_kubeconfig(kubeconfig))

    def exists(self, version: str, plural: str, namespace: str, name: str) -> bool:
        path = f"{api_root(version)}/namespaces/{quote(namespace)}/{plural}/{quote(name)}"
        return self._unless_gone("GET", path) is not None

    def put(self, manifest: dict[str, Any]) -> None:
        """Creates the object, or merges it into the one that exists."""
        if not (path := self._collection(manifest)):
            raise TalostackError(f"This Kubernetes has no {manifest['kind']} in {manifest['apiVersion']}.")
        with http.ignoring(409):
            self._call("POST", path, manifest)
            return
        self._call("PATCH", f"{path}/{quote(manifest['metadata']['name'])}", manifest)

    def workloads(self, namespace: str, release: str) -> list[dict[str, Any]]:
        """Returns the DaemonSets and Deployments of a Helm release."""
        return [
            item
            for plural in ("daemonsets", "deployments")
            for item in self._list(f"/apis/apps/v1/namespaces/{quote(namespace)}/{plural}")
            if dig(item, "metadata", "annotations", "meta.helm.sh/release-name") == release
        ]

    def readiness(self, namespace: str, release: str) -> dict[str, tuple[int, int]]:
        """Returns the numbers of ready and of desired pods, by workload."""
        live = {
            each["metadata"]["name"]: (ready_pods(each), desired_pods(each))
            for each in self.workloads(namespace, release)
        }
        return dict.fromkeys(self._recorded(namespace, release), (0, 1)) | live

    def missing(self, namespace: str, release: str) -> list[str]:
        """Returns the workloads that the release created and that someone has deleted."""
        live = {each["metadata"]["name"] for each in self.workloads(namespace, release)}
        return sorted(set(self._recorded(namespace, release)) - live)

    def secrets(self, namespace: str, release: str) -> dict[str, dict[str, Any] | None]:
        """Returns the Secrets that the release created, by name. The value is None for one that was deleted."""
        names = self._recorded(namespace, release, ("Secret",))
        return {name: self._unless_gone("GET", f"{_secrets(namespace)}/{quote(name)}") for name in names}

    def pending(self, namespace: str, release: str) -> Pending | None:
        """Returns the release's newest record if it is pending. Helm ignores the older ones."""
        selector = f"owner=helm,name={release},status!=superseded"
        records = self._list(_secrets(namespace), labelSelector=selector)
        newest = max(records, key=lambda each: int(each["metadata"]["labels"]["version"]), default=None)
        if not (newest and (metadata := newest["metadata"])["labels"]["status"].startswith("pending-")):
            return None
        began = datetime.fromisoformat(metadata["creationTimestamp"])
        return Pending(metadata["name"], began, _unpacked(newest).get("config") or {})

    def delete_secret(self, namespace: str, name: str) -> None:
        self._unless_gone("DELETE", f"{_secrets(namespace)}/{quote(name)}")

    def _recorded(
        self, namespace: str, release: str, kinds: Collection[str] = ("DaemonSet", "Deployment")
    ) -> list[str]:
        """Returns the names of the objects in Helm's record, whether or not they still exist."""
        records = self._list(_secrets(namespace), labelSelector=f"owner=helm,name={release},status=deployed")
        items = (item for each in records for item in yaml.safe_load_all(_unpacked(each)["manifest"]))
        named = (item["metadata"] for item in items if dig(item, "kind") in kinds)
        return [each["name"] for each in named if each.get("namespace", namespace) == namespace]


def _secrets(namespace: str) -> str:
    return f"/api/v1/namespaces/{quote(namespace)}/secrets"


def _unpacked(record: dict[str, Any]) -> Any:
    return json.loads(gzip.decompress(base64.b64decode(base64.b64decode(record["data"]["release"]))))
