import json
from dataclasses import replace
from types import SimpleNamespace

import pytest

from support.model_cluster import KUBERNETES, host, look, wanted
from talostack.clients.applier import as_applied
from talostack.clients.kubernetes import KubernetesError
from talostack.errors import TalostackError
from talostack.machineconfig import manifests
from talostack.machineconfig.config import MachineConfig
from talostack.nodes import manifests as step
from talostack.nodes.tasks import Target
from talostack.nodes.waiting import NotYet
from talostack.plan import wording
from talostack.plan.planner import DesiredCluster, decide
from talostack.plan.stored import MANIFESTS, decode_digests, encode_digests

SECRET = "{apiVersion: v1, kind: Secret, metadata: {name: a}, stringData: {key: hunter2}}"


def config(**cluster):
    return wanted("cp0").config.with_values({f"cluster.{key}": value for key, value in cluster.items()})


def inline(*texts):
    return config(inlineManifests=[{"name": f"m{n}", "contents": text} for n, text in enumerate(texts)])


def planned(running, declared, noted=None, held=None, hold=False, mode="auto", recorded=True):
    live = look({"cp0": host(recorded=recorded)})
    machines = {"cp0": replace(live.machines["cp0"], config=running)}
    live = replace(live, machines=machines, manifests=noted and encode_digests(noted))
    return decide(DesiredCluster([wanted("cp0", config=declared, hold=hold)], KUBERNETES, mode), live, held), live


@pytest.mark.parametrize(
    ("old", "new", "fields"),
    [
        (inline("a", "b"), inline("a", "c"), ["cluster.inlineManifests[1]"]),
        (inline("a"), inline("a", "b"), ["cluster.inlineManifests[1]"]),
        (inline("a", "b"), inline("a"), []),
        (config(), config(extraManifests=["https://me:hunter2@a.example"]), ["cluster.extraManifests[0]"]),
        (config(), config(proxy={"mode": "nftables"}), ["cluster.proxy"]),
        (config(), config(proxy={"disabled": True}), []),
        (config(proxy={"image": "proxy:v1.33.1"}), config(proxy={"image": "proxy:v1.33.4"}), []),
        (config(), config(coreDNS={"image": "dns:2"}), ["cluster.coreDNS"]),
        (config(), config(network={"cni": {"flannel": {"extraArgs": ["-v"]}}}), ["cluster.network.cni"]),
        (config(), config(network={"cni": {"name": "flannel"}}), []),
    ],
)
def test_only_what_changed_is_synced(old, new, fields):
    """R40."""
    plan, live = planned(old, new)
    lines = [line for line in wording.plan_lines(plan, live) if "Kubernetes objects" in line]
    assert lines == [f"Update the Kubernetes objects of {field} (their pods may restart)" for field in fields]
    assert "hunter2" not in repr(plan.manifests)


def test_a_cluster_without_the_annotation_has_no_work():
    plan, _ = planned(inline("a"), inline("a"))
    assert not (plan.has_work or plan.manifests.unrecorded)


def test_a_run_that_is_killed_after_the_config_leaves_the_sync_and_an_undone_change_does_not():
    old, new = inline("a"), inline("b")
    noted = planned(old, new)[0].manifests.unrecorded
    plan, _ = planned(new, new, noted)
    assert plan.has_work
    assert not planned(new, new, noted | plan.manifests.due)[0].has_work
    assert not planned(old, old, noted)[0].has_work


@pytest.mark.parametrize(
    ("how", "reason"),
    [({"held": "it is"}, "it is"), ({"hold": True}, "cp0 is held"), ({"mode": "staged"}, "cp0 has yet to take")],
)
def test_it_waits_and_says_why(how, reason):
    plan, live = planned(inline("a"), inline("b"), **how)
    assert plan.manifests.unrecorded
    assert not plan.manifests.proceeds
    assert f"inlineManifests[0]: waits, as {reason}" in wording.waiting(plan, live, KUBERNETES)[-1]


def test_a_joining_control_plane_lacks_the_inline_manifests_and_that_is_no_change():
    assert not planned(config(), inline("a"), recorded=False)[0].manifests.due


