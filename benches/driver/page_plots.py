"""Draws the performance page's plots as SVG."""

from collections.abc import Mapping
from pathlib import Path

from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import NullLocator

import wide
from catalog import CONTENDERS, Key
from plots import STYLES, save
from wide_report import Row, WideReport

VERBS = {"put": "put", "get": "get", "acc": "accumulate"}
MEMORIES = {"allocate": "allocated window", "create": "the user's memory"}
BYTES = {1: "1 B", 1 << 10: "1 KiB", 1 << 20: "1 MiB", 1 << 28: "256 MiB"}
TIMES = {10**power: f"{10 ** (power % 3)} {('ns', 'µs', 'ms')[power // 3]}" for power in range(9)}
PEER_COLORS = {"mpich": "0.35", "openmpi": "#e69f00"}


def bars(path: Path, speedups: Mapping[str, float]) -> None:
    figure = Figure(figsize=(8, 1.1 + 0.3 * len(speedups)), layout="constrained")
    axes = figure.subplots()
    drawn = axes.barh(list(speedups), list(speedups.values()), 0.65, color="#0072b2")
    axes.bar_label(drawn, fmt="%.1fx", padding=3)
    axes.axvline(1, color="0.1", linestyle=":")
    axes.invert_yaxis()
    axes.margins(x=0.08)
    axes.spines[["top", "right"]].set_visible(False)
    axes.set_xlabel("geometric mean of the speed-ups; the dotted line is the peer")
    figure.suptitle("farside over the fastest of MPICH and Open MPI in each cell")
    save(figure, path)


def panel(axes: Axes, report: WideReport, rows: list[Row]) -> None:
    sizes = {row.name: wide.parse(row.name).bytes for row in rows}
    medians = report.scores.medians
    for contender in CONTENDERS:
        keys = (Key(report.suite, name, contender) for name in sizes)
        placed = (key for key in keys if key in medians and report.results.placed(key))
        if points := [(sizes[key.name], medians[key]) for key in placed]:
            _, color = STYLES[contender.name]
            ours = contender.is_farside
            axes.plot(
                *zip(*points, strict=True),
                color=color if ours else PEER_COLORS[contender.host],
                linewidth=1.6 if ours else 0.8,
                linestyle="-" if ours or contender.name == contender.host else "--",
                label=contender.title,
            )
    if floors := [(sizes[row.name], row.floor) for row in rows if row.floor]:
        axes.plot(*zip(*floors, strict=True), color="#cc0000", linestyle=":", label="floor")
    axes.set(xscale="log", yscale="log")
    for axis, labels in ((axes.xaxis, BYTES), (axes.yaxis, TIMES)):
        low, high = axis.get_view_interval()
        shown = {value: label for value, label in labels.items() if low <= value <= high}
        axis.set_ticks(list(shown), list(shown.values()))
        axis.set_minor_locator(NullLocator())
    axes.grid(color="0.92")


def sizes(path: Path, report: WideReport) -> None:
    """Time against size, with a panel for each verb and memory that has a series."""
    cells = {row.name: wide.parse(row.name) for row in report.rows}
    series: dict[tuple[str, str], list[Row]] = {}
    for row in sorted(report.rows, key=lambda row: cells[row.name].bytes):
        if (cell := cells[row.name]).family == "size" and cell.memory in MEMORIES:
            series.setdefault((cell.verb, cell.memory), []).append(row)
    if not series:
        return
    verbs = [verb for verb in VERBS if any(verb == each for each, _ in series)]
    memories = [memory for memory in MEMORIES if any(memory == each for _, each in series)]
    figure = Figure(figsize=(3 + 3 * len(memories), 0.8 + 3 * len(verbs)), layout="constrained")
    grid = figure.subplots(len(verbs), len(memories), squeeze=False)
    for (verb, memory), rows in series.items():
        axes = grid[verbs.index(verb), memories.index(memory)]
        panel(axes, report, rows)
        axes.set_title(f"{VERBS[verb]} and flush, {MEMORIES[memory]}", fontsize="medium")
    handles, labels = grid[0, -1].get_legend_handles_labels()
    columns = 2 + len(memories)
    figure.legend(handles, labels, loc="outside lower center", ncols=columns, frameon=False)
    save(figure, path)
