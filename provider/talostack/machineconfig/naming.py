"""How a machine config names its node."""

import copy
import re

from talostack.machineconfig import machine
from talostack.machineconfig.machine import Config
from talostack.spec.documents import dig

_FIELDS = (("network", "hostname"), ("features", "stableHostname"), ("kubelet", "registerWithFQDN"))


def named_as(config: Config, model: Config) -> Config:
    """The config, with all that decides the node's name taken from the model."""
    config = [copy.deepcopy(each) for each in config if each.get("kind") != "HostnameConfig"]
    own = machine.main(config)["machine"]
    for section, key in _FIELDS:
        if (value := dig(machine.main(model), "machine", section, key)) is not None:
            own[section] = (own.get(section) or {}) | {key: value}
        elif own.get(section):
            own[section].pop(key, None)
    return config + [each for each in model if each.get("kind") == "HostnameConfig"]


def keeping_name(config: Config, running: Config) -> Config:
    """An adopted machine goes on being named as it was: by its config, by DHCP, by its cloud or by Talos."""
    return named_as(config, running) if machine.adopted_name(config) else config


def is_mark(path: str) -> bool:
    """Whether it is one of the labels and annotations by which Talostack knows its nodes."""
    return bool(re.fullmatch(r"machine\.node(Labels|Annotations)\.talostack\.io/(role|pool|claimant|name)", path))


def without_claim(config: Config) -> Config:
    """Our labels stay, as workloads may select by them."""
    config = copy.deepcopy(config)
    own = machine.main(config)["machine"]
    annotations = own.pop("nodeAnnotations", None) or {}
    if others := {key: text for key, text in annotations.items() if key not in (machine.CLAIMANT, machine.NAME)}:
        own["nodeAnnotations"] = others
    return config
