"""Asks one node's API server what it makes of a token."""

from talostack.clients.kubernetes import Kubernetes
from talostack.spec.bundle import KeyPair
from talostack.spec.documents import dig


class TokenReviewer(Kubernetes):
    def __init__(self, url: str, node: str, ca: str, client: KeyPair) -> None:
        """Talks to the URL only if that node's API server answers there, as its certificate has the node's name."""
        super().__init__([url], ca, client)
        self._pools[url].connection_pool_kw["assert_hostname"] = node

    def refusal(self, token: str) -> str:
        """Returns why the API server does not accept the token."""
        review = self._call("POST", "/apis/authentication.k8s.io/v1/tokenreviews", {"spec": {"token": token}})
        return str(dig(review, "status", "error") or "")
