"""A step may take longer than the certificate lasts that Talos issues for Kubernetes."""

from types import SimpleNamespace

import pytest

from talostack.clients import kubernetes
from talostack.clients.kubernetes import KubernetesError
from talostack.clients.talos.talosctl import TalosError
from talostack.nodes.session import Session
from talostack.nodes.tasks import Access
from unit.sessions import session_settings

URL = "https://192.0.2.10:6443"


def session_with(monkeypatch, *logins):
    """The API server takes only the certificate `valid`."""

    def pool_for(_, certificate):
        answer = SimpleNamespace(status=200 if certificate == "valid" else 401, data=b"ok", headers={})
        return SimpleNamespace(request=lambda *_, **__: answer)

    def log_in(_):
        if isinstance(login := left.pop(0), TalosError):
            raise login
        return "CA", login

    monkeypatch.setattr(kubernetes.tls, "mutual", lambda _, certificate: certificate)
    monkeypatch.setattr(kubernetes.http, "pool_for", pool_for)
    settings, left = (
        session_settings(0, talos=["192.0.2.11"], control_planes=["192.0.2.11"], kubernetes_url=URL),
        list(logins),
    )
    session = Session(Access("demo", None, settings), print)
    session.talos = SimpleNamespace(kubernetes_login=log_in)
    return session


def test_an_expired_certificate_is_replaced_once_for_all_its_users(monkeypatch):
    session = session_with(monkeypatch, "expired", "valid")
    api = session.kubernetes
    api.check_ready()
    api.check_ready()
    assert session.kubernetes_login == ("CA", "valid")


@pytest.mark.parametrize("second", ["refused too", TalosError("no answer")])
def test_a_refusal_that_no_new_login_cures_is_passed_on(monkeypatch, second):
    with pytest.raises(KubernetesError, match="401"):
        session_with(monkeypatch, "expired", second).kubernetes.check_ready()
