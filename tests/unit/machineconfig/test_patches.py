import pytest

from talostack.errors import TalostackError
from talostack.machineconfig.checks import boot_failures
from talostack.machineconfig.config import MachineConfig
from talostack.machineconfig.patches import read_patches
from unit.declarations import (
    CONTROL_PLANE,
    FIRST_PATCH,
    WITH_WORKER,
    WORKER,
    at,
    configs,
    declare,
    patched,
    run_preflight,
)

UNREADABLE = {
    "broken YAML": ("machine: [", "not valid YAML"),
    "a file's name": ("patch.yaml", "not a YAML mapping"),
    "talosctl's way to name a file": ("@patch.yaml", "names a file"),
    "two main documents": ("machine: {}\n---\ncluster: {}", "several documents"),
    "half a character": ({"machine": {"sysctls": {"a": "\ud800"}}}, "not Unicode"),
    "a field of ours": ("cluster: {clusterName: other}", "sets cluster.clusterName"),
    "deleting everything": ("$patch: delete", "whole config"),
    "deleting a half": ("machine: {$patch: delete}", "deletes machine,"),
    "deleting the installer": ("machine: {install: {$patch: delete}}", "deletes machine.install"),
    "deleting the ranges": ("cluster: {network: {$patch: delete}}", "deletes cluster.network"),
    "deleting etcd's CA": ("cluster: {etcd: {$patch: delete}}", "deletes cluster.etcd"),
    "deleting a pinned version": ("cluster: {scheduler: {image: {$patch: delete}}}", "cluster.scheduler.image"),
}


@pytest.mark.parametrize(("patch", "cause"), UNREADABLE.values(), ids=UNREADABLE)
def test_a_patch_is_refused_before_talosctl_sees_it(patch, cause):
    kept, [problem] = read_patches(declare(patched(patch)).spec)
    assert (kept, problem.path) == ([], FIRST_PATCH)
    assert cause in problem.cause


@pytest.mark.parametrize("patch", ["[{op: remove, path: /machine/time}]", {"op": "remove", "path": "/machine/time"}])
def test_a_json_patch_is_refused_with_the_merge_form(patch):
    """R25."""
    [problem] = read_patches(declare(patched("machine: {}", patch)).spec)[1]
    assert str(problem).startswith("talos.configPatches[1]: it is a JSON patch")
    assert "$patch: delete" in problem.fix


@pytest.mark.parametrize(
    "patch", ["machine: {network: {hostname: a}}", "{apiVersion: v1alpha1, kind: HostnameConfig, hostname: a}"]
)
def test_no_patch_renames_a_node(patch):
    """R23."""
    [problem] = read_patches(declare(patched(patch)).spec)[1]
    assert "share the node's name" in problem.fix


def test_each_patch_that_talosctl_rejects_is_named_once_in_plain_words():
    rejected = {
        "machine: {sysctl: {a: b}}": "unknown keys in machine.sysctl.a. Correct",
        "machine: {install: {wipe: maybe}}": ": cannot unmarshal !!str `maybe` into bool. Correct",
        "machine: {nodeLabels: {a: b c}}": 'label value "b c" is invalid',
        "machine: {network: {interfaces: [{interface: eth0, $patch: delete}]}}": "removes the API's shared address",
        "{apiVersion: v1alpha1, kind: TrustedRootsConfig, name: x, $patch: delete}": "an earlier patch adds",
    }
    found = run_preflight(patched("machine: {sysctls: {a: b}}", *rejected), "labels: {a: b c}").problems
    assert [problem.path[-1] for problem in found] == ["a", 1, 2, 3, 4, 5]
    for problem, words in zip(found[1:], rejected.values(), strict=True):
        assert words in str(problem)
        assert not any(noise in str(problem) for noise in ("JSON", "goroutine", "line "))


def test_a_worker_may_not_taint_itself_by_patch():
    pool = {"flavor": "x", "configPatches": "machine: {nodeTaints: {a: NoSchedule}}"}
    [problem] = run_preflight({"workers": {"general": pool}}).problems
    assert problem.path == ("workers", "general", "configPatches", 0)
    assert "use the inputs labels and taints" in problem.cause


