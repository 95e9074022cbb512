"""A Talos machine config, with the named reads and edits through which other packages use it."""

import copy
import hashlib
import json
import re
from collections.abc import Callable, Iterable, Mapping
from dataclasses import asdict, dataclass
from typing import Any, Generic, TypeVar

from talostack.machineconfig.trust import Trust
from talostack.spec import bundle, documents, versions
from talostack.spec.bundle import KUBERNETES, TALOS, KeyPair
from talostack.spec.documents import Document, is_true, scalars
from talostack.spec.images import repository
from talostack.spec.layouts import lookup, v1_14
from talostack.spec.layouts.layout import Group
from talostack.spec.layouts.v1_9 import COMPONENTS, IMAGES, ROLE, SECRETS
from talostack.spec.layouts.v1_12 import HOSTNAME_DOCUMENT

# User data that Talos reads as "no config". With no user data at all, it would also ignore the config drive's network.
NO_CONFIG = "#cloud-config\n"

# The annotations that Talostack keeps in a config. The properties that read them say what they hold.
CLAIMANT, NAME, RESTORING = "talostack.io/claimant", "talostack.io/name", "talostack.io/restoring"
RAISED_QUOTA = "talostack.io/etcd-quota"
POD_LINK = "talostack0"
_OLDER_KEY = "cluster.aescbcEncryptionSecret"
# A server's boot disk. A machine gets its own disk later.
INSTALL_DEVICE = "/dev/vda"
# Nova puts the flavor's second disk right after the boot disk, before swap and volumes.
SCRATCH_DEVICE = "/dev/vdb"

CONTROL_PLANE_COMPONENTS = tuple(name for name in COMPONENTS if name != "kubelet")
ETCD_QUOTA = "cluster.etcd.extraArgs.quota-backend-bytes"
HOSTNAME, STABLE_HOSTNAME = "machine.network.hostname", "machine.features.stableHostname"
POD_SECURITY_EXEMPTIONS = ("namespaces", "runtimeClasses", "usernames")
_ADMISSION = "cluster.apiServer.admissionControl"
_WITH_DOMAIN = "machine.kubelet.registerWithFQDN"
_CA_SECTIONS = {TALOS: "machine", KUBERNETES: "cluster"}
# Join tokens store the values under these paths.
WORKER_SECRETS = ("machine.token", "machine.ca.crt", "cluster.id", "cluster.secret", "cluster.token", "cluster.ca.crt")
_VERSION_TAG = re.compile(r":v(\d+\.\d+\.\d+(?:-(?:alpha|beta|rc)\.\d+)?)(-[a-z]+)?(?:@|$)")

T = TypeVar("T")


@dataclass(frozen=True)
class _Setting(Generic[T]):
    """A read-only property for one setting. `convert` gets None if the config does not have it."""

    path: str
    convert: Callable[[Any], T]

    def __get__(self, config: "MachineConfig", _: type) -> T:
        return self.convert(config.get(self.path))


def _text(value: Any) -> str:
    return str(value or "")


def _mapping(value: Any) -> dict[str, Any]:
    return value or {}


def _annotation(name: str) -> _Setting[str | None]:
    return _Setting("machine.nodeAnnotations", lambda annotations: _mapping(annotations).get(name))


