"""The real API server, controller manager and scheduler, keyed from the machine config."""

import asyncio
import contextlib
import json
from pathlib import Path

from lab.kubernetes import api_server_files, hosting, pod_ranges, taints
from lab.kubernetes.credentials import admin_identity, local_admin, local_anonymous, render_kubeconfig
from lab.talos import files, pki
from lab.talos.config import Json, dig
from lab.talos.etcd.client import CLIENT_PORT
from lab.talos.etcd.election import while_elected
from lab.talos.process import flags, keep_running, run_program, write_file
from lab.talos.resources import static_pods
from lab.talos.rules.network import api_server_names
from lab.talos.rules.static_pods import API_SERVER, StaticPod
from lab.talos.system import System

# A real kubelet fetches its static pods so often. Until then, the old ones run on and are Ready.
_FETCH_SECONDS = 20
_FRUGAL = {
    "watch-cache": "false",
    "enable-priority-and-fairness": "false",
    "etcd-count-metric-poll-period": 0,
    "etcd-db-metric-poll-interval": 0,
    "profiling": "false",
}
_SIGNERS = ("cluster.ca.crt", "cluster.serviceAccount.key")
_CONTROLLERS = (
    "csrapproving,csrsigning,daemonset,deployment,replicaset,statefulset,job,disruption,garbagecollector,"
    "namespace,nodelifecycle,taint-eviction-controller,podgc,serviceaccount,pvc-protection,pv-protection,"
    "serviceaccount-token,root-ca-cert-publisher,clusterrole-aggregation"
)


async def run_api_server(system: System) -> None:
    def desired() -> tuple[StaticPod, str] | None:
        # A static pod lives through a crash of etcd.
        restarts = system.kubernetes.api_server is not None and system.services["etcd"].state == "Waiting"
        pod = system.kubernetes.static_pods.get(API_SERVER)
        if not (pod and (system.running("etcd") or restarts) and system.node_address):
            return None
        return pod, system.node_address

    async with asyncio.TaskGroup() as group:
        group.create_task(_fetch_static_pods(system))
        await system.follow(desired, lambda given: _serve(system, given[0]))


async def _fetch_static_pods(system: System) -> None:
    pods = system.kubernetes.static_pods
    while True:
        await system.until(lambda: static_pods.versions(system) != {name: pod.versions for name, pod in pods.items()})
        if pods and "static-pods-slow" in system.faults:
            await asyncio.sleep(_FETCH_SECONDS)
        offered = static_pods.versions(system)
        for name in pods.keys() - offered.keys():
            del pods[name]
        for name, versions in offered.items():
            if name not in pods or pods[name].versions != versions:
                pods[name] = StaticPod(versions, system.config.static_pods[name])
        system.changed()


async def run_controllers(system: System) -> None:
    """Only the elected control plane runs these two, where Talos would keep idle copies on the others."""

    async def run_both() -> None:
        config = system.config
        server = f"https://localhost:{config.api_server_port}"
        kubeconfig = render_kubeconfig(config, server, admin_identity(config, "system:kube-controller-manager"))
        common = {
            "kubeconfig": write_file(system, "controllers.kubeconfig", kubeconfig),
            "leader-elect": "false",
            "secure-port": 0,
        }
        allocation = pod_ranges.allocation_flags(config)
        manager = {
            "controllers": f"{_CONTROLLERS},nodeipam" if allocation else _CONTROLLERS,
            **allocation,
            # Talos publishes only the issuer to pods, never the other accepted CAs.
            "root-ca-file": write_file(system, "root-ca.crt", config.decoded("cluster.ca.crt")),
            "cluster-signing-cert-file": write_file(system, "signer.crt", config.decoded("cluster.ca.crt")),
            "cluster-signing-key-file": write_file(system, "signer.key", config.decoded("cluster.ca.key")),
            "service-account-private-key-file": write_file(
                system, "token-signer.key", config.decoded("cluster.serviceAccount.key")
            ),
            "kube-api-qps": 200,
            "kube-api-burst": 400,
            "node-monitor-period": "2s",
            "node-monitor-grace-period": "30s",
        }
        async with asyncio.TaskGroup() as group:
            for program, options in (
                ("kube-controller-manager", common | manager),
                ("kube-scheduler", common),
            ):
                if program in config.static_pods:
                    group.create_task(keep_running(system, program, *flags(options)))
            group.create_task(taints.record_out_of_service(system))
            more = flags(common | manager | hosting.CONTROLLERS)
            group.create_task(hosting.host_pods(system, lambda: keep_running(system, "kube-controller-manager", *more)))

    await system.follow(
        lambda: [*map(system.config.get, _SIGNERS)] if system.kubernetes.api_server_ready else None,
        lambda _: while_elected(system, "controllers", run_both),
    )


