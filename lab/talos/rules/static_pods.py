"""Which settings restart which static pod. Each pod carries the versions of what it was made from."""

from dataclasses import dataclass

from lab.talos.config import Json, MachineConfig, dig

API_SERVER = "kube-apiserver"
CONFIG_VERSION = "talos.dev/config-version"
FILE_VERSION = "talos.dev/config-file-version"
SECRETS_VERSION = "talos.dev/secrets-version"

# These reach the API server as files, which Talos writes in one go with the scheduler's.
FILE_KINDS = {
    "admissionControl": "AdmissionControlConfig",
    "auditPolicy": "AuditPolicyConfig",
    "authorizationConfig": "AuthorizationConfig",
}
_AMONG_FLAGS = "controlPlane network.serviceSubnets externalCloudProvider.enabled"
_AMONG_SECRETS = (
    "clusterName controlPlane apiServer.certSANs network.dnsDomain network.serviceSubnets ca acceptedCAs aggregatorCA"
    " serviceAccount token secretboxEncryptionSecret aescbcEncryptionSecret"
)
_SECRET_KINDS = "KubeAggregatorCAConfig KubeEtcdEncryptionConfig KubeServiceAccountConfig"
_AUDIT_KEYS = "apiVersion kind metadata rules omitStages omitManagedFields"
_AUDIT_RULE_KEYS = "level users userGroups verbs resources namespaces nonResourceURLs omitStages omitManagedFields"


@dataclass(eq=False)
class StaticPod:
    """A static pod, as the kubelet sees it."""

    versions: dict[str, str]
    section: Json
    starts: int = 0


def api_server_flags(config: MachineConfig) -> Json:
    own = {key: value for key, value in config.static_pods[API_SERVER].items() if key not in FILE_KINDS}
    own |= {path: config.get(f"cluster.{path}") for path in _AMONG_FLAGS.split()}
    tokens = {"issuers": config.token_issuers, "audiences": config.token_audiences}
    return own | tokens | {"probes": config.probes_api_server, "files": bool(config.document("KubeAPIServerConfig"))}


def secrets(config: MachineConfig) -> list[object]:
    documents = [config.document(kind) for kind in _SECRET_KINDS.split()]
    return [*(config.get(f"cluster.{path}") for path in _AMONG_SECRETS.split()), *documents]


def has_sound_files(config: MachineConfig) -> bool:
    """Talos accepts an audit policy with an unknown field, and then fails to write it."""
    policy = config.get("cluster.apiServer.auditPolicy", {})
    parts = [(policy, _AUDIT_KEYS), *((rule, _AUDIT_RULE_KEYS) for rule in dig(policy, "rules", []))]
    return all(isinstance(part, dict) and part.keys() <= set(known.split()) for part, known in parts)
