"""A control plane's config with the first bundle's keys, and a later key of each kind."""

from datetime import UTC, datetime

from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric import ec

from talostack.machineconfig import keys, placeholders
from talostack.machineconfig.config import MachineConfig
from talostack.machineconfig.keys import AGGREGATOR_CA, SECRETS_KEY, SERVICE_ACCOUNT_KEY, Keyring

NOW, ENDPOINT, CONTRACT = datetime.now(UTC), "https://192.0.2.10:6443", "v1.9"
AES = "b2xkIGtleSBvZiB0aGlydHktdHdvIGJ5dGVzLi4uLi4="


def new_keys():
    """The signer is an ECDSA key, as before Talos 1.7, since an RSA key takes a second."""
    form = serialization.Encoding.PEM, serialization.PrivateFormat.TraditionalOpenSSL, serialization.NoEncryption()
    signer = ec.generate_private_key(ec.SECP256R1()).private_bytes(*form).decode()
    return {
        SECRETS_KEY: SECRETS_KEY.generate(NOW),
        SERVICE_ACCOUNT_KEY: signer,
        AGGREGATOR_CA: AGGREGATOR_CA.generate(NOW),
    }


def bundle_of(given, base=placeholders.bundle(NOW)):  # noqa: B008
    return keys.bundle_with(base, {kind.name: key for kind, key in given.items()})


def config_with(given, contract=CONTRACT, base=None):
    """`given` has a key or a Keyring for each kind."""
    main = {"machine": {"type": "controlplane"}, "cluster": {"controlPlane": {"endpoint": ENDPOINT}}}
    config = base or MachineConfig([main])
    for kind, key in given.items():
        config = kind.write(config, key if isinstance(key, Keyring) else Keyring(kind, key), contract)
    return config


OLD, NEW = new_keys(), new_keys()
