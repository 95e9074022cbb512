"""Direct reads, against a loopback server whose messages are built from the real talosctl's own descriptors."""

import asyncio
import base64
import contextlib
import os
import socket
import ssl
import subprocess
import sys
import threading
from datetime import UTC, datetime, timedelta
from pathlib import Path

import pytest
from cryptography.hazmat.primitives.asymmetric import ed25519
from grpclib.const import Status
from grpclib.exceptions import GRPCError
from hypothesis import given
from hypothesis import strategies as st

from lab import proxy
from lab.talos import pki
from lab.talos.api import protos
from lab.talos.api.transport import Listener
from support.hand_built import eventually
from support.properties import seeded
from talostack.clients import http, tls
from talostack.clients.talos import api as talos_client
from talostack.clients.talos import messages_pb2, queries, rpc
from talostack.clients.talos.api import Talos
from talostack.clients.talos.rpc import Call, Channel, Query
from talostack.clients.talos.talosctl import TalosError
from talostack.machineconfig import credentials, trust
from talostack.plan.diagnosis import Contact
from talostack.plan.observed import Member
from talostack.plan.room import Room
from talostack.plan.services import Container, StaticPods

NOW = datetime.now(UTC)
CA, OTHER_CA = (credentials.self_signed(ed25519.Ed25519PrivateKey.generate(), NOW) for _ in range(2))


def authority(pair):
    return pki.CertificateAuthority(base64.b64decode(pair.crt), base64.b64decode(pair.key))


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as taken:
        return taken.getsockname()[1]


@pytest.fixture
def apid(talosctl, monkeypatch):
    """Starts a server. `answer` is given the method, the node and the request. None stands for silence."""
    monkeypatch.setenv("PATH", str(Path(talosctl.binary).parent), prepend=os.pathsep)
    loop = asyncio.new_event_loop()
    thread = threading.Thread(target=loop.run_forever)
    thread.start()

    def start(answer, signer=CA, clients=CA, name="127.0.0.1"):
        async def handle(path, stream):
            method, [request] = protos.method(path), [each async for each in stream]
            replies = answer(method.name, stream.metadata["node"], protos.decode(method.input_type.full_name, request))
            if replies is None:
                await asyncio.Event().wait()
            for reply in replies:
                await stream.send_message(protos.encode(method.output_type.full_name, reply))

        async def serve():
            identity = authority(signer).issue("apid", pki.SERVER, names=[name])
            context = pki.server_context(identity, authority(clients).certificate)
            await Listener(protos.method_paths(), handle).start("127.0.0.1", port, ssl=context)

        port = free_port()
        asyncio.run_coroutine_threadsafe(serve(), loop).result()
        return f"127.0.0.1:{port}"

    yield start
    loop.call_soon_threadsafe(loop.stop)
    thread.join()


def client(*endpoints, ca=CA.crt):
    admin = credentials.talos_client(CA, NOW, timedelta(hours=1))
    return Talos(None, credentials.talosconfig("test", ca, admin, endpoints, ()))


def resource(name, spec="", proto=b"", **metadata):
    return {"resource": {"metadata": {"id": name, **metadata}, "spec": {"yaml_spec": spec, "proto_spec": proto}}}


def a_machine(method, node, request, padding=0):
    if method == "Version":
        return [{"messages": [{"version": {"tag": "v1.12.6"}}]}]
    if method == "Get":
        assert (request.namespace, request.type, request.id) == (
            "config",
            "MachineConfigs.config.talos.dev",
            "v1alpha1",
        )
        return [resource("v1alpha1", proto=protos.wire_field(1, f"name: {node}\n{'#' * padding}".encode()))]
    return [
        resource("0", "metadata: {name: other, version: v1}"),
        resource("1", "metadata: {name: schematic, version: ab}"),
    ]


def test_a_member_that_has_not_started_has_no_name_but_an_address(apid):
    members = [
        {"id": 2**64 - 1, "hostname": "one", "peer_urls": ["https://10.0.0.1:2380", "https://10.9.9.9:2380"]},
        {"id": 11, "peer_urls": ["https://10.0.0.2:2380"], "is_learner": True},
    ]
    server = apid(lambda _, __, request: [{"messages": [{"members": members * request.query_local}]}])
    assert client(server).members("10.0.0.1") == (
        Member("f" * 16, "one", "10.0.0.1"),
        Member("000000000000000b", "", "10.0.0.2", learner=True),
    )


