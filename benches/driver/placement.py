"""Keeps together the samples that were taken with the ranks' cores equally far apart.

A virtual machine's cores move, and a cache line's round trip between them can change fourfold from
one second to the next. A ratio of times from two such placements says nothing about the libraries.
"""

from collections.abc import Iterable, Iterator
from statistics import median_low
from typing import NamedTuple

# Round trips within this factor of each other count as one placement.
TOLERANCE = 1.6


def are_alike(trip: float, other: float) -> bool:
    return other / TOLERANCE <= trip <= other * TOLERANCE


class Sample(NamedTuple):
    nanoseconds: float
    # The round trip just before and just after, from the programs that measure it.
    trips: tuple[float, ...]

    def was_taken_at(self, trip: float) -> bool:
        return all(are_alike(own, trip) for own in self.trips)


def placements(samples: Iterable[Sample]) -> Iterator[float]:
    """A typical round trip for each placement that was seen."""
    trips = [trip for sample in samples for trip in sample.trips]
    while trips:
        yield (typical := median_low(trips))
        trips = [trip for trip in trips if not are_alike(trip, typical)]
