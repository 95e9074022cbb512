"""The rotation of the API servers' keys, on a cluster that fails as soon as one of them meets what it cannot read."""

import base64
import itertools
import json
from dataclasses import replace
from types import SimpleNamespace

import pytest

from talostack.backup.rules.keys import KeyWork
from talostack.backup.steps import keys as restore_keys
from talostack.certificates.steps import rotate, rotate_keys, stored_secrets
from talostack.clients.kubernetes import KubernetesError, Secret
from talostack.errors import TalostackError
from talostack.machineconfig.keys import AGGREGATOR_CA, SECRETS_KEY, SERVICE_ACCOUNT_KEY, Keyring
from talostack.nodes import configure, health, tasks
from talostack.nodes.session import Session
from talostack.plan.observed import KubeNode, Member
from talostack.plan.stored import BRAKE, RESTARTED_FOR, ROTATING_KEYS
from talostack.spec.bundle import KeyPair
from unit.api_server_keys import CONTRACT, NEW, OLD, config_with
from unit.sessions import session_settings

HEADS = ["cp1", "cp2", "cp3"]
TOKEN = "token"


class Killed(BaseException):
    pass


class Cluster:
    """An API server starts with its node's config only when someone waits for it, which is as late as it could."""

    def __init__(self):
        self.all = {name: KubeNode(name, name, name in HEADS, talos="v1.14.1") for name in (*HEADS, "w1")}
        self.configs = dict.fromkeys(HEADS, config_with(OLD))
        self.running, self.versions = dict(self.configs), dict.fromkeys(HEADS, 0)
        self.stored = dict.fromkeys(("a", "b", TOKEN), OLD[SECRETS_KEY])
        self.signed = dict.fromkeys((TOKEN, *self.all), OLD[SERVICE_ACCOUNT_KEY])
        """The key of the token in a Secret, and of the tokens of each node's pods."""
        self.trusted = AGGREGATOR_CA.verifier(OLD[AGGREGATOR_CA])
        self.notes, self.story, self.members = {}, [], list(HEADS)
        self.kill_at, self.brakes, self.refused, self.broken = None, lambda: False, set(), lambda config: False

    def happened(self, event):
        for config in (*self.configs.values(), *self.running.values()):
            used = {kind: [kind.read(each).current for each in self.running.values()] for kind in OLD}
            used[SECRETS_KEY] += self.stored.values()
            used[SERVICE_ACCOUNT_KEY] += self.signed.values()
            assert all(kind.read(config).accepts(key) for kind in OLD for key in set(used[kind])), event
        self.story.append(event)
        if len(self.story) == self.kill_at:
            raise Killed

    def in_use(self, kind):
        """A request may reach the API server that is furthest behind."""
        return kind.read(self.running[HEADS[-1]]).current

    def send(self, _, target, config, mode):
        assert mode == "no-reboot"
        self.configs[target.name] = config
        self.versions[target.name] += 1
        self.happened(f"apply {target.name}")

    def start(self, _, target, *__):
        if self.broken(config := self.configs[target.name]):
            raise TalostackError("its API server keeps exiting")
        if self.running[target.name] is not config:
            self.running[target.name] = config
            self.trusted += "".join(each for each in AGGREGATOR_CA.read(config).accepted if each not in self.trusted)
            self.happened(f"start {target.name}")

    def restart(self, name, how):
        self.signed[name] = self.in_use(SERVICE_ACCOUNT_KEY)
        self.happened(f"{how} {name}")

    def static_pods(self, name):
        return SimpleNamespace(secrets=str(self.versions[name]))

    def restart_kubelet(self, name):
        self.restart(name, "kubelet")

    def nodes(self):
        return dict(self.all)

    def node(self, name):
        return self.all[name]

    def patch_node(self, node, _, annotations):
        self.all[node.name] = replace(node, restarted_for=annotations[RESTARTED_FOR] or "")

    def cluster_annotations(self):
        return {BRAKE: "by the test"} if self.brakes() else {}

    def annotate_cluster(self, key, value):
        self.notes[key] = value

    def edit_system_config(self, _, __, edit):
        self.trusted = edit(self.trusted)

    def all_secrets(self):
        return [Secret("default", name) for name in self.stored]

    def token_secrets(self):
        header = json.dumps({"kid": stored_secrets._key_id(self.signed[TOKEN])}).encode()
        return [Secret("default", TOKEN, base64.urlsafe_b64encode(header).decode().rstrip("=") + ".claims.signature")]

    def rewrite_secret(self, secret):
        if secret.name in self.refused:
            raise KubernetesError(400, "admission webhook denied the request")
        self.stored[secret.name] = self.in_use(SECRETS_KEY)
        self.happened("rewrite")

    def remove_token(self, _):
        self.restart(TOKEN, "replace")

    def has_only(self, keys):
        return {each.digest() for each in (*self.configs.values(), *self.running.values())} == {
            config_with(keys).digest()
        }


@pytest.fixture
def new_cluster(monkeypatch):
    def create():
        cluster = Cluster()

        def read_machine(_, target):
            return SimpleNamespace(config=cluster.configs.get(target.name))

        for name in ("kubernetes", "talos"):
            monkeypatch.setattr(Session, name, cluster)
        monkeypatch.setattr(Session, "members", lambda _: [Member(name, name, name) for name in cluster.members])
        for module in (configure, rotate.restart, restore_keys):
            monkeypatch.setattr(module, "read_machine", read_machine)
            monkeypatch.setattr(module, "send_config", cluster.send)
        monkeypatch.setattr(health, "wait_for_static_pods", cluster.start)
        monkeypatch.setattr(
            rotate.restart, "restart_drained", lambda _, each, *__: cluster.restart(each.name, "reboot")
        )
        return cluster

    for name in ("wait_until_reachable", "wait_for_api", "wait_for_kubelet", "wait_for_heartbeat"):
        monkeypatch.setattr(health, name, lambda *_: None)
    for name in ("cordon_and_drain", "uncordon"):
        monkeypatch.setattr(rotate.maintenance, name, lambda *_: None)
    monkeypatch.setattr(rotate_keys, "CLIENTS_REREAD_TOKENS", 0)
    return create


