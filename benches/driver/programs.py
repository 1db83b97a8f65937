"""Builds the benchmark programs, and knows the command that starts each for a contender."""

import json
import os
import subprocess
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import NamedTuple

from catalog import GLOBAL_SUITES, LINKS, OVER_TCP, Key

ROOT = Path(__file__).resolve().parents[2]
SOURCES = ROOT / "benches" / "mpi"
HOSTS = str(ROOT / "tests" / "hosts.sh")
# Overloading is allowed so that the data can still be checked on a machine with one core.
BIND = {"mpich": ("-bind-to", "core"), "openmpi": ("--bind-to", "core:overload-allowed")}
UNBOUND = {"mpich": ("-bind-to", "none"), "openmpi": ("--bind-to", "none")}
# The floors' loops are to be as fast as a compiler makes them for this machine.
OPTIMIZED = ("-O3", "-march=native", "-fcx-limited-range", "-fno-strict-aliasing")

# A libfarside_mpi.so to preload in place of the one that would be built.
library: Path | None = None


class Launch(NamedTuple):
    """Cells with the same one can run in one job."""

    program: str
    ranks: int = 2
    threads: int = 1
    # Cells that take long to set up have a job of their own, with more patience.
    costly: bool = False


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


def build(compiler: Command, output: Path, sources: Sequence[Path], *options: str) -> str:
    """Compiles unless `output` is newer than all that it may depend on."""
    inputs = (*sources, *SOURCES.rglob("*.h"), *ROOT.glob("adapters/mpi/include/*"), Path(__file__))
    if not output.exists() or output.stat().st_mtime < max(path.stat().st_mtime for path in inputs):
        output.parent.mkdir(parents=True, exist_ok=True)
        arguments = ("-O2", "-Wall", "-Wextra", *map(str, sources), "-o", str(output), *options)
        subprocess.run((*compiler.words, *arguments, "-lm"), env=compiler.environment, check=True)
    return str(output)


@cache
def host_program(host: str, name: str, with_header: bool = False) -> Command:
    """farside and the peers on one host all run this same file, unless it is built to use
    farside.h."""
    folder, compiler = target_directory() / "benches" / host, host_tool(host, "MPICC")
    if name in ("fortran", "python"):
        sources = [path for path in SOURCES.glob("wide/*.c") if path.name != "main.c"]
        # What it builds is never timed, so it need not be fast.
        checks = build(
            compiler,
            folder / "libwide.so",
            sources,
            "-O1",
            "-fno-strict-aliasing",
            "-shared",
            "-fPIC",
        )
        if name == "python":
            python = host_tool(host, "PYTHON", "use_python")
            return Command((*python.words, str(SOURCES / "cells.py"), checks), python.environment)
        compiler, sources = host_tool(host, "MPIFC", "use_fortran"), [SOURCES / "cells.f90"]
        options = [checks, f"-J{folder}"]
    elif (SOURCES / name).is_dir():
        sources, options = list(SOURCES.glob(f"{name}/*.c")), [*OPTIMIZED, "-pthread"]
    else:
        sources, options = [SOURCES / f"{name}.c"], []
    if with_header:
        options += ["-DFARSIDE", f"-I{ROOT / 'adapters' / 'mpi' / 'include'}"]
        options += [f"-L{release_directory()}", "-lfarside_mpi"]
        options += ["-Xlinker", "-rpath", "-Xlinker", str(release_directory())]
    program = build(compiler, folder / (name + "-farside" * with_header), sources, *options)
    return Command((program,), compiler.environment)


@cache
def delayed_link() -> str:
    """The script that puts a delay between the ranks. Installs what it needs."""
    packages = ("iproute2", "vde-switch", "vde-wirefilter")
    capture("bash", "-c", 'source "$0" && debian_packages "$@"', HOSTS, *packages)
    return str(ROOT / "benches" / "delayed-link")


def launch(key: Key) -> Launch:
    if cell := key.wide_cell:
        foreign = key.suite in ("fortran", "python") and key.contender.kind != "machine"
        program = key.suite if foreign or key.suite == "programs" else "wide"
        return Launch(program, cell.ranks, cell.number("threads"), cell.is_costly)
    if key.contender.kind == "machine":
        return Launch("sockets" if key.suite in OVER_TCP else "floors")
    if key.suite in GLOBAL_SUITES:
        return Launch("global")
    return Launch("cells" if key.suite in LINKS else key.suite)


def command(key: Key) -> Command:
    """Starts the job that can run this cell, with each rank bound to a core unless it is a crowd.
    Builds whatever that needs."""
    suite, _, contender = key
    name, ranks, threads, _ = launch(key)
    if contender.kind == "rust":
        launcher = [str(release_directory() / "farside"), "run"]
        program = Command((str(release_directory() / "farside-bench"),), dict(os.environ))
    else:
        binding = BIND if (ranks, threads) == (2, 1) else UNBOUND
        launcher = [*host_tool(contender.host, "MPIEXEC").words, *binding[contender.host]]
        program = host_program(contender.host, name, name == "global" and contender.is_farside)
    rank = program.words
    if contender.kind == "preloaded" and library:
        rank = ("env", f"LD_PRELOAD={library}", *rank)
    elif contender.kind == "preloaded":
        rank = (str(release_directory() / "farside"), "mpi", *rank)
    if suite == "delay":
        # The link goes when the driver does, however that ends.
        launcher = ["setpriv", "--pdeathsig", "KILL", delayed_link(), "job", *launcher]
        rank = (delayed_link(), "rank", *rank)
    settings = contender.settings + (contender.over_tcp if suite in OVER_TCP else ())
    # Else Open MPI's launcher waits for seconds after a rank has died.
    environment = program.environment | dict(settings) | {"PRTE_MCA_odls_base_sigkill_timeout": "0"}
    return Command((*launcher, "-n", str(ranks), *rank), environment)


def version(host: str) -> str:
    """The version of a host MPI, from its package's record."""
    (prefix,) = host_tool(host, "MPI_PREFIX").words
    record = next(Path(prefix, "conda-meta").glob(f"{host}-[0-9]*.json"))
    return str(json.loads(record.read_text())["version"])
