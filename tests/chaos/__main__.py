"""Plays rounds of random edits and faults in the lab, and adds each to a record."""

import argparse
import contextlib
import dataclasses
import itertools
import json
import shutil
import subprocess
import sys
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from chaos import draw, guards
from chaos.harness import Harness
from chaos.healing import draw as healing_draw
from chaos.healing import play as healing
from chaos.healing.cluster import Cluster
from chaos.play import play
from chaos.team import small_team
from support.lab import Lab

_REPLAYS = {
    "mistakes": "--mistakes {mistakes}",
    "heal": "--kills {kills} --heal {heal}",
    "round": "--strikes {strikes} --first {round}",
}


def options():
    parser = argparse.ArgumentParser(prog="python -m chaos", description=__doc__)
    parser.add_argument("--seed", type=int, help="by default those that the record lacks; odd ones use metal")
    parser.add_argument("--first", type=int, default=0, help="start at this round, on a cluster built as it found it")
    parser.add_argument("--rounds", type=int, default=6, help="of each seed")
    parser.add_argument("--strikes", type=int, default=draw.USUAL.strikes, help="on nodes in each `up`, on average")
    parser.add_argument("--mistakes", type=int, metavar="N", help="play only so many mistakes, on small clusters")
    heal = "play only these cases, or all, under `talostack watch`; odd seeds use a Python program: %(choices)s"
    parser.add_argument("--heal", nargs="*", choices=healing_draw.CASES, metavar="CASE", help=heal)
    parser.add_argument("--kills", type=int, default=1, help="of watch in each case of --heal")
    parser.add_argument("--minutes", type=float, default=60, help="start no round after this; 0 only sums up")
    parser.add_argument("--folder", type=Path, default=Path(".chaos"), help="for the record and the logs")
    parser.add_argument("--without", choices=guards.GUARDS, help="use a copy of the provider that lacks this")
    return parser.parse_args()


def verdicts(seed, asked):
    """Yields the verdict of each round of a seed. The rounds share one cluster, and stop if one leaves it broken."""
    folder = asked.folder.resolve() / f"seed-{seed}-from-{asked.first}"
    shutil.rmtree(folder, ignore_errors=True)
    drawn = draw.rounds(seed, draw.Size(strikes=asked.strikes))
    rounds = list(itertools.islice(drawn, asked.first, asked.first + asked.rounds))
    lab, start = Lab(folder / "lab"), rounds[0]
    lab.start(cloud=not start.desired.metal)
    try:
        harness = Harness(lab, folder / "project", start.before or start.desired)
        if start.before:
            harness.converge()
        if asked.without:
            harness.stack.env |= guards.provider_without(asked.without, folder)
        for number, round_ in enumerate(rounds, asked.first):
            verdict = play(harness, round_)
            (folder / f"round-{number}.log").write_text("\n\n".join(harness.stack.transcript))
            if verdict.failures:
                shutil.copy(harness.state_file, folder / f"round-{number}-state.json")
            where = {"seed": seed, "strikes": asked.strikes, "round": number, "commit": commit()}
            yield where | dataclasses.asdict(verdict)
            if not verdict.converged:
                return
    finally:
        lab.stop()


def verdicts_of_mistakes(seed, count, asked):
    """As `verdicts`, with each mistake as a round."""
    folder = asked.folder.resolve() / f"mistakes-{seed}"
    shutil.rmtree(folder, ignore_errors=True)
    lab, (desired, command, drawn) = Lab(folder / "lab"), draw.only_mistakes(seed)
    lab.start()
    try:
        team = small_team(lab, folder, desired, command=command)
        if asked.without:
            team.original.env |= guards.provider_without(asked.without, folder)
        for number, mistake in enumerate(itertools.islice(drawn, count)):
            verdict = team.play(mistake)
            (folder / f"round-{number}.log").write_text("\n\n".join([str(mistake), *team.original.transcript]))
            yield {"seed": seed, "mistakes": number + 1, "commit": commit()} | dataclasses.asdict(verdict)
            if not verdict.converged:
                return
    finally:
        lab.stop()


def verdicts_of_healing(seed, asked):
    """As `verdicts`, with each case as a round."""
    folder = asked.folder.resolve() / f"healing-{seed}"
    shutil.rmtree(folder, ignore_errors=True)
    lab, cases = Lab(folder / "lab"), healing_draw.cases(seed, asked.heal or healing_draw.CASES, asked.kills)
    lab.start()
    try:
        cluster = Cluster(lab, folder, program=bool(seed % 2))
        if asked.without:
            cluster.folder.env |= guards.provider_without(asked.without, folder)
        with contextlib.closing(healing.play(cluster, cases)) as played:
            for verdict in map(dataclasses.asdict, played):
                yield {"seed": seed, "kills": asked.kills, "heal": " ".join(asked.heal), "commit": commit()} | verdict
    finally:
        lab.stop()


def commit():
    return subprocess.run(["git", "describe", "--always", "--dirty"], capture_output=True, text=True).stdout.strip()


def summary(rounds):
    kinds = Counter(fault["kind"] for each in rounds for fault in each["struck"])
    failed = [each for each in rounds if each["failures"]]
    lines = [f"{kinds.total()} faults struck in {len(rounds)} rounds, of which {len(failed)} failed"]
    lines += [f"{count:5} {kind}" for kind, count in kinds.most_common()]
    for each in failed:
        replay = next(flags for key, flags in _REPLAYS.items() if key in each)
        lines.append(f"--seed {each['seed']} {replay.format_map(each)} broke: {', '.join(each['failures'])}")
    return "\n".join(lines)


def main():
    asked = options()
    asked.folder.mkdir(parents=True, exist_ok=True)
    name = "healing" if asked.heal is not None else "mistakes" if asked.mistakes else "rounds"
    record = asked.folder / (f"{name}-without-{asked.without}.jsonl" if asked.without else f"{name}.jsonl")
    record.touch()

    def recorded():
        return [json.loads(line) for line in record.read_text().splitlines()]

    deadline, earlier = time.monotonic() + 60 * asked.minutes, recorded()
    played = {each["seed"] for each in earlier}

    def new_seeds(first, step):
        seeds = (seed for seed in itertools.count(first, step) if seed not in played)
        return itertools.takewhile(lambda _: time.monotonic() < deadline, seeds if asked.seed is None else [asked.seed])

    def keep(verdicts):
        """Appends the verdicts to the record, and returns how many there were."""
        count = 0
        with contextlib.closing(verdicts):
            for verdict in verdicts:
                count, line = count + 1, json.dumps(verdict) + "\n"
                print(line, end="", flush=True)
                with record.open("a") as file:
                    file.write(line)
                if time.monotonic() > deadline:
                    break
        return count

    def make_mistakes(first_seed, left):
        for seed in new_seeds(first_seed, 2):
            if left:
                left -= keep(verdicts_of_mistakes(seed, left, asked))
            if not left:
                return

    if asked.heal is not None:
        for seed in new_seeds(1, 1):
            keep(verdicts_of_healing(seed, asked))
        print(healing.table(recorded()))
    elif not asked.mistakes:
        for seed in new_seeds(1, 1):
            keep(verdicts(seed, asked))
    elif asked.seed is not None:
        make_mistakes(asked.seed, asked.mistakes)
    else:
        # The command and plain Pulumi each have a lab and half of the mistakes, side by side.
        with ThreadPoolExecutor(2) as both:
            list(both.map(make_mistakes, (1, 2), ((asked.mistakes + 1) // 2, asked.mistakes // 2)))
    print(summary(recorded()))
    sys.exit(any(each["failures"] for each in recorded()[len(earlier) :]))


main()
