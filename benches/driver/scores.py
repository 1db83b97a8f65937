"""Turns samples into medians, speed-ups and the means of groups of cells."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from statistics import geometric_mean, median_low
from typing import Literal

from catalog import (
    CONTENDERS,
    LONG_FLAVOR,
    MACHINE,
    MAIN,
    ROUND_TRIP,
    SMALL,
    STREAMS,
    TCP_CELLS,
    TCP_MAIN,
    THREE_FLAVORS,
    USER_MEMORY,
    Contender,
    Key,
)


@dataclass(frozen=True)
class Group:
    title: str
    flavors: Collection[str]
    cells: Collection[str]
    figure: Literal["speed-up", "round trips", "bandwidth"] = "speed-up"

    @property
    def names(self) -> list[str]:
        return [f"{flavor}/{cell}" for flavor in self.flavors for cell in self.cells]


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
# Each with its goal on loopback.
TCP_GROUPS = (
    (Group("speed-up, all cells", THREE_FLAVORS, TCP_MAIN), "at least 2x"),
    (Group("speed-up, the rates", THREE_FLAVORS, ["put-rate", "acc-rate"]), "at least 20x"),
    (Group("speed-up, a busy target", THREE_FLAVORS, ["busy"]), "at least 20x"),
    (Group("raw round trips: put, 8 B", THREE_FLAVORS, ["put"], "round trips"), "at most 1.15"),
    (Group("raw round trips: lock, put, unlock", THREE_FLAVORS, ["lock-put"], "round trips"), "1"),
    *(
        (
            Group(f"share of raw bandwidth: {TCP_CELLS[cell]}", [LONG_FLAVOR], [cell], "bandwidth"),
            "at least 90%",
        )
        for cell in STREAMS
    ),
)


class Scores:
    """A figure that cannot be had, because a contender was left out or failed, is None."""

    def __init__(self, samples: Mapping[Key, Sequence[float]]) -> None:
        # Of two, the lower: a disturbance only ever adds time.
        self.medians = {key: median_low(times) for key, times in samples.items()}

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

    def over_floor(self, key: Key, floor: str) -> float | None:
        """This contender's time, over a raw socket's on the same link."""
        raw = Key(key.suite, floor, MACHINE)
        if raw not in self.medians or key not in self.medians:
            return None
        return self.medians[key] / self.medians[raw]

    def figure(self, group: Group, key: Key) -> float | None:
        match group.figure:
            case "speed-up":
                return self.speedup(key)
            case "round trips":
                return self.over_floor(key, ROUND_TRIP)
            case "bandwidth":
                ratio = self.over_floor(key, STREAMS[key.cell])
                return ratio and 1 / ratio

    def mean(
        self, group: Group, contender: Contender, suite: str = "cells"
    ) -> tuple[float, int] | None:
        """The geometric mean of the group's figures, and how many of them there are."""
        figures = (self.figure(group, Key(suite, name, contender)) for name in group.names)
        known = [figure for figure in figures if figure is not None]
        return (geometric_mean(known), len(known)) if known else None
