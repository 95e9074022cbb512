"""The add-ons' inputs and outputs, by the name of their component."""

from pydantic import BaseModel

from talostack.addons.cilium.inputs import CiliumSpec
from talostack.addons.gitops.inputs import ArgoCdSpec, FluxSpec, HubOutputs
from talostack.addons.inputs.common import OnCluster, ReleaseOutputs
from talostack.addons.openstack.inputs import CinderCsiSpec, CloudControllerSpec, CloudOutputs
from talostack.addons.rancher.inputs import RancherOutputs, RancherSpec

ADDONS: dict[str, tuple[type[OnCluster], type[BaseModel]]] = {
    "Cilium": (CiliumSpec, ReleaseOutputs),
    "CloudController": (CloudControllerSpec, CloudOutputs),
    "CinderCsi": (CinderCsiSpec, CloudOutputs),
    "Rancher": (RancherSpec, RancherOutputs),
    "ArgoCd": (ArgoCdSpec, HubOutputs),
    "Flux": (FluxSpec, HubOutputs),
}
