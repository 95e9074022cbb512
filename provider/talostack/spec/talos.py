"""Inputs about the operating system."""

import re
from typing import Annotated, Any

from cryptography import x509
from cryptography.hazmat.primitives.serialization import Encoding
from pydantic import AfterValidator, Field

from talostack.spec import addresses, bundle, documents, fields, scalars
from talostack.spec.encryption import DiskEncryption
from talostack.spec.fields import Unique
from talostack.spec.limits import MAX_PATCH_DEPTH
from talostack.spec.model import Late, Model, Secret
from talostack.spec.problems import Invalid


def _certificates(text: str) -> str:
    try:
        found = x509.load_pem_x509_certificates(re.sub(r"(?m)^[ \t]+", "", text).encode())
    except (ValueError, x509.InvalidVersion):
        raise Invalid("it holds no PEM certificate", "Give the file's content, not its path") from None
    return "".join(certificate.public_bytes(Encoding.PEM).decode() for certificate in found)


CaCertificates = Annotated[fields.Text, AfterValidator(_certificates)]


def shallow(patch: Any) -> Any:
    if any(depth >= MAX_PATCH_DEPTH for depth, _ in enumerate(documents.levels(patch))):
        raise Invalid(f"it nests more than {MAX_PATCH_DEPTH} deep", "Flatten it")
    return patch


Patches = Annotated[
    list[Annotated[Any, AfterValidator(shallow), fields.checked_by(scalars.require_text)]], Late, Secret
]
OwnConfig = Annotated[fields.Verbatim | None, Late, Secret]


class Time(Model):
    """Where nodes get the time. etcd does not start until the clock is synchronised."""

    servers: Annotated[Unique[addresses.Host], Late] = Field(default=[])
    """NTP servers. By default those that DHCP offers, or else time.cloudflare.com, which Talos 1.14 asks over NTS
    on TCP port 4460."""
    hypervisor_clock: fields.Flag = False
    """Follow the KVM host's clock over PTP, in preference to any `servers`."""


class Proxy(Model):
    """The HTTP proxy that nodes use. Talostack computes `no_proxy`, so that nodes reach their subnet, pods and Services
    directly."""

    http: Annotated[addresses.ProxyUrl | None, Late, Secret] = None
    """The proxy's URL for HTTP. It may contain a user name and a password."""
    https: Annotated[addresses.ProxyUrl | None, Late, Secret] = None
    """The proxy's URL for HTTPS. By default the same as `http`."""
    no_proxy: Annotated[Unique[addresses.NoProxyEntry], Late] = Field(default=[])
    """More hosts, domains and address ranges that nodes reach without the proxy."""


class Registry(Model):
    """How nodes pull images from one container registry."""

    mirrors: Annotated[Unique[addresses.PublicUrl], Late] = Field(default=[])
    """The URLs of mirrors, which nodes try in this order before the registry itself."""
    override_path: fields.Flag = False
    """Use the mirrors' URLs as they are, without adding `/v2`. Harbor's proxy projects need this."""
    skip_fallback: fields.Flag = False
    """Pull only from the mirrors, and never from the registry itself."""
    username: Annotated[fields.Text | None, Late] = None
    """The user name for this registry. To log in to a mirror, add an entry for the mirror's own host."""
    password: Annotated[fields.Verbatim | None, Late, Secret] = None
    """The password for `username`."""


class Talos(Model):
    """Talos Linux: its version, its image, and the machine config of every node."""

    version: fields.TalosVersion = Field(examples=["v1.12.6"])
    """The Talos release, such as `v1.12.6`."""
    extensions: Unique[fields.Extension] = Field(default=[])
    """Official system extensions for every node, such as `siderolabs/iscsi-tools`."""
    kernel_args: list[fields.KernelArg] = Field(default=[])
    """Extra kernel arguments for every node."""
    schematic: fields.SchematicId | None = None
    """The id of an Image Factory schematic, to use in place of `extensions` and `kernelArgs`."""
    image_factory: addresses.PublicUrl | None = None
    """The Image Factory's URL. By default `$TALOSTACK_IMAGE_FACTORY`, or else https://factory.talos.dev."""
    installer: fields.ImageReference | None = None
    """Your own installer image, which should match `openstack.image.name`. If it has no tag, Talostack adds `version`
    as the tag."""
    config_contract: fields.Contract | None = None
    """The Talos version whose config format and defaults the machine configs use, such as `v1.11`. It keeps a Talos
    upgrade from changing them. By default the lower of `version` and v1.12. It may be as new as the oldest Talos of
    any node, up to v1.14, under which patches use Talos's documents for Kubernetes. Fixed at creation."""
    config_patches: Patches = Field(default=[])
    """Strategic merge patches for the machine config of every node. Give each as YAML text or as a mapping."""
    secrets_bundle: Annotated[Annotated[fields.Verbatim, AfterValidator(bundle.normalise)] | None, Late, Secret] = None
    """The cluster's CAs and tokens: the output of `talosctl gen secrets`, a control plane's machine config, or the JSON
    of a Talos provider's `machine_secrets`. By default Talostack generates a bundle once. Fixed at creation, except
    that you may replace a CA when you also raise its generation in `certificates`."""
    disk_encryption: DiskEncryption | None = None
    cert_sans: Annotated[Unique[addresses.CertificateName], Late] = Field(default=[])
    """More host names and addresses for the certificates of the Talos API."""
    nameservers: Annotated[Unique[addresses.Address], Late] = Field(default=[])
    """DNS servers. By default those that DHCP offers."""
    time: Time = Field(default_factory=Time)
    proxy: Proxy = Field(default_factory=Proxy)
    trusted_cas: Annotated[Unique[CaCertificates], Late] = Field(default=[])
    """CA certificates in PEM that nodes trust in addition to the public roots."""
    registries: dict[addresses.Registry, Registry] = Field(default={})
    """Mirrors and logins, by registry host, such as `docker.io`. `*` stands for every registry."""
