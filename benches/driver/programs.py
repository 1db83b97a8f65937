"""Builds the benchmark programs, and knows the command that starts each for a contender."""

import json
import os
import subprocess
from dataclasses import dataclass
from functools import cache
from pathlib import Path

from catalog import GLOBAL_SUITES, LINKS, OVER_TCP, Contender

ROOT = Path(__file__).resolve().parents[2]
SOURCES = ROOT / "benches" / "mpi"
HOSTS = str(ROOT / "tests" / "hosts.sh")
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
    output = capture("bash", "-c", script, HOSTS)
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
def host_program(host: str, suite: str, with_header: bool = False) -> Command:
    """The suite's program. farside and the peers on one host all run this same file, unless it is
    built to use farside.h."""
    if suite == "python":
        python = host_tool(host, "PYTHON", "use_python")
        return Command((*python.words, str(SOURCES / "cells.py")), python.environment)
    if suite == "fortran":
        compiler, source = host_tool(host, "MPIFC", "use_fortran"), "cells.f90"
    else:
        compiler, source = host_tool(host, "MPICC"), f"{suite}.c"
    program = target_directory() / "benches" / host / (suite + "-farside" * with_header)
    program.parent.mkdir(parents=True, exist_ok=True)
    arguments = ["-O2", "-Wall", "-Wextra", str(SOURCES / source), "-o", str(program), "-lm"]
    if with_header:
        arguments += ["-DFARSIDE", f"-I{ROOT / 'adapters' / 'mpi' / 'include'}"]
        arguments += [f"-L{release_directory()}", "-lfarside_mpi"]
        arguments += ["-Xlinker", "-rpath", "-Xlinker", str(release_directory())]
    subprocess.run((*compiler.words, *arguments), env=compiler.environment, check=True)
    return Command((str(program),), compiler.environment)


@cache
def delayed_link() -> str:
    """The script that puts a delay between the ranks. Installs what it needs."""
    packages = ("iproute2", "vde-switch", "vde-wirefilter")
    capture("bash", "-c", 'source "$0" && debian_packages "$@"', HOSTS, *packages)
    return str(ROOT / "benches" / "delayed-link")


def command(contender: Contender, suite: str) -> Command:
    """Starts the suite on two ranks, each bound to a core. Builds whatever that needs."""
    if contender.kind == "rust":
        launcher = [str(release_directory() / "farside"), "run"]
        program = Command((str(release_directory() / "farside-bench"),), dict(os.environ))
    else:
        launcher = [*host_tool(contender.host, "MPIEXEC").words, *BIND[contender.host]]
        over_tcp = "sockets" if contender.kind == "machine" else "cells"
        if suite in GLOBAL_SUITES:
            program = host_program(contender.host, "global", contender.is_farside)
        else:
            program = host_program(contender.host, over_tcp if suite in LINKS else suite)
    rank = program.words
    if contender.kind == "preloaded":
        rank = (str(release_directory() / "farside"), "mpi", *rank)
    if suite == "delay":
        # The link goes when the driver does, however that ends.
        launcher = ["setpriv", "--pdeathsig", "KILL", delayed_link(), "job", *launcher]
        rank = (delayed_link(), "rank", *rank)
    settings = contender.settings + (contender.over_tcp if suite in OVER_TCP else ())
    return Command((*launcher, "-n", "2", *rank), program.environment | dict(settings))


def version(host: str) -> str:
    """The version of a host MPI, from its package's record."""
    (prefix,) = host_tool(host, "MPI_PREFIX").words
    record = next(Path(prefix, "conda-meta").glob(f"{host}-[0-9]*.json"))
    return str(json.loads(record.read_text())["version"])
