"""The input `config`: a whole machine config of the user's, and what Talostack puts into it."""

from talostack.machineconfig.config import HOSTNAME, STABLE_HOSTNAME, MachineConfig
from talostack.spec import documents
from talostack.spec.documents import Document
from talostack.spec.layouts.v1_9 import IMAGES, ROLE, SECRETS
from talostack.spec.layouts.v1_12 import HOSTNAME_DOCUMENT
from talostack.spec.problems import Invalid

# The whole cluster has to agree on these, so a config with another value is a mistake. Each has its fix.
_SHARED = {
    ROLE: "Put the config in a pool of its role",
    "cluster.clusterName": "Leave it out, or give the cluster that name",
    "cluster.network.podSubnets": "Leave it out, or set kubernetes.podCidrs to match",
    "cluster.network.serviceSubnets": "Leave it out, or set kubernetes.serviceCidrs to match",
}
_REPLACED = ("cluster.controlPlane.endpoint", "cluster.controlPlane.localAPIServerPort", "machine.install.image")


def read(text: str) -> list[Document]:
    found = documents.load(text)
    are_mappings = all(isinstance(each, dict) for each in found)
    if not (are_mappings and sum("kind" not in each for each in found) == 1 and MachineConfig(found).role):
        fix = "Give the content of a controlplane.yaml or worker.yaml; a part of one goes in configPatches"
        raise Invalid(f"it is not a whole machine config, with {ROLE}", fix)
    return found


def completed(own: MachineConfig, generated: MachineConfig) -> MachineConfig:
    """Returns the user's config with the identity, the missing images and the naming of the generated one."""
    for path in (*_SHARED, *SECRETS):
        given = set(filter(None, documents.scalars(own.get(path))))
        if given <= set(documents.scalars(generated.get(path))):
            continue
        if path in _SHARED:
            raise Invalid(f"its {path} is not this cluster's or this pool's", _SHARED[path])
        fix = "Leave the secrets out, or supply the bundle that it was generated from as talos.secretsBundle"
        raise Invalid(f"its {path} is not this cluster's", fix)
    images = [path for path in IMAGES.values() if not own.get(path)]
    return own.taking(generated, HOSTNAME_DOCUMENT, HOSTNAME, STABLE_HOSTNAME, *SECRETS, *_SHARED, *_REPLACED, *images)
