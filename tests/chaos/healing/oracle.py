"""What must hold after a case, and after them all. Only the checks of alerts ask watch itself."""

from collections import Counter

from chaos.healing.cluster import CANARY, CONTROL_PLANES, NODES, readiness

REBOOT, STOP, DELETE, UPGRADE = "hard-reboot", "stop", "delete", "upgrade"


def is_whole(cluster, nodes):
    """Every declared node serves, and no other is left. Nor is a cordon or a taint, but that of a control plane."""

    def state(node):
        taints = {each["key"] for each in node["spec"].get("taints", [])} - {"node-role.kubernetes.io/control-plane"}
        return readiness(node)[0], bool(node["spec"].get("unschedulable")), sorted(taints)

    seen = {name: state(node) for name, node in nodes.items()}
    assert seen == dict.fromkeys(NODES, (True, False, [])), f"the Nodes are (Ready, cordoned, taints): {seen}"
    servers = sorted((each.name, each.status) for each in cluster.cloud.compute.servers())
    assert servers == [(node, "ACTIVE") for node in sorted(NODES)], f"the servers are {servers}"
    assert (members := cluster.members()) == sorted(CONTROL_PLANES), f"etcd's members are {members}"


def lost_nothing(cluster, volumes):
    assert cluster.get("secret", "canary")["data"] == {"song": CANARY}, "the canary Secret has changed"
    assert (now := cluster.volumes()) == volumes, f"the volumes were {volumes}, and are {now}"
    pods_run(cluster, "web", 2)


def pods_run(cluster, name, count):
    pods = cluster.get("pods", "-l", f"app={name}")["items"]
    phases = ["Terminating" if "deletionTimestamp" in pod["metadata"] else pod["status"]["phase"] for pod in pods]
    assert phases == ["Running"] * count, f"the pods of {name} are {phases}"


def harm(entries):
    """Counts what was done to the declared nodes other than by hand. A new server counts once it has been up."""
    done, in_service = Counter(), set(NODES)
    for entry in entries:
        node, event = entry["node"], entry["event"]
        if event == "power":
            act = entry["action"]
        elif event == "down":
            act = entry["cause"] if entry["cause"] != "power" else None
        else:
            act = event if event in (DELETE, "detach") else None
        if act and node in in_service and not entry.get("by_hand"):
            done[node, act] += 1
        if event == DELETE:
            in_service.discard(node)
        elif event == "up" and node in NODES:
            in_service.add(node)
    return done


def did_exactly(needed, entries):
    """`needed` lists each act once, as (node, act). A rebuild may move volumes."""
    done = harm(entries)
    done = Counter({key: count for key, count in done.items() if key[1] != "detach" or not done[key[0], DELETE]})
    needless, missing = done - Counter(needed), Counter(needed) - done
    assert not (needless or missing), f"needless: {sorted(needless.elements())}, missing: {sorted(missing.elements())}"


def alert_fires(watch, name):
    assert name in (firing := watch.alerts()), f"the alerts are {sorted(firing)}"
    assert watch.page("/readyz")[0] != 200, "/readyz says that all is well"


def watch_is_content(watch):
    status, text = watch.page("/readyz")
    assert status == 200, f"/readyz says {status}: {text}"


def told_why(cluster, node):
    events = cluster.get("events", f"--field-selector=source=talostack,involvedObject.name={node}")["items"]
    assert events, f"no Event tells what was done to {node}"


def cloud_has_the_like(before, after):
    """A rebuilt server has a new id, so it compares kinds and names."""
    old, new = Counter(before.values()), Counter(after.values())
    assert old == new, f"the cloud has gained {list(new - old)}, and lost {list(old - new)}"


def previews_nothing(cluster):
    cluster.folder.run("plan")
    assert "cluster: unchanged" in cluster.folder.transcript[-1], cluster.folder.transcript[-1]
    if cluster.is_program:
        cluster.folder.assert_settled("--refresh")
