"""Draws the results as SVG."""

from collections.abc import Mapping, Sequence
from pathlib import Path

import matplotlib
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import LogLocator, NullFormatter

from catalog import (
    CELLS,
    CONTENDERS,
    FLAVORS,
    LINKS,
    LONG_FLAVOR,
    MACHINE,
    ROUND_TRIP,
    TCP_CELLS,
    Contender,
    Key,
)
from scores import GROUPS, Scores

# Peers are hollow and grey, and told apart by shape.
STYLES = {
    "mpich": ("o", "0.35"),
    "mpich-ofi": ("s", "0.35"),
    "openmpi": ("^", "0.35"),
    "openmpi-ucx": ("v", "0.35"),
    "farside-mpich": ("o", "#0072b2"),
    "farside-openmpi": ("^", "#009e73"),
    "farside-rust": ("D", "#d55e00"),
}

# For each row's label, the contenders' values.
Rows = Mapping[str, Mapping[Contender, float]]


def save(figure: Figure, path: Path) -> None:
    # Text stays text, and the same results give the same file.
    with matplotlib.rc_context({"svg.fonttype": "none", "svg.hashsalt": "farside"}):
        figure.savefig(path, metadata={"Date": None})


def draw(scores: Scores, directory: Path) -> None:
    """Writes speedups.svg and a plot for each flavor and link that has something to show."""
    means = {
        group.title: {
            contender: mean[0]
            for contender in CONTENDERS
            if contender.is_farside and (mean := scores.mean(group, contender))
        }
        for group in GROUPS
        if "busy" not in group.cells
    }
    axis = "speed-up over the fastest peer in each cell (geometric mean)"
    plot(directory / "speedups.svg", "farside beside its peers", axis, means, [(1, "fastest peer")])

    def floor(suite: str, name: str, label: str) -> list[tuple[float, str]]:
        time = scores.medians.get(Key(suite, name, MACHINE))
        return [(time, label)] if time else []

    axis = "nanoseconds per operation"
    marks = floor("floors", "cache-line", "a cache line there and back")
    for flavor, title in FLAVORS.items():
        plot(directory / f"{flavor}.svg", title, axis, times(scores, "cells", flavor, CELLS), marks)
    for suite, link in LINKS.items():
        title = f"{link}: {FLAVORS[LONG_FLAVOR].lower()}"
        marks = floor(suite, ROUND_TRIP, "a raw round trip")
        rows = times(scores, suite, LONG_FLAVOR, TCP_CELLS)
        plot(directory / f"{suite}.svg", title, axis, rows, marks)


def times(scores: Scores, suite: str, flavor: str, cells: Mapping[str, str]) -> Rows:
    return {
        label: {
            contender: scores.medians[key]
            for contender in CONTENDERS
            if (key := Key(suite, f"{flavor}/{cell}", contender)) in scores.medians
        }
        for cell, label in cells.items()
    }


def plot(path: Path, title: str, axis: str, rows: Rows, marks: Sequence[tuple[float, str]]) -> None:
    rows = {label: values for label, values in rows.items() if values}
    if not rows:
        # One from an earlier run would pass for this run's.
        path.unlink(missing_ok=True)
        return
    figure = Figure(figsize=(9.5, 1.8 + 0.3 * len(rows)), layout="constrained")
    axes = figure.subplots()
    for contender in CONTENDERS:
        scatter(axes, contender, rows)
    for value, label in marks:
        axes.axvline(value, color="0.2", linestyle=":", label=label)
    axes.set(title=title, xlabel=axis, xscale="log", ylim=(len(rows) - 0.5, -0.5))
    axes.set_yticks(range(len(rows)), list(rows))
    low, high = axes.get_xlim()
    axes.xaxis.set_major_locator(LogLocator(subs=(1, 2, 3, 5) if high < 200 * low else (1,)))
    axes.xaxis.set_major_formatter(lambda value, _: f"{value:,.10g}")
    axes.xaxis.set_minor_formatter(NullFormatter())
    axes.grid(color="0.9")
    axes.set_axisbelow(True)
    figure.legend(loc="outside lower center", ncols=4, frameon=False)
    save(figure, path)


def scatter(axes: Axes, contender: Contender, rows: Rows) -> None:
    points = {y: row[contender] for y, row in enumerate(rows.values()) if contender in row}
    if points:
        marker, color = STYLES[contender.name]
        axes.plot(
            list(points.values()),
            list(points),
            marker,
            color=color,
            markerfacecolor=color if contender.is_farside else "none",
            alpha=0.85,
            label=contender.title,
        )
