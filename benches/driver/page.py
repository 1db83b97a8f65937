"""Writes the tables of docs/performance.md, each between its two markers, and the page's plots.

A table whose suite has no saved samples stays as it is.
"""

import re
import sys
from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path

import page_plots
import wide
from catalog import (
    BY_NAME,
    CELLS,
    DEFAULT_SUITES,
    FLOORS,
    GLOBAL_SUITES,
    LANGUAGES,
    SOCKET_FLOORS,
    TCP_CELLS,
    Key,
)
from global_memory import figures
from report import (
    ABSENT,
    FLOOR_HEADER,
    PINGPONG_HEADER,
    Report,
    Rows,
    bare_table,
    describe_trips,
    factor,
)
from saved import Run
from scores import GROUPS, TCP_GROUPS, Scores
from wide_report import Row, WideReport, mean_speedup, time_or_absent

HOSTS = (BY_NAME["farside-mpich"], BY_NAME["farside-openmpi"])
FARSIDES = (*HOSTS, BY_NAME["farside-rust"])
COLUMNS = ("On MPICH", "On Open MPI", "From Rust")
GOALS = {
    "all cells, all three flavors": "2.5x",
    "small operations, allocated windows": "2.5x",
    "small operations, the user's memory": "3x",
    "all cells, the user's memory": "3x",
}
FAMILIES = {
    "size": "put, get and accumulate, 1 B to 256 MiB",
    "verb": "every operation on every kind of memory",
    "batch": "operations in batches",
    "math": "accumulate operations and element types",
    "layout": "layouts, reused and made afresh",
    "sync": "kinds of synchronization",
    "contend": "contention, and traffic both ways",
    "life": "creating, attaching and freeing",
    "threads": "two threads on one window",
    "crowd": "4 and 8 ranks on two cores",
}
WORST = 12
SIZE_PLOTS = {"wide": "sizes.svg", "wide-tcp": "tcp.svg"}


def report(run: Run) -> Report:
    return Report(run.results, run.excluded)


def headline(run: Run) -> str:
    rows = (
        [group.title.removeprefix("apart: "), *report(run).means(group, "cells")]
        + [GOALS.get(group.title, ABSENT)]
        for group in GROUPS
    )
    return bare_table(["Group", *COLUMNS, "Goal"], rows)


def compared(scores: Scores, suite: str, name: str) -> list[str]:
    """The fastest peer's time, farside's on its slower host, and the speed-up."""
    peer = scores.fastest_peer(suite, name)
    theirs = scores.medians[peer] if peer else 0
    ours = max(scores.medians.get(Key(suite, name, host), 0) for host in HOSTS)
    speedup = theirs / ours if theirs and ours else None
    return [time_or_absent(theirs), time_or_absent(ours), factor(speedup)]


def named_cells(run: Run) -> str:
    scores = report(run).scores
    rows = (
        [title, *(compared(scores, "cells", f"allocate/{cell}"))]
        + compared(scores, "cells", f"create/{cell}")
        for cell, title in CELLS.items()
    )
    header = ["Allocated: peer", "farside", "Speed-up", "Created: peer", "farside", "Speed-up"]
    return bare_table(["Work", *header], rows)


def link_cells(suite: str) -> Callable[[Run], str]:
    def write(run: Run) -> str:
        scores = report(run).scores
        rows = ([TCP_CELLS[cell], *compared(scores, suite, f"create/{cell}")] for cell in TCP_CELLS)
        return bare_table(["Work", "Fastest peer", "farside", "Speed-up"], rows)

    return write


def summary(title: str, rows: list[Row]) -> list[str]:
    misses = Counter(row.miss for row in rows)
    counts = (str(len(rows)), str(misses["SLOWER"]), str(misses["short"]))
    return [title, counts[0], factor(mean_speedup(rows)), factor(rows[0].speedup), *counts[1:]]


SUMMARY_HEADER = ("Cells", "Mean", "Worst", "Below 0.9x", "Below 2x and off the floor")


def detail(title: str, row: Row) -> list[str]:
    times = map(time_or_absent, (row.peer_time, row.time, row.floor))
    peer = row.peer.title if row.peer else ABSENT
    title += "" if row.placed else " (the cores had moved)"
    return [title, peer, *times, factor(row.speedup), factor(row.over_floor)]


DETAIL_HEADER = ("Fastest peer", "Its time", "farside", "Floor", "Speed-up", "Over the floor")


def wide_set(suite: str, worst: int) -> Callable[[Run], str]:
    def write(run: Run) -> str:
        found = WideReport(run.results, suite)
        families, rows = found.families(), found.judged
        if not rows:
            return ""
        lines = [summary(FAMILIES[each], families[each]) for each in FAMILIES if each in families]
        details = (detail(f"`{row.name}`", row) for row in rows[:worst])
        failed = Counter(key.contender.title for key in run.results.failures)
        failures = "; ".join(f"{title}: {count}" for title, count in failed.items()) or "none"
        return (
            f"![Time against size](plots/{SIZE_PLOTS[suite]})\n\n"
            f"{bare_table(['Family', *SUMMARY_HEADER], [*lines, summary('**all**', rows)])}\n"
            f"The worst cells:\n\n{bare_table(['Cell', *DETAIL_HEADER], details)}\n"
            f"Cells lost to a crash, a hang or wrong data: {failures}. Cells left out "
            f"because no peer finished or the cores had moved: {len(found.rows) - len(rows)}.\n"
        )

    return write


