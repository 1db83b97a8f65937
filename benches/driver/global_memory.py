"""The figures by which global memory and notified access are judged."""

from collections.abc import Iterator
from typing import Literal, NamedTuple

from catalog import ACCESSES, ALLOCATIONS, GLOBAL_CELLS, Contender, Key
from scores import Scores


class Figure(NamedTuple):
    title: str
    suite: str
    name: str
    # The cell of the same contender that its time is divided by; without one, it is a speed-up.
    baseline: str | None
    goal: Literal["at most 1.3", "at most 1.5", "at least 2", "at least 3", ""]

    def value(self, scores: Scores, contender: Contender) -> float | None:
        key = Key(self.suite, self.name, contender)
        if self.baseline is None:
            return scores.speedup(key)
        time = scores.medians.get(key)
        baseline = scores.medians.get(Key(self.suite, self.baseline, contender))
        return time / baseline if time and baseline else None


def figures() -> Iterator[Figure]:
    for suite, flavor, where in (
        ("global", "allocate", "allocated"),
        ("global", "create", "registered"),
        ("global-tcp", "create", "over TCP"),
    ):
        for cell, work in ACCESSES.items():
            pointer, window = f"{flavor}/pointer-{cell}", f"{flavor}/window-{cell}"
            yield Figure(
                f"pointer / window: {work}, {where}", suite, pointer, window, "at most 1.3"
            )
    for cell in ALLOCATIONS:
        title = f"speed-up: {GLOBAL_CELLS[cell]}"
        yield Figure(title, "global", f"allocate/{cell}", None, "at least 3")
    line = "allocate/line"
    yield Figure("hand-off / line transfer", "global", "allocate/hand-off", line, "at most 1.5")
    yield Figure("the same, counter apart", "global", "allocate/hand-off-apart", line, "")
    yield Figure("speed-up: hand-off, one node", "global", "allocate/hand-off", None, "")
    yield Figure("speed-up: hand-off, TCP", "global-tcp", "create/hand-off", None, "at least 2")
