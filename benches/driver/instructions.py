"""Counts the instructions on the hot paths with callgrind, and holds them to benches/budgets.

The counts are the origin's, for one operation with its loop and arguments. No counted call awaits
the target, and the least of a few tries counts, so they are the same on a busy machine.
"""

import argparse
import math
import os
import re
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import programs

BUDGETS = programs.ROOT / "benches" / "budgets"
HEADROOM = 1.1
HEADING = (
    "# The most instructions for one operation. `benches/run instructions --write` writes this.\n"
)

DIRECT = ("put", "get", "acc", "fetch-add", "cas", "flush", "lock", "strided")
# For each value of FARSIDE_ROUTE, the paths by their titles. On created windows they only issue.
PATHS = {
    "shm": {f"direct/{path}": f"allocate/{path}" for path in DIRECT}
    | {f"ring/{path}": f"create/{path}" for path in ("put", "acc")},
    "tcp": {f"tcp/{path}": f"create/{path}" for path in ("put", "acc")},
}
# Each language's function whose calls are counted.
COUNTED = {"c": "counted", "rust": "farside_bench::counted::counted"}
# Both launchers number the ranks so. Only the origin needs callgrind.
ORIGIN_ONLY = '[ "$PMI_RANK" = 0 ] || shift "$0"; exec "$@"'


def job(language: str, output: Path) -> programs.Command:
    """Starts two ranks, of which the origin writes a numbered file after each counted call."""
    release, function = programs.release_directory(), COUNTED[language]
    callgrind = ["valgrind", "-q", "--tool=callgrind", f"--callgrind-out-file={output}"]
    callgrind += [
        "--collect-atstart=no",
        f"--toggle-collect={function}",
        f"--dump-after={function}",
    ]
    # Files for each thread, so that a progress thread's work is never counted.
    callgrind += ["--separate-threads=yes"]
    rank = ("sh", "-c", ORIGIN_ONLY, str(len(callgrind)), *callgrind)
    if language == "rust":
        words = (str(release / "farside"), "run", "-n", "2", *rank, str(release / "farside-bench"))
        return programs.Command((*words, "count"), dict(os.environ))
    launcher = programs.host_tool("mpich", "MPIEXEC")
    program = programs.host_program("mpich", "counted").words
    words = (*launcher.words, "-n", "2", str(release / "farside"), "mpi", *rank, *program)
    return programs.Command(words, launcher.environment)


def count(language: str, route: str) -> dict[str, float]:
    titles = {name: f"{language}/{title}" for title, name in PATHS[route].items()}
    with tempfile.TemporaryDirectory() as folder:
        command = job(language, Path(folder, "out"))
        # Unlike a SIGKILL from here, `timeout` lets the launcher end its ranks.
        run = subprocess.run(
            ("timeout", "600", *command.words, *titles),
            env=command.environment | {"FARSIDE_ROUTE": route},
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
        )
        if run.returncode:
            sys.exit(f"{run.stdout}{run.stderr}benches/run: counting {language} on {route} failed")
        tries: dict[str, list[float]] = {title: [] for title in titles.values()}
        calls = re.findall(r"^counted (\S+) (\d+)$", run.stdout, re.MULTILINE)
        for number, (name, operations) in enumerate(calls, 1):
            dump = Path(folder, f"out.{number}-01").read_text()
            (total,) = re.findall(r"^totals: (\d+)", dump, re.MULTILINE)
            tries[titles[name]].append(int(total) / int(operations))
    return {title: min(counts, default=0) for title, counts in tries.items()}


def main() -> int:
    parser = argparse.ArgumentParser(prog="benches/run instructions", description=__doc__)
    parser.add_argument("--write", action="store_true", help="set the budgets to the counts + 10%%")
    write = parser.parse_args().write
    # Built before the threads would race to.
    programs.release_directory()
    programs.host_program("mpich", "counted")
    jobs = [(language, route) for language in COUNTED for route in PATHS]
    with ThreadPoolExecutor(2) as pool:
        counts = {
            title: found
            for some in pool.map(lambda each: count(*each), jobs)
            for title, found in some.items()
        }
    if write:
        lines = (f"{title:22}{math.ceil(HEADROOM * found):5}\n" for title, found in counts.items())
        BUDGETS.write_text(HEADING + "".join(lines))
    entries = (line.split() for line in BUDGETS.read_text().splitlines() if line[:1] not in "#")
    budgets = {title: int(budget) for title, budget in entries}
    failed = 0
    for title, found in counts.items():
        # A count of nothing means that callgrind did not see the call.
        within = 1 <= found <= budgets.get(title, 0)
        failed += not within
        print(f"{'ok' if within else 'FAILED':7}{title:22}{found:7.1f} of {budgets.get(title, 0)}")
    print(f"{len(counts) - failed} passed, {failed} failed")
    return 1 if failed else 0


if __name__ == "__main__":
    sys.exit(main())
