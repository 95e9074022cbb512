"""Just enough of a Kubernetes client."""

import asyncio
import contextlib
import json
from collections.abc import Callable
from typing import Self

from lab.talos.config import Json
from lab.talos.https import Https

_TIMEOUT = 10


class ApiError(OSError):
    def __init__(self, status: int, message: str) -> None:
        super().__init__(f"{status}: {message}")
        self.status = status


def key_of(item: Json) -> str:
    metadata = item["metadata"]
    return f"{metadata['namespace']}/{metadata['name']}" if "namespace" in metadata else str(metadata["name"])


def pod_path(pod: Json) -> str:
    return f"/api/v1/namespaces/{pod['metadata']['namespace']}/pods/{pod['metadata']['name']}"


class Client:
    def __init__(self, https: Https, token: str | None = None) -> None:
        self._https = https
        self._headers = {"Authorization": f"Bearer {token}"} if token else {}

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._https.close()

    async def call(self, method: str, path: str, body: Json | None = None) -> Json:
        kind = "application/strategic-merge-patch+json" if method == "PATCH" else "application/json"
        data = json.dumps(body).encode() if body else b""
        status, content = await self._https.request(
            method, path, self._headers | {"Content-Type": kind}, data, _TIMEOUT
        )
        answer: Json = json.loads(content) if content.startswith(b"{") else {"message": content.decode()}
        if status >= 500:
            self._https.fail_over()
        if status >= 400:
            raise ApiError(status, answer.get("message", ""))
        return answer

    async def get(self, path: str) -> Json:
        return await self.call("GET", path)

    async def find(self, path: str) -> Json | None:
        try:
            return await self.get(path)
        except ApiError as error:
            if error.status == 404:
                return None
            raise

    async def mirror(self, collection: str, selector: str, show: Callable[[dict[str, Json]], None]) -> None:
        """Shows the selected objects now, and again after every change."""
        path = f"{collection}?fieldSelector={selector}"
        while True:
            with contextlib.suppress(OSError):
                listed = await self.get(path)
                items = {key_of(item): item for item in listed["items"]}
                show(dict(items))
                watch = f"{path}&watch=true&resourceVersion={listed['metadata']['resourceVersion']}"
                async for line in self._https.lines(watch, self._headers):
                    event = json.loads(line)
                    if event.get("type") in ("ADDED", "MODIFIED"):
                        items[key_of(event["object"])] = event["object"]
                    elif event.get("type") == "DELETED":
                        items.pop(key_of(event["object"]), None)
                    show(dict(items))
            await asyncio.sleep(0.5)
