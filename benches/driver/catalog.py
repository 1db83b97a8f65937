"""What is measured, and who takes part."""

from dataclasses import dataclass
from typing import Literal, NamedTuple
from zlib import crc32

import wide

SMALL = {
    "put": "put, 8 B",
    "get": "get, 8 B",
    "acc": "accumulate, 8 B",
    "fetch-add": "fetch-and-add",
    "cas": "compare-and-swap",
    "put-rate": "put rate, 8 B",
    "acc-rate": "accumulate rate, 8 B",
    "lock-put": "lock, put, unlock",
}
# The cells that enter the means.
MAIN = SMALL | {
    "put-4k": "put, 4 KiB",
    "acc-4k": "accumulate, 4 KiB",
    "put-256k": "put, 256 KiB",
    "acc-256k": "accumulate, 256 KiB",
    "strided": "strided put, 1,024 doubles",
    "fence": "put and fence",
    "pscw": "post, start, complete, wait",
    "create-free": "create and free a window",
}
CELLS = MAIN | {
    "busy": "lock, accumulate, unlock at a busy target",
    "fresh-type": "put of 64 doubles, datatype made and freed",
}
# The cells that enter the mean over TCP.
TCP_MAIN = {cell: title for cell, title in MAIN.items() if cell != "create-free"}
# These are timed only over TCP, and only on one flavor, because they take long.
LONG = {
    "get-256k": "get, 256 KiB",
    "put-4m": "put, 4 MiB",
    "get-4m": "get, 4 MiB",
    "put-64m": "put, 64 MiB",
    "get-64m": "get, 64 MiB",
}
LONG_FLAVOR = "create"
TCP_CELLS = TCP_MAIN | {"busy": CELLS["busy"]} | LONG

FLAVORS = {
    "allocate": "Allocated windows",
    "create": "Created windows",
    "dynamic": "Dynamic windows",
    "alloc-mem": "Windows created over MPI_Alloc_mem memory",
}
USER_MEMORY = ("create", "dynamic")
THREE_FLAVORS = ("allocate", *USER_MEMORY)

MESSAGES = {"8": "8 B", "65536": "64 KiB"}

FLOORS = {
    "store-fence": "a store and a fence",
    "locked-add": "a locked add",
    "copy/4096": "copying 4 KiB",
    "copy/262144": "copying 256 KiB",
    "cache-line": "a cache line there and back",
    "vm-write/8": "process_vm_writev, 8 B",
    "vm-write/262144": "process_vm_writev, 256 KiB",
}

# The suites in which everyone uses TCP. Each has its own floors.
LINKS = {"tcp": "TCP on loopback", "delay": "TCP with 1 ms of delay each way"}
# Those floors are named by the bytes that a raw socket moves before a one-byte answer.
ROUND_TRIP = wide.ROUND_TRIP
SOCKET_FLOORS = {
    ROUND_TRIP: "a round trip",
    str(256 << 10): "256 KiB and an answer",
    str(4 << 20): "4 MiB and an answer",
    str(64 << 20): "64 MiB and an answer",
}
# The floor of each cell that is judged by its bandwidth.
STREAMS = {
    f"{operation}-{size}": str(length)
    for size, length in (("256k", 256 << 10), ("4m", 4 << 20), ("64m", 64 << 20))
    for operation in ("put", "get")
}

