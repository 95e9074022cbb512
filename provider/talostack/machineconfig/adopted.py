"""What the config of an adopted cluster's node has that a generated one lacks."""

from talostack.machineconfig import machine, own_config
from talostack.machineconfig.machine import Config
from talostack.spec import bundle
from talostack.spec.documents import dig


def with_older_key(config: Config, secrets: str) -> Config:
    """Clusters from before Talos 1.3 encrypt their Secrets with a key that no newer contract writes."""
    key = dig(bundle.parse(secrets), "secrets", "aescbcencryptionsecret")
    return own_config.with_values(config, {"cluster.aescbcEncryptionSecret": key}) if key else config


def personalise(base: Config, contract: str, name: str) -> Config:
    """The host name counts only for a new machine. The certificates' names stay, or each API server would restart."""
    config = machine.with_host_name(base, contract, name)
    own = machine.main(config)["machine"]
    own["nodeAnnotations"] = (own.get("nodeAnnotations") or {}) | {machine.NAME: name}
    if "." in name:
        own["kubelet"]["registerWithFQDN"] = True
    return config
