"""What makes a release run again."""

from datetime import UTC, datetime

import pytest

from support import certificates
from talostack.addons.cilium import rules as cilium_rules
from talostack.addons.rules import Pending, Repair, pending_warning
from talostack.spec.documents import dig
from unit.addons.test_rules import NO_CNI, rendered_traits

RELAY = {"relay": {"enabled": True}}


def secret(key="tls.crt", **age):
    return {"data": {key: certificates.in_base64(**age)}}


def test_certificates_that_helm_signs_for_the_relay_last_ten_years():
    def days(**hubble):
        values = cilium_rules.values(found, 0, {"hubble": hubble})
        return [dig(values, *path, "certValidityDuration") for path in (("hubble", "tls", "auto"), ("tls", "ca"))]

    found = rendered_traits(NO_CNI)
    assert days(**RELAY) == [3650, 3650]
    assert days() == days(**RELAY, tls={"auto": {"method": "cronJob"}}) == [None, None]
    assert days(**RELAY, tls={"auto": {"enabled": False}}) == [None, None]


@pytest.mark.parametrize(
    ("days_old", "days_left", "is_renewed"), [(1, 364, False), (300, 65, True), (400, -35, True), (1, 29, False)]
)
def test_a_certificate_is_renewed_near_its_end_and_a_short_one_not_at_each_run(days_old, days_left, is_renewed):
    secrets = {"hubble-server-certs": secret(days_old=days_old, days_left=days_left)}
    doomed = [each.blocking_secret for each in cilium_rules.renewals(secrets, datetime.now(UTC))]
    assert doomed == ["hubble-server-certs"] * is_renewed


def test_a_missing_certificate_is_put_back_and_the_ca_and_a_meshs_are_only_ever_named():
    old = {"days_old": 1090, "days_left": 5}
    secrets = {"hubble-relay-client-certs": None, "cilium-ca": secret("ca.crt", **old), "mesh-certs": secret(**old)}
    assert list(cilium_rules.renewals(secrets, datetime.now(UTC))) == [Repair("put back hubble-relay-client-certs")]
    [problem] = cilium_rules.ca_problems(secrets, datetime.now(UTC))
    assert problem.warning and "cilium-ca" in problem.fix


def test_a_pending_install_is_cleared_only_if_it_is_provably_ours():
    pending = Pending("sh.helm.release.v1.cilium.v1", datetime.now(UTC), {"MTU": 1442})
    assert pending.is_ours({"MTU": 1442}, is_saved=False) and pending.is_ours({"MTU": 1}, is_saved=True)
    assert not pending.is_ours({"MTU": 1}, is_saved=False) and not pending.is_ours(None, is_saved=False)
    assert "kubectl -n kube-system delete secret sh.helm.release.v1.cilium.v1" in pending_warning(pending).fix
