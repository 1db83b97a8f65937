"""Keeps each suite's latest samples in a file of its own, so that separate runs can be combined."""

import json
import sys
from pathlib import Path
from typing import NamedTuple

from catalog import BY_NAME, SUITES, Key
from placement import Sample
from results import Results


class Run(NamedTuple):
    # The command and the machine, as a sentence.
    setting: str
    results: Results
    excluded: dict[Key, str]


def save(run: Run, directory: Path) -> None:
    results = run.results
    parts: dict[str, dict[Key, str] | dict[Key, list[Sample]]] = {
        "taken": results.taken,
        "failures": results.failures,
        "excluded": run.excluded,
    }
    (directory / "samples").mkdir(exist_ok=True)
    for suite in {key.suite for key in (*results.taken, *results.failures)}:
        record = {"setting": run.setting, "trip": results.trips[suite]} | {
            title: [[key.name, key.contender.name, part[key]] for key in part if key.suite == suite]
            for title, part in parts.items()
        }
        (directory / "samples" / f"{suite}.json").write_text(json.dumps(record) + "\n")


def load_suite(suite: str, path: Path) -> Run:
    record = json.loads(path.read_text())
    taken, failures, excluded = (
        {Key(suite, name, BY_NAME[contender]): value for name, contender, value in record[title]}
        for title in ("taken", "failures", "excluded")
    )
    samples = {key: [Sample(time, tuple(trips)) for time, trips in taken[key]] for key in taken}
    results = Results(samples, {suite: record["trip"]}, failures)
    return Run(record["setting"], results, excluded)


def load(directory: Path) -> dict[str, Run]:
    paths = {suite: directory / "samples" / f"{suite}.json" for suite in SUITES}
    runs = {suite: load_suite(suite, path) for suite, path in paths.items() if path.exists()}
    return runs or sys.exit(f"benches/run: no samples have been saved in {directory}")
