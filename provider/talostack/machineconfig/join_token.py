"""What a cluster hands to its WorkerPools."""

from typing import Any

from talostack.spec.parse import Declaration

_SHARED = {
    "talos": ("imageFactory", "nameservers", "time", "trustedCas", "proxy", "registries"),
    "kubernetes": ("cni", "kubeProxy", "podCidrs", "serviceCidrs", "externalCloudProvider", "imageMaxAge"),
}


def inherited(declaration: Declaration, subnet_id: str) -> dict[str, Any]:
    """The settings that every node needs, less the cluster's logins and all that the user marked secret."""
    whole = declaration.spec.model_dump(by_alias=True, exclude_defaults=True, warnings=False)
    for registry in whole["talos"].get("registries", {}).values():
        registry.pop("username", None)
        registry.pop("password", None)
    if "@" in str(whole["talos"].get("proxy")):
        del whole["talos"]["proxy"]

    def is_open(section: str, key: str) -> bool:
        marked = (path for path in declaration.secret if path[-1] not in ("username", "password"))
        return key in whole[section] and not any(path[:2] == (section, key)[: len(path)] for path in marked)

    found = {name: {key: whole[name][key] for key in keys if is_open(name, key)} for name, keys in _SHARED.items()}
    return found | ({"openstack": {"network": {"subnet": subnet_id}}} if subnet_id else {})
