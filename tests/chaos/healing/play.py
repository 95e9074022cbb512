"""The cases of one seed, on one cluster under one `talostack watch`."""

import contextlib
import time
from dataclasses import dataclass, field

from chaos.healing import oracle
from chaos.healing.cases import PLAYS
from chaos.healing.runner import Runner
from chaos.inventory import CloudInventory
from chaos.verdict import Verdict
from support.watching import Watch

INTERVAL = "15s"
LAST = "afterwards"


@dataclass
class CaseVerdict(Verdict):
    notes: dict = field(default_factory=dict)
    """The seconds until it was `healed`, those of them `beyond` repair.after, and the `alert` that fired."""


def play(cluster, cases):
    """Yields a verdict for each case, and then one for what they have left. It stops if the cluster stays broken."""
    inventory = CloudInventory(cluster.lab)
    cluster.create()
    resources, volumes = inventory.take(), cluster.volumes()
    watch = Watch(cluster.folder, ["talostack", "watch", "--interval", INTERVAL, "--listen", "127.0.0.1:0"])
    watch.start()
    try:
        Runner(watch, (), cluster.path / "start.log").until(lambda: oracle.watch_is_content(watch))
        for case in cases:
            yield (verdict := _play_case(cluster, watch, case, volumes))
            if not verdict.converged:
                return
        yield _look_back(cluster, watch, inventory, resources)
    finally:
        watch.kill()


def _play_case(cluster, watch, case, volumes):
    with _judging(cluster, watch, case.kind, case.kills) as (verdict, runner):
        verdict.struck.append({"kind": case.kind})
        with verdict.checking("watch heals it, or sits it out"):
            needed = PLAYS[case.kind](cluster, runner, case)
            runner.finish()
            runner.until(lambda: oracle.watch_is_content(watch), 300)
            verdict.converged = True
        if verdict.converged:
            with verdict.checking("nothing needless is done"):
                oracle.did_exactly(needed, runner.entries())
            with verdict.checking("nothing is lost"):
                runner.until(lambda: oracle.lost_nothing(cluster, volumes), 120)
        else:
            with verdict.checking("the cluster is whole without the fault"):
                for struck in ("caller", *cluster.servers()):
                    cluster.lab.fault(struck, "clear")
                runner.until(lambda: oracle.is_whole(cluster, cluster.nodes()), 120)
                verdict.converged = True
    return verdict


def _look_back(cluster, watch, inventory, resources):
    with _judging(cluster, watch, LAST, ()) as (verdict, runner):
        with verdict.checking("a round succeeds"):
            runner.end_back_off()
            watch.wait_for("round: success", since=len(watch.said()))
            watch.stop()
            verdict.converged = True
        with verdict.checking("nothing needless is done"):
            oracle.did_exactly([], runner.entries())
        with verdict.checking("no leaked resource"):
            oracle.cloud_has_the_like(resources, inventory.take())
        with verdict.checking("an empty preview"):
            oracle.previews_nothing(cluster)
    return verdict


@contextlib.contextmanager
def _judging(cluster, watch, title, kills):
    verdict, began = CaseVerdict([title]), time.monotonic()
    runner = Runner(watch, kills, cluster.path / f"{title}.log")
    with cluster.lab.held_to(runner.said):
        yield verdict, runner
    with verdict.checking("no violation"):
        assert not (violations := cluster.lab.take_violations()), violations
    with verdict.checking("no traceback"):
        assert "Traceback" not in runner.said(), runner.said().partition("Traceback")[2]
    verdict.struck += [{"kind": "watch-killed", "when": str(kill)} for kill in runner.killed]
    runner.update_log()
    verdict.notes, verdict.seconds = runner.notes, round(time.monotonic() - began)


def table(records):
    """Returns a line for each recorded case."""
    lines = [f"{'seed':>4}  {'case':21}  {'healed':>6}  {'beyond repair.after':>19}  {'alert':24}  killed"]
    for record in records:
        notes, kills = record["notes"], [each["when"] for each in record["struck"] if "when" in each]
        healed, beyond = (f"{notes[key]} s" if key in notes else "-" for key in ("healed", "beyond"))
        figures = f"{healed:>6}  {beyond:>19}  {notes.get('alert', '-'):24}"
        lines.append(f"{record['seed']:4}  {record['edits'][0]:21}  {figures}  {'; '.join(kills) or '-'}")
    return "\n".join(lines)
