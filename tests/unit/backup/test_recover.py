"""What a recovery forgets, keeps and refuses, on an engine that only takes notes."""

import contextlib
import copy
from datetime import UTC, datetime

import pytest

from talostack import codec
from talostack.backup.commands import recover
from talostack.backup.steps import recovery
from talostack.backup.stored import Contents, Manifest
from talostack.errors import BadInput, TalostackError
from talostack.machineconfig import placeholders
from talostack.nodes import tasks
from talostack.project.events import STEP, Change, Transcript
from talostack.project.folder import Project
from talostack.project.reporter import Reporter
from talostack.project.state import Snapshot
from talostack.spec import bundle
from talostack.spec.children import Verb
from talostack.spec.tokens import CLUSTER_TYPE, POOL_TYPE

STEM = "urn:pulumi:dev::infra::"
URN, POOL = f"{STEM}{CLUSTER_TYPE}::prod", f"{STEM}{POOL_TYPE}::gpu"
PORT, STASH = "openstack:networking/port:Port", "pulumi:index:Stash"
ENDING = Change("create", STEP, "prod-recovered", parent=URN)
FIRST, OTHER = (placeholders.bundle(datetime.now(UTC)) for _ in range(2))
LATER = bundle.ca(OTHER, bundle.TALOS)


def child(name, token=STEP, parent=URN, **more):
    return {"urn": f"{parent.rpartition('::')[0]}${token}::{name}", "type": token, "id": name, "parent": parent} | more


def step(name, verb, printed=None, **more):
    return child(name, inputs={"create": verb}, outputs={"stdout": printed and codec.encode(printed)}, **more)


def secrets(cluster_id="ours", name="prod-secrets", **more):
    return step(name, "secrets", tasks.Identity(cluster_id, 1, FIRST, **more))


CONTRACT = child("prod-contract", STASH, outputs={"input": "v1.12"})
AUTHORITY = step("prod-talos-ca-2", "authority", tasks.NewCa(bundle.TALOS, 2, LATER))
ROTATED = step("prod-rotate", "rotate", tasks.Rotated({bundle.TALOS: 2, bundle.KUBERNETES: 1}))
A_PORT = child("prod-a-port", PORT)


class Engine:
    def __init__(self):
        self.resources, self.changes, self.updates, self.given = [{"urn": URN, "type": CLUSTER_TYPE}], [ENDING], [], []
        self.require_unlocked = self.end_repair = lambda *_: None

    def snapshot(self, _):
        return Snapshot.of({"resources": self.resources})

    def export(self, _):
        return {"deployment": {"resources": copy.deepcopy(self.resources)}}

    def overwrite(self, _, exported):
        self.resources = exported["deployment"]["resources"]

    def with_variables(self, given):
        self.given = given
        return self

    def preview(self, *_, **__):
        return Transcript(str, changes=self.changes)

    def up(self, *_, **options):
        self.updates.append(options)

    @property
    def names(self):
        return [each.name for each in self.snapshot("dev").resources[1:]]

    def recover(self, file=None, *, dry_run=False):
        return recover.recover(Project(self, "dev"), Reporter(), file, [], dry_run=dry_run, is_down=False).state


@pytest.fixture
def engine(monkeypatch):
    """A backup's name is the generation of its Talos CA."""

    def read(_, name, __):
        return Contents(Manifest("prod", "ours", 1, "v1.12", {bundle.TALOS: int(name)}), OTHER, {})

    monkeypatch.setattr(recovery, "serving", lambda *given: contextlib.nullcontext(given))
    monkeypatch.setattr(recover, "open_backup", read)
    return Engine()


@pytest.mark.parametrize("children", [[], [secrets("of a refused up")]])
def test_a_state_that_has_made_nothing_takes_a_backup_and_is_forgotten_but_not_by_a_dry_run(engine, children):
    engine.resources += children
    with pytest.raises(BadInput, match="takes a backup"):
        engine.recover()
    assert (engine.recover("1", dry_run=True), len(engine.names), engine.updates) == ("planned", len(children), [])
    assert (engine.recover("1"), engine.names, engine.updates) == ("recovered", [], [{}])


