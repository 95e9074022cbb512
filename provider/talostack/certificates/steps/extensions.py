"""The CAs that extension API servers, such as metrics-server, trust.

They read them from a ConfigMap, to which the API servers add their own CAs but from which they remove none.
"""

from collections.abc import Iterable

from cryptography import x509
from cryptography.hazmat.primitives.serialization import Encoding

from talostack.nodes.session import Session

CLIENTS, AGGREGATOR = "client-ca-file", "requestheader-client-ca-file"
_CONFIG_MAP = "extension-apiserver-authentication"


def trust_only(session: Session, entry: str, accepted: Iterable[str]) -> None:
    """Removes every other CA from the entry. `accepted` has certificates in PEM."""
    wanted = x509.load_pem_x509_certificates("".join(accepted).encode())

    def edit(text: str) -> str:
        kept = (each for each in x509.load_pem_x509_certificates(text.encode()) if each in wanted)
        return "".join(each.public_bytes(Encoding.PEM).decode() for each in kept)

    session.require_lease()
    session.retry("the Kubernetes API", lambda: session.kubernetes.edit_system_config(_CONFIG_MAP, entry, edit))
