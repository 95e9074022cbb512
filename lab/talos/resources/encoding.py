"""A resource on the wire. `talosctl get` reads the YAML, and `upgrade-k8s` reads a few protobuf fields."""

from typing import Any

import yaml
from google.protobuf.struct_pb2 import Struct

from lab.talos.api.protos import encode, wire_field
from lab.talos.config import Json
from lab.talos.resources.catalog import BY_KIND
from lab.talos.resources.store import Resource
from lab.talos.rules.versions import minor

_IMAGE_FIELDS = {"KubeletSpec": 1, "APIServerConfig": 1, "ControllerManagerConfig": 2, "SchedulerConfig": 2}


def on_the_wire(kind: str, name: str, resource: Resource, talos: str) -> Json:
    metadata = {
        "namespace": BY_KIND[kind].namespace,
        "type": BY_KIND[kind].type,
        "id": name,
        "version": str(resource.version),
        "phase": "running",
        "created": {"seconds": int(resource.created)},
        "updated": {"seconds": int(resource.updated)},
    }
    text = yaml.dump(resource.spec, Dumper=yaml.CSafeDumper, sort_keys=False)
    if kind == "MachineConfig":
        # Before 1.12 the spec is the config's own YAML. Since then it is one string.
        if minor(talos) < 12:
            text = resource.spec
        else:
            metadata["annotations"] = {"talos.dev/yaml-spec": "1"}
    return {"metadata": metadata, "spec": {"proto_spec": _protobuf(kind, resource.spec), "yaml_spec": text}}


def _protobuf(kind: str, spec: Any) -> bytes:
    match kind:
        case "ResourceDefinition":
            return encode("cosi.resource.meta.ResourceDefinitionSpec", _definition(spec))
        case "MachineConfig":
            return wire_field(1, spec.encode())
        case "Version":
            return wire_field(1, spec["version"].encode())
        case "Service":
            return bytes([1 << 3, spec["running"], 2 << 3, spec["healthy"], 3 << 3, spec["unknown"]])
        case "Manifest":
            return b"".join(wire_field(1, wire_field(1, _struct(item))) for item in spec)
        case _ if kind in _IMAGE_FIELDS:
            return wire_field(_IMAGE_FIELDS[kind], spec.get("image", "").encode())
    return b""


def _definition(spec: Json) -> Json:
    return {
        "resource_type": spec["type"],
        "display_type": spec["displayType"],
        "default_namespace": spec["defaultNamespace"],
        "aliases": spec["aliases"],
        "all_aliases": spec["allAliases"],
        "print_columns": [{"name": each["name"], "json_path": each["jsonPath"]} for each in spec["printColumns"]],
        "sensitivity": "SENSITIVE" if spec["sensitivity"] else "NON_SENSITIVE",
    }


def _struct(item: Json) -> bytes:
    struct = Struct()
    struct.update(item)
    return struct.SerializeToString()
