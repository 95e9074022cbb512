"""etcd's API, through its JSON gateway."""

import asyncio
import base64
import json
import time
from collections.abc import Callable, Sequence
from typing import Any, Self

from lab.talos import pki
from lab.talos.config import Json
from lab.talos.facts import EtcdMember
from lab.talos.https import Https, Target, Unreachable
from lab.talos.sockets import host_and_port
from lab.talos.system import System

CLIENT_PORT, PEER_PORT = 2379, 2380
_LEARNER_REFUSAL = "rpc not supported for learner"


class EtcdError(OSError):
    pass


def encoded(text: str) -> str:
    return base64.b64encode(text.encode()).decode()


def peer_url(address: str) -> str:
    return f"https://{host_and_port(address, PEER_PORT)}"


class Etcd:
    """A `patient` client waits for a server for as long as its caller does, as etcd's own client does."""

    def __init__(self, system: System, addresses: Callable[[], Sequence[str]], *, patient: bool = False) -> None:
        authority = system.config.authority("cluster.etcd.ca")
        tls = pki.client_context(authority.certificate, authority.issue("talos", pki.CLIENT))
        self._system, self._addresses, self._patient = system, addresses, patient
        self._https = Https(system.host, lambda: [Target(each, CLIENT_PORT, each) for each in addresses()], tls)

    @classmethod
    def local(cls, system: System, *, patient: bool = False) -> Self:
        return cls(system, lambda: ["127.0.0.1"], patient=patient)

    @classmethod
    def anywhere(cls, system: System, *, patient: bool = False) -> Self:
        return cls(system, system.control_plane_addresses, patient=patient)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._https.close()

    async def call(self, path: str, *, needs_leader: bool = True, **request: Any) -> Json:
        others = len(self._addresses()) - 1
        while True:
            try:
                return await self._post(path, request, needs_leader)
            except Unreachable:
                if not self._patient:
                    raise
                await asyncio.sleep(0.5)
            except EtcdError as error:
                if _LEARNER_REFUSAL not in str(error) or others <= 0:
                    raise
                others -= 1
                self._https.fail_over()

    async def check_quorum(self) -> None:
        await self.call("kv/range", key=encoded("health"))

    async def members(self) -> list[Json]:
        """Returns the members, and keeps the list for the referee."""
        asked = time.monotonic()
        # Talos's etcd lists members only with quorum. The lab's older one needs a read to prove it.
        await self.check_quorum()
        answer = await self.call("cluster/member/list")
        self._remember(answer, asked)
        return list(answer["members"])

    async def change_members(self, action: str, **request: Any) -> Json:
        answer = await self.call(f"cluster/member/{action}", **request)
        self._remember(answer, time.monotonic())
        return answer

    def _remember(self, answer: Json, when: float) -> None:
        record = self._system.disk.ephemeral.etcd
        if when > record.seen and record.cluster_id in (None, int(answer["header"]["cluster_id"])):
            record.members, record.seen = tuple(map(_member, answer.get("members", []))), when

    async def _post(self, path: str, request: Json, needs_leader: bool) -> Json:
        headers = {"Grpc-Metadata-Hasleader": "true"} if needs_leader else {}
        status, content = await self._https.request("POST", f"/v3/{path}", headers, json.dumps(request).encode(), 8)
        try:
            answer: Json = json.loads(content)
        except ValueError:
            raise EtcdError(content.decode()) from None
        if status != 200 or "error" in answer:
            raise EtcdError(answer.get("message") or answer.get("error"))
        return answer


def _member(member: Json) -> EtcdMember:
    address = member["peerURLs"][0].removeprefix("https://").rpartition(":")[0].strip("[]")
    return EtcdMember(int(member["ID"]), member.get("name", ""), address, not member.get("isLearner"))
