"""Lets the contenders take turns, and collects their times."""

import math
import re
import subprocess
import sys
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from itertools import chain

import programs
from catalog import LINKS, MACHINE, OVER_TCP, WIDE_SUITES, Contender, Key
from placement import Sample, usual_trip

# The seconds that one batch may take before its job is ended. A peer gets few in the wide set,
# where some always hang. farside gets so many that no load on the machine can make it fail.
PATIENCE = {"farside": 120, "peer": 20, "peer in the wide set": 2, "peer in a costly cell": 6}
# The share of the rounds' time that may go on cells that ran in another placement. A run with a
# limit may use what is left of that.
SHARE_FOR_RETRIES = 0.3


@dataclass
class Results:
    # One for each turn, wherever the cores were.
    taken: dict[Key, list[Sample]] = field(default_factory=dict)
    # The cache line's round trip in the placement that is reported.
    trip: float = 0.0
    # A cell that fails in any round has no samples, unless it is a peer's and its data was right.
    failures: dict[Key, str] = field(default_factory=dict)
    rounds: int = 0

    @property
    def samples(self) -> dict[Key, list[float]]:
        """The nanoseconds from that placement. A wide cell that has none gives all that it has,
        because there are too many to wait for; its report says so."""
        kept = (
            (key, self.placed(key) or (taken if key.suite in WIDE_SUITES else []))
            for key, taken in self.taken.items()
        )
        return {key: [sample.nanoseconds for sample in some] for key, some in kept if some}

    def placed(self, key: Key) -> list[Sample]:
        return [sample for sample in self.taken.get(key, ()) if sample.was_taken_at(self.trip)]

    def fail(self, key: Key, why: str) -> None:
        print(f"{key.contender.title}, {key.suite} {key.name}: {why}", file=sys.stderr)
        if key.contender.is_farside or why == "wrong data":
            self.taken.pop(key, None)
        self.failures[key] = why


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


def take_turn(keys: Sequence[Key], seconds: float, results: Results) -> None:
    """Runs one contender's cells of one suite, and carries on behind a cell that brings it down."""
    left = [key for key in keys if key not in results.failures]
    while left:
        run = execute(left[0], seconds, [key.name for key in left])
        finished = [key for key in left if key.name in run.printed]
        left = left[len(finished) :]
        for key in finished:
            if run.printed[key.name] == ["wrong"]:
                results.fail(key, "refused" if key.name.startswith("vm-") else "wrong data")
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
            results.fail(left.pop(0) if left else finished[-1], run.trouble or "gave no result")
        if left and not finished and all(key in results.failures for key in keys[:5]):
            for key in left:
                results.fail(key, "not tried, because the first five cells failed")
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


def cores_are_at(trip: float) -> bool:
    run = execute(Key("floors", "cache-line", MACHINE), 0, ["cache-line"])
    _, *trips = map(float, run.printed.get("cache-line", ["0"]))
    return Sample(0, tuple(trips)).was_taken_at(trip)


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
    """Reports the placement whose round trip is `trip`, or else the commonest. After the first
    round it starts nothing that would take it past `limit` seconds."""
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

    # How long each turn took last.
    usual: dict[tuple[str, Contender, programs.Launch], float] = {}
    for number in range(rounds):
        due = [turn for turn in turns if number % 3 == 0 or not turn[2].costly]
        left = (1 - SHARE_FOR_RETRIES / 2) * limit - elapsed()
        if number > 0 and sum(usual[turn] for turn in due) > left:
            break
        print(f"round {number + 1} of {rounds}, at {elapsed():.0f} s", file=sys.stderr)
        # Back and forth, so that a machine that drifts favours nobody.
        for turn in due[:: -1 if number % 2 else 1]:
            before = elapsed()
            play(turns[turn])
            usual[turn] = elapsed() - before
        results.rounds += 1

    results.trip = trip or usual_trip(chain.from_iterable(results.taken.values()))
    # Cells that ran in another placement try again, whoever's they are; first those with no sample.
    half = (results.rounds + 1) // 2
    allowed = limit if limit < math.inf else (1 + SHARE_FOR_RETRIES) * elapsed() + 2
    allowed = min(allowed, 2 * elapsed() + 2)
    for wanted in (1, 1, 1, 1, half, half) if rounds > 1 else ():
        for (suite, _, _), cells in turns.items():
            short = [key for key in cells if key not in results.failures]
            short = [key for key in short if len(results.placed(key)) < wanted]
            # A placement lasts for seconds or minutes, and a try in the wrong one is wasted.
            while short and elapsed() < allowed:
                with charged_to(suite):
                    if cores_are_at(results.trip):
                        break
            if short and elapsed() < allowed:
                play(short)
    print(", ".join(f"{suite} {took:.0f} s" for suite, took in spent.items()), file=sys.stderr)
    return results
