"""Inputs about the operating system."""

import re
from typing import Annotated, Any

from cryptography import x509
from cryptography.hazmat.primitives.serialization import Encoding
from pydantic import AfterValidator, Field

from talostack.spec import addresses, bundle, fields, scalars
from talostack.spec.fields import Unique
from talostack.spec.limits import MAX_PATCH_DEPTH
from talostack.spec.model import Late, Model, Secret
from talostack.spec.problems import Invalid


def tidy_certificates(text: str) -> str:
    try:
        found = x509.load_pem_x509_certificates(re.sub(r"(?m)^[ \t]+", "", text).encode())
    except (ValueError, x509.InvalidVersion):
        raise Invalid("it holds no PEM certificate", "Give the file's content, not its path") from None
    return "".join(certificate.public_bytes(Encoding.PEM).decode() for certificate in found)


def shallow(patch: Any) -> Any:
    level = [patch]
    for _ in range(MAX_PATCH_DEPTH):
        containers = (value for value in level if isinstance(value, dict | list))
        level = [item for each in containers for item in (each.values() if isinstance(each, dict) else each)]
    if level:
        raise Invalid(f"it nests more than {MAX_PATCH_DEPTH} deep", "Flatten it")
    return patch


def _patch(patch: Any) -> Any:
    scalars.require_text(shallow(patch))
    return patch


Patches = Annotated[list[Annotated[Any, AfterValidator(_patch)]], Late, Secret]
OwnConfig = Annotated[fields.Verbatim | None, Late, Secret]


class Time(Model):
    """Where nodes get the time. etcd does not start until the clock is in sync."""

    servers: Annotated[Unique[addresses.Host], Late] = Field(default=[])
    """NTP servers. By default those that DHCP offers, or else time.cloudflare.com."""
    hypervisor_clock: fields.Flag = False
    """Follow the KVM host's clock over PTP, ahead of any `servers`."""


class Proxy(Model):
    """The HTTP proxy that nodes use. `no_proxy` is computed: it covers nodes, pods and services."""

    http: Annotated[addresses.ProxyUrl | None, Late, Secret] = None
    """The proxy for HTTP. It may hold a user name and password."""
    https: Annotated[addresses.ProxyUrl | None, Late, Secret] = None
    """The proxy for HTTPS. By default the same as `http`."""
    no_proxy: Annotated[Unique[addresses.NoProxyEntry], Late] = Field(default=[])
    """More hosts, domains and ranges to reach directly."""


class Registry(Model):
    """How nodes pull from one container registry."""

    mirrors: Annotated[Unique[addresses.PublicUrl], Late] = Field(default=[])
    """URLs to try first, in order."""
    override_path: fields.Flag = False
    """The mirrors' URLs already hold their `/v2` path, as with Harbor's proxy projects."""
    skip_fallback: fields.Flag = False
    """Never ask the registry itself."""
    username: Annotated[fields.Text | None, Late] = None
    """The login for this registry. A mirror's login goes under the mirror's own host."""
    password: Annotated[fields.Verbatim | None, Late, Secret] = None
    """The password for `username`."""


class Talos(Model):
    """Talos Linux: its version, its image, and the machine config of every node."""

    version: fields.TalosVersion = Field(examples=["v1.12.6"])
    """The Talos release."""
    extensions: Unique[fields.Extension] = Field(default=[])
    """Official system extensions for every node, such as `siderolabs/iscsi-tools`."""
    kernel_args: list[fields.KernelArg] = Field(default=[])
    """Extra kernel arguments for every node."""
    schematic: fields.SchematicId | None = None
    """The id of an Image Factory schematic, in place of `extensions` and `kernelArgs`."""
    image_factory: addresses.PublicUrl | None = None
    """The Image Factory's URL. By default `$TALOSTACK_IMAGE_FACTORY`, or else https://factory.talos.dev."""
    installer: fields.ImageReference | None = None
    """Your own installer image, to go with `openstack.image.name`. Without a tag it gets `version`."""
    config_contract: fields.Contract | None = None
    """The Talos version whose config format and defaults are used, such as `v1.11`. Fixed at creation. By
    default the lower of `version` and v1.12."""
    config_patches: Patches = Field(default=[])
    """Strategic merge patches for every node, each YAML text or a mapping."""
    secrets_bundle: Annotated[Annotated[fields.Verbatim, AfterValidator(bundle.tidy)] | None, Late, Secret] = None
    """The output of `talosctl gen secrets`, or a control plane's config, or the JSON of a Talos provider's
    `machine_secrets`. By default a new bundle is made, once. Fixed at creation, but for a CA whose generation in
    `certificates` is raised with it."""
    cert_sans: Annotated[Unique[addresses.CertificateName], Late] = Field(default=[])
    """More names for the Talos API's certificates."""
    nameservers: Annotated[Unique[addresses.Address], Late] = Field(default=[])
    """DNS servers. By default those that DHCP offers."""
    time: Time = Field(default_factory=Time)
    proxy: Proxy = Field(default_factory=Proxy)
    trusted_cas: Annotated[Unique[Annotated[fields.Text, AfterValidator(tidy_certificates)]], Late] = Field(default=[])
    """PEM certificates that nodes trust, beside the public roots."""
    registries: dict[addresses.Registry, Registry] = Field(default={})
    """Mirrors and logins, by registry host, such as `docker.io`. `*` stands for every registry."""