# Global memory and notified access. The peers do the same work in the usual way of plain MPI.
ALLOCATIONS = {
    "alloc-4k": "allocate and free, 4 KiB",
    "alloc-256k": "allocate and free, 256 KiB",
    "alloc-16m": "allocate and free, 16 MiB",
}
HAND_OFFS = {
    "hand-off": "hand-off, 8 B",
    "hand-off-apart": "hand-off, 8 B, counter in another line",
    "hand-off-4k": "hand-off, 4 KiB",
}
# Only farside has these, and the line that it is compared with.
ACCESSES = {cell: SMALL[cell] for cell in ("put", "get", "fetch-add", "put-rate")}
COMPARISONS = {
    f"{way}-{cell}": f"{work}, by {way}"
    for cell, work in ACCESSES.items()
    for way in ("window", "pointer")
}
GLOBAL_CELLS = ALLOCATIONS | HAND_OFFS | {"line": "a cache line, one way"} | COMPARISONS
GLOBAL_SUITES = {"global": "Global memory", "global-tcp": "Global memory over TCP on loopback"}
GLOBAL_NAMES = {
    "global": [
        *(f"allocate/{cell}" for cell in GLOBAL_CELLS),
        *(f"create/{cell}" for cell in HAND_OFFS | COMPARISONS),
    ],
    # Open MPI's allocated windows would still use shared memory.
    "global-tcp": [f"create/{cell}" for cell in ("hand-off", "hand-off-4k", *COMPARISONS)],
}

# The suites that time a sample of the wide cells in another language. Rust's peers run them in C.
LANGUAGES = {"rust": "Rust", "fortran": "Fortran (mpi_f08)", "python": "Python (mpi4py)"}
# The suites whose cells wide_set.py names.
WIDE_SUITES = {
    "wide": "The wide set on one node",
    "wide-tcp": "The wide set over TCP on loopback",
    "programs": "Whole programs",
    "growth": "Growth",
} | LANGUAGES
OVER_TCP = (*LINKS, "global-tcp", "wide-tcp")

# The delayed link needs root.
DEFAULT_SUITES = ("cells", "pingpong", "floors", "tcp", *GLOBAL_SUITES, *WIDE_SUITES)
SUITES = (*DEFAULT_SUITES, "delay")

Settings = tuple[tuple[str, str], ...]


@dataclass(frozen=True)
class Contender:
    """A library in one setting."""

    name: str
    title: str
    kind: Literal["peer", "preloaded", "rust", "machine"]
    # The MPI that builds and starts its programs. It is also the name of that MPI's default peer.
    host: str = "mpich"
    settings: Settings = ()
    # What it takes, on top of those, to use TCP between two ranks of one machine.
    over_tcp: Settings = ()

    @property
    def is_farside(self) -> bool:
        return self.kind in ("preloaded", "rust")


# Left to itself Open MPI tries UCX for every window and gives up, which costs 0.7 ms each time.
WITHOUT_UCX = (("OMPI_MCA_osc", "^ucx"),)

MPICH_TCP = (("MPIR_CVAR_NOLOCAL", "1"), ("UCX_TLS", "tcp,self"))
OPENMPI_TCP = (("OMPI_MCA_btl", "tcp,self"), ("OMPI_MCA_pml", "ob1"))
FARSIDE_TCP = (("FARSIDE_ROUTE", "tcp"),)

CONTENDERS = (
    Contender("mpich", "MPICH", "peer", over_tcp=MPICH_TCP),
    Contender(
        "mpich-ofi",
        "MPICH, libfabric",
        "peer",
        settings=(("MPIR_CVAR_CH4_NETMOD", "ofi"), ("FI_PROVIDER", "tcp")),
        over_tcp=(("MPIR_CVAR_NOLOCAL", "1"),),
    ),
    Contender(
        "openmpi",
        "Open MPI",
        "peer",
        "openmpi",
        WITHOUT_UCX,
        over_tcp=(("OMPI_MCA_osc", "rdma"), *OPENMPI_TCP),
    ),
    Contender(
        "openmpi-ucx",
        "Open MPI, UCX",
        "peer",
        "openmpi",
        (
            ("OMPI_MCA_osc", "ucx"),
            ("OMPI_MCA_opal_common_ucx_tls", "any"),
            ("OMPI_MCA_opal_common_ucx_devices", "any"),
        ),
        over_tcp=(("UCX_TLS", "tcp,self"), *OPENMPI_TCP),
    ),
    Contender("farside-mpich", "farside on MPICH", "preloaded", over_tcp=FARSIDE_TCP + MPICH_TCP),
    Contender(
        "farside-openmpi",
        "farside on Open MPI",
        "preloaded",
        "openmpi",
        WITHOUT_UCX,
        over_tcp=FARSIDE_TCP + OPENMPI_TCP,
    ),
    Contender("farside-rust", "farside from Rust", "rust", over_tcp=FARSIDE_TCP),
)
MACHINE = Contender("machine", "this machine", "machine")
BY_NAME = {contender.name: contender for contender in (*CONTENDERS, MACHINE)}


