"""The timed loop of a sample of the wide cells, through mpi4py. wide/foreign.c does the rest.

Usage: python cells.py LIBRARY SECONDS NAME..., where LIBRARY is built from wide/.
"""

import ctypes
import sys
from typing import Any

from mpi4py import MPI

# As wide/wide.h numbers them.
PUT, GET, ACC = 0, 1, 2
FLUSH, LOCK, FENCE, PSCW = 0, 6, 10, 12

LONGS = "source result displacement origin_bytes target_bytes"
INTS = "window op origin_type target_type origins targets"
INTS += " verb sync target origin_count target_count batch issues"


class Work(ctypes.Structure):
    _fields_ = [
        *((name, ctypes.c_int64) for name in LONGS.split()),
        *((name, ctypes.c_int) for name in INTS.split()),
    ]


def slots(work: Work) -> list[tuple[Any, Any, Any]]:
    """The source, the result and the place at the target of each operation in a turn."""
    origin_type = MPI.Datatype.f2py(work.origin_type)
    target_type = MPI.Datatype.f2py(work.target_type)

    def here(address: int, slot: int) -> object:
        data = MPI.buffer.fromaddress(address + slot * work.origin_bytes, work.origin_bytes)
        return (data, work.origin_count, origin_type)

    def there(slot: int) -> object:
        return (work.displacement + slot * work.target_bytes, work.target_count, target_type)

    return [(here(work.source, at), here(work.result, at), there(at)) for at in range(work.batch)]


def take_turns(work: Work, n: int) -> None:
    window, op = MPI.Win.f2py(work.window), MPI.Op.f2py(work.op)
    origins, targets = MPI.Group.f2py(work.origins), MPI.Group.f2py(work.targets)
    verb, sync, target, issues = work.verb, work.sync, work.target, work.issues
    operations = slots(work) if issues else []
    for _ in range(n):
        if sync == LOCK:
            window.Lock(target)
        elif sync == PSCW and issues:
            window.Start(targets)
        elif sync == PSCW:
            window.Post(origins)
        for source, result, place in operations:
            if verb == PUT:
                window.Put(source, target, place)
            elif verb == GET:
                window.Get(result, target, place)
            elif verb == ACC:
                window.Accumulate(source, target, place, op)
            else:
                window.Fetch_and_op(source, result, target, place[0], op)
        if sync == FLUSH:
            window.Flush(target)
        elif sync == LOCK:
            window.Unlock(target)
        elif sync == FENCE:
            window.Fence()
        elif issues:
            window.Complete()
        else:
            window.Wait()


def main() -> None:
    path, seconds, *names = sys.argv[1:]
    library = ctypes.CDLL(path)
    signature = ctypes.CFUNCTYPE(None, ctypes.POINTER(Work), ctypes.c_int64)
    turns = signature(lambda work, n: take_turns(work.contents, n))
    library.wide_begin(ctypes.c_double(float(seconds)), turns)
    for name in names:
        library.wide_cell(name.encode())


if __name__ == "__main__":
    main()
