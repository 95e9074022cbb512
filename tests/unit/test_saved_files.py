"""Files and texts as people save them give what the clean one gives, or a message with the line and the cause."""

import codecs
import textwrap
from pathlib import Path

import pytest

from talostack.errors import BadInput
from talostack.machineconfig.config import MachineConfig
from talostack.machineconfig.patches import read_patches
from talostack.operations.validate import read_files
from talostack.project import edits, programs
from talostack.spec import documents, scalars
from talostack.spec.parse import parse
from unit.declarations import CONTROL_PLANE, at, configs, declare, patched

CLUSTER = (Path(__file__).parents[2] / "examples/cluster.yaml").read_text() + "# Zoë's\n"
PATCH = "machine:\n  nodeAnnotations:\n    owner: Zoë\n    note: |\n      one\n      two\n"

TEXTS = {
    "CRLF": lambda text: text.replace("\n", "\r\n"),
    "CR": lambda text: text.replace("\n", "\r"),
    "a BOM": lambda text: f"\ufeff{text}",
    "document marks": lambda text: f"%YAML 1.2\n---\n{text}...\n---\n",
    "files joined": lambda text: f"\ufeff# head\n---\n\ufeff{text}",
    "an indent": lambda text: "\n" + textwrap.indent(text, "    "),
}
FILES = {name: lambda text, bend=bend: bend(text).encode() for name, bend in TEXTS.items()} | {
    "UTF-16": lambda text: text.replace("\n", "\r\n").encode("utf-16"),
    "UTF-16 without a BOM": lambda text: text.encode("utf-16-le"),
    "big-endian UTF-16": lambda text: codecs.BOM_UTF16_BE + text.encode("utf-16-be"),
}


def read(folder, cluster, secrets=b""):
    (folder / "cluster.yaml").write_bytes(cluster)
    (folder / "secrets.yaml").write_bytes(secrets)
    (folder / "secrets.yaml").chmod(0o600)
    return read_files(folder / "cluster.yaml")


def meaning(declaration):
    assert declaration.problems == ()
    spec = declaration.spec.model_dump(exclude={"talos": {"config_patches"}})
    return spec, [patch.text for patch in read_patches(declaration.spec)[0]]


@pytest.mark.parametrize("save", FILES.values(), ids=FILES)
def test_both_files_read_the_same_however_they_are_saved_and_reach_the_component_so(tmp_path, secrets_bundle, save):
    blocks = (textwrap.indent(text, " " * 6) for text in (secrets_bundle, PATCH))
    secrets = "talos:\n  secretsBundle: |\n{}  configPatches:\n    - |\n{}".format(*blocks)
    clean = meaning(read(tmp_path, CLUSTER.encode(), secrets.encode()).declaration)
    assert ("Zoë" in clean[1][1], bool(clean[0]["talos"]["secrets_bundle"])) == (True, True)
    files = read(tmp_path, save(CLUSTER), save(secrets))
    assert meaning(files.declaration) == clean
    sent = parse(programs.as_inputs(files.inputs, files.secret, lambda value: value), "resource")
    assert meaning(sent)[0] == clean[0]
    assert list(map(documents.load, meaning(sent)[1])) == list(map(documents.load, clean[1]))


@pytest.mark.parametrize("bend", TEXTS.values(), ids=TEXTS)
def test_a_programs_patch_and_bundle_read_the_same_however_their_files_were_saved(secrets_bundle, bend):
    def given(bend):
        return meaning(declare(patched(bend(PATCH)), {"talos": {"secretsBundle": bend(secrets_bundle)}}))

    assert given(bend) == given(str)


def test_an_empty_bundle_is_not_silently_taken_for_none():
    [problem] = declare({"talos": {"secretsBundle": "\n"}}).problems
    assert (problem.path, problem.warning) == (("talos", "secretsBundle"), True)


UNREADABLE = {
    "two documents": (b"a: hunter22\n---\nb: 2", "not one YAML mapping"),
    "Latin-1": (b"a: 1\nb: hunter22\xe9", "line 2 is not UTF-8"),
    "UTF-16 cut short": ("a: 1\nb: hunter22".encode("utf-16")[:-1], "line 2 is not UTF-16"),
    "Latin-1 after a BOM": (codecs.BOM_UTF8 + b"a: 1\nb: hunter22\n\xe9", "line 3 is not UTF-8"),
    "UTF-16 after UTF-8": (b"a: 1\n" + "b: hunter22".encode("utf-16-le"), "line 2 has a zero byte, as UTF-16"),
    "a terminal's colours": ("é: 1\r\nb: \x1b[1mhunter22".encode(), "line 2 has a control character"),
    "a tab": (b"a:\n\tb: hunter22", "line 2 .* a tab"),
    "a no-break space": ("a: hunter22\nb:\xa0\n  c: 1".encode(), "no-break space"),
    "a quote left open": (b"a: 1\nb: 'hunter22\nc: 2\nd: 3\n", "starts on line 2"),
    "a repeated key": (b"hunter22: 1\n'hunter22': 2", "line 2 repeats"),
    "a password that looks like a tag": (b"a: !hunter22", "line 1 has a YAML tag"),
    "a password that looks like an alias": (b"a: 1\nb: *hunter22", r"line 2 .* starts with \*"),
    "an alias of itself": (b"a: &hunter22 [*hunter22]", "line 1 has an alias"),
    "a template's placeholder": (b"a: {{ hunter22 }}", "line 1 has a key that is not text"),
}


