import pytest

from talostack.plan import diagnosis
from talostack.plan.diagnosis import Contact
from unit.declarations import declare

MESSAGES = {
    "dial tcp 10.0.0.5:50000: i/o timeout": Contact.UNREACHABLE,
    "no answer within 10 s": Contact.UNREACHABLE,
    "connect: no route to host": Contact.UNREACHABLE,
    "authentication handshake failed: context deadline exceeded": Contact.UNREACHABLE,
    "connect: connection refused": Contact.REFUSED,
    "error reading from server: EOF": Contact.REFUSED,
    "code = Unavailable desc = transport is closing": Contact.REFUSED,
    "write: broken pipe": Contact.REFUSED,
    "x509: certificate signed by unknown authority": Contact.UNTRUSTED,
    "x509: certificate is valid for 10.0.0.5, not 203.0.113.4": Contact.WRONG_NAME,
    'error validating installer image "x": dial tcp: i/o timeout': Contact.ANSWERED,
    "error validating etcd for upgrade: connection refused": Contact.ANSWERED,
    "not authorized": Contact.ANSWERED,
}


@pytest.mark.parametrize(("message", "contact"), MESSAGES.items())
def test_a_failure_is_classed_by_its_words(message, contact):
    assert diagnosis.classify(message) is contact


CAUSES = {
    "silence names the allowlist": (Contact.UNREACHABLE, False, "openstack.allow.talos"),
    "but not when a control plane answers": (Contact.UNREACHABLE, True, "The control planes cannot reach it"),
    "a stranger's certificate suggests maintenance mode": (Contact.UNTRUSTED, False, "maintenance mode"),
    "a wrong name names the input": (Contact.WRONG_NAME, False, "talos.certSans"),
    "a closed port suggests the user data": (Contact.REFUSED, False, "openstack.configDrive"),
}


@pytest.mark.parametrize(("contact", "proxied", "words"), CAUSES.values(), ids=CAUSES)
def test_talos_causes(contact, proxied, words):
    assert words in diagnosis.talos_cause(contact, "node", proxied)


CLUSTER_CAUSES = [
    (Contact.UNREACHABLE, "talos", "openstack.allow.talos?"),
    (Contact.UNREACHABLE, "kubernetes", "openstack.allow.kubernetes?"),
    (Contact.UNTRUSTED, "talos", "the CA rotated by hand?"),
    (Contact.WRONG_NAME, "talos", "which `pulumi up` adds."),
    (Contact.WRONG_NAME, "kubernetes", "which `pulumi up` adds."),
    (Contact.REFUSED, "talos", None),
]


@pytest.mark.parametrize(("contact", "api", "ending"), CLUSTER_CAUSES)
def test_why_a_cluster_cannot_be_read(contact, api, ending):
    cause = diagnosis.cluster_cause(contact, api, declare().spec, "203.0.113.7")
    assert cause.endswith(ending) if ending else not cause


def test_only_an_unreachable_kubernetes_names_its_allowlist():
    naming = {contact for contact in Contact if "openstack.allow.kubernetes" in diagnosis.kubernetes_cause(contact)}
    assert naming == {Contact.UNREACHABLE}


def test_only_a_stuck_boot_suggests_an_extension():
    assert "extension" in diagnosis.stage_cause("booting", "")
    assert diagnosis.stage_cause("running", "time: off").startswith("Talos is running (time: off);")
