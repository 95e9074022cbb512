"""Certificates signed by a config's CAs, and the TLS contexts that use them."""

import base64
import contextlib
import datetime
import hashlib
import ipaddress
import os
import ssl
from collections.abc import Iterable
from dataclasses import dataclass, field

from cryptography import x509
from cryptography.exceptions import InvalidSignature
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec, ed25519, rsa
from cryptography.hazmat.primitives.asymmetric.types import CertificateIssuerPrivateKeyTypes as Key
from cryptography.x509.oid import ExtendedKeyUsageOID, NameOID

SERVER = (ExtendedKeyUsageOID.SERVER_AUTH,)
CLIENT = (ExtendedKeyUsageOID.CLIENT_AUTH,)
YEAR = datetime.timedelta(days=365)


@dataclass(frozen=True)
class Identity:
    certificate: bytes
    key: bytes = field(repr=False)

    @property
    def pem(self) -> bytes:
        return self.certificate + self.key

    @property
    def fingerprint(self) -> str:
        """Returns the fingerprint in the format of `--cert-fingerprint`."""
        key = x509.load_pem_x509_certificate(self.certificate).public_key()
        info = key.public_bytes(serialization.Encoding.DER, serialization.PublicFormat.SubjectPublicKeyInfo)
        return base64.b64encode(hashlib.sha256(info).digest()).decode()


@dataclass(frozen=True)
class CertificateAuthority:
    certificate: bytes
    key: bytes = field(repr=False)

    def issue(
        self,
        name: str,
        usages: Iterable[x509.ObjectIdentifier],
        *,
        groups: Iterable[str] = (),
        names: Iterable[str] = (),
        lifetime: datetime.timedelta = YEAR,
    ) -> Identity:
        request, key = signing_request(self.certificate, name, groups=groups, names=names)
        return Identity(self.sign(request, usages, lifetime), key)

    def sign(
        self, request: bytes, usages: Iterable[x509.ObjectIdentifier], lifetime: datetime.timedelta = YEAR
    ) -> bytes:
        # Talos gives its PKCS#8 keys a label that OpenSSL does not know.
        signer = serialization.load_pem_private_key(self.key.replace(b"ED25519 PRIVATE", b"PRIVATE"), None)
        assert isinstance(signer, ed25519.Ed25519PrivateKey | ec.EllipticCurvePrivateKey | rsa.RSAPrivateKey)
        issuer = x509.load_pem_x509_certificate(self.certificate)
        # As Go does. In a rotation, nothing else tells two CAs of one name apart.
        key_ids = [each.value.digest for each in issuer.extensions if isinstance(each.value, x509.SubjectKeyIdentifier)]
        return _certify(x509.load_pem_x509_csr(request), issuer.subject, signer, usages, lifetime, *key_ids)


def is_issued_by(certificate: bytes, authorities: bytes) -> bool:
    for authority in x509.load_pem_x509_certificates(authorities):
        with contextlib.suppress(ValueError, TypeError, InvalidSignature):
            x509.load_pem_x509_certificate(certificate).verify_directly_issued_by(authority)
            return True
    return False


def is_address(name: str) -> bool:
    try:
        ipaddress.ip_address(name)
    except ValueError:
        return False
    return True


def signing_request(
    authority: bytes, name: str, *, groups: Iterable[str] = (), names: Iterable[str] = ()
) -> tuple[bytes, bytes]:
    """Returns a request and its new key. As in Talos, an Ed25519 CA gets Ed25519 leaves."""
    edwards = isinstance(x509.load_pem_x509_certificate(authority).public_key(), ed25519.Ed25519PublicKey)
    key: Key = ed25519.Ed25519PrivateKey.generate() if edwards else ec.generate_private_key(ec.SECP256R1())
    return _request(key, name, groups, names).public_bytes(serialization.Encoding.PEM), _key_pem(key)


def self_signed(name: str, names: Iterable[str]) -> Identity:
    key = ed25519.Ed25519PrivateKey.generate()
    request = _request(key, name, (), names)
    return Identity(_certify(request, request.subject, key, SERVER, YEAR), _key_pem(key))


def client_context(authorities: bytes, identity: Identity | None = None, *, grpc: bool = False) -> ssl.SSLContext:
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    context.load_verify_locations(cadata=authorities.decode())
    if identity:
        _present(context, identity)
    if grpc:
        context.set_alpn_protocols(["h2"])
    return context


def server_context(identity: Identity, client_authorities: bytes | None = None) -> ssl.SSLContext:
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.sslobject_class = _AlertingConnection
    context.set_alpn_protocols(["h2"])
    _present(context, identity)
    if client_authorities:
        context.load_verify_locations(cadata=client_authorities.decode())
        context.verify_mode = ssl.CERT_REQUIRED
    return context


class _AlertingConnection(ssl.SSLObject):
    """asyncio hangs up on a failed handshake without sending the alert that tells the client why."""

    _alerted = False

    def do_handshake(self) -> None:
        if self._alerted:
            raise ssl.SSLError("the handshake failed")
        try:
            super().do_handshake()
        except (ssl.SSLWantReadError, ssl.SSLWantWriteError):
            raise
        except ssl.SSLError as error:
            self._alerted = True
            raise ssl.SSLWantReadError from error


def _present(context: ssl.SSLContext, identity: Identity) -> None:
    # `ssl` loads keys only from a path, and this one is never on disk.
    with os.fdopen(os.memfd_create("identity"), "wb", buffering=0) as file:
        file.write(identity.pem)
        context.load_cert_chain(f"/proc/self/fd/{file.fileno()}")


def _request(key: Key, name: str, groups: Iterable[str], names: Iterable[str]) -> x509.CertificateSigningRequest:
    subject = [x509.NameAttribute(NameOID.ORGANIZATION_NAME, group) for group in groups]
    # Go accepts a common name longer than X.509's 64 characters, and a node's name can be.
    subject.append(x509.NameAttribute(NameOID.COMMON_NAME, name, _validate=False))
    builder = x509.CertificateSigningRequestBuilder().subject_name(x509.Name(subject))
    alternatives = [
        x509.IPAddress(ipaddress.ip_address(each)) if is_address(each) else x509.DNSName(each) for each in names
    ]
    if alternatives:
        builder = builder.add_extension(x509.SubjectAlternativeName(alternatives), critical=False)
    return builder.sign(key, _digest(key))


def _certify(
    request: x509.CertificateSigningRequest,
    issuer: x509.Name,
    signer: Key,
    usages: Iterable[x509.ObjectIdentifier],
    lifetime: datetime.timedelta,
    signer_id: bytes | None = None,
) -> bytes:
    now = datetime.datetime.now(datetime.UTC)
    start = now - datetime.timedelta(seconds=10)
    builder = x509.CertificateBuilder(
        issuer, request.subject, request.public_key(), x509.random_serial_number(), start, now + lifetime
    ).add_extension(x509.ExtendedKeyUsage(usages), critical=False)
    if signer_id:
        builder = builder.add_extension(x509.AuthorityKeyIdentifier(signer_id, None, None), critical=False)
    for extension in request.extensions:
        builder = builder.add_extension(extension.value, extension.critical)
    return builder.sign(signer, _digest(signer)).public_bytes(serialization.Encoding.PEM)


def _digest(key: Key) -> hashes.SHA256 | None:
    return None if isinstance(key, ed25519.Ed25519PrivateKey) else hashes.SHA256()


def _key_pem(key: Key) -> bytes:
    return key.private_bytes(
        serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8, serialization.NoEncryption()
    )
