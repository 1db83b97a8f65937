"""Keeps together the samples that were taken with the ranks' cores equally far apart.

A virtual machine's cores move, and a cache line's round trip between them can change fourfold from
one second to the next. A ratio of times from two such placements says nothing about the libraries.
"""

from collections.abc import Iterable
from statistics import median_low
from typing import NamedTuple

# Round trips within this factor of each other count as one placement.
TOLERANCE = 1.6


class Sample(NamedTuple):
    nanoseconds: float
    # The round trip just before and just after, from the programs that measure it.
    trips: tuple[float, ...]

    def was_taken_at(self, trip: float) -> bool:
        return all(trip / TOLERANCE <= own <= trip * TOLERANCE for own in self.trips)


def usual_trip(samples: Iterable[Sample]) -> float:
    """The round trip of the commonest placement."""
    return median_low([trip for sample in samples for trip in sample.trips] or [0.0])
