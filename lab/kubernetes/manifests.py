"""Creates the bootstrap manifests that are missing. Like Talos, it never changes one that exists."""

import asyncio
import functools
import json

import yaml

from lab.kubernetes.addons import built_in
from lab.kubernetes.client import ApiError, Client
from lab.kubernetes.credentials import local_admin
from lab.talos.config import Json, MachineConfig, parse_documents
from lab.talos.system import System

_FIRST = ("Namespace", "CustomResourceDefinition")


@functools.lru_cache(maxsize=64)
def bootstrap_manifests(config: MachineConfig) -> dict[str, list[Json]]:
    manifests = built_in(config)
    for inline in config.get("cluster.inlineManifests", []):
        try:
            # The round trip turns YAML's dates back into text.
            objects = json.loads(json.dumps(parse_documents(inline.get("contents", "")), default=str))
        except yaml.YAMLError:
            continue
        manifests[f"99-{inline['name']}"] = [each for each in objects if isinstance(each, dict) and "kind" in each]
    return dict(sorted(manifests.items()))


async def apply_manifests(system: System) -> None:
    async def apply(manifests: dict[str, list[Json]]) -> None:
        pending = [item for items in manifests.values() for item in items]
        pending.sort(key=lambda item: _FIRST.index(item["kind"]) if item["kind"] in _FIRST else len(_FIRST))
        with local_admin(system) as client:
            while pending:
                await system.until(lambda: system.kubernetes.api_server_ready)
                collections: dict[str, list[Json]] = {}
                pending = [item for item in pending if not await _ensure(system, client, item, collections)]
                await asyncio.sleep(5 if pending else 0)

    await system.follow(lambda: bootstrap_manifests(system.config), apply)


async def _ensure(system: System, client: Client, item: Json, collections: dict[str, list[Json]]) -> bool:
    version, metadata = item.get("apiVersion", ""), item.get("metadata", {})
    root = f"/apis/{version}" if "/" in version else f"/api/{version}"
    try:
        if version not in collections:
            collections[version] = (await client.get(root))["resources"]
        found = [each for each in collections[version] if each["kind"] == item["kind"] and "/" not in each["name"]]
        if not found:
            raise ApiError(404, "no such kind")
        scope = f"/namespaces/{metadata.get('namespace', 'default')}" if found[0]["namespaced"] else ""
        path = f"{root}{scope}/{found[0]['name']}"
        if await client.find(f"{path}/{metadata.get('name')}") is None:
            await client.call("POST", f"{path}?fieldManager=talos", item)
    except OSError as error:
        system.log(f"error creating {item['kind']} {metadata.get('name')}: {error}")
        return False
    return True
