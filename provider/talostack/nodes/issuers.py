"""Checks that a control plane's API server can use the issuer of `kubernetes.oidc`.

An API server becomes Ready even if it cannot, and then refuses every user. To learn that, Talostack has it review an
unsigned token of the issuer's: one that can check the signature rejects the token for another reason.
"""

import base64
import contextlib
import json
import secrets
import time

from talostack.clients.parallel import in_parallel
from talostack.clients.token_review import TokenReviewer
from talostack.errors import TalostackError
from talostack.machineconfig import oidc
from talostack.machineconfig.config import MachineConfig
from talostack.nodes.session import Session
from talostack.nodes.tasks import Target
from talostack.nodes.waiting import NotYet
from talostack.spec.addresses import https_url

# The words in the API server's refusal, and what they mean.
_FAILURES = {
    "authenticator not initialized": "it cannot read the issuer's discovery document, or that names another issuer",
    "fetching keys": "it cannot read the issuer's keys",
}
_CAUSE = (
    "Check kubernetes.oidc.issuerUrl, down to a last slash, and kubernetes.oidc.ca. Each control plane must reach the "
    "issuer, and its API server does not use talos.proxy. `talosctl logs -k` on the API server tells why it failed."
)


class UnusableIssuer(TalostackError):
    """The API server runs, but cannot check an issuer's tokens."""


def require_usable(session: Session, target: Target, config: MachineConfig, url: str) -> None:
    """Checks only this issuer. One that a patch names is the user's affair, and may not run yet."""
    for issuer in (each for each in oidc.issuers(config) if each.url == url):
        _require(session, target, issuer)


def _require(session: Session, target: Target, issuer: oidc.Issuer) -> None:
    urls = dict.fromkeys([*map(https_url, session.endpoints.talos), *session.endpoints.kubernetes_urls])
    failure: str | None = None

    def ask(url: str) -> str | None:
        with contextlib.suppress(TalostackError):
            return TokenReviewer(url, target.name, *session.kubernetes_login).refusal(unsigned_token(issuer))
        return None

    def attempt() -> None:
        nonlocal failure
        found = [failure_in(each) for each in in_parallel(ask, list(urls)) if each is not None]
        if not found or all(found):
            # A load balancer leads to this node only now and then.
            failure = found[0] if found else failure
            raise NotYet(failure or "this computer has not reached that API server", _CAUSE)

    try:
        session.until(f"the API server on {target.name} to use its OIDC issuer", attempt, session.deadlines.safe)
    except TalostackError as error:
        if failure:
            raise UnusableIssuer(str(error)) from None
        session.log(f"the issuer is not checked on {target.name}, as this computer does not reach its API server")


def failure_in(refusal: str) -> str | None:
    return next((meaning for words, meaning in _FAILURES.items() if words in refusal), None)


def unsigned_token(issuer: oidc.Issuer) -> str:
    """Returns a token that passes each check up to the signature's. Its unknown key makes the server fetch keys."""
    header = {"alg": issuer.algorithm, "kid": secrets.token_hex(8)}
    claims = {"iss": issuer.url, "aud": issuer.audience, "exp": int(time.time()) + 86400}
    parts = (json.dumps(header), json.dumps(claims), "unsigned")
    return ".".join(base64.urlsafe_b64encode(part.encode()).decode().rstrip("=") for part in parts)
