"""Writes the results as Markdown."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence

from catalog import (
    CELLS,
    CONTENDERS,
    FLAVORS,
    FLOORS,
    GLOBAL_CELLS,
    GLOBAL_NAMES,
    GLOBAL_SUITES,
    LINKS,
    MACHINE,
    MESSAGES,
    SOCKET_FLOORS,
    TCP_CELLS,
    WIDE_SUITES,
    Contender,
    Key,
)
from global_memory import figures
from results import Results
from scores import GROUPS, TCP_GROUPS, Group, Scores

ABSENT = "-"
Rows = Iterable[Sequence[str]]
FLOOR_HEADER = ("Step", "Median", "Lowest", "Highest")
PINGPONG_HEADER = ("Round trip", "Alone", "With farside", "Change", "Spread of the host's rounds")


def nanoseconds(time: float) -> str:
    return f"{time:.1f}" if time < 100 else f"{time:,.0f}"


def factor(speedup: float | None) -> str:
    if speedup is None:
        return ABSENT
    return f"{speedup:.2f}x" if speedup < 100 else f"{speedup:,.0f}x"


def describe_trips(trips: Mapping[str, float]) -> str:
    known = ", ".join(f"{suite} {trip:.0f}" for suite, trip in trips.items() if trip > 0)
    return known and f"A cache line's round trip took, in nanoseconds: {known}."


FORMATS: dict[str, Callable[[float], str]] = {
    "speed-up": factor,
    "round trips": "{:.2f}".format,
    "bandwidth": "{:.0%}".format,
}


def table(title: str, header: Sequence[str], rows: Rows) -> str:
    """A section, or nothing if it would be empty."""
    return (text := bare_table(header, rows)) and f"## {title}\n\n{text}"


def bare_table(header: Sequence[str], rows: Rows) -> str:
    """Leaves out empty rows and columns."""
    body = [row for row in rows if any(entry != ABSENT for entry in row[1:])]
    if not body:
        return ""
    columns = [column for column in zip(header, *body, strict=True) if set(column[1:]) != {ABSENT}]
    lines: list[list[str]] = [[] for _ in range(len(body) + 2)]
    for index, (heading, *entries) in enumerate(columns):
        width = max(3, *map(len, (heading, *entries)))
        figures = any(entry.strip("*+-")[:1].isdigit() for entry in entries) and index > 0
        rule = "-" * (width - 1) + (":" if figures else "-")
        for line, entry in zip(lines, (heading, rule, *entries), strict=True):
            line.append(entry.rjust(width) if figures else entry.ljust(width))
    return "".join(f"| {' | '.join(line)} |\n" for line in lines)


class Report:
    def __init__(self, results: Results, excluded: Mapping[Key, str]) -> None:
        self.results = results
        self.excluded = excluded
        self.scores = Scores(results.samples)
        self.farsides = [contender for contender in CONTENDERS if contender.is_farside]

    def markdown(self, setting: str) -> str:
        introduction = (
            f"# farside beside its peers\n\n{setting}\n\n"
            "Times are nanoseconds per operation: the median over the rounds of a batch's mean. "
            "Each operation is followed by a flush; a rate is per operation in batches of 64. "
            "A speed-up is the time of the fastest peer in that cell, shown in bold, over "
            "farside's. The user's memory means created and dynamic windows.\n"
        )
        return "\n".join(filter(None, (introduction, *self.sections())))

    def sections(self) -> Iterator[str]:
        titles = [contender.title for contender in self.farsides]
        means = ([group.title, *self.means(group, "cells")] for group in GROUPS)
        yield table("Geometric means of the speed-ups", ["Group", *titles], means)
        header = ["Work", *(contender.title for contender in CONTENDERS)]
        header += [title.replace("farside", "Speed-up") for title in titles]
        for flavor, title in FLAVORS.items():
            rows = (self.cell("cells", f"{flavor}/{cell}", CELLS[cell]) for cell in CELLS)
            yield table(title, header, rows)
        yield table("Two-sided ping-pong with no window", PINGPONG_HEADER, self.pingpongs())
        yield table("Floors", FLOOR_HEADER, self.floors("floors", FLOORS))
        for suite, link in LINKS.items():
            yield table(f"{link}: geometric means", ["Group", *titles, "Goal"], self.goals(suite))
            for flavor, title in FLAVORS.items():
                rows = (self.cell(suite, f"{flavor}/{cell}", TCP_CELLS[cell]) for cell in TCP_CELLS)
                yield table(f"{link}: {title.lower()}", header, rows)
            yield table(f"{link}: a raw socket", FLOOR_HEADER, self.floors(suite, SOCKET_FLOORS))
        yield table("Global memory: ratios", ["Figure", *titles, "Goal"], self.global_figures())
        for suite, title in GLOBAL_SUITES.items():
            names = ((name, *name.split("/")) for name in GLOBAL_NAMES[suite])
            rows = (
                self.cell(suite, name, f"{of}: {GLOBAL_CELLS[cell]}") for name, of, cell in names
            )
            yield table(title, header, rows)
        reasons = dict.fromkeys((key.contender.title, why) for key, why in self.excluded.items())
        yield table("Left out over TCP", ["Peer", "Why"], reasons)
        failures = (
            [f"{key.contender.title}: {key.suite} {key.name}", why]
            for key, why in self.results.failures.items()
            if key.suite not in WIDE_SUITES or key.contender.is_farside
        )
        yield table("Failures", ["Cell", "What happened"], failures)

    def time(self, key: Key) -> str:
        if key in self.scores.medians:
            return nanoseconds(self.scores.medians[key])
        if key in self.excluded:
            return "left out"
        return "failed" if key in self.results.failures else ABSENT

    def cell(self, suite: str, name: str, label: str) -> list[str]:
        keys = [Key(suite, name, contender) for contender in CONTENDERS]
        fastest = self.scores.fastest_peer(suite, name)
        times = (f"**{self.time(key)}**" if key == fastest else self.time(key) for key in keys)
        speedups = (factor(self.scores.speedup(key)) for key in keys if key.contender.is_farside)
        return [label, *times, *speedups]

    def means(self, group: Group, suite: str) -> list[str]:
        def entry(contender: Contender) -> str:
            if not (found := self.scores.mean(group, contender, suite)):
                return ABSENT
            (mean, count), size = found, len(group.names)
            return FORMATS[group.figure](mean) + (f" ({count} of {size} cells)" * (count < size))

        return list(map(entry, self.farsides))

    def goals(self, suite: str) -> Rows:
        for group, goal in TCP_GROUPS:
            if set(means := self.means(group, suite)) != {ABSENT}:
                yield [group.title, *means, goal if suite == "tcp" else ABSENT]

    def global_figures(self) -> Rows:
        for figure in figures():
            values = [factor(figure.value(self.scores, farside)) for farside in self.farsides]
            if set(values) != {ABSENT}:
                yield [figure.title, *values, figure.goal or ABSENT]

    def pingpongs(self) -> Rows:
        hosts = {contender.name: contender for contender in CONTENDERS}
        medians = self.scores.medians
        for farside in (contender for contender in CONTENDERS if contender.kind == "preloaded"):
            host = hosts[farside.host]
            for name, label in MESSAGES.items():
                alone, loaded = Key("pingpong", name, host), Key("pingpong", name, farside)
                change = spread = ABSENT
                if alone in medians and loaded in medians:
                    change = f"{medians[loaded] / medians[alone] - 1:+.1%}"
                    times = self.results.samples[alone]
                    spread = f"{(max(times) - min(times)) / medians[alone]:.1%}"
                yield [
                    f"{host.title}, {label}",
                    self.time(alone),
                    self.time(loaded),
                    change,
                    spread,
                ]

    def floors(self, suite: str, labels: Mapping[str, str]) -> Rows:
        for name, label in labels.items():
            key = Key(suite, name, MACHINE)
            if times := self.results.samples.get(key):
                yield [label, self.time(key), nanoseconds(min(times)), nanoseconds(max(times))]
