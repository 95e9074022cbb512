"""Certificates of any age."""

import base64
from datetime import UTC, datetime, timedelta

from cryptography import x509
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric import ed25519


def in_base64(*, days_old, days_left):
    key, name, now = ed25519.Ed25519PrivateKey.generate(), x509.Name.from_rfc4514_string("CN=old"), datetime.now(UTC)
    start, end = now - timedelta(days=days_old), now + timedelta(days=days_left)
    signed = x509.CertificateBuilder(name, name, key.public_key(), 1, start, end).sign(key, None)
    return base64.b64encode(signed.public_bytes(serialization.Encoding.PEM)).decode()


def days_left(encoded):
    return (x509.load_pem_x509_certificate(base64.b64decode(encoded)).not_valid_after_utc - datetime.now(UTC)).days