def test_a_file_that_would_stop_the_boot_is_refused_although_talosctl_takes_it():
    [problem] = run_preflight(patched("machine: {files: [{path: /etc/motd, op: create, content: hello}]}")).problems
    assert (problem.path, "only under /var, and with /etc/motd" in problem.cause) == (FIRST_PATCH, True)


LATE = {
    "machine: {files: [{path: /var/a, op: create}, {path: /etc/hosts, op: append}]}": None,
    "machine: {files: [{path: /etc/cri/conf.d/20-customization.part, op: create}]}": None,
    "machine: {files: [{path: /etc/kubernetes/manifests/a.yaml, op: create}]}": None,
    "machine: {files: [{path: /various, op: create}]}": "only under /var",
    "machine: {files: [{path: /var/a}]}": "op is not create",
    "machine: {kubelet: {extraArgs: {cert-dir: a}}}": "cert-dir itself",
    "cluster: {etcd: {extraArgs: {listen-client-urls: a}}}": "cluster.etcd.extraArgs",
    "cluster: {etcd: {extraArgs: {listen-metrics-urls: a}}}": None,
    "{machine: {type: worker}, cluster: {etcd: {extraArgs: {name: a}}}}": None,
}


@pytest.mark.parametrize(("text", "cause"), LATE.items())
def test_what_fails_only_on_the_node(text, cause):
    found = list(boot_failures.causes(MachineConfig.parse(text)))
    assert [cause in each for each in found] == [True] if cause else not found


def test_talosctl_quotes_no_secret_patch():
    patches = [
        "machine: {nodeLabels: {a: 'hunter \"2\" é'}}",
        "machine: {install: {wipe: zq7}}",
        "machine: {kubelet: {extraArgs: hunter2hunter2hunter2}}",
        'machine: {password: "hunter\\n\\tzq7"}',
    ]
    found = run_preflight(patched(*patches), secret=[("talos", "configPatches")]).problems
    assert len(found) == len(patches)
    assert not [problem for problem in found if "hunter" in str(problem) or "zq7" in str(problem)]


def test_patches_apply_from_cluster_to_node_and_each_name_stands_once():
    """R27."""

    def level(name, *keys):
        patch = {"sysctls": dict.fromkeys(keys, name), "certSANs": ["same.example"], "time": {"servers": [name]}}
        return {"configPatches": [{"machine": patch}]}

    found = configs(
        {
            "talos": level("cluster", "a", "b", "c") | {"certSans": ["same.example"]},
            "workers": {"general": level("pool", "b", "c") | {"flavor": "x", "count": 2}},
            "nodeOverrides": {WORKER: level("node", "c")},
        }
    )
    assert at(found[WORKER], "machine.sysctls") == {"a": "cluster", "b": "pool", "c": "node"}
    assert at(found["prod-general-2"], "machine.sysctls") == {"a": "cluster", "b": "pool", "c": "pool"}
    assert at(found[CONTROL_PLANE], "machine.sysctls") == dict.fromkeys("abc", "cluster")
    assert at(found[WORKER], "machine.time.servers") == ["cluster", "pool", "node"]
    assert at(found[WORKER], "machine.certSANs") == ["same.example"]


def test_a_stray_dash_never_reaches_talos():
    config = configs(patched("machine: {files: [null], network: {interfaces: [null]}}"))[CONTROL_PLANE]
    assert not at(config, "machine.files")
    assert len(at(config, "machine.network.interfaces")) == 1


GUESSABLE = ["0644", "0o644", "no", "on", "1.10", "1e3", "1_000", "12:30", "2020-01-01", "1" * 30, "=", "é😀"]
AWKWARD = ["", " a ", "null", "~", "a: b", "# a", "a\nb\n", "a\n\n", "a\n\tb", "a \r\nb", "a\u2028\x85b"]


