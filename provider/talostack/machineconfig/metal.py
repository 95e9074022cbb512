"""What Talos needs on a machine that it installs itself on."""

from talostack.machineconfig.machine import Config, main
from talostack.spec.sources.metal import Machine


def with_install_disk(config: Config, machine: Machine) -> Config:
    """Edits one node's own copy of its config."""
    if not (machine.install_disk or machine.install_disk_selector):
        return config
    install = main(config)["machine"].setdefault("install", {})
    for key in ("disk", "diskSelector"):
        install.pop(key, None)
    if selector := machine.install_disk_selector:
        install["diskSelector"] = selector.model_dump(by_alias=True, exclude_none=True)
    else:
        install["disk"] = machine.install_disk
    return config
