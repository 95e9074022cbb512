"""The format of contract 1.12, which moves the host name into a document.

The groups also list the documents that a patch can add under this contract.
"""

from typing import Any

from talostack.spec.documents import Document
from talostack.spec.layouts.forms import INVERTED, Converted
from talostack.spec.layouts.layout import Group, Layout, Place

HOSTNAME_DOCUMENT = "HostnameConfig"
_TIME = "TimeSyncConfig"


class _Hostname(Place):
    def write(self, documents: list[Document], value: Any) -> list[Document]:
        """Also turns the generated name off, as Talos refuses a document that has both."""
        return super().write(Place(self.kind, ("auto",)).write(documents, "off") if value else documents, value)


LAYOUT = Layout(
    moved={"machine.network.hostname": _Hostname(HOSTNAME_DOCUMENT, ("hostname",))},
    conflicts={_TIME: ("machine.time",)},
    alternatives={
        "machine.time.servers": Place(_TIME, ("ntp", "servers")),
        "machine.time.bootTimeout": Place(_TIME, ("bootTimeout",)),
        "machine.time.disabled": Converted(_TIME, ("enabled",), form=INVERTED),
    },
    groups={
        Group.REGISTRY_LOGIN: ("RegistryAuthConfig/",),
        Group.NETWORK: ("Link|DummyLinkConfig|BondConfig|BridgeConfig|VLANConfig|WireguardConfig|DHCPv|RouteConfig",),
        Group.API_ACCESS: ("ResolverConfig|StaticHostConfig",),
        Group.PULLS: ("Registry|ResolverConfig|StaticHostConfig",),
        Group.SHARED_ADDRESS: ("Layer2VIPConfig/",),
    },
)