def test_yaml_guesses_change_no_value_from_a_file():
    values = ", ".join(f"k{index}: {text}" for index, text in enumerate(GUESSABLE))
    files = ", ".join(f"{{path: /var/a, op: create, content: a, permissions: {mode}}}" for mode in ("0644", "0o644"))
    config = configs(f"talos: {{configPatches: [machine: {{sysctls: {{{values}}}, files: [{files}]}}]}}")[CONTROL_PLANE]
    assert at(config, "machine.sysctls") == {f"k{index}": text for index, text in enumerate(GUESSABLE)}
    assert [file["permissions"] for file in at(config, "machine.files")] == ["0o644", "0o644"]


def test_yaml_guesses_change_no_value_from_a_program():
    texts = {f"k{index}": text for index, text in enumerate(GUESSABLE + AWKWARD)}
    files = [{"path": "/var/a", "op": "create", "content": text, "permissions": 420.0} for text in AWKWARD]
    kubelet = {"extraConfig": {"texts": texts, "maxPods": 250.0, "big": 2.0**40, "share": 0.5, "flag": False}}
    config = configs(patched({"machine": {"sysctls": texts, "files": files, "kubelet": kubelet}}))[CONTROL_PLANE]
    assert at(config, "machine.sysctls") == at(config, "machine.kubelet.extraConfig.texts") == texts
    assert [file["content"] for file in at(config, "machine.files")] == AWKWARD
    text = config.dump()
    for line in ("maxPods: 250", "big: 1099511627776", "share: 0.5", "flag: false", 'k0: "0644"', "permissions: 0o644"):
        assert f" {line}\n" in text
    assert MachineConfig.parse(text) == config


def test_text_that_talosctl_cannot_write_is_refused_and_never_changed():
    file = {"path": "/var/a", "op": "create", "permissions": 420, "content": " a\nb"}
    [problem] = run_preflight(patched({"machine": {"files": [file]}})).problems
    assert problem.path == FIRST_PATCH
    assert "starts with a blank line or an indent" in problem.cause


def test_a_manifest_may_be_indented_triple_quoted_text():
    manifest = {"name": "a", "contents": "\n    kind: Namespace\n    metadata:\n      name: a\n"}
    config = configs(patched({"cluster": {"inlineManifests": [manifest]}}))[CONTROL_PLANE]
    assert at(config, "cluster.inlineManifests")[0]["contents"] == "kind: Namespace\nmetadata:\n  name: a\n"


def test_bulk_in_inline_manifests_is_not_user_data():
    """R36."""
    manifest = {"name": "cni", "contents": "# filler\n" * 20_000}
    config = configs({"controlPlane": {"configPatches": [{"cluster": {"inlineManifests": [manifest]}}]}})[CONTROL_PLANE]
    assert at(config, "cluster.inlineManifests") == [manifest]
    assert len(config.user_data()) < 15_000


def test_user_data_over_novas_limit_names_the_patch_that_fills_it():
    """R36."""
    manifests = {"cluster": {"inlineManifests": [{"name": "cni", "contents": "x" * 90_000}]}}
    files = {"machine": {"files": [{"path": "/var/a", "op": "create", "permissions": 420, "content": "x" * 45_000}]}}
    assert run_preflight(patched(manifests, files)).problems == []
    found = run_preflight(
        patched(manifests, "machine: {oops: 1}", files), "controlPlane: {exposeKeysInUserData: true}"
    ).problems
    assert [problem.path[-1] for problem in found] == [1, 2]
    assert "Nova's limit is 49,149" in found[1].cause


def test_problems_are_reported_even_without_a_talosctl(monkeypatch, tmp_path):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    newer = "talos: {version: v1.14.0}"
    found = run_preflight(newer, WITH_WORKER, "controlPlane: {count: 2}").problems
    assert [problem.path for problem in found if not problem.warning] == [("controlPlane", "count")]
    with pytest.raises(TalostackError, match="No talosctl on PATH suits"):
        run_preflight(newer)