def whole_programs(run: Run) -> str:
    def order(row: Row) -> tuple[int, int, str]:
        cell = wide.parse(row.name)
        return wide.PROGRAMS.index(cell.verb), cell.number("n"), cell.memory

    def title(cell: wide.Cell) -> str:
        where = "the user's memory" if cell.memory == "create" else "allocated"
        return f"{cell.verb}, {cell.number('n'):,}, {where}"

    rows = sorted(WideReport(run.results, "programs").rows, key=order)
    details = (detail(title(wide.parse(row.name)), row) for row in rows)
    return bare_table(["Program, size, memory", *DETAIL_HEADER], details)


def languages(runs: Mapping[str, Run]) -> Rows:
    for suite, title in LANGUAGES.items():
        rows = WideReport(runs[suite].results, suite).judged
        for memory, where in (("allocate", "allocated"), ("create", "the user's memory")):
            if some := [row for row in rows if f"/{memory}/" in row.name]:
                yield summary(f"{title}, {where}", some)[:-1]


def global_memory(runs: Mapping[str, Run]) -> Rows:
    for figure in figures():
        scores = report(runs[figure.suite]).scores
        values = (factor(figure.value(scores, farside)) for farside in FARSIDES)
        yield [figure.title, *values, figure.goal or ABSENT]


def settings(runs: Mapping[str, Run]) -> str:
    suites: dict[str, list[str]] = {}
    for suite, run in runs.items():
        suites.setdefault(run.setting, []).append(suite)
    trips = describe_trips({suite: run.results.trips[suite] for suite, run in runs.items()})
    if len(suites) == 1 and runs.keys() >= set(DEFAULT_SUITES):
        return f"The figures are from {next(iter(suites))}\n{trips}\n"
    lines = (f"- {', '.join(some)}: {setting}\n" for setting, some in suites.items())
    return f"{''.join(lines)}\n{trips}\n"


# For each table that shows one suite: that suite, and what writes it.
TABLES: dict[str, tuple[str, Callable[[Run], str]]] = {
    "headline": ("cells", headline),
    "cells": ("cells", named_cells),
    "wide": ("wide", wide_set("wide", WORST)),
    "programs": ("programs", whole_programs),
    "growth": ("growth", lambda run: WideReport(run.results, "growth").growth_table()),
    "tcp": ("tcp", lambda run: bare_table(["Group", *COLUMNS, "Goal"], report(run).goals("tcp"))),
    "wide-tcp": ("wide-tcp", wide_set("wide-tcp", WORST // 2)),
    "delay": ("delay", link_cells("delay")),
    "pingpong": ("pingpong", lambda run: bare_table(PINGPONG_HEADER, report(run).pingpongs())),
}


def tables(runs: Mapping[str, Run]) -> Iterator[tuple[str, str]]:
    yield "settings", settings(runs)
    for marker, (suite, write_table) in TABLES.items():
        if suite in runs:
            yield marker, write_table(runs[suite])
    if runs.keys() >= LANGUAGES.keys():
        yield "languages", bare_table(["Language, memory", *SUMMARY_HEADER[:-1]], languages(runs))
    if runs.keys() >= GLOBAL_SUITES.keys():
        yield "global", bare_table(["Figure", *COLUMNS, "Goal"], global_memory(runs))
    if runs.keys() >= {"floors", "tcp"}:
        sockets = {name: f"a raw socket: {title}" for name, title in SOCKET_FLOORS.items()}
        floors = list(report(runs["floors"]).floors("floors", FLOORS))
        floors += report(runs["tcp"]).floors("tcp", sockets)
        yield "floors", bare_table(FLOOR_HEADER, floors)


def speedups(runs: Mapping[str, Run]) -> Iterator[tuple[str, float]]:
    """The headline plot's bars, each under the slower host."""
    for suite, prefix, groups in (("cells", "", GROUPS[:5]), ("tcp", "TCP: ", [TCP_GROUPS[0][0]])):
        for group in groups if suite in runs else ():
            means = [report(runs[suite]).scores.mean(group, host, suite) for host in HOSTS]
            if known := [mean[0] for mean in means if mean]:
                title = group.title.removeprefix("speed-up, ").replace("all cells", "named cells")
                yield prefix + title, min(known)
    for suite, title in (
        ("wide-tcp", "TCP: the wide set"),
        ("wide", "the wide set"),
        ("programs", "whole programs, time communicating"),
    ):
        rows = WideReport(runs[suite].results, suite).judged if suite in runs else []
        if rows:
            yield title, mean_speedup(rows)


def write(runs: Mapping[str, Run], docs: Path) -> None:
    path = docs / "performance.md"
    text = path.read_text()
    for marker, table in tables(runs):
        begin, end = f"<!-- begin {marker} -->\n", f"<!-- end {marker} -->\n"
        if not (found := re.search(f"{begin}.*?{end}", text, re.DOTALL)):
            sys.exit(f"benches/run: {path} lacks the markers of '{marker}'")
        text = f"{text[: found.start()]}{begin}\n{table}\n{end}{text[found.end() :]}"
    path.write_text(text)

    folder = docs / "plots"
    folder.mkdir(exist_ok=True)
    if "cells" in runs:
        bars = sorted(speedups(runs), key=lambda bar: bar[0].startswith("TCP"))
        page_plots.bars(folder / "headline.svg", dict(bars))
    for suite, name in SIZE_PLOTS.items():
        if suite in runs:
            page_plots.sizes(folder / name, WideReport(runs[suite].results, suite))
    print(f"Wrote {path} and {folder} from: {', '.join(runs)}", file=sys.stderr)
