"""Client files for a person or a job, which are kept nowhere. Short-lived ones are minted from the CAs."""

from datetime import datetime, timedelta

from talostack.certificates.rules import renewal
from talostack.clients.talos.api import Talos
from talostack.clients.talos.talosctl import TalosError
from talostack.errors import BadInput, TalostackError
from talostack.machineconfig import credentials
from talostack.nodes import pacing
from talostack.project.deployed import Deployed
from talostack.spec import bundle, documents
from talostack.spec.bundle import KUBERNETES, TALOS, KeyPair
from talostack.spec.documents import dig
from talostack.spec.parse import parse

READERS = "talostack:readers"


def talosconfig(deployed: Deployed, user: str, lifetime: timedelta, *, read_only: bool) -> str:
    """Returns a new talosconfig. An admin's needs no call to the cluster, so it works when the outputs expire."""
    ca = bundle.ca(deployed.secrets_bundle, TALOS)
    (saved,) = documents.load(deployed.outputs["talosconfig"])[0]["contexts"].values()
    role = credentials.TALOS_READER if read_only else credentials.TALOS_ADMIN
    client = credentials.talos_client(ca, pacing.now(), lifetime, role, user)
    text = credentials.talosconfig(deployed.name, saved["ca"], client, saved["endpoints"], saved["nodes"])
    if read_only:
        _require_roles(deployed, text)
    return text


def _require_roles(deployed: Deployed, talosconfig: str) -> None:
    """Raises if machine.features.rbac is off, as Talos then treats every client as an admin."""
    session = deployed.session()
    reader = Talos(session.talos.talosctl, talosconfig)

    def is_refused(address: str) -> bool:
        try:
            reader.call(address, "get", "machineconfig")
        except TalosError as error:
            if error.code != "PermissionDenied":
                raise
            return True
        return False

    if not session.ask_control_plane(is_refused):
        raise TalostackError("This cluster would let a reader do anything. Turn machine.features.rbac on first.")


def kubeconfig(deployed: Deployed, user: str, lifetime: timedelta, *, read_only: bool) -> str:
    saved, ca = _saved_cluster(deployed), bundle.ca(deployed.secrets_bundle, KUBERNETES)
    group = READERS if read_only else credentials.KUBERNETES_ADMINS
    # The prefix keeps it from any rights that were granted to another user of that name.
    client = credentials.kubernetes_client(ca, pacing.now(), lifetime, group, f"talostack:{user}")
    return credentials.kubeconfig(deployed.name, saved["certificate-authority-data"], client, saved["server"], user)


def oidc_kubeconfig(deployed: Deployed) -> str:
    saved, oidc = _saved_cluster(deployed), parse(deployed.declaration, deployed.name).spec.kubernetes.oidc
    if oidc is None:
        raise BadInput("--oidc: the cluster's last update had no kubernetes.oidc. Declare it, and run an update first.")
    return credentials.oidc_kubeconfig(deployed.name, saved["certificate-authority-data"], saved["server"], oidc)


def _saved_cluster(deployed: Deployed) -> dict[str, str]:
    return dict(dig(documents.load(deployed.outputs["kubeconfig"])[0]["clusters"][0], "cluster"))


def admit_readers(deployed: Deployed) -> None:
    """Binds the readers' group to the role `view`, which leaves Secrets out. Kubernetes has no such group."""
    deployed.session().kubernetes.bind_group(READERS, "view")


def certificate_ends(deployed: Deployed) -> dict[str, datetime]:
    """Returns when each CA and each stored client certificate expires."""
    user = documents.load(deployed.outputs["kubeconfig"])[0]["users"][0]["user"]
    clients = user["client-certificate-data"], deployed.outputs["clientConfiguration"]["clientCertificate"]
    ends = renewal.ends(KeyPair(clients[0], ""), KeyPair(clients[1], ""), deployed.secrets_bundle)
    return {f"{name} CA" if name in bundle.CAS else name: end for name, end in ends.items()}