async def _serve(system: System, pod: StaticPod) -> None:
    async def certify(names: list[str]) -> None:
        identity = system.config.authority("cluster.ca").issue("kube-apiserver", pki.SERVER, names=names)
        write_file(system, "api-server.pem", identity.pem)

    state = system.kubernetes
    async with asyncio.TaskGroup() as group:
        group.create_task(
            system.follow(lambda: api_server_names(system.config, system.fqdn, system.addresses_ever), certify)
        )
        while True:
            await system.until(lambda: system.healthy("etcd"))
            state.api_server = pod.section
            pod.starts += 1
            system.changed()
            probe = group.create_task(_await_ready(system))
            try:
                code = await run_program(system, "kube-apiserver", *flags(_options(system, pod.section)))
            finally:
                probe.cancel()
                state.api_server, state.api_server_ready = None, False
                system.changed()
            system.log(f"kube-apiserver exited with {code}")
            await asyncio.sleep(5)


async def _await_ready(system: System) -> None:
    # A kubelet's probe has no credentials.
    with (local_anonymous if system.config.probes_api_server else local_admin)(system) as client:
        while not system.kubernetes.api_server_ready:
            await asyncio.sleep(0.3)
            with contextlib.suppress(OSError):
                await client.get("/readyz")
                system.kubernetes.api_server_ready = True
    system.log("kube-apiserver is ready")
    system.changed()


def _options(system: System, section: Json) -> dict[str, object]:
    config = system.config
    etcd, aggregators = config.authority("cluster.etcd.ca"), api_server_files.aggregator_authorities(config)
    etcd_client = write_file(system, "etcd-client.pem", etcd.issue("kube-apiserver", pki.CLIENT).pem)
    accounts = write_file(system, "service-account.key", config.decoded("cluster.serviceAccount.key"))
    options = {
        "advertise-address": system.node_address,
        "secure-port": config.api_server_port,
        "tls-cert-file": "api-server.pem",
        "tls-private-key-file": "api-server.pem",
        "client-ca-file": write_file(system, "kubernetes-ca.crt", config.accepted_authorities("cluster")),
        "requestheader-client-ca-file": write_file(system, "aggregator-ca.crt", aggregators),
        "requestheader-allowed-names": "front-proxy-client",
        "requestheader-username-headers": "X-Remote-User",
        "etcd-servers": f"https://127.0.0.1:{CLIENT_PORT}",
        "etcd-cafile": "etcd-ca.crt",
        "etcd-certfile": etcd_client,
        "etcd-keyfile": etcd_client,
        "service-account-issuer": config.token_issuers,
        "api-audiences": config.token_audiences,
        "service-account-key-file": write_file(system, "accepted.keys", api_server_files.service_account_keys(config)),
        "service-account-signing-key-file": accounts,
        "service-cluster-ip-range": ",".join(config.service_subnets),
        "encryption-provider-config": _write_json(system, "encryption", api_server_files.encryption(config)),
        "admission-control-config-file": _write_json(system, "admission", api_server_files.admission(config)),
        "allow-privileged": "true",
        "anonymous-auth": "false",
        "authorization-mode": "Node,RBAC",
        "enable-admission-plugins": "NodeRestriction",
        "enable-bootstrap-token-auth": "true",
        **_FRUGAL,
    }
    extra = dig(section, "extraArgs", {})
    if (authentication := api_server_files.authentication(config)) is not None:
        del options["anonymous-auth"]
        options["authentication-config"] = _write_json(system, "authentication", authentication)
    if (authorization := api_server_files.authorization(config)) and "authorization-mode" not in extra:
        del options["authorization-mode"]
        options["authorization-config"] = _write_json(system, "authorization", authorization)
    for name, value in extra.items():
        if name in ("authorization-mode", "enable-admission-plugins"):
            added = ",".join(value) if isinstance(value, list) else value
            options[name] = ",".join(dict.fromkeys(f"{options[name]},{added}".split(",")))
        elif name == "oidc-ca-file":
            text = files.seen_by_pod(system, section, value)
            options[name] = write_file(system, "oidc-ca.crt", text.encode()) if text else "no-such-file"
        # A path would name a file of the lab's machine, not of the node.
        elif not str(value).startswith("/"):
            options[name] = value
    return options


def _write_json(system: System, name: str, content: Json) -> Path:
    return write_file(system, f"{name}.json", json.dumps(content).encode())
