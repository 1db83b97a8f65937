"""Times farside beside its peers and the machine's floors, and writes tables and plots.

The contenders take turns over several rounds, on two ranks bound to cores, and every run checks
the data that it moved. The exit status says whether farside's was right; times are never judged.
`benches/run instructions` guards the hot paths instead, and `benches/run verbs` times that route.
The delay suite needs root, and runs only when it is named.
"""

import argparse
import math
import os
import platform
import re
import shlex
import subprocess
import sys
from collections.abc import Callable, Collection
from pathlib import Path

import programs
import saved
import wide
import wide_set
from catalog import (
    CELLS,
    CONTENDERS,
    DEFAULT_SUITES,
    FLAVORS,
    FLOORS,
    GLOBAL_NAMES,
    LINKS,
    LONG,
    MACHINE,
    MESSAGES,
    OVER_TCP,
    ROUND_TRIP,
    SOCKET_FLOORS,
    STREAMS,
    SUITES,
    WIDE_SUITES,
    Key,
    exclusion,
    is_quick,
    takes_part,
)
from report import Report, describe_trips
from rounds import measure
from wide_report import WideReport


def subset_of(choices: Collection[str]) -> Callable[[str], list[str]]:
    def parse(text: str) -> list[str]:
        chosen = text.split(",")
        if unknown := [word for word in chosen if word not in choices]:
            raise argparse.ArgumentTypeError(f"{unknown[0]!r} is not one of {', '.join(choices)}")
        return [word for word in choices if word in chosen]

    return parse


def positive(text: str) -> int:
    if (number := int(text)) < 1:
        raise argparse.ArgumentTypeError("must be at least 1")
    return number


def pattern(text: str) -> re.Pattern[str]:
    try:
        return re.compile(text)
    except re.error as error:
        raise argparse.ArgumentTypeError(str(error)) from error


def existing_file(text: str) -> Path:
    if not (path := Path(text).resolve()).is_file():
        raise argparse.ArgumentTypeError(f"{text} is no file")
    return path


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="benches/run", description=__doc__)
    lists: dict[str, Collection[str]] = {
        "--suites": SUITES,
        "--cells": CELLS | LONG,
        "--flavors": FLAVORS,
        "--contenders": [contender.name for contender in CONTENDERS],
    }
    for option, choices in lists.items():
        parser.add_argument(
            option,
            type=subset_of(choices),
            default=list(choices),
            metavar="A,B",
            help=f"some of: {', '.join(choices)}",
        )
    parser.set_defaults(suites=DEFAULT_SUITES)
    parser.add_argument(
        "--match",
        type=pattern,
        default="",
        metavar="REGEX",
        help="only the cells with this in their names",
    )
    parser.add_argument("--list", action="store_true", help="only print the cells' names")
    parser.add_argument(
        "--seed", type=int, default=1, help="draws the wide set's sizes; default: %(default)s"
    )
    parser.add_argument(
        "--library",
        type=existing_file,
        metavar="FILE",
        help="preload this libfarside_mpi.so, and do not build one",
    )
    parser.add_argument("--rounds", type=positive, default=3, help="default: %(default)s")
    parser.add_argument(
        "--milliseconds",
        type=positive,
        default=6,
        help="the length of a timed batch, of which the wide set takes a third; "
        "default: %(default)s",
    )
    parser.add_argument(
        "--minutes",
        type=positive,
        help="leave out the later rounds that would make the timing take longer than this",
    )
    parser.add_argument(
        "--trip",
        type=positive,
        metavar="NANOSECONDS",
        help="where cores move, keep the samples taken while a cache line's round trip was about "
        "this long; default: for each suite, the placement in which most cells have one",
    )
    parser.add_argument(
        "--quick",
        action="store_true",
        help="only check the data: one round of 1 ms per cell, and fewer cells and peers",
    )
    parser.add_argument(
        "--out",
        type=Path,
        help="where the results go, and each suite's samples replace its last; default: "
        "target/benches, or its folder partial if cells or contenders are left out",
    )
    parser.add_argument(
        "--page",
        nargs="?",
        const="after",
        choices=("after", "only"),
        help="write the tables and plots of docs/performance.md from all the samples saved there: "
        "after this run, or with no run",
    )
    options = parser.parse_args()
    filters = ("cells", "flavors", "contenders", "quick")
    options.partial = bool(options.match.pattern) or any(
        getattr(options, name) != parser.get_default(name) for name in filters
    )
    if options.quick and options.page:
        parser.error("a quick run's times mean nothing, so they do not go on the page")
    if options.quick:
        options.rounds = options.milliseconds = 1
    if "delay" in options.suites and os.geteuid() != 0:
        parser.error("the delay suite makes network namespaces, which needs root")
    return options


