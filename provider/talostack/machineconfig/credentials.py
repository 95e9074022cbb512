"""Issues certificates from the cluster's CAs, and writes the client files that hold them."""

import base64
import hashlib
import hmac
from collections.abc import Mapping, Sequence
from datetime import datetime, timedelta

from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec, ed25519, rsa
from cryptography.x509.oid import ExtendedKeyUsageOID, NameOID

from talostack.spec import documents
from talostack.spec.bundle import AGGREGATOR, TALOS, KeyPair
from talostack.spec.oidc import Oidc

# A node's clock may lag the caller's.
_BACKDATE = timedelta(hours=1)

_CA_LIFETIME = timedelta(days=3650)

TALOS_ADMIN, TALOS_READER, KUBERNETES_ADMINS = "os:admin", "os:reader", "system:masters"

SigningKey = ed25519.Ed25519PrivateKey | ec.EllipticCurvePrivateKey | rsa.RSAPrivateKey


def talos_client(ca: KeyPair, now: datetime, lifetime: timedelta, role: str = TALOS_ADMIN, user: str = "") -> KeyPair:
    return _issued(ca, _name(role, user), ed25519.Ed25519PrivateKey.generate(), now, lifetime)


def kubernetes_client(ca: KeyPair, now: datetime, lifetime: timedelta, group: str, user: str) -> KeyPair:
    return _issued(ca, _name(group, user), ec.generate_private_key(ec.SECP256R1()), now, lifetime)


def _issued(ca: KeyPair, subject: x509.Name, key: SigningKey, now: datetime, lifetime: timedelta) -> KeyPair:
    builder = _builder(ca.certificate.subject, subject, key, now, lifetime)
    # In a rotation two CAs have one name, and a proxy that uses OpenSSL tells them apart only by this extension.
    for extension in ca.certificate.extensions:
        if isinstance(extension.value, x509.SubjectKeyIdentifier):
            signer = x509.AuthorityKeyIdentifier.from_issuer_subject_key_identifier(extension.value)
            builder = builder.add_extension(signer, critical=False)
    return _client(builder, ca, key)


def _name(organization: str, common_name: str = "") -> x509.Name:
    parts = {NameOID.COMMON_NAME: common_name, NameOID.ORGANIZATION_NAME: organization}
    return x509.Name([x509.NameAttribute(kind, text) for kind, text in parts.items() if text])


def lasting_talos_admin(ca: KeyPair, purpose: str) -> KeyPair:
    """Returns an admin's certificate that is valid as long as its CA.

    With an Ed25519 CA every call returns the same one, so the state does not have to store it.
    """
    seed = hmac.digest(ca.key.encode(), purpose.encode(), "sha256")
    key, issuer = ed25519.Ed25519PrivateKey.from_private_bytes(seed), ca.certificate
    subject = _name(TALOS_ADMIN, purpose)
    serial = int.from_bytes(hashlib.sha256(seed).digest()[:16]) | 1
    span = issuer.not_valid_before_utc, issuer.not_valid_after_utc
    return _client(x509.CertificateBuilder(issuer.subject, subject, key.public_key(), serial, *span), ca, key)


def _client(builder: x509.CertificateBuilder, ca: KeyPair, key: SigningKey) -> KeyPair:
    signer = ca.private_key
    assert isinstance(signer, SigningKey)
    builder = builder.add_extension(_uses(signs_certificates=False), critical=True)
    builder = builder.add_extension(x509.ExtendedKeyUsage([ExtendedKeyUsageOID.CLIENT_AUTH]), critical=False)
    return _signed(builder, signer, key)


def _uses(*, signs_certificates: bool) -> x509.KeyUsage:
    return x509.KeyUsage(True, False, False, False, False, signs_certificates, False, False, False)


def new_ca(kind: str, now: datetime) -> KeyPair:
    """Returns a CA with the key type, name, uses and lifetime that `talosctl gen secrets` gives this kind."""
    key: SigningKey = ed25519.Ed25519PrivateKey.generate() if kind == TALOS else ec.generate_private_key(ec.SECP256R1())
    name = _name("", "front-proxy") if kind == AGGREGATOR else _name("talos" if kind == TALOS else "kubernetes")
    builder = (
        _builder(name, name, key, now, _CA_LIFETIME)
        .add_extension(_uses(signs_certificates=True), critical=True)
        .add_extension(x509.ExtendedKeyUsage([ExtendedKeyUsageOID.SERVER_AUTH, ExtendedKeyUsageOID.CLIENT_AUTH]), False)
        .add_extension(x509.BasicConstraints(True, None), critical=True)
        .add_extension(x509.SubjectKeyIdentifier.from_public_key(key.public_key()), critical=False)
    )
    return _signed(builder, key, key)


