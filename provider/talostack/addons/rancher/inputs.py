"""The inputs and outputs of Rancher."""

from typing import Annotated

from pydantic import AfterValidator, Field

from talostack.addons.inputs import UNKNOWN, Certificates, HttpsUrl, Line, ObjectName, OnCluster, Settings
from talostack.spec.fields import Unique
from talostack.spec.model import Late, Model, Secret
from talostack.spec.problems import Invalid


def _token(text: str) -> str:
    if text != UNKNOWN and (":" not in text or " " in text or not text.isascii()):
        raise Invalid("it is not a bearer token", "Give the access key and the secret key, like token-abcde:SECRET")
    return text


class RancherSettings(Settings):
    url: Annotated[HttpsUrl, AfterValidator(lambda url: url.removesuffix("/v3"))] = Field(
        examples=["https://rancher.example"]
    )
    """Rancher's URL."""
    token: Annotated[Line, AfterValidator(_token), Late, Secret] = Field(examples=["token-abcde:SECRET"])
    """An API key without a scope, of a user who may create clusters."""
    ca_certificate: Annotated[Certificates | None, Late] = None
    """Rancher's private CA, as PEM."""
    name: ObjectName | None = None
    """The cluster's name in Rancher. By default its own."""
    owners: Unique[Line] = Field(default=[])
    """Cluster owners: each a login name, `group:NAME`, or a principal id such as `local://u-abcde`. Whoever leaves the
    list loses the role, if Talostack gave it."""
    members: Unique[Line] = Field(default=[])
    """Cluster members, likewise."""


class RancherSpec(RancherSettings, OnCluster):
    """Imports a cluster into a Rancher that runs already."""


class RancherOutputs(Model):
    rancher_cluster_id: str
    """Rancher's id for the cluster, such as `c-abcde`."""
    dashboard_url: str
    """The cluster's page in Rancher."""
