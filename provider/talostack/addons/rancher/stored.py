"""The verbs, tasks and labels that the Rancher add-on stores."""

from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

from talostack import codec

if TYPE_CHECKING:
    from talostack.addons.rancher.inputs import RancherSettings

IMPORT, JOIN, REMOVE = "rancher-import", "rancher-join", "rancher-remove"
AGENT_ANNOTATION = "talostack.io/rancher"

OWNER_LABEL = "talostack.io/cluster-id"
HOLDER_LABEL = "talostack.io/holder"
LABELLED = {"talostack.io/bindings": "labelled"}
OURS = {"talostack.io/made-by": "talostack"}


@dataclass(frozen=True, repr=False)
class Entry:
    """The cluster's entry in Rancher. It stays in the state, for the `delete`."""

    url: str
    token: str
    ca: str | None
    name: str
    cluster_id: str
    holder: str = ""
    """The resource that may delete the entry. A renamed one takes it over, so the old one's `delete` leaves it."""


@dataclass(frozen=True, repr=False)
class Membership:
    entry: Entry
    kubeconfig: str
    people: dict[str, list[str]]
    """The lists `owners` and `members`, by the input's name."""

    @classmethod
    def of(
        cls, settings: "RancherSettings", name: str, cluster_id: str, kubeconfig: str, holder: str = ""
    ) -> "Membership":
        entry = Entry(settings.url, settings.token, settings.ca_certificate, settings.name or name, cluster_id, holder)
        return cls(entry, kubeconfig, {"owners": settings.owners, "members": settings.members})

    def repeats(self, saved: str | None) -> bool:
        """Returns whether the user's settings are those of the saved task."""
        return saved is not None and replace(codec.decode(Membership, saved), kubeconfig=self.kubeconfig) == self


@dataclass(frozen=True)
class Imported:
    """What the import prints."""

    id: str
