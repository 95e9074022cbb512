"""An update does no more than its preview showed. One cluster of the command and one of plain Pulumi."""

import os
import pty
import select
import subprocess

import pytest
import yaml

from lab import control, environment
from support.command import Folder, plain
from support.stack import CALLERS, Stack, declaration

pytestmark = pytest.mark.thorough
OLD, NEW, ELSEWHERE = "v1.12.5", "v1.12.6", "192.0.2.7"
WORKER = "bound-general-1"
DISRUPTIVE = ("cordon", "down", "upgrade", "delete")


def test_converge_opens_the_way_and_then_shows_the_plan_that_it_runs(lab, tmp_path):
    folder, spec = Folder(lab, tmp_path), declaration(1, 2, talos=OLD) | {"name": "blind"}
    (tmp_path / "cluster.yaml").write_text(yaml.safe_dump(spec))
    (tmp_path / "secrets.yaml").write_text(yaml.safe_dump({"state": {"passphrase": "a long passphrase"}}))
    (tmp_path / "secrets.yaml").chmod(0o600)
    folder.run("converge")

    def shut_out():
        with folder.editing() as edited:
            edited["openstack"]["allow"]["talos"] = [ELSEWHERE]
        folder.run("converge", "--yes", status=1)

    shut_out()
    with folder.editing() as edited:
        edited["openstack"]["allow"]["talos"] = [ELSEWHERE, CALLERS]
        edited["talos"]["version"] = NEW
    _, first, second = folder.run("converge").stdout.split("Plan for cluster:")
    assert "upgrade Talos" not in first
    assert f"blind-general-1: upgrade Talos {OLD} -> {NEW}" in second
    assert len([each for each in lab.journal() if each["event"] == "upgrade"]) == 3

    shut_out()
    with folder.editing() as edited:
        edited["openstack"]["allow"]["talos"] = [ELSEWHERE, CALLERS]
        edited["workers"]["general"]["count"] = 1
    said = folder.run("converge", "--yes", status=3)
    assert "remove the node blind-general-2" in said.stderr
    assert "delete" not in [each["event"] for each in lab.journal()]
    folder.run("destroy", "--yes", "--no-backup")


@pytest.fixture(scope="module")
def stack(lab, tmp_path_factory):
    made = Stack(lab, tmp_path_factory.mktemp("bound"), {"bound": declaration(1, 1, talos=OLD)})
    made.up()
    made.save_credentials()
    return made


def up_after_asking(stack, meanwhile):
    """`pulumi up` in a terminal. `meanwhile` runs while it waits for the answer."""
    ours, its = pty.openpty()
    variables = environment.for_caller(stack.lab.state, "default") | {
        "TERM": "xterm",
        "PULUMI_DISABLE_CI_DETECTION": "1",
    }
    line = control.command_line(stack.lab.state, "default", ["pulumi", "up", "--diff"])
    stack.run("true")
    screen = b""
    with subprocess.Popen(line, cwd=stack.folder, env=variables, stdin=its, stdout=its, stderr=its) as process:
        os.close(its)
        try:
            while select.select([ours], [], [], 300)[0] and (more := os.read(ours, 65536)):
                screen += more
                # Its prompt asks where the cursor is.
                os.write(ours, b"\x1b[1;80R" * more.count(b"\x1b[6n"))
                if meanwhile and b"perform this update?" in screen:
                    meanwhile()
                    meanwhile = None
                    os.write(ours, b"yes\r")
        except OSError:  # How a terminal says that its last writer has gone.
            process.wait(10)
        finally:
            process.kill()
            os.close(ours)
    assert meanwhile is None, screen
    return process.returncode, plain(screen.decode())


def events_since(stack, count):
    return [(each["node"], each["event"]) for each in stack.lab.journal()[count:] if each["event"] in DISRUPTIVE]


def test_a_hold_that_ends_while_pulumi_asks_starts_no_upgrade(stack):
    stack.kubectl("annotate", "namespace", "kube-system", "talostack.io/brake=on")
    stack.spec["talos"]["version"], before = NEW, len(stack.lab.journal())
    stack.spec["workers"]["general"]["labels"] = {"still": "applied"}
    status, said = up_after_asking(
        stack, lambda: stack.kubectl("annotate", "namespace", "kube-system", "talostack.io/brake-")
    )
    assert events_since(stack, before) == []
    assert status
    assert f"{WORKER}: install Talos {NEW}" in said
    stack.spec["talos"]["version"] = OLD


def test_what_is_edited_out_while_pulumi_asks_is_not_deleted(stack):
    stack.spec["openstack"]["allow"]["ingress"] = [CALLERS]
    stack.pulumi("up", "--yes")

    def addresses():
        return len(list(stack.lab.openstack().network.ips()))

    def edit():
        del stack.spec["openstack"]["allow"]["ingress"]
        stack.run("true")

    before = addresses()
    stack.spec["workers"]["general"]["labels"] = {"now": "changed"}
    status, said = up_after_asking(stack, edit)
    assert (bool(status), addresses()) == (True, before), said
    stack.pulumi("up", "--yes")
    assert addresses() == before - 1


def test_plain_pulumi_opens_the_way_and_no_more(stack):
    stack.spec["openstack"]["allow"]["talos"] = [ELSEWHERE]
    stack.up(ok=False)
    stack.spec["openstack"]["allow"]["talos"] = [ELSEWHERE, CALLERS]
    stack.spec["talos"]["version"], before = NEW, len(stack.lab.journal())
    assert "is reachable now" in stack.pulumi("up", "--yes", ok=False)
    assert events_since(stack, before) == []
    stack.pulumi("up", "--yes")
    assert {node["talosVersion"] for node in stack.outputs()["nodes"].values()} == {NEW}
