"""The sections `cloudController` and `cinderCsi`, and their components."""

from collections.abc import Iterable
from typing import ClassVar

from talostack.addons.base import HelmAddon
from talostack.addons.openstack import inputs as models
from talostack.addons.openstack import rules, stored
from talostack.machineconfig.traits import Traits
from talostack.spec.problems import Problem


class _CloudAddon(HelmAddon):
    create_steps: ClassVar = {**HelmAddon.create_steps, stored.KEEP: "addons.openstack.steps:keep"}
    delete_steps: ClassVar = {stored.REMOVE: "addons.openstack.steps:remove"}


class CloudController(_CloudAddon):
    name, kind, summary = "cloudController", "CloudController", "The OpenStack cloud controller manager"
    model, inputs, outputs = models.CloudControllerSettings, models.CloudControllerSpec, models.CloudOutputs
    builder = "addons.openstack.resources.components:build_controller"
    after = ("cilium",)
    template = f"""\
## The OpenStack cloud controller. It needs kubernetes.externalCloudProvider: true.
## It gets an application credential of its own. To supply one, put credential: {{id, secret}} in secrets.yaml.
# cloudController:
#   chart: {{version: {rules.CLOUD_CONTROLLER.version}}}
"""

    def cluster_problems(self, settings: models.CloudControllerSettings, found: Traits) -> Iterable[Problem]:
        return rules.cloud_controller_problems(found)


class CinderCsi(_CloudAddon):
    name, kind, summary = "cinderCsi", "CinderCsi", "Cinder volumes"
    model, inputs, outputs = models.CinderCsiSettings, models.CinderCsiSpec, models.CloudOutputs
    builder = "addons.openstack.resources.components:build_cinder"
    after = ("cilium", "cloudController")
    template = f"""\
## Cinder volumes, with a credential as for the cloud controller.
## Set volumeZone if Cinder's zones are not named like Nova's.
# cinderCsi:
#   chart: {{version: {rules.CINDER_CSI.version}}}
#   storageClass: cinder
"""


cloud_controller, cinder_csi = CloudController(), CinderCsi()
