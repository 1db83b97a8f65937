"""Lets the contenders take turns, and collects their times."""

import math
import re
import subprocess
import sys
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass

import programs
from catalog import LINKS, MACHINE, OVER_TCP, WIDE_SUITES, Contender, Key
from placement import Sample, are_alike
from results import Results

# The seconds that one batch may take before its job is ended. A peer gets few in the wide set,
# where some always hang. farside gets so many that no load on the machine can make it fail.
PATIENCE = {"farside": 120, "peer": 20, "peer in the wide set": 2, "peer in a costly cell": 6}
# The share of a run's time that is kept for cells that ran in another placement.
SHARE_FOR_RETRIES = 0.3


@dataclass(frozen=True)
class Run:
    # What the program printed for each name that it finished.
    printed: dict[str, list[str]]
    stderr: str
    # Empty if it exited in good order.
    trouble: str


def execute(key: Key, seconds: float, names: Sequence[str], **settings: str) -> Run:
    """Has the key's contender run these cells of the key's suite."""
    command = programs.command(key)
    who = "peer in the wide set" if key.suite in ("wide", "wide-tcp") else "peer"
    who = "peer in a costly cell" if programs.launch(key).costly else who
    patience = PATIENCE[who if key.contender.kind == "peer" else "farside"] + int(20 * seconds)
    with subprocess.Popen(
        (*command.words, str(seconds), *names),
        env=command.environment | settings | {"BENCH_PATIENCE": str(patience)},
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
        errors="replace",
    ) as process:
        try:
            limit = 10 + patience + (1 + 20 * seconds) * len(names)
            stdout, stderr = process.communicate(timeout=limit)
            trouble = f"exited with status {process.returncode}" if process.returncode else ""
            if trouble and "Alarm clock" in stdout + stderr:
                trouble = f"no progress for {patience} s"
        except subprocess.TimeoutExpired:
            # Unlike SIGKILL, this lets the launcher end its ranks.
            process.terminate()
            try:
                stdout, stderr = process.communicate(timeout=30)
            finally:
                process.kill()
            trouble = "timed out"
    lines = (line.split() for line in stdout.splitlines() if line.startswith("result "))
    return Run({name: values for _, name, *values in lines}, stderr, trouble)


def placement_matters(key: Key) -> bool:
    if cell := key.wide_cell:
        return cell.needs_both_cores
    # Beside a millisecond of delay it does not matter where the cores are.
    return key.suite != "delay"


def fail(results: Results, key: Key, why: str) -> None:
    print(f"{key.contender.title}, {key.suite} {key.name}: {why}", file=sys.stderr)
    if key.contender.is_farside or why == "wrong data":
        results.taken.pop(key, None)
    results.failures[key] = why


def take_turn(keys: Sequence[Key], seconds: float, results: Results) -> None:
    """Runs one contender's cells of one suite, and carries on behind a cell that brings it down."""
    left = list(filter(results.matters, keys))
    while left:
        run = execute(left[0], seconds, [key.name for key in left])
        finished = [key for key in left if key.name in run.printed]
        left = left[len(finished) :]
        for key in finished:
            if run.printed[key.name] == ["wrong"]:
                fail(results, key, "refused" if key.name.startswith("vm-") else "wrong data")
            else:
                nanoseconds, *trips = map(float, run.printed[key.name])
                sample = Sample(nanoseconds, tuple(trips) if placement_matters(key) else ())
                results.taken.setdefault(key, []).append(sample)
        if finished and keys[0].contender.kind == "peer" and keys[0].suite != "wide":
            # Open MPI now and then crashes between windows. Dropping its cell could flatter
            # farside, so the cell gets another try as the first of a new process. In the wide set
            # dozens fail every time, and that would double their cost.
            continue
        if left or run.trouble:
            if keys[0].contender.kind != "peer":
                print(run.stderr[-2000:], file=sys.stderr)
            fail(results, left.pop(0) if left else finished[-1], run.trouble or "gave no result")
        if left and not finished and all(key in results.failures for key in keys[:5]):
            for key in left:
                fail(results, key, "not tried, because the first five cells failed")
            return


def counters(key: Key, names: Sequence[str]) -> dict[str, int]:
    """The origin's counters after the shortest run of these cells in the key's suite."""
    run = execute(key, 0, names, FARSIDE_STATS="1")
    found = re.findall(r"^farside: rank 0: (\w+) (\d+)$", run.stderr, re.MULTILINE)
    if run.trouble or not found:
        sys.exit(f"{run.stderr}\n{key.contender.title} does not serve the {key.suite} suite")
    return {name: int(count) for name, count in found}


