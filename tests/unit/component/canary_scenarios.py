"""Rolls with canaries, through Construct. Run as a module with a scenario's name, it fails if that goes wrong."""

import sys
from dataclasses import dataclass, field, replace

from talostack import codec
from talostack.plan import canary_record
from talostack.plan.canaries import Soak
from talostack.plan.canary_record import Canaries, Canary, Stage
from unit.component.fake_engine import Engine
from unit.component.fake_site import Site
from unit.component.scenarios import CLUSTER, METAL, NEW_TALOS, OPENSTACK, PODS
from unit.declarations import merged

CANARY, OTHER, SPARE = "prod-general-1", "prod-general-2", "prod-general-spare1"
IN_POOL = {"workers": {"general": {"count": 2, "rollout": {"canary": {}}}}}


@dataclass
class SiteWithCanaries(Site):
    is_sick: bool = True
    steps: list = field(default_factory=list)

    def run_step(self, name, verb, task):
        self.steps.append(name if verb == "converge" else verb)
        if verb not in ("choose-canary", "soak"):
            return super().run_step(name, verb, task)
        key, soak = (
            canary_record.key(task["access"]["terms"]["owner"]),
            codec.adapter(Soak).validate_python(task["soak"]),
        )
        canary = Canary(soak.node, soak.step, soak.goal)
        if verb == "choose-canary":
            record, printed = Canaries(canary), None
        elif self.is_sick:
            record, printed = Canaries(replace(canary, stage=Stage.FAILED)), {"held": "it failed", "failure": "sick"}
        else:
            record, printed = Canaries(passed={soak.pool: soak.passed}), {"held": None}
        self.annotations[key] = codec.encode(record)
        return printed


def fail_twice_and_pass(engine, inputs, kind=CLUSTER, name="prod", before=()):
    def update():
        engine.site.steps = []
        outputs = engine.run("update", kind, name, inputs)
        known = (CANARY, OTHER, SPARE, "choose-canary", "soak", "take-backup")
        return [step for step in engine.site.steps if step in known], outputs["waiting"]

    server = engine.outputs_of(f"{OTHER}-server")
    engine.run("preview", kind, name, inputs, preview=True)
    for expected in ([*before, "choose-canary", CANARY, "soak"], ["soak"]):
        steps, waiting = update()
        assert steps == expected, steps
        assert any(line.startswith(OTHER) and line.endswith("it failed") for line in waiting), waiting
        assert engine.outputs_of(f"{OTHER}-server") == server
        assert (SPARE in engine.site.nodes) == (SPARE in before)
    engine.site.is_sick = False
    steps, waiting = update()
    assert steps == ["soak", *(step for step in before if step == "take-backup"), OTHER], steps
    assert not any(line.startswith(OTHER) for line in waiting), waiting


def servers(engine, edit, before=()):
    inputs = merged(OPENSTACK, {"controlPlane": {"count": 1}} | IN_POOL)
    engine.run("create", CLUSTER, "prod", inputs)
    fail_twice_and_pass(engine, merged(inputs, edit), before=before)


def rebuild(engine):
    servers(engine, {"nodeOverrides": {name: {"generation": 1} for name in (CANARY, OTHER)}})


def upgrade_with_a_spare(engine):
    edit = {"workers": {"general": {"talosVersion": "v1.12.6", "rollout": {"maxSurge": 1}}}}
    servers(engine, edit, before=["take-backup", SPARE])


def pods(engine):
    engine.run("create", CLUSTER, "prod", inputs := merged(PODS, IN_POOL))
    fail_twice_and_pass(engine, merged(inputs, NEW_TALOS))


def worker_pool(engine):
    token = engine.run("create", CLUSTER, "prod", METAL | {"workers": {}, "issueJoinToken": True})["joinToken"]
    inputs = {key: METAL[key] for key in ("talos", "kubernetes")} | {"joinToken": token, "flavor": "large", "count": 2}
    inputs["openstack"] = {"network": {"name": "shared"}, "allow": {"nodes": ["192.0.2.0/24"]}}
    engine.run("create", "WorkerPool", "general", inputs)
    fail_twice_and_pass(engine, inputs | NEW_TALOS | {"rollout": {"canary": {}}}, "WorkerPool", "general")
    assert canary_record.key("") not in engine.site.annotations


if __name__ == "__main__":
    globals()[sys.argv[1]](Engine(SiteWithCanaries()))
