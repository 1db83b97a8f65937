"""Holds the samples, and decides which of them may be compared."""

import math
from collections.abc import Collection
from dataclasses import dataclass, field

from catalog import CONTENDERS, WIDE_SUITES, Key
from placement import Sample, placements

# A peer that takes this many times as long as another is not the fastest, wherever the cores were.
HOPELESS = 6


@dataclass
class Results:
    # One for each turn, wherever the cores were.
    taken: dict[Key, list[Sample]] = field(default_factory=dict)
    # For each suite, the cache line's round trip in the placement that is reported.
    trips: dict[str, float] = field(default_factory=dict)
    # A cell that fails in any round has no samples, unless it is a peer's and its data was right.
    failures: dict[Key, str] = field(default_factory=dict)
    rounds: int = 0

    @property
    def samples(self) -> dict[Key, list[float]]:
        """The nanoseconds from that placement. If a peer that might be the fastest has none, the
        other peers' are dropped too, or a slower one would be the one to beat. In the wide suites,
        whose reports mark such cells, a contender that has none gives all that it has."""

        def kept(key: Key) -> list[Sample]:
            if key.suite in WIDE_SUITES:
                return self.placed(key) or self.taken[key]
            is_fair = key.contender.kind != "peer" or all(map(self.placed, self.rivals(key)))
            return self.placed(key) if is_fair else []

        found = ((key, kept(key)) for key in self.taken)
        return {key: [sample.nanoseconds for sample in some] for key, some in found if some}

    def placed(self, key: Key, trip: float | None = None) -> list[Sample]:
        trip = trip or self.trips[key.suite]
        return [sample for sample in self.taken.get(key, ()) if sample.was_taken_at(trip)]

    def rivals(self, key: Key) -> list[Key]:
        """The peers that might be the fastest in this key's cell."""
        peers = (key._replace(contender=peer) for peer in CONTENDERS if peer.kind == "peer")
        times = {peer: min(self.taken[peer]).nanoseconds for peer in peers if peer in self.taken}
        best = min(times.values(), default=math.inf)
        return [peer for peer, time in times.items() if time < HOPELESS * best]

    def matters(self, key: Key) -> bool:
        """Whether another sample could change a figure."""
        is_beaten = (
            key.contender.kind == "peer" and key in self.taken and key not in self.rivals(key)
        )
        return key not in self.failures and not is_beaten

    def fullest_placement(self, keys: Collection[Key]) -> float:
        """The round trip at which the most of these have a sample, and then the most samples."""
        keys = list(filter(self.matters, keys))

        def fullness(trip: float) -> tuple[int, int]:
            counts = [len(self.placed(key, trip)) for key in keys]
            return sum(map(bool, counts)), sum(counts)

        samples = (sample for key in keys for sample in self.taken.get(key, ()))
        return max(placements(samples), key=fullness, default=math.nan)
