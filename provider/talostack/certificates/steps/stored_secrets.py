"""Renewing the Secrets that an old key encrypted, and those that hold a token that an old key signed."""

import base64
import hashlib
import json
from collections.abc import Callable, Sequence

from talostack.clients.kubernetes import KubernetesError, Secret
from talostack.clients.parallel import in_parallel
from talostack.errors import TalostackError
from talostack.machineconfig.keys import SERVICE_ACCOUNT_KEY
from talostack.nodes.session import Session
from talostack.nodes.waiting import NotYet

# An admission webhook, a policy or the Secret's own `immutable` forbids the write.
_REFUSED = (400, 403, 422)
_MOST_NAMED = 5
_BATCH = 200


def encrypt_again(session: Session) -> None:
    """Has every Secret written with the current key. One that is created meanwhile gets that key anyway."""
    session.log("keys: encrypting every Secret again")
    found = session.until("the list of Secrets", session.kubernetes.all_secrets)
    _change_each(session, found, session.kubernetes.rewrite_secret, "encrypted again", "Allow or delete them")


def replace_tokens(session: Session, signer: str) -> None:
    """Has Kubernetes fill each service account's Secret with a token of the new key. It fills only an empty one."""
    key_id, kubernetes = _key_id(signer), session.kubernetes
    emptied: set[str] = set()

    def attempt() -> None:
        found = kubernetes.token_secrets()
        old = [each for each in found if each.token and _signer_of(each.token) != key_id]
        emptied.update(map(str, old))
        _change_each(session, old, kubernetes.remove_token, "given a new token", "Delete them, and create them again")
        if waiting := [*old, *(each for each in found if not each.token and str(each) in emptied)]:
            raise NotYet(f"{waiting[0]} has none yet", "See the controller manager's log with `talosctl logs -k`.")

    session.log("keys: replacing the tokens in Secrets")
    session.until("the new tokens", attempt)


def _change_each(
    session: Session, secrets: Sequence[Secret], change: Callable[[Secret], None], what: str, fix: str
) -> None:
    """Changes all that it can, and then names those that were refused."""
    refused: list[str] = []

    def attempt(secret: Secret) -> None:
        try:
            change(secret)
        except KubernetesError as error:
            if error.status not in _REFUSED:
                raise
            refused.append(f"{secret}: {str(error)[:200]}")

    for start in range(0, len(secrets), _BATCH):
        session.require_lease()
        batch = secrets[start : start + _BATCH]
        in_parallel(lambda each: session.retry(f"the Secret {each}", lambda: attempt(each)), batch, 4)
    if refused:
        heading = f"{len(refused)} of the Secrets cannot be {what}, so the old key stays. {fix}, and run this again."
        raise TalostackError("\n  ".join([heading, *sorted(refused)[:_MOST_NAMED]]))


def _key_id(signer: str) -> str:
    """Returns the `kid` that Kubernetes puts in the key's tokens."""
    public = base64.b64decode("".join(SERVICE_ACCOUNT_KEY.verifier(signer).splitlines()[1:-1]))
    return base64.urlsafe_b64encode(hashlib.sha256(public).digest()).decode().rstrip("=")


def _signer_of(token: str) -> object:
    try:
        return json.loads(base64.urlsafe_b64decode(token.partition(".")[0] + "==")).get("kid")
    except (ValueError, AttributeError):
        return None
