"""Builds the benchmark programs, and knows the command that starts each for a contender."""

import json
import os
import subprocess
from dataclasses import dataclass
from functools import cache
from pathlib import Path

from catalog import Contender

ROOT = Path(__file__).resolve().parents[2]
SOURCES = ROOT / "benches" / "mpi"
# Overloading is allowed so that the data can still be checked on a machine with one core.
BIND = {"mpich": ("-bind-to", "core"), "openmpi": ("--bind-to", "core:overload-allowed")}


@dataclass(frozen=True)
class Command:
    words: tuple[str, ...]
    environment: dict[str, str]


@cache
def host_tool(host: str, variable: str, setup: str = "true") -> Command:
    """Asks the tests' host script, which installs what is missing, for one of its commands."""
    script = (
        f'source "$0" && {{ use_host {host} && {setup}; }} >&2 &&'
        f' printf "%s\\0" "${{{variable}[@]}}" "" && env -0'
    )
    output = capture("bash", "-c", script, str(ROOT / "tests" / "hosts.sh"))
    words, _, entries = output.partition("\0\0")
    environment = dict(entry.split("=", 1) for entry in entries.split("\0") if entry)
    return Command(tuple(words.split("\0")), environment)


def capture(*words: str) -> str:
    return subprocess.run(words, cwd=ROOT, check=True, stdout=subprocess.PIPE, text=True).stdout


@cache
def target_directory() -> Path:
    metadata = capture("cargo", "metadata", "--no-deps", "--format-version=1")
    return Path(json.loads(metadata)["target_directory"])


@cache
def release_directory() -> Path:
    """Builds farside as its users do."""
    capture("cargo", "build", "--release")
    return target_directory() / "release"


@cache
def host_program(host: str, suite: str) -> Command:
    """The suite's program. farside and the peers on one host all run this same file."""
    if suite == "python":
        python = host_tool(host, "PYTHON", "use_python")
        return Command((*python.words, str(SOURCES / "cells.py")), python.environment)
    if suite == "fortran":
        compiler, source = host_tool(host, "MPIFC", "use_fortran"), "cells.f90"
    else:
        compiler, source = host_tool(host, "MPICC"), f"{suite}.c"
    program = target_directory() / "benches" / host / suite
    program.parent.mkdir(parents=True, exist_ok=True)
    arguments = ("-O2", "-Wall", "-Wextra", str(SOURCES / source), "-o", str(program), "-lm")
    subprocess.run((*compiler.words, *arguments), env=compiler.environment, check=True)
    return Command((str(program),), compiler.environment)


def command(contender: Contender, suite: str) -> Command:
    """Starts the suite on two ranks, each bound to a core. Builds whatever that needs."""
    if contender.kind == "rust":
        release = release_directory()
        words = (str(release / "farside"), "run", "-n", "2", str(release / "farside-bench"))
        return Command(words, dict(os.environ))
    host = contender.host
    program = host_program(host, suite)
    preload = (str(release_directory() / "farside"), "mpi") if contender.is_farside else ()
    return Command(
        (*host_tool(host, "MPIEXEC").words, *BIND[host], "-n", "2", *preload, *program.words),
        program.environment | dict(contender.settings),
    )


def version(host: str) -> str:
    """The version of a host MPI, from its package's record."""
    (prefix,) = host_tool(host, "MPI_PREFIX").words
    record = next(Path(prefix, "conda-meta").glob(f"{host}-[0-9]*.json"))
    return str(json.loads(record.read_text())["version"])