def test_a_learner_a_member_without_a_leader_and_a_corrupt_one_do_not_vote_but_a_full_one_does(apid):
    statuses = {
        "leads": {"member_id": 10, "leader": 10},
        "follows": {"member_id": 11, "leader": 10},
        "learns": {"member_id": 12, "leader": 10, "is_learner": True},
        "alone": {"member_id": 13},
        "full": {"member_id": 14, "leader": 10, "errors": ["memberID:14 alarm:NOSPACE "]},
        "corrupt": {"member_id": 15, "leader": 10, "errors": ["memberID:1 alarm:NOSPACE ", "memberID:1 alarm:CORRUPT"]},
    }

    def answer(_, node, __):
        if node not in statuses:
            raise GRPCError(Status.UNKNOWN, "failed to query etcd status")
        return [{"messages": [{"member_status": statuses[node]}]}]

    found = client(apid(answer)).healthy_voters([*statuses, "down"])
    assert found == {"000000000000000a": True, "000000000000000b": False, "000000000000000e": False}


@pytest.mark.parametrize(
    ("paths", "room"),
    [(["/", "/var", "/var/lib/kubelet"], (1, 10)), (["/var", "/var/lib/etcd", "/"], (1, 10)), (["/"], (None, 0))],
)
def test_a_nodes_room_is_its_memory_and_the_file_system_that_has_etcd(apid, paths, room):
    stats = [{"mounted_on": path, "available": n, "size": 10 * n} for n, path in enumerate(paths)]

    def answer(method, *_):
        return [{"messages": [{"stats": stats} if method.endswith("Mounts") else {"meminfo": {"memtotal": 3}}]}]

    assert client(apid(answer)).room("10.0.0.1") == Room(3072, *room)


def test_on_1_14_a_static_pod_follows_the_final_config(apid):
    configs = [resource("final-kube-apiserver", version="7"), resource("kube-apiserver", version="2")]
    server = apid(lambda _, __, request: configs * request.type.startswith("APIServerConfigs"))
    assert client(server).static_pods("10.0.0.1").configs == {"kube-apiserver": "7"}


def test_the_versions_of_the_files_and_secrets_are_read_with_the_api_servers_container(apid):
    status = "containerStatuses: [{containerID: 'containerd://%s', ready: false, restartCount: 4}]"
    resources = {
        "SchedulerConfigs": [resource("kube-scheduler", version="3")],
        "AuditPolicyConfigs": [resource("audit-policy", version="2")],
        "SecretStatuses": [resource("static-pods", "{ready: true, version: '5'}", version="9")],
        "ConfigStatuses": [resource("static-pods", "{ready: true, version: '1213'}", version="9")],
        "StaticPodStatuses": [
            resource("default/users-own-cp1", status % "other"),
            resource("kube-system/kube-apiserver-cp1", status % "api"),
        ],
    }
    server = apid(lambda _, __, request: resources.get(request.type.partition(".")[0], []))
    container = Container("containerd://api", ready=False, restarts=4)
    assert client(server).static_pods("cp1") == StaticPods({"kube-scheduler": "3"}, "5", "1213", ("2", "3"), container)


def test_unreachable_nodes_that_fill_every_slot_do_not_hide_reachable_ones(apid, monkeypatch):
    monkeypatch.setattr(talos_client, "QUICK", 1)
    monkeypatch.setattr(rpc, "_AT_ONCE", 6)
    server = apid(lambda method, node, request: None if "silent" in node else a_machine(method, node, request))
    answering = [f"node-{number}" for number in range(3)]
    found = client(server).machines([*(f"silent-{number}" for number in range(2)), *answering])
    assert {node: seen.config.documents for node, seen in found.items()} == {
        node: [{"name": node}] for node in answering
    }
    assert (found["node-1"].version, found["node-1"].schematic) == ("v1.12.6", "ab")


def test_configs_larger_than_the_flow_control_window_arrive_whole(apid):
    server = apid(lambda *asked: a_machine(*asked, padding=3 * 2**20))
    assert sorted(client(server).machines(list("abcdefg"))) == list("abcdefg")


def test_a_stream_that_fails_after_its_first_message_is_no_answer(apid):
    def answer(*_):
        yield resource("apid", "running: true")
        raise GRPCError(Status.PERMISSION_DENIED, "not authorized: 100% sure")

    with pytest.raises(TalosError, match="not authorized: 100% sure") as raised:
        client(apid(answer)).etcd_is_waiting("node")
    assert (raised.value.code, raised.value.contact) == ("PermissionDenied", Contact.ANSWERED)


