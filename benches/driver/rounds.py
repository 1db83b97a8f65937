"""Lets the contenders take turns, and collects their times."""

import re
import subprocess
import sys
from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import chain

import programs
from catalog import LINKS, Contender, Key
from placement import Sample, usual_trip

# A run that takes this much longer than its cells should is hanging.
SLACK_SECONDS = 30


@dataclass
class Results:
    # One for each turn, wherever the cores were.
    taken: dict[Key, list[Sample]] = field(default_factory=dict)
    # The cache line's round trip in the placement that is reported.
    trip: float = 0.0
    # A cell that fails in any round has no samples.
    failures: dict[Key, str] = field(default_factory=dict)

    @property
    def samples(self) -> dict[Key, list[float]]:
        """The nanoseconds from that placement, for the cells that have any."""
        kept = (
            (key, [sample.nanoseconds for sample in taken if sample.was_taken_at(self.trip)])
            for key, taken in self.taken.items()
        )
        return {key: times for key, times in kept if times}

    def fail(self, key: Key, why: str) -> None:
        print(f"{key.contender.title}, {key.suite} {key.name}: {why}", file=sys.stderr)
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
    command = programs.command(key.contender, key.suite)
    with subprocess.Popen(
        (*command.words, str(seconds), *names),
        env=command.environment | settings,
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
        errors="replace",
    ) as process:
        try:
            stdout, stderr = process.communicate(timeout=SLACK_SECONDS + 5 * seconds * len(names))
            trouble = f"exited with status {process.returncode}" if process.returncode else ""
        except subprocess.TimeoutExpired:
            # Unlike SIGKILL, this lets the launcher end its ranks.
            process.terminate()
            try:
                stdout, stderr = process.communicate(timeout=SLACK_SECONDS)
            finally:
                process.kill()
            trouble = "timed out"
    lines = (line.split() for line in stdout.splitlines() if line.startswith("result "))
    return Run({name: values for _, name, *values in lines}, stderr, trouble)


def take_turn(keys: Sequence[Key], seconds: float, results: Results) -> None:
    """Runs one contender's cells of one suite, and carries on behind a cell that brings it down."""
    left = [key for key in keys if key not in results.failures]
    while left:
        run = execute(left[0], seconds, [key.name for key in left])
        finished = [key for key in left if key.name in run.printed]
        left = left[len(finished) :]
        for key in finished:
            if run.printed[key.name] == ["wrong"]:
                results.fail(key, "refused" if key.suite == "floors" else "wrong data")
            else:
                time, *trips = map(float, run.printed[key.name])
                # Beside a millisecond of delay it does not matter where the cores are.
                sample = Sample(time, () if key.suite == "delay" else tuple(trips))
                results.taken.setdefault(key, []).append(sample)
        if finished and keys[0].contender.kind == "peer":
            # Open MPI now and then crashes between windows. Dropping its cell could flatter
            # farside, so the cell gets another try as the first of a new process.
            continue
        if left or run.trouble:
            print(run.stderr[-2000:], file=sys.stderr)
            results.fail(left.pop(0) if left else finished[-1], run.trouble or "gave no result")
        if left and all(key in results.failures for key in keys[:3]):
            for key in left:
                results.fail(key, "not tried, because the first three cells failed")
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
    if first.suite in LINKS:
        names = sorted({f"{key.flavor}/put-rate" for key in keys})
        # The shortest run is a batch of one turn and a batch of two, and a turn has 64 puts.
        issued = len(names) * 3 * 64
        if (counted := counters(first, names).get("tcp_operations", 0)) < issued:
            sys.exit(f"{first.contender.title} sent only {counted} of {issued} puts over TCP")
    elif first.suite == "global-tcp":
        if not counters(first, [first.name]).get("tcp_operations"):
            sys.exit(f"{first.contender.title} sent no hand-off over TCP")
    elif first.contender.kind == "preloaded" and first.suite != "pingpong":
        counters(first, [first.name])


def measure(keys: Sequence[Key], rounds: int, seconds: float, trip: float | None) -> Results:
    """Reports the placement whose round trip is `trip`, or else the commonest."""
    turns: dict[tuple[str, Contender], list[Key]] = {}
    for key in keys:
        turns.setdefault((key.suite, key.contender), []).append(key)
    # Everything is built before anything is timed.
    for (suite, contender), cells in turns.items():
        programs.command(contender, suite)
        if contender.is_farside:
            require_farside_serves(cells)

    results = Results()

    def play(cells: Sequence[Key]) -> None:
        # A difference of 2% needs longer to show than a factor of two.
        take_turn(cells, seconds * (5 if cells[0].suite == "pingpong" else 1), results)

    for number in range(rounds):
        print(f"round {number + 1} of {rounds}", file=sys.stderr)
        # Back and forth, so that a machine that drifts favours nobody.
        for cells in list(turns.values())[:: -1 if number % 2 else 1]:
            play(cells)

    results.trip = trip or usual_trip(chain.from_iterable(results.taken.values()))
    # Cells that mostly ran in another placement try again, whoever's they are.
    for _ in range(3 * (rounds - 1)):
        kept = results.samples
        for cells in turns.values():
            if short := [key for key in cells if 2 * len(kept.get(key, ())) < rounds]:
                play(short)
    return results