def test_the_secrets_the_pins_and_the_protection_stay_and_so_does_the_rest_of_the_program(engine):
    flag = child("prod-kept-by-deletionProtection", STASH, protect=True, dependencies=[A_PORT["urn"]])
    record = {"urn": f"{STEM}dns:index:Record::api", "type": "dns:index:Record", "deletedWith": A_PORT["urn"]}
    record["propertyDependencies"] = {"address": [A_PORT["urn"], URN]}
    engine.resources += [CONTRACT, secrets(), AUTHORITY, ROTATED, A_PORT, flag, record]
    engine.recover()
    aside = [f"prod-{name}-before-recovery" for name in ("secrets", "talos-ca-2", "rotate")]
    assert engine.names == ["prod-contract", *aside, "prod-kept-by-deletionProtection", "api"]
    assert A_PORT["urn"] not in str(engine.resources)
    assert [each.name for each in engine.snapshot("dev").resources if each.retained] == aside
    assert engine.updates == [{"target": [URN, f"{STEM}{CLUSTER_TYPE}$**"]}]
    (given,) = engine.given
    assert (bundle.ca(given.identity.bundle, bundle.TALOS), given.unfinished) == (LATER, [])


@pytest.mark.parametrize("dropped", [None, "prod-secrets", "prod-talos-ca-2", "prod-rotate"])
def test_a_killed_recovery_starts_again_with_todays_secrets(engine, dropped):
    """The engine drops what was set aside one by one, after the last step."""
    engine.resources += [CONTRACT, secrets(), AUTHORITY, ROTATED, A_PORT]
    engine.recover()
    (first,) = engine.given
    engine.resources[1:1] = [step("prod-secrets", "secrets", first.identity), A_PORT]
    if dropped:
        engine.resources = [each for each in engine.resources if not each["urn"].endswith(f"{dropped}-before-recovery")]
        engine.resources.append(step("prod-recovered", Verb.END_RECOVERY))
    for _ in range(2):
        engine.recover()
        assert [each.identity for each in engine.given] == [first.identity]
        assert engine.names.count("prod-secrets-before-recovery") == 1


@pytest.mark.parametrize(("backup", "is_taken"), [("1", False), ("2", True), ("3", True)])
def test_a_backup_counts_unless_the_state_has_a_newer_ca(engine, backup, is_taken):
    engine.resources += [CONTRACT, secrets(), AUTHORITY, ROTATED]
    engine.recover(backup)
    assert [(each.from_backup, each.identity.bundle == OTHER) for each in engine.given] == [(is_taken, is_taken)]


def test_the_component_hears_of_a_ca_that_has_not_taken_over(engine):
    engine.resources += [CONTRACT, secrets(), AUTHORITY]
    engine.recover()
    assert [each.unfinished for each in engine.given] == [[LATER.crt]]


def test_a_pool_is_recovered_with_its_stacks_cluster(engine):
    pins = [("contract", "v1.12"), ("settings", {"name": "prod-gpu"})]
    engine.resources += [CONTRACT, secrets(), A_PORT, {"urn": POOL, "type": POOL_TYPE}, child("b-port", PORT, POOL)]
    engine.resources += [child(f"gpu-{name}", STASH, POOL, outputs={"input": value}) for name, value in pins]
    engine.resources.append(step("gpu-secrets", "secrets", tasks.Identity("the pool's", 1, ""), parent=POOL))
    engine.changes = [ENDING, Change("create", STEP, "gpu-recovered", parent=POOL)]
    engine.recover()
    assert {each.cluster: each.identity.cluster_id for each in engine.given} == {
        "prod": "ours",
        "prod-gpu": "the pool's",
    }


def test_another_clusters_state_is_never_forgotten(engine):
    engine.resources += [CONTRACT, secrets("another"), step("prod-a-claim", "claim")]
    with pytest.raises(BadInput, match="The state has another cluster"):
        engine.recover("1")
    assert (len(engine.names), engine.updates) == (3, [])


@pytest.mark.parametrize(
    ("changes", "words"),
    [
        ([], "declares no cluster prod"),
        ([ENDING, Change("create", "dns:index:Record", "api", parent="stack")], "would also: create Record api"),
        ([ENDING, Change("replace", PORT, "prod-a-port", True, URN)], "would: replace Port prod-a-port"),
    ],
)
def test_a_plan_that_is_more_than_a_recovery_is_refused_and_the_state_is_put_back(engine, changes, words):
    engine.resources += [CONTRACT, secrets(), A_PORT]
    before, engine.changes = copy.deepcopy(engine.resources), changes
    with pytest.raises(TalostackError, match=words):
        engine.recover()
    assert (engine.resources, engine.updates) == (before, [])
