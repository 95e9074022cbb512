"""upgrade-k8s, in the order of Talos's own. talosctl 1.12.6 knows neither the newer documents nor Kubernetes 1.36."""

import contextlib
import time
from collections.abc import Callable, Iterator
from typing import TypeVar

from lab.talos.rules.static_pods import CONFIG_VERSION
from lab.talos.rules.versions import image_problem, minor
from lab.talos.v1alpha1 import dig
from lab.talosctl import calls, manifests, real
from lab.talosctl.config import documents, patching
from lab.talosctl.config.documents import Json
from lab.talosctl.errors import Failure, NotSimulated
from lab.talosctl.flags import Line
from lab.talosctl.kubectl import Kubectl, json_objects
from lab.talosctl.offline import DEFAULT_KUBERNETES

T = TypeVar("T")

# Each component's section of the main document, and the stem of its document's and its resource's names.
_STATIC_PODS = {
    "apiserver": ("apiServer", "APIServer"),
    "controller-manager": ("controllerManager", "ControllerManager"),
    "scheduler": ("scheduler", "Scheduler"),
}
_COMPONENTS = _STATIC_PODS | {"proxy": ("proxy", "Proxy")}
_POD_SECONDS = 300


def upgrade_k8s(line: Line) -> None:
    if line.is_on("upgrade-kubelet", True) or not line.every("from"):
        raise NotSimulated("upgrade-k8s without --from and --upgrade-kubelet=false")
    old, new = (line.text(flag, DEFAULT_KUBERNETES[line.minor]).lstrip("v") for flag in ("from", "to"))
    if minor(new) - minor(old) not in (0, 1) or minor(new) > minor(DEFAULT_KUBERNETES[line.minor]):
        raise Failure(f'unsupported upgrade path 1.{minor(old)}->1.{minor(new)} (from "{old}" to "{new}")')
    _Upgrade(line, new).run()


class _Upgrade:
    def __init__(self, line: Line, version: str) -> None:
        self.line, self.version, self.is_dry = line, version, line.is_on("dry-run")
        self.route = [*line.target, *calls.talosconfig(line)]
        self.asked = line.text("nodes")
        if "," in self.asked:
            raise Failure('command "upgrade-k8s" is not supported with multiple nodes')
        kubeconfig = self._talosctl(self.asked, "kubeconfig", "-", "--merge=false")
        self.kubectl = Kubectl(kubeconfig.encode(), line.text("endpoint"))

    def run(self) -> None:
        with _failing_as("error fetching controlplane nodes"):
            found = self.kubectl.items("get", "nodes", "--selector=node-role.kubernetes.io/control-plane")
        if not (nodes := [address for node in found for address in _addresses(node)[:1]]):
            raise Failure("no controlplane nodes discovered")
        oldest = min(map(self._check_talos, nodes))
        if self.line.is_on("pre-pull-images", True):
            for image, node in ((self._image(name), node) for name in _STATIC_PODS for node in nodes):
                with _failing_as(f"failed pre-pulling images: error pre-pulling {image} on {node}"):
                    self._talosctl(node, "image", "pull", "--namespace=cri", image)
        for name, node in ((name, node) for name in _STATIC_PODS for node in nodes):
            with _failing_as(f'failed updating service "kube-{name}": error updating node "{node}"'):
                self._upgrade_static_pod(name, node)
        for node in nodes:
            with _failing_as(f'failed updating kube-proxy: error updating node "{node}"'):
                self._set_image("proxy", node)
        source = nodes[0] if self.line.minor >= 14 else self.asked
        objects = [item for manifest in self._get(source, "manifests") for item in manifest["spec"] or []]
        (manifests.apply if oldest >= 13 else manifests.replace)(self.kubectl, objects, self.line)

    def _talosctl(self, node: str, *arguments: str | bytes) -> str:
        return real.run(*arguments, *([f"--nodes={node}"] if node else []), *self.route)

    def _get(self, node: str, *resource: str) -> list[Json]:
        return json_objects(self._talosctl(node, "get", *resource, "--output=json"))

    def _image(self, name: str) -> str:
        return f"{self.line.text(f'{name}-image', f'registry.k8s.io/kube-{name}')}:v{self.version}"

    def _check_talos(self, node: str) -> int:
        """Returns the node's minor."""
        with _failing_as(f'node "{node}"'):
            [talos] = calls.server_versions(self._talosctl(node, "version"))
            if problem := image_problem(self._image("apiserver"), talos):
                raise Failure(problem)
        return minor(talos)

    def _upgrade_static_pod(self, name: str, node: str) -> None:
        def read() -> Json:
            # Talos's own client reads the plain resource, and trusts that the final one of 1.14 has the same version.
            # The lab's nodes keep the two apart, to catch Talostack at that.
            found = self._get(node, f"{_STATIC_PODS[name][1]}Configs.kubernetes.talos.dev")
            if not found:
                raise Failure("unexpected event type: 2")
            return max(found, key=lambda each: each["metadata"]["id"].startswith("final-"))

        def updated() -> str | None:
            return str(now["metadata"]["version"]) if (now := read())["spec"].get("image") == image else None

        def runs() -> bool:
            pods = self.kubectl.items("get", "pods", "--namespace=kube-system", f"--selector=k8s-app=kube-{name}")
            return any(_is_ready(pod, node, expected) for pod in pods)

        image, before = self._image(name), read()
        if self.is_dry:
            return
        if before["spec"].get("image") != image:
            self._set_image(name, node)
        expected = _until(updated)
        _until(runs)
        print(f' < "{node}": successfully updated kube-{name}', flush=True)

    def _set_image(self, name: str, node: str) -> None:
        """A dry run sends the config too, with no change."""
        text = self._get(node, "machineconfig", "v1alpha1")[0]["spec"].encode()
        section, stem = _COMPONENTS[name]
        kind, image = f"Kube{stem}Config", {"image": self._image(name)}
        has_document = any(document.get("kind") == kind for document in documents.load(text))
        patch = {"apiVersion": "v1alpha1", "kind": kind, **image} if has_document else {"cluster": {section: image}}
        patched = patching.patch(text, [] if self.is_dry else [documents.dump([patch])], self.line.minor)
        with _failing_as("error applying config"):
            self._talosctl(node, "apply-config", "--mode=no-reboot", "--file", documents.dump(patched))


def _addresses(node: Json) -> list[str]:
    listed = dig(node, "status.addresses", [])
    return [each["address"] for kind in ("InternalIP", "ExternalIP") for each in listed if each["type"] == kind]


def _is_ready(pod: Json, node: str, version: str) -> bool:
    conditions = {each["type"]: each["status"] for each in dig(pod, "status.conditions", [])}
    has_version = dig(pod, "metadata.annotations", {}).get(CONFIG_VERSION) == version
    return dig(pod, "status.hostIP") == node and has_version and conditions.get("Ready") == "True"


def _until(check: Callable[[], T | None]) -> T:
    deadline = time.monotonic() + _POD_SECONDS
    while time.monotonic() < deadline:
        with contextlib.suppress(Failure):
            if result := check():
                return result
        time.sleep(1)
    raise Failure("context deadline exceeded")


@contextlib.contextmanager
def _failing_as(step: str) -> Iterator[None]:
    try:
        yield
    except Failure as error:
        raise Failure(f"{step}: {error}") from None