@dataclass(frozen=True, repr=False)
class MachineConfig:
    """Each edit returns a new config, which shares its unchanged parts with this one. Never change `documents`."""

    documents: list[Document]

    @classmethod
    def parse(cls, text: str) -> "MachineConfig":
        return cls(documents.load(text))

    def dump(self) -> str:
        return documents.dump(self.documents)

    def user_data(self) -> str:
        """Returns the text for a first boot. Inline manifests can be large, so they follow over the Talos API."""
        return self.with_values({"cluster.inlineManifests": None}).without(v1_14.INLINE_MANIFEST).dump()

    def flatten(self) -> dict[str, str]:
        """Returns each value by its path. Comments, quotes and the order of keys and documents do not count."""
        flat: dict[str, str] = {}

        def visit(path: str, value: Any) -> None:
            if value == {} and "[" in path:
                flat[path] = "{}"  # In a list item an empty mapping is a choice, as in `tpm: {}` and `emptyDir: {}`.
            elif isinstance(value, dict):
                for key, item in value.items():
                    visit(f"{path}.{key}" if path else key, item)
            elif isinstance(value, list):
                for index, item in enumerate(value):
                    visit(f"{path}[{index}]", item)
            elif value is not None:
                flat[path] = documents.format_scalar(value)
            elif ".extraArgs." in path:
                flat[path] = ""  # From 1.13 talosctl writes an empty flag as null.

        for document in self.documents:
            visit(title_of(document), document)
        return flat

    def digest(self) -> str:
        return hashlib.sha256(json.dumps(self.flatten(), sort_keys=True).encode()).hexdigest()[:16]

    # Access by path, for this package only. A path is the setting's in the oldest format: see spec/layouts.

    def get(self, path: str) -> Any:
        return lookup.get(self.documents, path)

    def is_on(self, path: str) -> bool:
        return is_true(self.get(path))

    def path_of(self, path: str) -> str:
        """Returns the setting's path in this config's format, for a message."""
        return ".".join(lookup.place_in(self.documents, path).path)

    def of_kind(self, *kinds: str | None) -> list[Document]:
        """Returns the documents of these kinds. The main document's kind is None."""
        return [each for each in self.documents if each.get("kind") in kinds]

    def with_values(self, values: Mapping[str, Any]) -> "MachineConfig":
        """Sets each path to its value. None removes the setting."""
        edited = self.documents
        for path, value in values.items():
            edited = lookup.put(edited, path, value)
        return MachineConfig(edited)

    def with_document(self, document: Document) -> "MachineConfig":
        """Adds the document, or replaces the one of its kind and name."""
        titles, title = list(map(title_of, self.documents)), title_of(document)
        at = titles.index(title) if title in titles else len(titles)
        return MachineConfig([*self.documents[:at], document, *self.documents[at + 1 :]])

    def without(self, *kinds: str) -> "MachineConfig":
        return MachineConfig([each for each in self.documents if each.get("kind") not in kinds])

    def taking(self, other: "MachineConfig", *paths: str) -> "MachineConfig":
        """Replaces these settings, sections or kinds of document with those of the other config, in its format."""
        edited = self.documents
        for path in paths:
            edited = lookup.copy(edited, other.documents, path)
        return MachineConfig(edited)

    # The cluster.

    cluster_name = _Setting("cluster.clusterName", _text)
    endpoint = _Setting("cluster.controlPlane.endpoint", _text)
    pod_cidrs = _Setting("cluster.network.podSubnets", scalars)
    service_cidrs = _Setting("cluster.network.serviceSubnets", scalars)
    schedules_on_control_planes = _Setting("cluster.allowSchedulingOnControlPlanes", is_true)
    has_external_cloud_provider = _Setting("cluster.externalCloudProvider.enabled", is_true)
    kubeconfig_lifetime = _Setting("cluster.adminKubeconfig.certLifetime", _text)
    """A Go duration, or empty for Talos's default."""
    cni = _Setting("cluster.network.cni.name", lambda name: str(name or "flannel"))
    has_kube_proxy = _Setting("cluster.proxy.disabled", lambda disabled: not is_true(disabled))
    etcd_quota = _Setting(ETCD_QUOTA, lambda size: str(size or 0))
    """In bytes. It is "0" for etcd's default."""

    @property
    def kube_prism_port(self) -> str | None:
        """None if KubePrism is off."""
        port = documents.format_scalar(self.get("machine.features.kubePrism.port") or 7445)
        return port if self.is_on("machine.features.kubePrism.enabled") else None

    def has_cni(self, declared: str) -> bool:
        """Returns whether Talos installs a CNI. Under contract 1.14 a worker's config does not tell."""
        return (declared if self.is_worker and self.of_kind(v1_14.NETWORK) else self.cni) != "none"

    def with_etcd_quota_of(self, other: "MachineConfig") -> "MachineConfig":
        return self.taking(other, ETCD_QUOTA)

    @property
    def raised_etcd_quota(self) -> int:
        """The quota, if Talostack has set it in place of the declared one. Otherwise 0."""
        is_ours = self.annotations.get(RAISED_QUOTA) == self.etcd_quota and self.etcd_quota.isdecimal()
        return int(self.etcd_quota) if is_ours else 0

    def with_raised_etcd_quota(self, size: int) -> "MachineConfig":
        return self.with_values({ETCD_QUOTA: str(size)}).with_annotation(RAISED_QUOTA, str(size))

    def with_api_server_of(self, other: "MachineConfig") -> "MachineConfig":
        return self.taking(other, COMPONENTS["apiserver"], *v1_14.API_SERVER_KINDS)

    @property
    def pod_security(self) -> Any:
        """The settings of the admission plugin PodSecurity, or None."""
        named = (each for each in self.get(_ADMISSION) or () if documents.dig(each, "name") == "PodSecurity")
        return documents.dig(next(named, None), "configuration")

    def without_repeated_exemptions(self) -> "MachineConfig":
        """Drops repeated names, which the API server refuses. A merge appends to Talos's own `kube-system`."""
        config = self.with_values({_ADMISSION: copy.deepcopy(self.get(_ADMISSION))})
        exemptions = documents.dig(config.pod_security, "exemptions")
        for key in POD_SECURITY_EXEMPTIONS:
            names = documents.dig(exemptions, key)
            if isinstance(names, list) and all(isinstance(name, str) for name in names):
                exemptions[key] = list(dict.fromkeys(names))
        return config

    def is_disabled(self, static_pod: str) -> bool:
        key = {"kube-controller-manager": "controllerManager", "kube-scheduler": "scheduler"}.get(static_pod)
        return bool(key) and self.is_on(f"machine.controlPlane.{key}.disabled")

    # Secrets and certificates.

    @property
    def worker_secrets(self) -> dict[str, str]:
        return {path: str(self.get(path)) for path in WORKER_SECRETS}

    def with_worker_secrets(self, secrets: Mapping[str, str]) -> "MachineConfig":
        return self.with_values(secrets)

    def with_older_key(self, secrets: str) -> "MachineConfig":
        """Adds the bundle's AES-CBC key. Clusters from before Talos 1.3 need it, and no contract up to 1.13 has it."""
        key = documents.dig(bundle.parse(secrets), *lookup.split(SECRETS[_OLDER_KEY]))
        return self.with_values({_OLDER_KEY: key}) if key and not self.of_kind(v1_14.ENCRYPTION) else self

    def adding_no_older_key(self, running: "MachineConfig") -> "MachineConfig":
        """Leaves the AES-CBC key out for a worker that runs without it, as it has no use for it."""
        is_new = self.is_worker and self.get(_OLDER_KEY) and not running.get(_OLDER_KEY)
        return self.with_values({_OLDER_KEY: None}) if is_new else self

    def trust(self, kind: str) -> Trust:
        """Returns the Talos or Kubernetes CA that the node issues with, and the others that it accepts."""
        section = _CA_SECTIONS[kind]
        issuer = KeyPair(*(str(self.get(f"{section}.ca.{part}") or "") for part in ("crt", "key")))
        return Trust(issuer, tuple(str(each["crt"]) for each in self.get(f"{section}.acceptedCAs") or ()))

    def with_trust(self, kind: str, trust: Trust) -> "MachineConfig":
        """Sets the CAs of that kind. A worker never gets the issuer's key."""
        section, issuer = _CA_SECTIONS[kind], KeyPair(trust.issuer.crt, "") if self.is_worker else trust.issuer
        accepted = [{"crt": crt} for crt in trust.others]
        return self.with_values({f"{section}.ca": asdict(issuer), f"{section}.acceptedCAs": accepted or None})

    def with_talos_sans(self, names: Iterable[str]) -> "MachineConfig":
        return self._with_sans("machine", names)

    def with_api_server_sans(self, names: Iterable[str]) -> "MachineConfig":
        section = COMPONENTS["apiserver"]
        return self if self.is_worker and not self.get(section) else self._with_sans(section, names)

    def _with_sans(self, section: str, names: Iterable[str]) -> "MachineConfig":
        # Talos's merge appends to lists, so a name that two patches give would be there twice.
        path = f"{section}.certSANs"
        return self.with_values({path: list(dict.fromkeys([*(self.get(path) or ()), *names]))})

    # The node.

    role = _Setting(ROLE, _text)
    annotations = _Setting("machine.nodeAnnotations", _mapping)
    kubelet_settings = _Setting("machine.kubelet.extraConfig", _mapping)
    installer = _Setting("machine.install.image", _text)
    adopted_name = _annotation(NAME)
    """The name of an adopted machine's Node, which the rest of its config may not tell."""
    claimant = _annotation(CLAIMANT)
    """The id of the component that configured this machine. Two components can share one secrets bundle."""
    restore_mark = _annotation(RESTORING)
    """Identifies the snapshot of a restore that has not ended."""

    @property
    def is_worker(self) -> bool:
        return self.role == "worker"

    @property
    def node_name(self) -> str | None:
        """The name of its Node, or None if the config leaves the name to DHCP, the cloud or Talos."""
        host = self.get(HOSTNAME) or ""
        return self.adopted_name or node_name_of(host if self.is_on(_WITH_DOMAIN) else host.partition(".")[0]) or None

    def with_hostname(self, name: str) -> "MachineConfig":
        return self.with_values({HOSTNAME: name})

    def with_adopted_name(self, name: str) -> "MachineConfig":
        """Records the Node's name. The host name counts only for a machine that joins after the adoption."""
        config = self.with_hostname(name).with_annotation(NAME, name)
        return config.with_values({_WITH_DOMAIN: True}) if "." in name else config

    def with_name_of(self, other: "MachineConfig") -> "MachineConfig":
        """Takes every setting that decides the node's name from the other config."""
        config = self.taking(other, HOSTNAME_DOCUMENT, HOSTNAME, STABLE_HOSTNAME)
        return config.with_values({_WITH_DOMAIN: other.get(_WITH_DOMAIN)})

    def keeping_name(self, running: "MachineConfig") -> "MachineConfig":
        """Lets an adopted machine get its name as before: from its config, DHCP, its cloud or Talos."""
        return self.with_name_of(running) if self.adopted_name else self

    def with_annotation(self, name: str, text: str | None) -> "MachineConfig":
        annotations = documents.with_value(self.annotations, (name,), text or None)
        return self.with_values({"machine.nodeAnnotations": annotations or None})

    def without_claim(self) -> "MachineConfig":
        """Removes Talostack's annotations. Its labels stay, as workloads may select by them."""
        return self.with_annotation(CLAIMANT, None).with_annotation(NAME, None).with_annotation(RAISED_QUOTA, None)

    def with_restore_mark(self, mark: str | None) -> "MachineConfig":
        return self.with_annotation(RESTORING, mark)

    def with_kubelet_settings(self, settings: dict[str, Any]) -> "MachineConfig":
        return self.with_values({"machine.kubelet.extraConfig": settings or None})

    @property
    def install_disk(self) -> str | None:
        """The device, or None if a selector picks the disk."""
        return None if self.get("machine.install.diskSelector") else self.get("machine.install.disk")

    def with_install_disk(self, device: str | None, selector: dict[str, Any] | None) -> "MachineConfig":
        # An adopted machine's expression may name the same device in other words.
        if not (device or selector) or (not selector and self.of_kind(v1_14.INSTALL) and self.install_disk == device):
            return self
        by_name, by_selector = "machine.install.disk", "machine.install.diskSelector"
        cleared = self.with_values({by_name: None, by_selector: None})
        return cleared.with_values({by_selector: selector} if selector else {by_name: device})

    def announces(self, address: str) -> bool:
        """Returns whether the node would hold this shared address."""
        flat = self.flatten()
        return any(value == address and lookup.is_in(path, Group.SHARED_ADDRESS) for path, value in flat.items())

    def in_pod(self, address: str) -> "MachineConfig":
        """Makes the node advertise its Service's address, which it keeps across restarts.

        Talos advertises only addresses that the node has, so a dummy link holds this one.
        """
        only, interfaces = [f"{address}/32"], self.get("machine.network.interfaces") or []
        link = {"interface": POD_LINK, "dummy": True, "addresses": only}
        values = {"machine.network.interfaces": [*interfaces, link], "machine.kubelet.nodeIP.validSubnets": only}
        if not self.is_worker:
            # Traffic for the Service arrives at the pod's own address, so etcd has to listen there too.
            values |= {"cluster.etcd.advertisedSubnets": only, "cluster.etcd.listenSubnets": ["0.0.0.0/0"]}
        return self.with_values(values)

    # Kubernetes's images and versions.

    etcd_image = _Setting("cluster.etcd.image", _text)

    @property
    def images(self) -> dict[str, str]:
        """By component."""
        return {name: image for name, path in IMAGES.items() if (image := self.get(path))}

    @property
    def components(self) -> list[str]:
        """The components that the node runs. A worker's config may name others."""
        if self.is_worker:
            return ["kubelet"]
        return [name for name in COMPONENTS if name != "proxy" or self.has_kube_proxy]

    def version_of(self, component: str) -> str | None:
        match = _VERSION_TAG.search(self.get(IMAGES[component]) or "")
        return match[1] if match else None

    @property
    def kubelet_version(self) -> str | None:
        return self.version_of("kubelet")

    @property
    def control_plane_versions(self) -> list[str]:
        """Oldest first. They differ only during an upgrade."""
        found = (self.version_of(name) for name in self.components if name != "kubelet")
        return sorted(filter(None, found), key=versions.parse)

    @property
    def pinned_images(self) -> dict[str, str]:
        """The images that the node runs and that have a digest, by component. A digest fits only one version."""
        return {name: image for name, image in self.images.items() if "@" in image and name in self.components}

    def pinned_to_other_than(self, kubernetes: str) -> list[str]:
        """Returns the components whose image has a digest, and a tag other than this version or no tag."""
        return [name for name in self.pinned_images if self.version_of(name) != kubernetes]

    def at_version(
        self, kubernetes: str, components: Iterable[str] = COMPONENTS, pins: Mapping[str, str] | None = None
    ) -> "MachineConfig":
        """Moves the components to the version. Those in `pins` get that image, and the others a new tag."""
        pins = pins or {}
        return self.with_values({IMAGES[name]: pins.get(name) or self._retag(name, kubernetes) for name in components})

    def keeping_versions(self, running: "MachineConfig") -> "MachineConfig":
        """Takes Kubernetes's versions from the running config, as only the Kubernetes step may move them."""
        images = {}
        for name, image in self.images.items():
            version = running.version_of(name)
            if version not in (None, self.version_of(name)):
                # A digest does not fit another tag, and the running image must not lose its own digest.
                images[IMAGES[name]] = running.images[name] if "@" in image else self._retag(name, str(version))
        return self.with_values(images)

    def _retag(self, component: str, version: str) -> str | None:
        """Returns the component's image at the version. Its repository and a kubelet's `-fat` or `-slim` stay."""
        image = self.images.get(component)
        if not image or self.version_of(component) == version:
            return image
        match = _VERSION_TAG.search(image)
        return f"{repository(image)}:v{version}{(match[2] or '') if match else ''}"


def title_of(document: Document) -> str:
    """Returns KIND or KIND/NAME, with which the paths into the document start. It is empty for the main document."""
    return "/".join(filter(None, (document.get("kind"), document.get("name"))))


def node_name_of(host: str) -> str:
    """Returns the name that Talos gives the Node of a host."""
    return re.sub(r"[^a-z0-9.-]", "", host.lower().replace("_", "-")).strip("-.")
