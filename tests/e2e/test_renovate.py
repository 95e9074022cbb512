"""The real Renovate, with the preset, on a repository of clusters. Its two sources of releases are on loopback."""

import json
import os
import shutil
import subprocess
import sys
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import pytest
import yaml

from lab.factory.catalog import VERSIONS
from lab.install import renovate
from support.manual import ROOT, snippet
from support.stack import EXAMPLES, declaration

pytestmark = pytest.mark.thorough
PRESET = ROOT / "deploy/renovate.json"
KUBELETS = ["1.30.5", "1.30.14", "1.31.9", "1.32.7", "1.33.6", "1.34.3", "1.34.5", "1.35.4", "1.36.3", "1.38.0"]
PAGES = {
    "/versions": [*VERSIONS, "v1.12.12-rc.1", "v1.14.2-beta.0", "v1.15.0"],
    "/v2/": {},
    "/v2/siderolabs/kubelet/tags/list": {
        "tags": [*(f"v{each}" for each in KUBELETS), "v1.34.6-rc.0", "v1.34.7-fat", "v1.35.5-slim"]
    },
}
PROGRAMS = ["python/__main__.py", "typescript/index.ts", "yaml/Pulumi.yaml", "go/main.go"]


class Releases(BaseHTTPRequestHandler):
    def do_GET(self):
        page = PAGES.get(self.path.partition("?")[0])
        self.send_response(404 if page is None else 200)
        self.send_header("Content-Type", "application/json")
        self.end_headers()
        self.wfile.write(json.dumps(page).encode())

    def log_message(self, *_):
        pass


def run(argv, folder, stdin="", **variables):
    """It gets no token and no proxy."""
    variables |= {"HOME": str(folder.parent), "PATH": os.environ["PATH"], "RENOVATE_X_IGNORE_RE2": "true"}
    done = subprocess.run(argv, cwd=folder, env=variables, input=stdin, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


@pytest.fixture(scope="module")
def repository(tmp_path_factory):
    folder = tmp_path_factory.mktemp("renovate") / "repository"
    for name in PROGRAMS:
        (folder / name).parent.mkdir(parents=True)
        shutil.copy(EXAMPLES / name, folder / name)
    old = {"name": "old"} | declaration(kubernetes="1.30.5")
    old["workers"]["general"]["talosVersion"] = "v1.11.2"
    for name, text in {"prod": (EXAMPLES / "cluster.yaml").read_text(), "old": yaml.safe_dump(old)}.items():
        (folder / name).mkdir()
        (folder / name / "cluster.yaml").write_text(text)
    return folder


@pytest.fixture(scope="module")
def updates(repository):
    """Each update that Renovate would make, with the manual's settings for mirrors."""
    report, config = repository.with_name("report.json"), json.loads(PRESET.read_text())
    with ThreadingHTTPServer(("127.0.0.1", 0), Releases) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        mirrors = json.loads(snippet("renovate.md#mirrors", "json"))["packageRules"]
        for rule in mirrors:
            (url,) = rule["registryUrls"]
            rule["registryUrls"] = ["/".join([f"http://127.0.0.1:{server.server_port}", *url.split("/")[3:]])]
        config |= {"packageRules": [*config["packageRules"], *mirrors], "enabledManagers": ["custom.regex"]}
        (repository / "renovate.json").write_text(json.dumps(config))
        options = ["--platform=local", "--report-type=file", f"--report-path={report}"]
        options.append(f"--host-rules={json.dumps([{'matchHost': '127.0.0.1', 'allowInternal': True}])}")
        said = run([*renovate.command("renovate"), *options], repository, RENOVATE_BASE_DIR=str(repository.parent))
        server.shutdown()
    (found,) = json.loads(report.read_text())["repositories"].values()
    assert not found["problems"], said
    return [
        file | dependency | update | {"manager": "regex", "depIndex": index}
        for file in found["packageFiles"]["regex"]
        for index, dependency in enumerate(file["deps"])
        for update in dependency["updates"]
    ]


def proposed(updates, file):
    own = [each for each in updates if each["packageFile"] == file]
    return {name: [each["newValue"] for each in own if each["depName"] == name] for name in {e["depName"] for e in own}}


def test_the_preset_and_the_manuals_rules_are_valid(repository):
    (rules := repository.with_name("rules.json")).write_text(
        snippet("renovate.md#merge-patch-releases-automatically", "json")
    )
    said = run([*renovate.command("renovate-config-validator"), "--strict", "--no-global", PRESET, rules], repository)
    assert "validated successfully" in said


@pytest.mark.parametrize("file", [*PROGRAMS, "prod/cluster.yaml"])
def test_it_proposes_the_newest_patch_of_each_minor_version_that_is_supported(updates, file):
    assert proposed(updates, file) == {"talos": ["1.12.11", "1.13.9", "1.14.1"], "kubernetes": ["1.34.5", "1.35.4"]}


def test_an_old_kubernetes_holds_talos_back_and_an_old_pool_holds_kubernetes_back(updates):
    assert proposed(updates, "old/cluster.yaml") == {
        "talos": ["1.12.11"],
        "talos-pool": ["1.11.6", "1.12.11"],
        "kubernetes": ["1.30.14", "1.31.9", "1.32.7", "1.33.6", "1.34.5"],
    }


def test_each_cluster_and_version_has_a_pull_request_of_its_own(updates):
    assert len({each["branchName"] for each in updates}) == len(updates)


def test_each_edit_changes_one_version_and_passes_the_check(repository, updates):
    node, program = renovate.command("renovate")
    argv = [
        node,
        ROOT / "tests/support/renovate_edits.mjs",
        program.parents[1] / "renovate",
        repository.with_name("edited"),
    ]
    texts = json.loads(run(argv, repository, json.dumps(updates), LOG_LEVEL="fatal"))
    for update, text in zip(updates, texts, strict=True):
        before = (repository / update["packageFile"]).read_text()
        assert before != text == before.replace(update["currentValue"], update["newValue"])
    # The newest of each, as they come last.
    newest = {(each["packageFile"], each["depName"]): text for each, text in zip(updates, texts, strict=True)}
    for text in (text for (file, _), text in newest.items() if file == "old/cluster.yaml"):
        (file := repository.with_name("cluster.yaml")).write_text(text)
        subprocess.run([Path(sys.executable).with_name("talostack"), "validate", file], check=True)