@pytest.mark.parametrize(("data", "cause"), UNREADABLE.values(), ids=UNREADABLE)
def test_an_unreadable_file_names_the_line_and_the_cause_but_not_the_content(tmp_path, data, cause):
    with pytest.raises(BadInput, match=f"secrets.yaml: .*{cause}") as refusal:
        read(tmp_path, CLUSTER.encode(), data)
    assert "hunter22" not in str(refusal.value)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16-le", "utf-16-be", "utf-32-le", "utf-32-be"])
@pytest.mark.parametrize("bom", ["", "\ufeff"])
def test_an_addition_to_a_file_keeps_its_encoding_and_line_ends(tmp_path, encoding, bom):
    (file := tmp_path / "cluster.yaml").write_bytes(f"{bom}a: é\r\nb: 2".encode(encoding))
    edits.appending(file, "add c", "c: ü\n").apply()
    assert file.read_bytes() == f"{bom}a: é\r\nb: 2\r\nc: ü\r\n".encode(encoding)


def test_a_bad_value_is_found_by_its_file_and_line(tmp_path):
    cluster = CLUSTER.replace("    count: 2\n    flavor", "    count: two\n    flavor")
    files = read(tmp_path, cluster.encode(), b"# mine\nkubernetes:\n  cni: hunter22\n")
    with pytest.raises(BadInput) as refusal:
        files.refuse(list(files.declaration.problems))
    line = cluster.splitlines().index("    count: two") + 1
    assert f"Give a whole number. (cluster.yaml, line {line})" in str(refusal.value)
    assert "(secrets.yaml, line 3)" in str(refusal.value)


def test_an_anchor_may_be_defined_again_and_each_use_is_its_own():
    [found] = documents.load("[&a {k: 1}, *a, &a {k: 2}, {<<: [*a, {k: 3, m: 4}]}]")
    assert found == [{"k": "1"}, {"k": "1"}, {"k": "2"}, {"k": "2", "m": "4"}]
    assert found[0] is not found[1]


GUESSABLE = ["1.10", "1.0", "0644", "0o644", "089", "0x1F", "1e3", "1_000", "+5", "12:30", "yes", "no", "on", "Off"]
GUESSABLE += ["y", "TRUE", ".inf", "=", "2024-01-02", "2024-01-02 03:04:05", "9007199254740993", "1" * 25]
QUOTED = [*GUESSABLE, "~", "null", "<<", " a ", "a: b", "a #b", "*a", "é\u2028😀", "a\r\nb", "a\tb\n\n", "\x85"]


def keyed(values):
    return {f"k{index}": value for index, value in enumerate(values)}


def test_no_guess_about_a_type_changes_what_the_real_talosctl_renders():
    words, pairs = (", ".join(each) for each in (GUESSABLE, map(": ".join, keyed(GUESSABLE).items())))
    unquoted = f"""
        machine:
          sysctls: {{{pairs}}}
          files:
            - {{path: /var/a, op: create, permissions: 0644, content: !!binary /w==}}
            - {{path: /var/b, op: create, permissions: 0o644, content: 1.10}}
          kubelet: {{disableManifestsDirectory: no, extraConfig: {{maxPods: 1_000, kubeReserved: {{cpu: 1}}}}}}
          pods:
            - metadata: {{name: 2024-01-02, annotations: {{{pairs}}}}}
              spec: {{containers: [{{args: [{words}], env: [{{name: V, value: 1.10}}], tty: true}}]}}
        cluster:
          scheduler: {{config: {{profiles: [{{pluginConfig: [{{args: {{hardPodAffinityWeight: 5}}}}]}}]}}}}
    """
    from_a_program = {"machine": {"nodeAnnotations": keyed(QUOTED), "pods": [{"spec": {"any": keyed(QUOTED)}}]}}
    config = configs(patched(unquoted, from_a_program))[CONTROL_PLANE]
    # As it is sent: written out again, and typed by its reader.
    config = MachineConfig(scalars.typed(documents.load(config.user_data())))
    written, sent = at(config, "machine.pods")
    assert at(config, "machine.sysctls") == written["metadata"]["annotations"] == keyed(GUESSABLE)
    assert written["metadata"]["name"] == "2024-01-02"
    assert written["spec"]["containers"] == [{"args": GUESSABLE, "env": [{"name": "V", "value": "1.10"}], "tty": True}]
    assert at(config, "machine.nodeAnnotations") == sent["spec"]["any"] == keyed(QUOTED)
    assert [(each["permissions"], each["content"]) for each in at(config, "machine.files")] == [
        (0o644, "/w=="),
        (0o644, "1.10"),
    ]
    assert "!!binary" in config.dump()
    assert at(config, "machine.kubelet.disableManifestsDirectory") is False
    assert at(config, "machine.kubelet.extraConfig") == {"maxPods": 1000, "kubeReserved": {"cpu": "1"}}
    assert at(config, "cluster.scheduler.config.profiles") == [
        {"pluginConfig": [{"args": {"hardPodAffinityWeight": 5}}]}
    ]


def test_json_is_typed_as_go_types_it():
    [found] = documents.load("[12:30, 0o644, 0644, -0x1F, 1_000, 1.5, 1e3, On, y, =, 2024-01-02, '1', ~]")
    assert scalars.typed(found) == ["12:30", 420, 420, -31, 1000, 1.5, "1e3", True, "y", "=", "2024-01-02", "1", None]