def require_farside_serves(keys: Sequence[Key]) -> None:
    """Else the times of the host, or of another route, would be reported as farside's."""
    first = keys[0]
    name = "size/create/put,type=double" if first.suite in ("wide", "wide-tcp") else first.name
    if first.suite in LINKS:
        names = sorted({f"{key.flavor}/put-rate" for key in keys})
        # The shortest run is two batches of one turn, and a turn has 64 puts.
        issued = len(names) * 2 * 64
        if (counted := counters(first, names).get("tcp_operations", 0)) < issued:
            sys.exit(f"{first.contender.title} sent only {counted} of {issued} puts over TCP")
    elif first.suite in OVER_TCP:
        if not counters(first, [name]).get("tcp_operations"):
            sys.exit(f"{first.contender.title} sent nothing over TCP")
    elif first.contender.kind == "preloaded" and first.suite != "pingpong":
        counters(first, [name])


def present_trip() -> float:
    """Tells where the cores are now."""
    run = execute(Key("floors", "cache-line", MACHINE), 0, ["cache-line"])
    return float(run.printed.get("cache-line", ["nan"])[-1])


def batch_seconds(key: Key, seconds: float) -> float:
    """A difference of 2% needs longer to show than a factor of two, and a crowd needs several time
    slices. The wide set has too many cells for long batches."""
    if key.wide_cell and key.wide_cell.ranks > 2:
        return 4 * seconds
    if key.suite == "pingpong" or ((cell := key.wide_cell) and cell.is_crowded):
        return 2 * seconds
    return seconds / 3 if key.suite in WIDE_SUITES and key.suite != "programs" else seconds


def measure(
    keys: Sequence[Key], rounds: int, seconds: float, trip: float | None, limit: float
) -> Results:
    """Reports the placement whose round trip is `trip`, or else for each suite the fullest. After
    the first round it starts nothing that would take it past `limit` seconds."""
    turns: dict[tuple[str, Contender, programs.Launch], list[Key]] = {}
    for key in keys:
        turns.setdefault((key.suite, key.contender, programs.launch(key)), []).append(key)
    # Everything is built before anything is timed.
    proven = set()
    for (suite, contender, _), cells in turns.items():
        programs.command(cells[0])
        # The suites that run one program in one setting need only one proof.
        setting = (programs.launch(cells[0]).program, suite in OVER_TCP and suite, contender)
        if contender.is_farside and setting not in proven:
            require_farside_serves(cells)
            proven.add(setting)

    results, spent = Results(), dict.fromkeys((key.suite for key in keys), 0.0)

    @contextmanager
    def charged_to(suite: str) -> Iterator[None]:
        begin = time.monotonic()
        yield
        spent[suite] += time.monotonic() - begin

    def play(cells: Sequence[Key]) -> None:
        with charged_to(cells[0].suite):
            take_turn(cells, batch_seconds(cells[0], seconds), results)

    def elapsed() -> float:
        return sum(spent.values())

    # The first round is the longest, because failing and hopeless peers then drop out.
    last_round = 0.0
    for number in range(rounds):
        if number > 0 and elapsed() + last_round > (1 - SHARE_FOR_RETRIES) * limit:
            break
        before = elapsed()
        print(f"round {number + 1} of {rounds}, at {before:.0f} s", file=sys.stderr)
        due = [turn for turn in turns if number % 3 == 0 or not turn[2].costly]
        # Back and forth, so that a machine that drifts favours nobody.
        for turn in due[:: -1 if number % 2 else 1]:
            play(turns[turn])
        last_round = (elapsed() - before) / (1 if number else 2)
        results.rounds += 1

    def choose(suite: str) -> float:
        return trip or results.fullest_placement([key for key in keys if key.suite == suite])

    def lacking(suite: str, at: float, wanted: int) -> list[list[Key]]:
        some = (filter(results.matters, turns[turn]) for turn in turns if turn[0] == suite)
        short = ([key for key in cells if len(results.placed(key, at)) < wanted] for cells in some)
        return [cells for cells in short if cells]

    # A placement lasts for seconds or minutes. Rather than wait for one, a suite that is complete
    # in none fills in the one that the cores are in.
    allowed = limit if limit < math.inf else elapsed() / (1 - SHARE_FOR_RETRIES) + 10
    half = (results.rounds + 1) // 2
    for wanted in (1, 1, 1, half, 1, 1, half) if rounds > 1 else ():
        for suite in spent:
            if elapsed() > allowed or not lacking(suite, chosen := choose(suite), wanted):
                continue
            with charged_to(suite):
                now = present_trip()
            if are_alike(now, chosen):
                now = chosen
            elif trip or wanted > 1:
                continue
            for cells in lacking(suite, now, wanted):
                if elapsed() < allowed:
                    play(cells)
    results.trips = {suite: choose(suite) for suite in spent}
    print(", ".join(f"{suite} {took:.0f} s" for suite, took in spent.items()), file=sys.stderr)
    return results
