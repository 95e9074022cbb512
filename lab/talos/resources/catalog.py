"""The kinds of resource that the lab knows, under Talos's names for them."""

from dataclasses import dataclass, field


@dataclass(frozen=True)
class Definition:
    type: str
    namespace: str
    aliases: tuple[str, ...] = ()
    columns: dict[str, str] = field(default_factory=dict)
    sensitive: bool = False

    @property
    def plural(self) -> str:
        return self.type.partition(".")[0]

    @property
    def singular(self) -> str:
        if self.plural.endswith("ies"):
            return f"{self.plural[:-3]}y"
        return self.plural[:-2] if self.plural.endswith(("uses", "sses")) else self.plural[:-1]

    @property
    def short_names(self) -> list[str]:
        initials = "".join(filter(str.isupper, self.singular)).lower()
        derived = [initials, *([] if initials.endswith("s") else [f"{initials}s"])] if len(initials) > 1 else []
        return [*self.aliases, self.singular.lower(), *derived]

    @property
    def all_names(self) -> list[str]:
        parts = self.type.lower().split(".")
        return [*self.short_names, *(".".join(parts[:count]) for count in range(1, len(parts)))]


def _columns(*paths: str) -> dict[str, str]:
    return {path.rpartition(".")[2]: f"{{.{path}}}" for path in paths}


_DEFINITIONS = (
    Definition("ResourceDefinitions.meta.cosi.dev", "meta", ("api-resources",), _columns("aliases")),
    Definition("MachineConfigs.config.talos.dev", "config", sensitive=True),
    Definition("MachineTypes.config.talos.dev", "config", columns={"Type": "{@}"}),
    Definition("Versions.runtime.talos.dev", "runtime", columns=_columns("version")),
    Definition(
        "ExtensionStatuses.runtime.talos.dev",
        "runtime",
        ("extensions",),
        _columns("metadata.name", "metadata.version"),
    ),
    Definition("MachineStatuses.runtime.talos.dev", "runtime", columns=_columns("stage", "status.ready")),
    Definition("UnattendedInstallStatuses.runtime.talos.dev", "runtime", columns=_columns("phase")),
    Definition("PlatformMetadatas.talos.dev", "runtime", columns=_columns("platform")),
    Definition("SecurityStates.talos.dev", "runtime", columns=_columns("secureBoot")),
    Definition("TimeStatuses.v1alpha1.talos.dev", "runtime", columns=_columns("synced")),
    Definition("Services.v1alpha1.talos.dev", "runtime", ("svc",), _columns("running", "healthy", "unknown")),
    Definition("Disks.block.talos.dev", "runtime", columns=_columns("pretty_size", "transport", "model", "serial")),
    Definition("SystemDisks.block.talos.dev", "runtime", columns=_columns("diskID")),
    Definition(
        "DiscoveredVolumes.block.talos.dev",
        "runtime",
        columns=_columns("type", "pretty_size", "name", "label", "partition_label"),
    ),
    Definition("VolumeStatuses.block.talos.dev", "runtime", columns=_columns("type", "phase", "location")),
    Definition("SystemInformations.hardware.talos.dev", "hardware", columns=_columns("manufacturer", "uuid")),
    Definition("HostnameStatuses.net.talos.dev", "network", ("hostname",), _columns("hostname", "domainname")),
    Definition("ResolverStatuses.net.talos.dev", "network", ("resolvers",), {"Resolvers": "{.dnsServers}"}),
    Definition("TimeServerStatuses.net.talos.dev", "network", ("timeserver", "timeservers"), _columns("timeServers")),
    Definition("LinkStatuses.net.talos.dev", "network", ("link", "links"), _columns("type", "kind", "hardwareAddr")),
    Definition("Identities.cluster.talos.dev", "cluster", columns=_columns("nodeId")),
    Definition("AddressStatuses.net.talos.dev", "network", ("address", "addresses"), _columns("address", "linkName")),
    Definition(
        "Members.cluster.talos.dev",
        "cluster",
        columns=_columns("hostname", "machineType", "operatingSystem", "addresses"),
    ),
    Definition("EtcdMembers.etcd.talos.dev", "etcd", columns=_columns("memberID")),
    Definition("Nodenames.kubernetes.talos.dev", "k8s", columns=_columns("nodename")),
    Definition("KubeletSpecs.kubernetes.talos.dev", "k8s"),
    Definition("APIServerConfigs.kubernetes.talos.dev", "controlplane", sensitive=True),
    Definition("ControllerManagerConfigs.kubernetes.talos.dev", "controlplane"),
    Definition("SchedulerConfigs.kubernetes.talos.dev", "controlplane"),
    Definition("AdmissionControlConfigs.kubernetes.talos.dev", "controlplane"),
    Definition("AuditPolicyConfigs.kubernetes.talos.dev", "controlplane", sensitive=True),
    Definition("AuthorizationConfigs.kubernetes.talos.dev", "controlplane", sensitive=True),
    Definition("ConfigStatuses.kubernetes.talos.dev", "controlplane", columns=_columns("ready", "version")),
    Definition("SecretStatuses.kubernetes.talos.dev", "controlplane", columns=_columns("ready", "version")),
    Definition("StaticPodStatuses.kubernetes.talos.dev", "k8s", ("podstatus",)),
    Definition("Manifests.kubernetes.talos.dev", "controlplane"),
)

BY_KIND = {definition.singular: definition for definition in _DEFINITIONS}
BY_TYPE = {definition.type: definition for definition in _DEFINITIONS}
STATIC_POD_KINDS = {
    "kube-apiserver": "APIServerConfig",
    "kube-controller-manager": "ControllerManagerConfig",
    "kube-scheduler": "SchedulerConfig",
}

DEFINITION_SPECS = {
    definition.type.lower(): {
        "type": definition.type,
        "displayType": definition.singular,
        "defaultNamespace": definition.namespace,
        "aliases": definition.short_names,
        "allAliases": definition.all_names,
        "printColumns": [{"name": name, "jsonPath": path} for name, path in definition.columns.items()],
        "sensitivity": "sensitive" if definition.sensitive else "",
    }
    for definition in _DEFINITIONS
}
