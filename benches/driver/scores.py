"""Turns samples into medians, speed-ups and the means of groups of cells."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from statistics import geometric_mean, median

from catalog import CONTENDERS, MAIN, SMALL, USER_MEMORY, Contender, Key


@dataclass(frozen=True)
class Group:
    title: str
    flavors: Collection[str]
    cells: Collection[str]

    @property
    def names(self) -> list[str]:
        return [f"{flavor}/{cell}" for flavor in self.flavors for cell in self.cells]


THREE_FLAVORS = ("allocate", *USER_MEMORY)
GROUPS = (
    Group("small operations, allocated windows", ["allocate"], SMALL),
    Group("small operations, the user's memory", USER_MEMORY, SMALL),
    Group("all cells, allocated windows", ["allocate"], MAIN),
    Group("all cells, the user's memory", USER_MEMORY, MAIN),
    Group("all cells, all three flavors", THREE_FLAVORS, MAIN),
    Group("apart: busy target, allocated windows", ["allocate"], ["busy"]),
    Group("apart: busy target, the user's memory", USER_MEMORY, ["busy"]),
    Group("apart: datatype made and freed", THREE_FLAVORS, ["fresh-type"]),
    Group("apart: small operations, MPI_Alloc_mem", ["alloc-mem"], SMALL),
    Group("apart: all cells, MPI_Alloc_mem", ["alloc-mem"], MAIN),
)


class Scores:
    """A figure that cannot be had, because a contender was left out or failed, is None."""

    def __init__(self, samples: Mapping[Key, Sequence[float]]) -> None:
        self.medians = {key: median(times) for key, times in samples.items()}

    def fastest_peer(self, suite: str, name: str) -> Key | None:
        peers = (Key(suite, name, peer) for peer in CONTENDERS if peer.kind == "peer")
        timed = (key for key in peers if key in self.medians)
        return min(timed, key=self.medians.__getitem__, default=None)

    def speedup(self, key: Key) -> float | None:
        """The time of the fastest peer in this cell, over this contender's."""
        peer = self.fastest_peer(key.suite, key.name)
        if peer is None or key not in self.medians:
            return None
        return self.medians[peer] / self.medians[key]

    def mean(self, group: Group, contender: Contender) -> tuple[float, int] | None:
        """The geometric mean of the group's speed-ups, and how many of them there are."""
        speedups = (self.speedup(Key("cells", name, contender)) for name in group.names)
        known = [speedup for speedup in speedups if speedup is not None]
        return (geometric_mean(known), len(known)) if known else None