class Key(NamedTuple):
    """One contender in one cell."""

    suite: str
    name: str
    contender: Contender

    @property
    def flavor(self) -> str:
        return self.name.partition("/")[0]

    @property
    def cell(self) -> str:
        return self.name.partition("/")[2]

    @property
    def wide_cell(self) -> wide.Cell | None:
        is_wide = self.suite in WIDE_SUITES and wide.is_cell(self.name)
        return wide.parse(self.name) if is_wide else None


def takes_part(key: Key) -> bool:
    """Whether the cell exists for this contender."""
    suite, name, contender = key
    if suite in WIDE_SUITES:
        own = "rust" if suite == "rust" else "preloaded"
        return contender.kind == own or (contender.kind == "peer" and suite != "growth")
    if suite == "floors":
        return contender.kind == "machine"
    if contender.kind == "machine" or name in SOCKET_FLOORS:
        return contender.kind == "machine" and name in SOCKET_FLOORS
    flavor, cell = key.flavor, key.cell
    if suite in GLOBAL_SUITES:
        return contender.is_farside or cell in ALLOCATIONS | HAND_OFFS
    if suite in LINKS:
        return cell in TCP_CELLS and flavor in ((LONG_FLAVOR,) if cell in LONG else THREE_FLAVORS)
    if cell in LONG:
        return False
    if contender.kind == "rust":
        return suite == "cells" and flavor in THREE_FLAVORS
    # A ping-pong compares farside only with the host that it is loaded into.
    return suite == "cells" or contender.is_farside or contender.name == contender.host


def is_quick(key: Key) -> bool:
    """Whether a quick run has this cell. It spends its time on checking farside."""
    if key.contender.kind == "peer":
        return (key.suite, key.flavor, key.contender.name) == ("cells", "create", "mpich")
    if cell := key.wide_cell:
        # The two hosts share the many cells.
        host = ("mpich", "openmpi")[crc32(key.name.encode()) % 2]
        shared_out = key.contender.kind == "preloaded" and key.suite in ("wide", "wide-tcp")
        short = cell.bytes < 1 << 20 and key.suite != "growth" and cell.ranks <= 4
        return short and (key.contender.host == host or not shared_out)
    return key.cell not in ("put-64m", "get-64m") and key.name != STREAMS["put-64m"]


def exclusion(key: Key) -> str | None:
    """Why a peer's time in this cell would not be that of the same work over TCP."""
    if key.suite == "wide-tcp" and (cell := key.wide_cell):
        small = cell.verb in ("put", "rput") and cell.bytes <= 64 and "batch" not in cell.settings
        name = f"{cell.memory}/{'put' if small and cell.sync == 'flush' else 'other'}"
        return exclusion(Key("tcp", name, key.contender))
    if key.suite in LINKS:
        if key.contender.name == "openmpi" and key.flavor == "allocate":
            return "its allocated windows still use shared memory"
        if key.contender.name == "mpich-ofi" and key.cell == "put":
            return "its small put and flush beats one round trip, so has not waited for the target"
        # On loopback 64 puts outlast a round trip, so there the cell stays, in the peer's favour.
        if (key.contender.name, key.cell, key.suite) == ("mpich-ofi", "put-rate", "delay"):
            return "over the delayed link, its 64 puts and a flush also beat one round trip"
    return None