def chosen_keys(options: argparse.Namespace) -> list[Key]:
    cells = [f"{flavor}/{cell}" for flavor in options.flavors for cell in options.cells]
    needed = {ROUND_TRIP, *map(STREAMS.get, options.cells)}
    sockets = [floor for floor in SOCKET_FLOORS if floor in needed]
    names = {"floors": list(FLOORS), "pingpong": list(MESSAGES)}
    # Over TCP, Open MPI with UCX hangs in a first dynamic window that follows a created one.
    dynamic_first = sorted(cells, key=lambda name: not name.startswith("dynamic/"))
    names |= dict.fromkeys(LINKS, dynamic_first + sockets) | GLOBAL_NAMES
    names |= {suite: wide_set.names(suite, options.seed) for suite in WIDE_SUITES}
    contenders = [contender for contender in CONTENDERS if contender.name in options.contenders]
    keys = (
        Key(suite, name, contender)
        for suite in options.suites
        for contender in (*contenders, MACHINE)
        for name in names.get(suite, cells)
        if options.match.search(name) or name in SOCKET_FLOORS
    )
    chosen = [key for key in keys if takes_part(key) and (is_quick(key) or not options.quick)]
    floors = (
        Key(key.suite, floor, MACHINE)
        for key in chosen
        if key.wide_cell and (key.suite in ("programs", "rust") or not options.quick)
        for step in wide.floors(key.name, key.suite in OVER_TCP)
        for floor, _ in step
    )
    return chosen + list(dict.fromkeys(floors))


def describe_machine(keys: list[Key]) -> str:
    model = re.search(r"^model name\s*: (.*)", Path("/proc/cpuinfo").read_text(), re.MULTILINE)
    hosts = {key.contender.host for key in keys if key.contender.kind != "rust"}
    facts = [
        f"{model[1] if model else platform.machine()} with {len(os.sched_getaffinity(0))} CPUs",
        f"Linux {'.'.join(platform.release().split('.')[:2])}",
        *(f"{mpi.title} {programs.version(mpi.name)}" for mpi in CONTENDERS if mpi.name in hosts),
        *(f"{name}={value}" for name, value in os.environ.items() if name.startswith("FARSIDE_")),
    ]
    return ", ".join(facts)


def write_page(directory: Path) -> None:
    # Loading matplotlib takes longer than a few cells do.
    import page

    page.write(saved.load(directory), programs.ROOT / "docs")


def show(run: saved.Run, options: argparse.Namespace, directory: Path) -> None:
    if set(options.suites) - set(WIDE_SUITES):
        import plots

        report = Report(run.results, run.excluded)
        warning = " **This run only checks data: its times mean nothing.**" * options.quick
        text = report.markdown(f"{run.setting} {describe_trips(run.results.trips)}{warning}")
        (directory / "results.md").write_text(text)
        plots.draw(report.scores, directory)
        print(text)
    for suite in () if options.quick else options.suites:
        if suite in WIDE_SUITES:
            wide_report = WideReport(run.results, suite)
            listing = wide_report.growth_table() if suite == "growth" else wide_report.listing()
            (directory / f"{suite}.txt").write_text(listing)
            print(listing)
    print(f"The tables, plots and samples are in {directory}", file=sys.stderr)


def main() -> int:
    options = parse_options()
    directory = options.out or programs.target_directory() / "benches" / (
        "partial" * options.partial
    )
    if options.page == "only":
        write_page(directory)
        return 0
    chosen = chosen_keys(options)
    excluded = {key: why for key in chosen if (why := exclusion(key))}
    keys = [key for key in chosen if key not in excluded]
    if not keys:
        sys.exit("benches/run: none of those contenders has any of those cells")
    if options.list:
        timed = (key for key in keys if key.contender != MACHINE)
        print(*dict.fromkeys(f"{key.suite} {key.name}" for key in timed), sep="\n")
        return 0
    programs.library = options.library
    directory.mkdir(parents=True, exist_ok=True)

    # What shares the machine, read before the run adds to it.
    load = os.getloadavg()[0]
    limit = 60 * (options.minutes or math.inf)
    results = measure(keys, options.rounds, options.milliseconds / 1000, options.trip, limit)

    # Paths mean nothing on another machine.
    command = re.sub(
        r" --(out|library)[ =]('.*?'|\S+)", "", shlex.join(["benches/run", *sys.argv[1:]])
    )
    setting = (
        f"`{command}` on {describe_machine(keys)}: {results.rounds} of {options.rounds} rounds, "
        f"seed {options.seed}, and a load average of {load:.1f} beforehand."
    )
    run = saved.Run(setting, results, excluded)
    saved.save(run, directory)
    show(run, options, directory)
    if options.page:
        write_page(directory)

    # A peer's bug in a cell is only reported. A peer that never ran would inflate the speed-ups.
    ran = {(key.suite, key.contender) for key in results.taken}
    fatal = [
        key
        for key in results.failures
        if key.contender.is_farside or not (options.quick or (key.suite, key.contender) in ran)
    ]
    excused = len(results.failures) - len(fatal)
    note = f", {excused} left out because a peer or the machine failed" if excused else ""
    print(f"{len(results.taken)} passed, {len(fatal)} failed{note}")
    return 1 if fatal else 0


if __name__ == "__main__":
    try:
        sys.exit(main())
    except subprocess.CalledProcessError as error:
        sys.exit(f"benches/run: `{shlex.join(error.cmd)}` failed")
    except KeyboardInterrupt:
        sys.exit(130)
