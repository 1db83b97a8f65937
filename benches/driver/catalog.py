"""What is measured, and who takes part."""

from dataclasses import dataclass
from typing import Literal, NamedTuple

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

FLAVORS = {
    "allocate": "Allocated windows",
    "create": "Created windows",
    "dynamic": "Dynamic windows",
    "alloc-mem": "Windows created over MPI_Alloc_mem memory",
}
USER_MEMORY = ("create", "dynamic")

# The suites that time a few cells through another language's bindings.
LANGUAGES = {"fortran": "Fortran (mpi_f08)", "python": "Python (mpi4py)"}
LANGUAGE_CELLS = ("put", "get", "acc", "fetch-add")
LANGUAGE_FLAVORS = ("allocate", "create")

MESSAGES = {"8": "8 B", "65536": "64 KiB"}

FLOORS = {
    "store-fence": "a store and a fence",
    "locked-add": "a locked add",
    "copy-4k": "copying 4 KiB",
    "copy-256k": "copying 256 KiB",
    "cache-line": "a cache line there and back",
    "vm-write": "process_vm_writev, 8 B",
    "vm-write-256k": "process_vm_writev, 256 KiB",
    "tcp": "a TCP round trip on loopback",
}

SUITES = ("cells", *LANGUAGES, "pingpong", "floors")


@dataclass(frozen=True)
class Contender:
    """A library in one setting."""

    name: str
    title: str
    kind: Literal["peer", "preloaded", "rust", "machine"]
    # The MPI that builds and starts its programs. It is also the name of that MPI's default peer.
    host: str = "mpich"
    settings: tuple[tuple[str, str], ...] = ()

    @property
    def is_farside(self) -> bool:
        return self.kind in ("preloaded", "rust")


# Left to itself Open MPI tries UCX for every window and gives up, which costs 0.7 ms each time.
WITHOUT_UCX = (("OMPI_MCA_osc", "^ucx"),)

CONTENDERS = (
    Contender("mpich", "MPICH", "peer"),
    Contender(
        "mpich-ofi",
        "MPICH, libfabric",
        "peer",
        settings=(("MPIR_CVAR_CH4_NETMOD", "ofi"), ("FI_PROVIDER", "tcp")),
    ),
    Contender("openmpi", "Open MPI", "peer", "openmpi", WITHOUT_UCX),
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
    ),
    Contender("farside-mpich", "farside on MPICH", "preloaded"),
    Contender("farside-openmpi", "farside on Open MPI", "preloaded", "openmpi", WITHOUT_UCX),
    Contender("farside-rust", "farside from Rust", "rust"),
)
MACHINE = Contender("machine", "this machine", "machine")


class Key(NamedTuple):
    """One contender in one cell."""

    suite: str
    name: str
    contender: Contender


def takes_part(key: Key) -> bool:
    """Whether the cell exists for this contender."""
    suite, name, contender = key
    if suite == "floors" or contender.kind == "machine":
        return suite == "floors" and contender.kind == "machine"
    if contender.kind == "rust":
        return suite == "cells" and not name.startswith("alloc-mem/")
    if suite in LANGUAGES:
        flavor, cell = name.split("/")
        return flavor in LANGUAGE_FLAVORS and cell in LANGUAGE_CELLS
    # A ping-pong compares farside only with the host that it is loaded into.
    return suite == "cells" or contender.is_farside or contender.name == contender.host
