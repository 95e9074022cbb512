"""The inputs and outputs of the OpenStack cloud controller and of Cinder CSI."""

from typing import Annotated

from pydantic import Field

from talostack.addons.inputs import Certificates, HelmSettings, Line, ObjectName, OnCluster, ReleaseOutputs
from talostack.spec import addresses, fields
from talostack.spec.fields import matching
from talostack.spec.model import Late, Model, Secret

_Word = Annotated[
    fields.Text, matching(r"[A-Za-z][A-Za-z0-9-]*", "a name in cloud.conf", "Use letters, digits and '-'")
]


class CloudCredential(Model):
    """An application credential for this add-on alone. By default Talostack creates and deletes one."""

    id: Annotated[Line, Late]
    """Its id."""
    secret: Annotated[Line, Late, Secret]
    """Its secret."""


class CloudSettings(HelmSettings):
    credential: CloudCredential | None = None
    auth_url: addresses.PublicUrl | None = None
    """Keystone's URL, as pods reach it. By default the public one in the catalog."""
    ca_certificate: Annotated[Certificates | None, Late] = None
    """The cloud's private CA, as PEM. By default the one that the OpenStack provider was given."""
    cloud_config: dict[_Word, dict[_Word, Line]] = Field(default={})
    """More settings for cloud.conf, by section and key, on top of ours."""


class CloudControllerSettings(CloudSettings):
    load_balancers: fields.Flag | None = None
    """Create an Octavia load balancer for each Service of that type. By default on, if the cloud has Octavia."""
    load_balancer_provider: Line | None = None
    """Octavia's provider, such as `ovn`. By default `amphora`."""


class CloudControllerSpec(CloudControllerSettings, OnCluster):
    """The OpenStack cloud controller manager, for a cluster with `kubernetes.externalCloudProvider`."""


class CinderCsiSettings(CloudSettings):
    volume_zone: fields.Reference | None = None
    """The Cinder zone of every volume. Without it, a volume goes to the Cinder zone named like its node's zone."""
    volume_type: fields.Reference | None = None
    """The type of the storage class's volumes. By default the cloud's."""
    storage_class: ObjectName = "cinder"
    """The storage class's name."""
    default_class: fields.Flag = True
    """Use it for claims that name no class."""


class CinderCsiSpec(CinderCsiSettings, OnCluster):
    """The Cinder CSI driver, and a storage class."""


class CloudOutputs(ReleaseOutputs):
    credential_id: str
    """The id of the application credential that it uses."""