def is_among(ca: KeyPair, pem: str) -> bool:
    return "CERTIFICATE" in pem and ca.certificate in x509.load_pem_x509_certificates(pem.encode())


def self_signed(key: SigningKey, now: datetime) -> KeyPair:
    name = _name("placeholder")
    builder = _builder(name, name, key, now, timedelta(days=1))
    return _signed(builder.add_extension(x509.BasicConstraints(True, None), critical=True), key, key)


def _builder(
    issuer: x509.Name, subject: x509.Name, key: SigningKey, now: datetime, lifetime: timedelta
) -> x509.CertificateBuilder:
    serial = x509.random_serial_number()
    return x509.CertificateBuilder(issuer, subject, key.public_key(), serial, now - _BACKDATE, now + lifetime)


def _signed(builder: x509.CertificateBuilder, signer: SigningKey, key: SigningKey) -> KeyPair:
    certificate = builder.sign(signer, None if isinstance(signer, ed25519.Ed25519PrivateKey) else hashes.SHA256())
    pem, clear = serialization.Encoding.PEM, serialization.NoEncryption()
    if isinstance(key, ed25519.Ed25519PrivateKey):
        private = key.private_bytes(pem, serialization.PrivateFormat.PKCS8, clear)
        private = private.replace(b"PRIVATE KEY", b"ED25519 PRIVATE KEY")
    else:
        private = key.private_bytes(pem, serialization.PrivateFormat.TraditionalOpenSSL, clear)
    return KeyPair(*(base64.b64encode(part).decode() for part in (certificate.public_bytes(pem), private)))


def talosconfig(cluster: str, ca: str, client: KeyPair, endpoints: Sequence[str], nodes: Sequence[str]) -> str:
    context = {"endpoints": list(endpoints), "nodes": list(nodes), "ca": ca, "crt": client.crt, "key": client.key}
    return documents.dump([{"context": cluster, "contexts": {cluster: context}}])


def kubeconfig(cluster: str, ca: str, client: KeyPair, server: str, who: str = "admin") -> str:
    return _kubeconfig(cluster, ca, server, who, {"client-certificate-data": client.crt, "client-key-data": client.key})


def oidc_kubeconfig(cluster: str, ca: str, server: str, oidc: Oidc) -> str:
    """Returns a kubeconfig with no secret, with which kubectl has kubelogin sign the user in."""
    flags = [("oidc-issuer-url", oidc.issuer_url), ("oidc-client-id", oidc.client_id)]
    flags += [("oidc-extra-scope", scope) for scope in oidc.scopes if scope != "openid"]
    flags += [("certificate-authority-data", base64.b64encode(oidc.ca.encode()).decode())] if oidc.ca else []
    plugin = {
        "apiVersion": "client.authentication.k8s.io/v1",
        "command": "kubectl",
        "args": ["oidc-login", "get-token", *(f"--{name}={value}" for name, value in flags)],
        "interactiveMode": "IfAvailable",
    }
    return _kubeconfig(cluster, ca, server, "oidc", {"exec": plugin})


def _kubeconfig(cluster: str, ca: str, server: str, who: str, login: Mapping[str, object]) -> str:
    user = f"{who}@{cluster}"
    config = {
        "apiVersion": "v1",
        "kind": "Config",
        "clusters": [{"name": cluster, "cluster": {"server": server, "certificate-authority-data": ca}}],
        "users": [{"name": user, "user": login}],
        "contexts": [{"name": user, "context": {"cluster": cluster, "namespace": "default", "user": user}}],
        "current-context": user,
    }
    return documents.dump([config])


def read_kubeconfig(text: str) -> tuple[str, KeyPair]:
    """Returns the CA and the client's certificate of a kubeconfig that Talos issued."""
    config = documents.load(text)[0]
    login = config["users"][0]["user"]
    client = KeyPair(str(login["client-certificate-data"]), str(login["client-key-data"]))
    return str(config["clusters"][0]["cluster"]["certificate-authority-data"]), client
