"""What docs/how-to/repair.md tells an operator to do, and nothing else. Each function says what it did."""

import contextlib
import json

from support.hand_built import eventually

_OLDER_STATE = "go back to the last whole state"


def flags(done):
    """`done` is what the recovery has done in this round."""
    return ["--refresh"] if _OLDER_STATE in done else []


def after_a_run(arena, status):
    """What even another doomed `up` needs."""
    done = [] if _is_whole(arena.state_file) else [_OLDER_STATE]
    if status < 0 or any(arena.disk.glob("backend/.pulumi/locks/*/*/*/*")):
        _talostack(arena, "unlock")
        done.append("unlock")
    is_resizing = any(server.status == "VERIFY_RESIZE" for server in _servers_at_rest(arena))
    if _OLDER_STATE in done or is_resizing or _pending(arena):
        done.append(f"sweep: {_talostack(arena, 'sweep')}")
    return done


def _talostack(arena, verb):
    result = arena.stack.run("talostack", verb, "--yes", "--stack", arena.stack.name)
    arena.stack.transcript.append(result.stdout + result.stderr)
    return result.stdout.strip()


def replace_what_is_broken(arena):
    # One that never started needs nothing from the operator.
    broken = {each.name for each in _servers_at_rest(arena) if each.status == "ERROR" and each.launched_at} | arena.dead
    broken &= set(arena.wanted.nodes)
    arena.repairs.update(broken)
    if arena.wanted.metal:
        arena.rack(arena.dead)
    arena.dead = set()
    return [f"raise the generation of {node}" for node in sorted(broken)]


def wait_for_the_faults_to_clear(arena):
    """A node that is still booting is left alone by design. One that is half removed may never be Ready again."""

    def nodes_are_back():
        last = {
            each["node"]: each["event"] for each in arena.lab.journal() if each["event"] in ("down", "up", "delete")
        }
        return all(last.get(node) != "down" for node in set(arena.wanted.nodes) - arena.dead)

    def nodes_are_ready():
        rows = (line.split() for line in arena.stack.kubectl("get", "nodes", "--no-headers").splitlines())
        return all(row[1].startswith("Ready") != (row[0] in arena.dead) for row in rows)

    if arena.has_credentials:
        with contextlib.suppress(AssertionError):
            eventually(lambda: nodes_are_back() and nodes_are_ready(), 45)


def clear_pending_operations(arena):
    if not _pending(arena):
        return []
    return [f"sweep again: {_talostack(arena, 'sweep')}"]


def _pending(arena):
    return json.loads(arena.state_file.read_text())["checkpoint"].get("latest", {}).get("pending_operations", [])


def _servers_at_rest(arena):
    def look():
        servers = list(arena.cloud.compute.servers())
        return all(server.task_state is None and server.status != "BUILD" for server in servers) and [servers]

    return eventually(look, 60)[0] if arena.cloud else []


def _is_whole(file):
    try:
        json.loads(file.read_text())
    except ValueError:
        return False
    return True
