from types import SimpleNamespace

import pytest

from talostack.clients.http import HttpError
from talostack.machineconfig.config import MachineConfig
from talostack.nodes import issuers, waiting
from talostack.nodes.tasks import Target

FLAGS = {"oidc-issuer-url": "https://a.example", "oidc-client-id": "k8s"}
CONFIG = MachineConfig([{"cluster": {"apiServer": {"extraArgs": FLAGS}}}])
CHECKED = "[invalid bearer token, oidc: verify token: failed to verify signature: failed to verify id token signature]"
NO_DISCOVERY = "[invalid bearer token, oidc: authenticator not initialized]"
NO_KEYS = "oidc: verify token: failed to verify signature: fetching keys oidc: get keys failed: 404 Not Found"


def check(monkeypatch, *answers, config=CONFIG):
    """The node's API server gives the answers in turn, and then repeats the last. None means that another answers."""
    left, logged = list(answers), []

    def refusal(_):
        if (answer := left.pop(0) if len(left) > 1 else left[0]) is None:
            raise HttpError("the certificate has another name")
        return answer

    monkeypatch.setattr(issuers, "TokenReviewer", lambda *_: SimpleNamespace(refusal=refusal))
    session = SimpleNamespace(
        endpoints=SimpleNamespace(talos=["192.0.2.1"], kubernetes_urls=["https://192.0.2.1:6443"]),
        kubernetes_login=("", None),
        deadlines=SimpleNamespace(safe=10 if answers[-1] == CHECKED else 0.1),
        log=logged.append,
        until=lambda what, attempt, seconds: waiting.until(logged.append, what, seconds, attempt),
    )
    issuers.require_usable(session, Target("cp", "192.0.2.1", True), config, FLAGS["oidc-issuer-url"])
    return "\n".join(logged)


def test_it_waits_for_a_server_that_is_still_reading_the_issuer(monkeypatch):
    logged = check(monkeypatch, None, NO_DISCOVERY, CHECKED)
    assert "discovery document" in logged
    assert "not checked" not in logged


@pytest.mark.parametrize(
    ("answers", "words"), [([NO_DISCOVERY], "discovery"), ([NO_KEYS], "keys"), ([NO_DISCOVERY, None], "discovery")]
)
def test_a_server_that_cannot_check_a_signature_fails_the_step(monkeypatch, answers, words):
    with pytest.raises(issuers.UnusableIssuer, match=f"cannot read the issuer's {words}"):
        check(monkeypatch, *answers)


def test_a_server_that_is_out_of_reach_is_not_blamed(monkeypatch):
    assert "the issuer is not checked on cp" in check(monkeypatch, None)


def test_an_issuer_that_a_patch_adds_beside_it_may_be_down(monkeypatch):
    given = [{"issuer": {"url": url, "audiences": ["k8s"]}} for url in ("https://a.example", "https://b.example")]
    authentication = {"kind": "KubeAuthenticationConfig", "configuration": {"jwt": given}}
    check(monkeypatch, CHECKED, NO_DISCOVERY, config=MachineConfig([{"kind": "KubeAPIServerConfig"}, authentication]))
