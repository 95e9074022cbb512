"""Reads and switches the power of a cluster's servers through Nova."""

import functools
from dataclasses import dataclass
from urllib.parse import quote

from talostack.clients import http
from talostack.errors import TalostackError
from talostack.plan.power import MachineState
from talostack.project.deployed import Deployed
from talostack.project.folder import Project
from talostack.sources.openstack.client import ambient_login
from talostack.sources.openstack.client.api import expecting_schema
from talostack.sources.openstack.client.cloud import Cloud
from talostack.sources.openstack.commands import cloud
from talostack.sources.openstack.rules import server_state
from talostack.sources.openstack.rules.ownership import Kind
from talostack.spec.children import Child
from talostack.spec.sources.openstack import OPENSTACK


@dataclass(frozen=True, repr=False)
class NovaPower:
    project: Project
    deployed: Deployed
    source: str = OPENSTACK

    def machine(self, node: str) -> str | None:
        servers = (each for each in self.deployed.children if Kind.of(each.type) is Kind.SERVER)
        return next((each.id for each in servers if each.name == Child.SERVER.of(node)), None)

    def read(self, machine: str) -> MachineState:
        (api, user), actions = self._login, None
        if (server := api.get(Kind.SERVER, machine)) is None:
            return server_state.GONE
        # Nova records an action after it has set the task. In this order, no change is seen without its action.
        with http.ignoring(403):
            actions = api.call("compute", "GET", f"/servers/{quote(machine)}/os-instance-actions")
        with expecting_schema("compute"):
            return server_state.state_of(server, actions and actions["instanceActions"], user)

    def reboot(self, machine: str) -> None:
        self._login[0].act(machine, "reboot", {"type": "HARD"})

    def stop(self, machine: str) -> None:
        self._login[0].act(machine, "os-stop")

    @functools.cached_property
    def _login(self) -> tuple[Cloud, str]:
        """Returns a client and its user's id. To another project, every server would seem to be gone.

        It does not sign in through the provider, which takes an engine, and waits for a silent cloud for long.
        """
        if not (saved := cloud.saved_project_of(self.deployed)):
            raise TalostackError("the state does not say which OpenStack project has the cluster. Run an update")
        settings = cloud.client_settings(self.project, cloud.require_credential(self.project, self.deployed))
        token = ambient_login.token(settings)
        cloud.require_saved_project(self.deployed, token.project)
        catalog = settings.catalog(token.services, saved.project.region or settings.region)
        api = Cloud(token.id, token.project.id, catalog, settings.tls())
        api.renew_token = lambda: ambient_login.token(settings).id
        return api, token.user
