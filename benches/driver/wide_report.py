"""Judges each wide cell: farside on its slower host, against the fastest peer and the floor."""

from collections.abc import Iterator
from dataclasses import dataclass
from math import inf
from statistics import geometric_mean

import wide
from catalog import CONTENDERS, MACHINE, OVER_TCP, ROUND_TRIP, WIDE_SUITES, Contender, Key
from report import ABSENT, bare_table, factor, nanoseconds
from results import Results
from scores import Scores
from wide_set import GROWTH, GROWTH_COUNTS

# No cell is to be below the first. One below the second is to be within the third of its floor.
LEAST_SPEEDUP, CLEAR_SPEEDUP, NEAR_FLOOR = 0.9, 2.0, 1.25


@dataclass(frozen=True)
class Row:
    name: str
    # Only of those that ran the cell to its end.
    farsides: dict[Contender, float]
    peer: Contender | None
    peer_time: float | None
    floor: float | None
    # Whether all these times were taken with the cores equally far apart.
    placed: bool

    @property
    def time(self) -> float:
        return max(self.farsides.values())

    @property
    def speedup(self) -> float | None:
        return self.peer_time and self.peer_time / self.time

    @property
    def over_floor(self) -> float | None:
        return self.floor and self.time / self.floor

    @property
    def miss(self) -> str:
        """Which goal it misses, if any."""
        if self.speedup is None or self.speedup >= CLEAR_SPEEDUP:
            return ""
        if self.speedup < LEAST_SPEEDUP:
            return "SLOWER"
        return "" if self.over_floor and self.over_floor <= NEAR_FLOOR else "short"


def time_or_absent(time: float | None) -> str:
    return nanoseconds(time) if time else ABSENT


class WideReport:
    def __init__(self, results: Results, suite: str) -> None:
        self.results, self.suite, self.scores = results, suite, Scores(results.samples)
        for key in list(filter(self.has_not_waited, self.scores.medians)):
            del self.scores.medians[key]
        keys = [key for key in self.scores.medians if key.suite == suite]
        ran = {key.contender for key in keys}
        self.farsides = [each for each in CONTENDERS if each.is_farside and each in ran]
        names = dict.fromkeys(key.name for key in keys if key.contender.is_farside)
        self.rows = sorted(map(self.row, names), key=lambda row: row.speedup or inf)
        # The rows that enter means and counts.
        self.judged = [row for row in self.rows if row.speedup and row.placed]

    def has_not_waited(self, key: Key) -> bool:
        """Whether libfabric's puts and their flush have beaten a raw round trip."""
        trip = self.scores.medians.get(Key("wide-tcp", ROUND_TRIP, MACHINE), 0)
        if (key.suite, key.contender.name) != ("wide-tcp", "mpich-ofi"):
            return False
        cell = wide.parse(key.name)
        # A time is per operation of all origins together.
        origins = cell.number("threads") * (cell.ranks if "who" in cell.settings else 1)
        turn = self.scores.medians[key] * cell.number("batch") * origins
        return cell.awaits_a_put and turn < trip

    def floor(self, name: str) -> float | None:
        def fastest(ways: list[tuple[str, float]]) -> float:
            keys = ((Key(self.suite, way, MACHINE), scale) for way, scale in ways)
            placed = ((key, scale) for key, scale in keys if self.results.placed(key))
            return min((self.scores.medians[key] * scale for key, scale in placed), default=0)

        steps = list(map(fastest, wide.floors(name, self.suite in OVER_TCP)))
        return max(steps) if steps and all(steps) else None

    def row(self, name: str) -> Row:
        medians = self.scores.medians
        own = [key for each in self.farsides if (key := Key(self.suite, name, each)) in medians]
        peer = self.scores.fastest_peer(self.suite, name)
        floor = self.floor(name)
        rivals = self.results.rivals(own[0])
        return Row(
            name,
            {key.contender: medians[key] for key in own},
            peer.contender if peer else None,
            medians[peer] if peer else None,
            # A peer that beats the floor shows that the machine can do better.
            min(floor, medians[peer]) if floor and peer else floor,
            all(self.results.placed(key) for key in (*own, *rivals)),
        )

    def families(self) -> dict[str, list[Row]]:
        """Each family's judged rows, worst first."""
        found: dict[str, list[Row]] = {}
        for row in self.judged:
            found.setdefault(wide.parse(row.name).family, []).append(row)
        return dict(sorted(found.items()))

    def lines(self) -> Iterator[str]:
        trip = self.results.trips[self.suite]
        yield f"{WIDE_SUITES[self.suite]}: nanoseconds at a line trip of {trip:.0f}"
        hosts = "".join(f"{each.name.removeprefix('farside-'):>12}" for each in self.farsides)
        yield f"goal     x peer  x floor{hosts} {'floor':>11} {'fastest peer':>23}  cell"
        for row in self.rows:
            times = "".join(
                f"{time_or_absent(row.farsides.get(each)):>12}" for each in self.farsides
            )
            yield (
                f"{row.miss:6} {factor(row.speedup):>8} {factor(row.over_floor):>8}{times} "
                f"{time_or_absent(row.floor):>11} {time_or_absent(row.peer_time):>11} "
                f"{row.peer.name if row.peer else ABSENT:11} {' ' if row.placed else '~'}{row.name}"
            )
        yield (
            f"SLOWER: below {LEAST_SPEEDUP}x. short: below {CLEAR_SPEEDUP:.0f}x, and not within "
            f"{NEAR_FLOOR} times a floor. ~: in no mean, because the cores had moved for someone."
        )
        for family, rows in self.families().items():
            misses = [row.miss for row in rows]
            yield (
                f"{family:8} {len(rows):3} cells, mean {factor(mean_speedup(rows))}, "
                f"{misses.count('SLOWER')} SLOWER, {misses.count('short')} short"
            )
        for key, why in self.results.failures.items():
            if key.suite == self.suite:
                yield f"failed: {key.contender.name} in {key.name}: {why}"

    def growth_table(self) -> str:
        times = {row.name: row.time for row in self.rows}

        def entries(cell: str, per_block: bool) -> list[str]:
            few, many = (
                times.get(f"growth/{cell.format(count)}", 0) / (count if per_block else 1)
                for count in GROWTH_COUNTS
            )
            return [*map(time_or_absent, (few, many)), factor(many / few if few and many else None)]

        header = ["The cost of", *(f"N = {count:,}" for count in GROWTH_COUNTS), "Growth"]
        return bare_table(header, ([title, *entries(*cell)] for title, cell in GROWTH.items()))

    def listing(self) -> str:
        return "".join(f"{line}\n" for line in self.lines())


def mean_speedup(rows: list[Row]) -> float:
    return geometric_mean(row.speedup for row in rows if row.speedup)