def test_each_way_in_which_an_endpoint_fails_is_told_apart_and_any_good_one_beside_them_serves(apid, monkeypatch):
    with socket.create_server(("127.0.0.1", 0)) as mute:
        bad = {
            f"127.0.0.1:{free_port()}": Contact.REFUSED,
            apid(a_machine, signer=OTHER_CA): Contact.UNTRUSTED,
            apid(a_machine, clients=OTHER_CA): Contact.UNTRUSTED,
            apid(a_machine, name="10.0.0.1"): Contact.WRONG_NAME,
            f"127.0.0.1:{mute.getsockname()[1]}": Contact.UNREACHABLE,
        }
        good = apid(a_machine)
        for _ in range(3):
            assert client(*bad, good).machine("node").version == "v1.12.6"
        for endpoint, contact in bad.items():
            monkeypatch.setattr(talos_client, "QUICK", 0.2 if contact is Contact.UNREACHABLE else 10)
            with pytest.raises(TalosError) as raised:
                client(good).through(endpoint).machine("node")
            assert raised.value.contact is contact, raised.value


@pytest.mark.parametrize("signer", [CA, OTHER_CA])
def test_in_a_rotation_either_of_two_cas_of_one_name_vouches_for_a_node(apid, signer):
    both = trust.join_pems([CA.crt, OTHER_CA.crt])
    assert client(apid(a_machine, signer=signer), ca=both).machine("node").version == "v1.12.6"
    with pytest.raises(TalosError) as raised:
        client(apid(a_machine, signer=signer, name="10.0.0.1"), ca=both).machine("node")
    assert raised.value.contact is Contact.WRONG_NAME


@pytest.mark.parametrize("scheme", ["http", "https"])
def test_a_proxy_carries_it(apid, monkeypatch, tmp_path, scheme):
    with proxy.Server(("127.0.0.1", 0), "127.0.0.1", tmp_path) as server:
        if scheme == "https":
            (tmp_path / "ca.pem").write_bytes(authority(OTHER_CA).certificate)
            monkeypatch.setenv("SSL_CERT_FILE", str(tmp_path / "ca.pem"))
            monkeypatch.setattr(ssl, "VERIFY_X509_STRICT", 0)
            context = pki.server_context(authority(OTHER_CA).issue("proxy", pki.SERVER, names=["127.0.0.1"]))
            server.socket = context.wrap_socket(server.socket, server_side=True)
        threading.Thread(target=server.serve_forever, args=(0.05,), daemon=True).start()
        # The variables never apply to loopback.
        monkeypatch.setattr(http, "proxy_for", lambda *_: f"{scheme}://127.0.0.1:{server.server_address[1]}")
        endpoint = apid(a_machine)
        assert client(endpoint).machine("node").version == "v1.12.6"
        assert server.log.read_text() == f"CONNECT {endpoint}\n"
        with pytest.raises(TalosError) as raised:
            client(f"127.0.0.1:{free_port()}").machine("node")
        assert raised.value.contact is Contact.REFUSED
        server.shutdown()


def test_it_is_understood_by_grpc_go_which_talos_uses(talosctl, tmp_path):
    """etcd is the one such server at hand."""
    identity, url = authority(CA).issue("etcd", pki.SERVER, names=["127.0.0.1"]), f"127.0.0.1:{free_port()}"
    for name, pem in {"crt": identity.certificate, "key": identity.key, "ca": authority(CA).certificate}.items():
        (tmp_path / name).write_bytes(pem)
    argv = [Path(talosctl.binary).resolve().with_name("etcd"), "--name=only", "--cert-file=crt", "--key-file=key"]
    argv += ["--trusted-ca-file=ca", "--client-cert-auth", f"--listen-peer-urls=http://127.0.0.1:{free_port()}"]
    argv += [f"--listen-client-urls=https://{url}", f"--advertise-client-urls=https://{url}"]
    channel = Channel([url], [tls.mutual(CA.crt, credentials.talos_client(CA, NOW, timedelta(hours=1)))])
    # The member's name, as field 2 on the wire.
    names = Query("/etcdserverpb.Cluster/MemberList", b"", lambda replies: b"\x12\x04only" in replies[0])

    def answered():
        channel.exchange(
            calls := [*(Call("node", names) for _ in range(300)), Call(None, Query("/a/b", b"", list))], 10
        )
        return calls if not calls[0].failure else None

    with subprocess.Popen(argv, cwd=tmp_path, stderr=subprocess.DEVNULL) as etcd:
        try:
            *listings, unknown = eventually(answered, 60)
        finally:
            etcd.kill()
    assert {call.answer() for call in listings} == {True}
    assert "code = Unimplemented" in unknown.failure


