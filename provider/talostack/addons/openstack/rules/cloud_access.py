"""The ways in which Pulumi reaches the cloud, and which an add-on's pods do not inherit."""

from collections.abc import Iterator
from dataclasses import dataclass

from talostack.addons.openstack.inputs import CloudSettings
from talostack.spec.problems import Problem


@dataclass(frozen=True)
class Way:
    is_insecure: bool
    has_client_certificate: bool
    nova_url: str | None


def unshared(way: Way, settings: CloudSettings, pods_nova_url: str | None) -> Iterator[Problem]:
    """Only warnings, as pods may need less than the machine that runs Pulumi. Any value of the key ends each."""

    def unless_set(key: str, cause: str, fix: str) -> Iterator[Problem]:
        if key not in settings.cloud_config.get("Global", {}):
            yield Problem(("cloudConfig", "Global", key), cause, fix, warning=True)

    if way.is_insecure and not settings.ca_certificate:
        cause = "Pulumi does not verify the cloud's certificate, and the pods will"
        yield from unless_set("tls-insecure", cause, "Give the cloud's CA as caCertificate, or set this")
    if way.has_client_certificate:
        cause = "Pulumi shows the cloud a client certificate, and the pods have none"
        yield from unless_set("cert-file", cause, "If they need one, mount it with values, and set this and key-file")
    if way.nova_url != pods_nova_url:
        cause = f"Pulumi reaches Nova at {way.nova_url}, and the pods will use the public endpoints"
        yield from unless_set("os-endpoint-type", cause, "Set this to public or internal, and for internal authUrl too")
