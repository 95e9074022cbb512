"""A WorkerPool's inputs, its token, and what it and its cluster refuse each other."""

import base64
from dataclasses import replace

import pytest

from support.model_cluster import KUBERNETES, host, look, wanted
from talostack.machineconfig import credentials
from talostack.machineconfig.config import WORKER_SECRETS
from talostack.plan.observed import KubeNode
from talostack.plan.planner import DesiredCluster, decide
from talostack.preflight import checks as preflight_checks
from talostack.spec import bundle, checks, documents, worker_pool
from talostack.spec.join_token import JoinToken
from talostack.spec.problems import Refused
from talostack.spec.worker_pool import parse_pool
from unit.declarations import CONTROL_PLANE, at, configs, declare, merged

SETTINGS = """
kubernetes: {podCidrs: [10.200.0.0/16]}
talos:
  nameservers: [192.0.2.53]
  time: {servers: [hidden.example]}
  proxy: {http: "user:proxy-password@proxy.example"}
  registries: {docker.io: {mirrors: ["https://mirror.example"], username: me, password: registry-password}}
"""


@pytest.fixture(scope="module")
def cluster(secrets_bundle):
    return configs(SETTINGS, {"talos": {"secretsBundle": secrets_bundle}})[CONTROL_PLANE]


@pytest.fixture(scope="module")
def token(cluster, secrets_bundle):
    client = credentials.lasting_talos_admin(bundle.ca(secrets_bundle, "os"), "pool")
    inherited = worker_pool.inherited(declare(SETTINGS, secret=[("talos", "time")]), "subnet-id")
    ways = "https://10.0.0.9:6443", ["https://203.0.113.9:6443"], ["203.0.113.1"], ["10.0.0.1"]
    return JoinToken("prod", "id", *ways, cluster.worker_secrets, client.crt, client.key, inherited).encode()


def pool(token, change="{}"):
    given = {
        "joinToken": token,
        "talos": {"version": "v1.12.6"},
        "kubernetes": {"version": "1.34.3"},
        "flavor": "large",
    }
    return parse_pool(merged(given, documents.load(change)[0]), "gpu")


def test_the_token_holds_no_ca_key_no_login_and_nothing_marked_secret(token, secrets_bundle):
    text = base64.b64decode(token.removeprefix("talostack-join-")).decode()
    parsed = bundle.parse(secrets_bundle)
    keys = [*(pair["key"] for pair in parsed["certs"].values()), parsed["secrets"]["secretboxencryptionsecret"]]
    assert [each for each in (*keys, "proxy-password", "registry-password", "hidden.example") if each in text] == []
    assert "mirror.example" in text


def test_a_pool_cannot_ask_for_rebuilds_that_no_watch_would_do(token):
    [problem] = checks.check(declaration := pool(token, "repair: {rebuild: true}"))
    assert str(declaration.as_written(problem)).startswith("repair.rebuild: `talostack watch` looks after a cluster's")


def test_its_certificate_is_the_same_on_every_run(secrets_bundle):
    ca = bundle.ca(secrets_bundle, "os")
    first, second = (credentials.lasting_talos_admin(ca, "pool") for _ in range(2))
    assert first == second
    first.certificate.verify_directly_issued_by(ca.certificate)
    assert first.certificate.not_valid_after_utc == ca.certificate.not_valid_after_utc


def test_its_workers_get_the_clusters_identity_and_shared_settings(token, cluster):
    result = preflight_checks.preflight(pool(token, "{count: 2, talos: {nameservers: [192.0.2.54]}}"), "v1.12")
    assert (result.problems, list(result.configs)) == ([], ["prod-gpu-1", "prod-gpu-2"])
    worker = result.configs["prod-gpu-1"]
    for path in (*WORKER_SECRETS, "cluster.clusterName", "cluster.network.podSubnets"):
        assert at(worker, path) == at(cluster, path)
    assert at(worker, "cluster.controlPlane.endpoint") == "https://10.0.0.9:6443"
    assert at(worker, "machine.network.nameservers") == ["192.0.2.54"]
    again = preflight_checks.preflight(pool(token, "{count: 2, talos: {nameservers: [192.0.2.54]}}"), "v1.12")
    assert again.configs["prod-gpu-1"].digest() == worker.digest()


@pytest.mark.parametrize(
    ("change", "start"),
    [
        ("joinToken: talostack-join-cut", "joinToken: it is not a join token"),
        ("kubernetes: {podCidrs: [10.9.0.0/16]}", "kubernetes.podCidrs: unknown key"),
        ("rolout: {paused: true}", "rolout: unknown key. Did you mean 'rollout'?"),
        ("talos: {secretsBundle: x}", "talos.secretsBundle: only the cluster can set it"),
        ("count: -1", "count: it is too small"),
        ("nodeOverrides: {prod-gpu-x: {hold: true}}", "nodeOverrides.prod-gpu-x: no node has this name"),
    ],
)
def test_a_problem_names_the_field_as_the_user_wrote_it(token, change, start):
    try:
        declaration = pool(token, change)
        [problem] = map(declaration.as_written, checks.check(declaration))
    except Refused as refused:
        [problem] = refused.problems
    assert str(problem).startswith(start)


def as_worker_pool(served):
    live = look({"cp0": host(), "w0": host()})
    nodes = live.nodes | {"cp0": replace(live.nodes["cp0"], kubelet=served, foreign=True)}
    return replace(live, nodes=nodes, members=(), machines={"w0": live.machines["w0"]}, is_worker_pool=True)


def minor(offset):
    return f"1.{int(KUBERNETES.split('.')[1]) + offset}.0"


@pytest.mark.parametrize(("ahead", "refused"), [(-1, True), (0, False), (3, False), (4, True)])
def test_a_pool_refuses_kubelets_that_the_control_plane_cannot_serve(ahead, refused):
    plan = decide(DesiredCluster([wanted("w0")], KUBERNETES), as_worker_pool(minor(ahead)))
    assert [problem.cause for problem in plan.problems if "cannot serve" in problem.cause] == [
        p.cause for p in plan.problems
    ]
    assert (bool(plan.problems), plan.has_work) == (refused, False)


def test_a_cluster_leaves_a_pools_nodes_alone_but_does_not_leave_them_behind():
    def causes(kubernetes, *names, **facts):
        live = look({"cp0": host()})
        theirs = KubeNode("w9", labels={"talostack.io/role": "worker"}, foreign=True, **facts)
        plan = decide(
            DesiredCluster([wanted(n) for n in ("cp0", *names)], kubernetes),
            replace(live, nodes=live.nodes | {"w9": theirs}),
        )
        assert plan.leaving == ()
        return " ".join(problem.cause for problem in plan.problems)

    assert causes(minor(1), kubelet=minor(-2)) == ""
    assert "too old" in causes(minor(1), kubelet=minor(-3))
    assert "does not support" in causes(minor(1), talos="v1.8.0")
    assert "another stack or component manages a node named w9" in causes(KUBERNETES, "w9")