@seeded(100)
@given(st.binary(max_size=30))
def test_any_reply_is_an_answer_or_a_talos_error(data):
    for query in (queries.VERSION, queries.CONFIG, queries.ETCD_MEMBERS, queries.ETCD_STATUS, queries.SERVICE_LIST):
        with contextlib.suppress(TalosError):
            Call(None, query, bytearray(b"\0" + len(data).to_bytes(4) + data), failure=None).answer()


def test_a_reply_that_is_cut_short_is_no_answer():
    with pytest.raises(TalosError, match="cannot be read"):
        Call(None, queries.VERSION, bytearray(b"\0\0\0\0\2\n\5"), failure=None).answer()


@pytest.mark.parametrize(
    ("path", "request_name", "reply_name"),
    [
        ("/machine.MachineService/Version", None, "VersionReply"),
        ("/machine.MachineService/Read", "ReadRequest", "Data"),
        ("/machine.MachineService/Containers", "ContainersRequest", "ContainersReply"),
        ("/machine.MachineService/Kubeconfig", None, "Data"),
        ("/machine.MachineService/EtcdMemberList", "MembersRequest", "MembersReply"),
        ("/machine.MachineService/EtcdStatus", None, "EtcdStatusReply"),
        ("/machine.MachineService/ServiceList", None, "ServicesReply"),
        ("/cosi.resource.State/Get", "ResourceRequest", "ResourceReply"),
        ("/cosi.resource.State/List", None, "ResourceReply"),
    ],
)
def test_our_messages_have_the_fields_of_talosctls(talosctl, monkeypatch, path, request_name, reply_name):
    def compare(ours, real):
        for field in ours.fields:
            theirs = real.fields_by_name[field.name]
            kind = (
                field.TYPE_BYTES if (field.type, theirs.type) == (field.TYPE_BYTES, field.TYPE_STRING) else theirs.type
            )
            assert (field.number, field.is_repeated, field.type) == (theirs.number, theirs.is_repeated, kind), (
                field.name
            )
            if field.message_type:
                compare(field.message_type, theirs.message_type)

    monkeypatch.setenv("PATH", str(Path(talosctl.binary).parent), prepend=os.pathsep)
    method, messages = protos.method(path), messages_pb2.DESCRIPTOR.message_types_by_name
    compare(messages[reply_name], method.output_type)
    if request_name:
        compare(messages[request_name], method.input_type)


def test_a_service_tells_its_last_event_without_the_login_in_it(apid):
    failure = f'Failed to run pre stage:\n\tHead "https://robot:{"secret" * 100}@mirror.example/v2/": timeout'
    events = {"events": [{"msg": "Running pre state"}, {"msg": failure}]}
    listed = [{"id": "apid", "state": "Running"}, {"id": "kubelet", "state": "Failed", "events": events}]
    talos = client(apid(lambda *_: [{"messages": [{"services": listed}]}]))
    kubelet = talos.service("node", "kubelet")
    assert kubelet.has_failed
    assert kubelet.event == 'Failed to run pre stage: Head "https://REDACTED@mirror.example/v2/": timeout'
    assert (talos.service("node", "apid").runs, talos.service("node", "etcd").runs) == (True, False)


def test_the_command_starts_without_protobuf():
    script = "import sys, talostack.cli.main; print(*sys.modules)"
    loaded = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=True).stdout.split()
    assert "talostack.cli.main" in loaded and "google.protobuf" not in loaded


def test_a_write_to_a_server_that_has_gone_does_not_fail_the_reads_that_follow(apid):
    """As when an API server restarts while a step waits for it."""
    identity = authority(CA).issue("api", pki.SERVER, names=["127.0.0.1"])
    serving, (near, far) = pki.server_context(identity, authority(CA).certificate), socket.socketpair()
    serving.verify_mode = ssl.CERT_NONE
    server = threading.Thread(target=lambda: serving.wrap_socket(far, server_side=True).close())
    server.start()
    talos = client(apid(a_machine))
    talos.machine("one")
    with tls.anonymous().wrap_socket(near) as stream:
        server.join()
        with pytest.raises(OSError):
            stream.sendall(b"a request")
    assert talos.machine("one").version == "v1.12.6"