@pytest.fixture
def cluster(new_cluster):
    return new_cluster()


def session():
    return Session(tasks.Access("prod", KeyPair("", ""), session_settings(1)), lambda _: None)


def run(kinds=NEW, restart_pods=True):
    new, retired = [tasks.NewKey(kind.name, 2, NEW[kind]) for kind in kinds], {each.name: [OLD[each]] for each in kinds}
    reached = dict.fromkeys(retired, 1)
    task = tasks.RotateKeysTask(session().access, tasks.Pacing([], []), CONTRACT, reached, new, retired, restart_pods)
    return rotate_keys.rotate_keys(session(), task)


def assert_rotated(cluster):
    assert cluster.has_only(NEW)
    assert (cluster.trusted, cluster.notes[ROTATING_KEYS]) == (AGGREGATOR_CA.verifier(NEW[AGGREGATOR_CA]), None)


def test_each_api_server_restarts_in_turn_and_the_old_keys_go_last(cluster):
    assert set(run().generations.values()) == {2}
    roll = [f"{what} {name}" for name in HEADS for what in ("apply", "start")]
    renewal = [*["rewrite"] * 3, "replace token", *(f"reboot {name}" for name in cluster.all)]
    assert cluster.story == [*roll, *roll, *renewal, *roll]
    assert_rotated(cluster)


def test_it_resumes_after_a_kill_at_any_point(new_cluster):
    for moment in itertools.count(1):
        (cluster := new_cluster()).kill_at = moment
        try:
            run()
        except Killed:
            run()
            assert_rotated(cluster)
            assert sum(each.startswith("apply") for each in cluster.story) == 9
        else:
            break
    assert moment > 20


@pytest.mark.parametrize("after", ["start cp1", "rewrite", "reboot cp2"])
def test_the_brake_stops_it_before_the_next_node_and_no_node_reboots_twice(cluster, after):
    cluster.brakes = lambda: after in cluster.story
    held = run()
    assert (set(held.generations.values()), cluster.story[-1]) == ({1}, after)
    assert "the brake is on" in held.held
    cluster.brakes = lambda: False
    run()
    assert [each for each in cluster.story if "reboot" in each] == [f"reboot {name}" for name in cluster.all]
    assert_rotated(cluster)


def test_only_the_service_account_key_touches_pods_and_without_restarts_only_the_kubelets(cluster):
    run([SECRETS_KEY, AGGREGATOR_CA])
    assert {each.split()[0] for each in cluster.story} == {"apply", "start", "rewrite"}
    run([SERVICE_ACCOUNT_KEY], restart_pods=False)
    assert {each.split()[0] for each in cluster.story} == {"apply", "start", "rewrite", "replace", "kubelet"}
    assert_rotated(cluster)


def test_a_secret_that_cannot_be_written_is_named_and_keeps_the_old_key(cluster):
    cluster.refused = {"a"}
    with pytest.raises(TalostackError, match=r"(?s)the old key stays.*default/a: admission webhook denied"):
        run()
    assert cluster.stored["b"] == NEW[SECRETS_KEY]


def test_an_api_server_that_does_not_start_gets_its_config_back_and_stops_the_rotation(cluster):
    cluster.broken = lambda config: len(config.documents) > 1
    with pytest.raises(TalostackError, match="cp1 has its previous config again"):
        run()
    assert (cluster.story, cluster.has_only(OLD)) == (["apply cp1", "apply cp1"], True)


def test_a_control_plane_without_a_node_stops_it_before_any_change(cluster):
    cluster.members.append("cp4")
    with pytest.raises(TalostackError, match="cp4 is in etcd but has no Node"):
        run()
    assert cluster.story == []


def test_the_marks_of_a_rotation_that_a_restore_took_back_do_not_count(new_cluster):
    first = new_cluster()
    run()
    (cluster := new_cluster()).all = first.all
    run()
    assert_rotated(cluster)


def test_a_restore_reads_the_backup_with_its_key_and_ends_with_the_clusters(cluster):
    cluster.configs = dict.fromkeys(HEADS, config_with(NEW))
    cluster.running, happened, cluster.happened = dict(cluster.configs), cluster.happened, cluster.story.append
    cluster.trusted += AGGREGATOR_CA.verifier(NEW[AGGREGATOR_CA])
    signers = (SERVICE_ACCOUNT_KEY, AGGREGATOR_CA)
    work = KeyWork(CONTRACT, Keyring(SECRETS_KEY, NEW[SECRETS_KEY]), (OLD[SECRETS_KEY],), signers)
    targets = [tasks.Target(name, name, control_plane=True) for name in HEADS]
    restore_keys.before_bootstrap(session(), targets, work)
    assert not any(kind.read(config).accepts(OLD[kind]) for kind in signers for config in cluster.configs.values())

    # The backup's token is refused until it is replaced, so only the Secrets are watched.
    cluster.running, old_token, cluster.signed = dict(cluster.configs), cluster.signed[TOKEN], {}
    cluster.happened, listing = happened, cluster.token_secrets
    cluster.token_secrets = lambda: cluster.signed.setdefault(TOKEN, old_token) and listing()
    restore_keys.finish(session(), targets, work)
    assert cluster.signed == {TOKEN: NEW[SERVICE_ACCOUNT_KEY]}
    assert_rotated(cluster)
