"""A whole machine config of the user's, and what Talostack puts into it."""

import copy
from collections.abc import Iterator, Mapping
from typing import Any

from talostack.machineconfig import machine
from talostack.machineconfig.machine import Config
from talostack.spec import documents
from talostack.spec.documents import dig
from talostack.spec.problems import Invalid

WORKER_SECRETS = ("machine.token", "machine.ca.crt", "cluster.id", "cluster.secret", "cluster.token", "cluster.ca.crt")
# The whole cluster has to agree on these, so a config that says otherwise is a mistake.
_SHARED = {
    "machine.type": "Put the config in a pool of its role",
    "cluster.clusterName": "Leave it out, or give the cluster that name",
    "cluster.network.podSubnets": "Leave it out, or set kubernetes.podCidrs to match",
    "cluster.network.serviceSubnets": "Leave it out, or set kubernetes.serviceCidrs to match",
}
_REPLACED = ("cluster.controlPlane.endpoint", "cluster.controlPlane.localAPIServerPort", "machine.install.image")


def read(text: str) -> Config:
    config = documents.load(text)
    mains = [each for each in config if isinstance(each, dict) and "kind" not in each]
    if not all(isinstance(each, dict) for each in config) or len(mains) != 1 or not dig(mains[0], "machine", "type"):
        fix = "Give the content of a controlplane.yaml or worker.yaml; a part of one goes in configPatches"
        raise Invalid("it is not a whole machine config, with machine.type", fix)
    return config


def grafted(own: Config, generated: Config) -> Config:
    """The user's config, with the identity, images and name that the generated one has."""
    theirs, ours = machine.main(own), machine.main(generated)
    for field in _differing(theirs, ours):
        if field in _SHARED:
            raise Invalid(f"its {field} is not this cluster's or this pool's", _SHARED[field])
        fix = "Leave the secrets out, or supply the bundle that it was made from as talos.secretsBundle"
        raise Invalid(f"its {field} is not this cluster's", fix)
    config = [copy.deepcopy(each) for each in own if each.get("kind") != "HostnameConfig"]
    config += [each for each in generated if each.get("kind") == "HostnameConfig"]
    main = machine.main(config)
    unset = [field for field in machine.IMAGE_FIELDS if not _get(main, field)]
    for field in (*machine.SECRET_FIELDS, *_SHARED, *_REPLACED, *unset):
        _set(main, field, _get(ours, field))
    _set(main, "machine.network.hostname", None)
    _set(main, "machine.features.stableHostname", _get(ours, "machine.features.stableHostname"))
    return config


def with_values(config: Config, values: Mapping[str, str]) -> Config:
    config = copy.deepcopy(config)
    for field, value in values.items():
        _set(machine.main(config), field, value)
    return config


def worker_secrets(config: Config) -> dict[str, str]:
    return {field: str(_get(machine.main(config), field)) for field in WORKER_SECRETS}


def _differing(theirs: dict[str, Any], ours: dict[str, Any]) -> Iterator[str]:
    for field in (*_SHARED, *machine.SECRET_FIELDS):
        given = {text for text in documents.scalars(_get(theirs, field)) if text}
        if not given <= set(documents.scalars(_get(ours, field))):
            yield field


def _get(document: dict[str, Any], field: str) -> Any:
    return dig(document, *field.split("."))


def _set(document: dict[str, Any], field: str, value: Any) -> None:
    *sections, key = field.split(".")
    if value is None:
        if isinstance(holder := dig(document, *sections), dict):
            holder.pop(key, None)
        return
    for section in sections:
        if not isinstance(document.get(section), dict):
            document[section] = {}
        document = document[section]
    document[key] = value
