"""The files that Talos writes for the API server."""

from lab.talos.config import Json, MachineConfig, dig

_GROUP = "apiserver.config.k8s.io"


def encryption(config: MachineConfig) -> Json:
    """Talos takes the document as it is, so without `identity` in it, nothing unencrypted can be read."""
    providers: list[Json] = [
        {cipher: {"keys": [{"name": name, "secret": secret}]}}
        for cipher, name in (("secretbox", "key2"), ("aescbc", "key1"))
        if (secret := config.get(f"cluster.{cipher}EncryptionSecret"))
    ]
    default = {"resources": [{"resources": ["secrets"], "providers": [*providers, {"identity": {}}]}]}
    given: Json = dig(config.document("KubeEtcdEncryptionConfig"), "config", default)
    return given | {"apiVersion": f"{_GROUP}/v1", "kind": "EncryptionConfiguration"}


def admission(config: MachineConfig) -> Json:
    plugins = config.get("cluster.apiServer.admissionControl", [])
    return {"apiVersion": f"{_GROUP}/v1", "kind": "AdmissionConfiguration", "plugins": plugins}


def authentication(config: MachineConfig) -> Json | None:
    """Only KubeAPIServerConfig makes the server read this file, and it does not start with an empty one."""
    if not config.document("KubeAPIServerConfig"):
        return None
    if not (document := config.document("KubeAuthenticationConfig")):
        return {}
    given: Json = dig(document, "configuration", {})
    return given | {"apiVersion": f"{_GROUP}/v1beta1", "kind": "AuthenticationConfiguration"}


def authorization(config: MachineConfig) -> Json | None:
    """Beside KubeAPIServerConfig, Talos adds no authorizer, and the server does not start without one."""
    authorizers = list(config.get("cluster.apiServer.authorizationConfig", []))
    if not config.document("KubeAPIServerConfig"):
        # A webhook under `cluster.apiServer` names a file of the node, which the lab does not have.
        if not config.documents("KubeAuthorizerConfig"):
            return None
        for place, kind in enumerate(("Node", "RBAC")):
            if all(each["type"] != kind for each in authorizers):
                authorizers.insert(place, {"type": kind, "name": kind.lower()})
    return {"apiVersion": f"{_GROUP}/v1", "kind": "AuthorizationConfiguration", "authorizers": authorizers}


def service_account_keys(config: MachineConfig) -> bytes:
    """The keys whose tokens the server accepts. It derives the public key of the first."""
    accepted = dig(config.document("KubeServiceAccountConfig"), "accepted.publicKeys", [])
    return b"".join([config.decoded("cluster.serviceAccount.key"), *(pem.encode() for pem in accepted)])


def aggregator_authorities(config: MachineConfig) -> bytes:
    accepted = dig(config.document("KubeAggregatorCAConfig"), "acceptedCAs", [])
    return b"".join([config.decoded("cluster.aggregatorCA.crt"), *(pem.encode() for pem in accepted)])
