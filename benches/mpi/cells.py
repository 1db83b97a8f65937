"""A few of the small cells of cells.c through mpi4py, with the same arguments and output."""

import sys
import time
from array import array
from collections.abc import Callable

from mpi4py import MPI

ORIGIN, TARGET = 0, 1
INITIAL = 1000003
WORDS = 512
WORLD = MPI.COMM_WORLD


def put(window: MPI.Win, n: int) -> bool:
    value = array("q", [0])
    for turn in range(1, n + 1):
        value[0] = turn
        window.Put(value, TARGET)
        window.Flush(TARGET)
    return True


def get(window: MPI.Win, n: int) -> bool:
    value = array("q", [0])
    for _ in range(n):
        value[0] = 0
        window.Get(value, TARGET)
        window.Flush(TARGET)
        if value[0] != INITIAL:
            return False
    return True


def accumulate(window: MPI.Win, n: int) -> bool:
    one = array("q", [1])
    for _ in range(n):
        window.Accumulate(one, TARGET)
        window.Flush(TARGET)
    return True


def fetch_and_add(window: MPI.Win, n: int) -> bool:
    one, old = array("q", [1]), array("q", [0])
    for expected in range(INITIAL, INITIAL + n):
        window.Fetch_and_op(one, old, TARGET)
        window.Flush(TARGET)
        if old[0] != expected:
            return False
    return True


# The origin's work, which says whether it fetched the right values, and the target's first word
# after n turns of it.
CELLS: dict[str, tuple[Callable[[MPI.Win, int], bool], Callable[[int], int]]] = {
    "put": (put, lambda n: n),
    "get": (get, lambda _: INITIAL),
    "acc": (accumulate, lambda n: INITIAL + n),
    "fetch-add": (fetch_and_add, lambda n: INITIAL + n),
}


def batch(window: MPI.Win, cell: str, n: int) -> tuple[float, bool]:
    """Returns the origin's seconds, and whether both ranks saw the right data."""
    work, first_word = CELLS[cell]
    exposed = window.tomemory()
    seconds, right = 0.0, True
    if WORLD.rank == TARGET:
        window.Lock(TARGET)
        exposed[:] = array("q", [INITIAL] * WORDS).tobytes()
        window.Unlock(TARGET)
    WORLD.Barrier()
    if WORLD.rank == ORIGIN:
        window.Lock(TARGET, MPI.LOCK_SHARED)
        window.Flush(TARGET)
        begin = time.perf_counter()
        right = work(window, n)
        seconds = time.perf_counter() - begin
        window.Unlock(TARGET)
    WORLD.Barrier()
    if WORLD.rank == TARGET:
        window.Lock(TARGET)
        right = array("q", exposed.tobytes()).tolist() == [first_word(n)] + [INITIAL] * (WORDS - 1)
        window.Unlock(TARGET)
    return WORLD.bcast(seconds, ORIGIN), all(WORLD.allgather(right))


def measure(window: MPI.Win, cell: str, budget: float) -> str:
    n = 1
    while True:
        seconds, right = batch(window, cell, n)
        if not right:
            return "wrong"
        if n > 1 and seconds >= 0.7 * budget:
            return f"{1e9 * seconds / n:.3f}"
        n = max(n + 1, int(n * min(10, budget / seconds)))


FLAVORS: dict[str, Callable[[], MPI.Win]] = {
    "allocate": lambda: MPI.Win.Allocate(8 * WORDS, 8, comm=WORLD),
    "create": lambda: MPI.Win.Create(bytearray(8 * WORDS), 8, comm=WORLD),
}


def main() -> None:
    for name in sys.argv[2:]:
        flavor, cell = name.split("/")
        window = FLAVORS[flavor]()
        result = measure(window, cell, float(sys.argv[1]))
        if WORLD.rank == ORIGIN:
            print(f"result {name} {result}", flush=True)
        window.Free()


if __name__ == "__main__":
    main()