def test_digests_hold_still_between_releases_and_differ_between_clusters():
    assert manifests.digests([inline("a")]) == {
        "072b3239d8b6": "3701ea988048",
        "4c4a5c4977e8": "3701ea988048",
        "a575eb12839e": "3701ea988048",
        "cb9b965cad1e": "3c4b82ed5405",
        "fd2a888959d8": "495d379ffe14",
    }
    assert not manifests.digests([config(secret="other")]).keys() & manifests.digests([config()]).keys()


def source(text):
    return manifests.Source("the field", "99-a", text, text)


def test_inline_text_is_read_as_kubernetes_reads_it():
    item = "{apiVersion: v1, kind: A, metadata: {name: a}, v: [2024-01-01, =, 12:30, 0644, 0o644, yes, 1.5]}"
    [found] = manifests.inline_objects(source(f"---\n# none\n---\nkind: List\nitems: [{item}]"))
    assert found["v"] == ["2024-01-01", "=", "12:30", 420, 420, True, 1.5]


@pytest.mark.parametrize("text", ["a: [hunter2", "hunter2", "kind: hunter2"])
def test_faulty_text_is_named_and_not_shown(text):
    with pytest.raises(TalostackError, match="the field") as error:
        manifests.inline_objects(source(text))
    assert "hunter2" not in str(error.value)


def test_what_talos_and_talosctl_wrote_becomes_one_apply_and_helm_keeps_its_own():
    def entry(manager, key):
        return {"manager": manager, "operation": "Update", "fieldsV1": {"f:data": {key: {}}}}

    merged, *others = as_applied([entry("talos", "f:a"), entry("helm", "f:b"), entry("talosctl", "f:c")], "v1")
    assert (merged["operation"], merged["fieldsV1"]) == ("Apply", {"f:data": {"f:a": {}, "f:c": {}}})
    assert others == [entry("helm", "f:b")]
    assert as_applied([merged, *others], "v1") is None


def test_a_refusal_shows_no_value_and_leaves_even_the_old_settings_due(monkeypatch):
    def refuse(_):
        raise KubernetesError(422, 'Secret "a" is invalid: data[key]: Invalid value: "hunter2"')

    old, new = inline(SECRET.replace("hunter2", "old")), MachineConfig.parse(inline(SECRET).dump())
    sync = planned(old, new)[0].manifests
    marks = {MANIFESTS: encode_digests(sync.unrecorded)}
    session = SimpleNamespace(
        kubernetes=SimpleNamespace(url="", cluster_annotations=marks.copy, annotate_cluster=marks.__setitem__),
        endpoints=SimpleNamespace(more_kubernetes_urls=[]),
        kubernetes_login=(),
        log=print,
        **dict.fromkeys(("until", "retry"), lambda _, attempt: attempt()),
    )
    monkeypatch.setattr(step, "read_machine", lambda *_: SimpleNamespace(config=new))
    monkeypatch.setattr(step, "Applier", lambda _: SimpleNamespace(apply=refuse))
    with pytest.raises(TalostackError, match=r"the Secret a of .* \(status 422, data\[key\]\)") as error:
        step.sync(session, [Target("cp0", "", True)], sync.due)
    assert "hunter2" not in str(error.value)
    assert planned(old, old, decode_digests(marks[MANIFESTS]))[0].manifests.proceeds


def test_a_url_is_waited_for_until_talos_has_downloaded_it():
    listed = [{"metadata": {"id": "99-https://a.example/1"}, "spec": [{"kind": "Old"}]}]
    talos = SimpleNamespace(call=lambda *_, **__: "\n".join(map(json.dumps, listed)))
    session = SimpleNamespace(talos=talos, until=lambda _, attempt: attempt())
    *_, url = manifests.sources(config(extraManifests=["https://a.example/2"])).values()
    with pytest.raises(NotYet):
        step._objects(session, Target("cp0", "", True), url)
    listed.append({"metadata": {"id": "99-https://a.example/2"}, "spec": [{"kind": "New"}]})
    assert step._objects(session, Target("cp0", "", True), url) == [{"kind": "New"}]
