"""Times farside beside its peers and the machine's floors, and writes tables and plots.

The contenders take turns over several rounds, on two ranks bound to cores, and every run checks
the data that it moved. The exit status says whether farside's was right; times are never judged.
The delay suite needs root, and runs only when it is named.
"""

import argparse
import json
import os
import platform
import re
import shlex
import subprocess
import sys
from collections.abc import Callable, Collection
from pathlib import Path

import plots
import programs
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
    ROUND_TRIP,
    SOCKET_FLOORS,
    STREAMS,
    SUITES,
    Key,
    exclusion,
    is_quick,
    takes_part,
)
from report import Report
from rounds import Results, measure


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
    parser.add_argument("--rounds", type=positive, default=5, help="default: %(default)s")
    parser.add_argument(
        "--milliseconds",
        type=positive,
        default=20,
        help="how long each cell is timed in each round; default: %(default)s",
    )
    parser.add_argument(
        "--trip",
        type=positive,
        metavar="NANOSECONDS",
        help="where cores move, keep the samples taken while a cache line's round trip was about "
        "this long; default: the commonest",
    )
    parser.add_argument(
        "--quick",
        action="store_true",
        help="only check the data: one round of 1 ms per cell, and fewer cells over TCP",
    )
    parser.add_argument("--out", type=Path, help="where the results go; default: target/benches")
    options = parser.parse_args()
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
    contenders = [contender for contender in CONTENDERS if contender.name in options.contenders]
    keys = (
        Key(suite, name, contender)
        for suite in options.suites
        for contender in (*contenders, MACHINE)
        for name in names.get(suite, cells)
    )
    return [key for key in keys if takes_part(key) and (is_quick(key) or not options.quick)]


def describe(options: argparse.Namespace, keys: list[Key], trip: float) -> str:
    model = re.search(r"^model name\s*: (.*)", Path("/proc/cpuinfo").read_text(), re.MULTILINE)
    hosts = {key.contender.host for key in keys if key.contender.kind != "rust"}
    facts = [
        f"{model[1] if model else platform.machine()} with {len(os.sched_getaffinity(0))} CPUs",
        f"Linux {platform.release()}",
        *(f"{mpi.title} {programs.version(mpi.name)}" for mpi in CONTENDERS if mpi.name in hosts),
        *(f"{name}={value}" for name, value in os.environ.items() if name.startswith("FARSIDE_")),
    ]
    text = (
        f"`{shlex.join(['benches/run', *sys.argv[1:]])}` on {', '.join(facts)}. "
        f"Two ranks, bound to cores; {options.rounds} x {options.milliseconds} ms for each cell, "
        f"kept if a cache line's round trip before and after was about {trip:.0f} ns."
    )
    return (
        f"{text} **This run only checks data: its times mean nothing.**" if options.quick else text
    )


def save_samples(results: Results, path: Path) -> None:
    records = [
        {"suite": suite, "name": name, "contender": contender.name, **sample._asdict()}
        for (suite, name, contender), taken in results.taken.items()
        for sample in taken
    ]
    path.write_text(json.dumps(records, indent=1) + "\n")


def main() -> int:
    options = parse_options()
    chosen = chosen_keys(options)
    excluded = {key: why for key in chosen if (why := exclusion(key))}
    keys = [key for key in chosen if key not in excluded]
    if not keys:
        sys.exit("benches/run: none of those contenders has any of those cells")
    directory = options.out or programs.target_directory() / "benches"
    directory.mkdir(parents=True, exist_ok=True)

    results = measure(keys, options.rounds, options.milliseconds / 1000, options.trip)

    save_samples(results, directory / "samples.json")
    report = Report(results, excluded)
    text = report.markdown(describe(options, keys, results.trip))
    (directory / "results.md").write_text(text)
    plots.draw(report.scores, directory)
    print(text)
    print(f"The tables, plots and samples are in {directory}", file=sys.stderr)

    # A peer's bug in a cell is only reported. A peer that never ran would inflate the speed-ups.
    ran = {(key.suite, key.contender) for key in results.taken}
    fatal = [
        key
        for key in results.failures
        if key.contender.is_farside or (key.suite, key.contender) not in ran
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
