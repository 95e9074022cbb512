"""What docs/how-to/repair.md tells an operator to do, and nothing else. Each function says what it did."""

import contextlib
import json

from support.hand_built import eventually

_OLDER_STATE = "go back to the last whole state"


def flags(done):
    """`done` is what the recovery has done in this round."""
    return ["--refresh"] if _OLDER_STATE in done else []


def after_a_run(harness, status):
    """Does the repairs that the next `up` needs, even if that one will meet faults too."""
    done = [] if _is_whole(harness.state_file) else [_OLDER_STATE]
    if status < 0 or any(harness.disk.glob("backend/.pulumi/locks/*/*/*/*")):
        _talostack(harness, "unlock")
        done.append("unlock")
    is_resizing = any(server.status == "VERIFY_RESIZE" for server in _servers_at_rest(harness))
    if _OLDER_STATE in done or is_resizing or _pending(harness):
        done.append(f"sweep: {_talostack(harness, 'sweep')}")
    return done


def _talostack(harness, verb):
    result = harness.stack.run("talostack", verb, "--yes", "--stack", harness.stack.name)
    harness.stack.transcript.append(result.stdout + result.stderr)
    return result.stdout.strip()


def replace_what_is_broken(harness):
    # One that never started needs nothing from the operator.
    broken = {
        each.name for each in _servers_at_rest(harness) if each.status == "ERROR" and each.launched_at
    } | harness.dead
    broken &= set(harness.desired.nodes)
    harness.repairs.update(broken)
    if harness.desired.metal:
        harness.rack(harness.dead)
    harness.dead = set()
    return [f"raise the generation of {node}" for node in sorted(broken)]


def wait_for_the_faults_to_clear(harness):
    """A node that is still booting is left alone by design. One that is half removed may never be Ready again."""

    def nodes_are_back():
        last = {
            each["node"]: each["event"] for each in harness.lab.journal() if each["event"] in ("down", "up", "delete")
        }
        return all(last.get(node) != "down" for node in set(harness.desired.nodes) - harness.dead)

    def nodes_are_ready():
        rows = (line.split() for line in harness.stack.kubectl("get", "nodes", "--no-headers").splitlines())
        return all(row[1].startswith("Ready") != (row[0] in harness.dead) for row in rows)

    if harness.has_credentials:
        with contextlib.suppress(AssertionError):
            eventually(lambda: nodes_are_back() and nodes_are_ready(), 45)


def clear_pending_operations(harness):
    if not _pending(harness):
        return []
    return [f"sweep again: {_talostack(harness, 'sweep')}"]


def _pending(harness):
    return json.loads(harness.state_file.read_text())["checkpoint"].get("latest", {}).get("pending_operations", [])


def _servers_at_rest(harness):
    def probe():
        servers = list(harness.cloud.compute.servers())
        return all(server.task_state is None and server.status != "BUILD" for server in servers) and [servers]

    return eventually(probe, 60)[0] if harness.cloud else []


def _is_whole(file):
    try:
        json.loads(file.read_text())
    except ValueError:
        return False
    return True
