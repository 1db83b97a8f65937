"""Which cells the wide set has: a sample that covers every axis, with sizes drawn from a seed."""

from collections.abc import Callable, Iterator
from itertools import cycle
from random import Random

from wide import COMPLEX, COPIES, EXTENTS, INTEGERS, MEMORIES, PAIRS, REALS, name, parse

KIB, MIB = 1 << 10, 1 << 20
LARGEST = 256 * MIB
# One of each route on a node: mapped memory, and the user's own.
TWO = ("allocate", "create")
MOVES = ("put", "get", "acc", "getacc", "rput", "rget", "racc", "rgetacc")
LOGIC, BITS = ("land", "lor", "lxor"), ("band", "bor", "bxor")
FLUSHES = ("flush-local", "flush-all", "flush-local-all", "flush-sync", "busy")
LOCKS = ("lock", "lock-shared", "lock-nocheck", "lock-all")
ACTIVE = ("fence", "fence-asserted", "pscw", "pscw-test")
SHAPES = ("vector", "subarray", "indexed", "scattered", "struct")

Names = Iterator[str]
Settings = dict[str, int | str]


def about(random: Random, low: int) -> int:
    """From `low` to just under twice that."""
    return random.randrange(low, 2 * low)


def amount(random: Random, verb: str, size: int, misaligned: bool = False) -> Settings:
    """Bytes for a copy and doubles for a sum, which stay aligned to their own size."""
    unit = 1 if verb in COPIES else 8
    settings: Settings = {} if unit == 1 else {"type": "double"}
    settings["n"] = max(1, size // unit)
    if misaligned:
        settings |= {side: unit * random.randrange(1, 64 // unit) for side in ("at", "from")}
    return settings


def ladder(random: Random, memories: tuple[str, ...], verbs: tuple[str, ...]) -> Names:
    """The series that are plotted. They share their sizes, and every other step is misaligned."""
    for step in range(13):
        size = about(random, 4**step)
        offsets = random.random()
        for verb in verbs:
            if verb in COPIES or step >= 1:
                settings = amount(Random(offsets), verb, size, step % 2 == 1)
                yield from (name("size", memory, verb, **settings) for memory in memories)


def sizes(random: Random) -> Names:
    yield from ladder(random, TWO, ("put", "get", "acc"))
    largest = (("allocate", "put"), ("create", "put"), ("create", "get"), ("allocate", "acc"))
    for memory, verb in largest:
        yield name("size", memory, verb, **amount(random, verb, LARGEST))


def verbs(random: Random) -> Names:
    # Five, so that each verb and each memory meets them all.
    classes = cycle((8, 200, 6 * KIB, 100 * KIB, 1 * MIB))
    for verb in MOVES:
        for memory in MEMORIES:
            settings = amount(random, verb, about(random, next(classes)), random.random() < 0.5)
            yield name("verb", memory, verb, **settings)
    for verb in MOVES[3:]:
        yield from (name("verb", memory, verb, **amount(random, verb, 8)) for memory in TWO)
    for memory, type_ in zip(MEMORIES, cycle(("int64", "int64", "int32")), strict=False):
        yield from (name("verb", memory, verb, type=type_) for verb in ("fop", "cas"))
    for memory in TWO:
        yield name("verb", memory, "acc", type="double", n=about(random, 300), at=4)


def batches(random: Random) -> Names:
    classes = cycle((8, 24, 100, 700, 5 * KIB))
    others = cycle(("dynamic", "alloc-mem", "shared"))
    for verb in (*MOVES, "fop", "cas"):
        for memory in (*TWO, next(others)):
            size = about(random, next(classes))
            settings = amount(random, verb, size) if verb in MOVES else {}
            yield name("batch", memory, verb, **settings, batch=about(random, 40))


def arithmetic(random: Random) -> Names:
    """Each type with two operations, and each of those short on one route and long on the other."""
    families = (
        (INTEGERS, ("sum", "prod", "min", "max", *LOGIC, *BITS)),
        (REALS, ("sum", "prod", "min", "max")),
        (COMPLEX, ("sum", "prod")),
        (PAIRS, ("minloc", "maxloc")),
        (("bool",), LOGIC),
        (("byte",), BITS),
        (("int32", "double"), ("replace", "no-op")),
    )
    for types, operations in families:
        turns = cycle(random.sample(operations, len(operations)))
        for type_ in types:
            for short, long in (TWO, TWO[::-1]):
                op = next(turns)
                verb = "getacc" if op == "no-op" or random.random() < 0.2 else "acc"
                few = random.choice((1, 1, 2, 3, 5))
                many = about(random, random.choice((4, 16, 64)) * KIB) // EXTENTS[type_]
                one = "fop" if few == 1 and (verb == "getacc" or random.random() < 0.3) else verb
                yield name("math", short, one, op=op, type=type_, n=few)
                yield name("math", long, verb, op=op, type=type_, n=many)


def layout(random: Random, memory: str, verb: str, n: int, block: int, **sides: str | int) -> str:
    """About n doubles, as many as fit every shape."""
    unit = 8 * block
    n = max(1, about(random, n) // unit) * unit
    return name("layout", memory, verb, type="double", n=n, **sides, block=block)


def layouts(random: Random) -> Names:
    for memory in TWO:
        for shape in SHAPES:
            short, long = random.randrange(2, 7), about(random, 24)
            yield layout(random, memory, "put", 1000, 1, target=shape)
            yield layout(random, memory, "get", 4000, short, target=shape)
            yield layout(random, memory, random.choice(("put", "get")), 500, short, origin=shape)
            yield layout(random, memory, "acc", 20000, long, origin="vector", target=shape)
            yield layout(random, memory, "put", 48, 2, target=shape, fresh=True)
        # No cache of datatypes can serve these: their arguments differ from call to call.
        yield layout(random, memory, "put", 48, 2, origin="vector", fresh=about(random, 1000))
        for shape in ("subarray", "indexed"):
            yield layout(random, memory, "put", 48, 2, target=shape, fresh=about(random, 1000))
        yield layout(random, memory, "put", 16, 1, target="vector")
        yield layout(random, memory, "put", 100, 1, origin="contiguous", target="contiguous")
        yield layout(random, memory, "acc", 1000, 1, target="scattered")
        yield layout(random, memory, "getacc", 1000, 3, origin="indexed", target="subarray")
        yield layout(random, memory, "get", 4000, 4, target="indexed", fresh=True)
        yield layout(random, memory, "acc", 4000, 32, target="subarray", fresh=True)
        yield layout(random, memory, "put", 200000, about(random, 500), target="vector")
        for verb, fresh in (("put", False), ("get", True)):
            n = 40 * about(random, 20 if fresh else 300)
            yield name("layout", memory, verb, n=n, origin="mixed", target="mixed", fresh=fresh)
    for memory in ("dynamic", "alloc-mem"):
        yield layout(random, memory, "put", 1000, 2, origin="subarray", target="subarray")


def synchronization(random: Random) -> Names:
    others = cycle(("get", "acc", "put"))
    for sync in FLUSHES + LOCKS + ACTIVE:
        yield from (name("sync", memory, "put", n=8, sync=sync) for memory in TWO)
    for sync in ("lock", "lock-all", "busy", "fence", "pscw"):
        for memory in TWO:
            verb = next(others)
            settings = amount(random, verb, about(random, random.choice((500, 30 * KIB))))
            yield name("sync", memory, verb, **settings, sync=sync)
    for memory in TWO:
        yield name("sync", memory, "rmw", sync="lock")
        yield name("sync", memory, "put", n=8, batch=about(random, 40), sync="fence")
        yield name("sync", memory, "put", n=about(random, 64), who="self")


def contention(random: Random) -> Names:
    for memory in TWO:
        yield from (name("contend", memory, verb, who="hot") for verb in ("acc", "fop", "cas"))
        yield name("contend", memory, "acc", type="double", n=about(random, 500), who="hot")
        yield name("contend", memory, "rmw", sync="lock", who="hot")
        yield name("contend", memory, "acc", sync="lock-shared", who="hot")
        yield name("contend", memory, "put", n=8, who="ring")
        yield name("contend", memory, "get", n=about(random, 200 * KIB), who="ring")
        for sync in ("fence", "pscw"):
            yield name("contend", memory, "put", n=about(random, 2 * KIB), sync=sync, who="ring")


def lifetimes(random: Random) -> Names:
    yield from (name("life", memory, "open", n=about(random, 2 * KIB)) for memory in MEMORIES[:5])
    for memory in TWO:
        yield name("life", memory, "open", n=about(random, 16 * MIB))
        # MPICH has no more than about 2,000 windows.
        yield name("life", memory, "open", n=4096, windows=random.randrange(1000, 1500))
        yield name("life", memory, "visit", windows=random.randrange(1000, 1500))
    for memory in ("dynamic", "dynamic-alloc-mem"):
        for regions in (about(random, 8), about(random, 2000)):
            yield name("life", memory, "attach", n=about(random, 1000), regions=regions)
            yield name("life", memory, "visit", regions=regions)
    for size in (64, 64 * KIB, 8 * MIB):
        yield name("life", "alloc-mem", "alloc", n=about(random, size))


def threads(random: Random) -> Names:
    for memory in TWO:
        yield name("threads", memory, "put", n=8, threads=2)
        yield name("threads", memory, "get", n=about(random, 8 * KIB), threads=2)
        yield name("threads", memory, "acc", batch=about(random, 40), threads=2)
        yield name("threads", memory, "rput", n=about(random, 100), batch=16, threads=2)
        yield name("threads", memory, "fop", who="hot", threads=2)


def crowds(random: Random) -> Names:
    for ranks in (4, 8):
        for memory in TWO:
            size = about(random, 4 * KIB)
            yield name("crowd", memory, "put", n=8, who="ring", ranks=ranks)
            yield name("crowd", memory, "fop", who="hot", ranks=ranks)
            yield name("crowd", memory, "rmw", sync="lock", who="hot", ranks=ranks)
            yield name("crowd", memory, "put", n=size, sync="fence", who="ring", ranks=ranks)
            yield name("crowd", memory, "get", n=size, sync="pscw", who="ring", ranks=ranks)


def over_tcp(random: Random) -> Names:
    """Its own ladder, and every so many of the other families' cells on the user's memory."""
    yield from ladder(random, ("create",), ("put",))
    for verb in ("get", "acc"):
        for size in (8, 2 * KIB, 40 * KIB, 2 * MIB):
            yield name("size", "dynamic", verb, **amount(random, verb, about(random, size), True))
    steps = {verbs: 3, batches: 2, arithmetic: 8, layouts: 3, synchronization: 1, contention: 2}
    for family, step in (steps | {threads: 2, crowds: 3}).items():
        yield from [text for text in family(random) if parse(text).memory == "create"][::step]
    yield name("verb", "allocate", "fop")
    yield name("life", "create", "open", n=4096)
    yield name("life", "dynamic", "visit", regions=about(random, 16))


def sample(random: Random) -> Names:
    """What the other languages run."""
    for memory in TWO:
        for verb in ("put", "get", "acc", "fop"):
            yield name("size", memory, verb, type="double")
        for verb, n in (("put", 300), ("get", 3000), ("acc", 20000)):
            yield name("size", memory, verb, type="double", n=about(random, n))
        yield name("batch", memory, "put", type="double", batch=about(random, 40))
        yield layout(random, memory, "put", 1000, 1, target="vector")
        yield layout(random, memory, "get", 1000, random.randrange(2, 7), target="subarray")
        yield layout(random, memory, "acc", 4000, about(random, 16), target="vector")
        for sync in ("lock", "fence", "pscw"):
            yield name("sync", memory, "put", type="double", n=about(random, 8), sync=sync)


def programs(random: Random) -> Names:
    """Each with a problem that fits in a core's own cache, and with one that does not."""
    sizes = {
        "halo": (random.randrange(20, 30), random.randrange(64, 80)),
        "updates": (1 << 14, 1 << 21),
        "transpose": (16 * random.randrange(9, 16), 16 * random.randrange(65, 80)),
        "tiles": (4 * random.randrange(4, 8), 4 * random.randrange(20, 28)),
    }
    for memory in TWO:
        yield from (name("program", memory, title, n=n) for title in sizes for n in sizes[title])


# For each title the cell with N of something, and whether its time is to be divided by N.
GROWTH = {
    "a put among N allocated windows": ("allocate/visit,windows={}", False),
    "a put among N created windows": ("create/visit,windows={}", False),
    "allocating and freeing a window beside N": ("allocate/open,n=4096,windows={}", False),
    "creating and freeing a window beside N": ("create/open,n=4096,windows={}", False),
    "a put among N regions": ("dynamic/visit,regions={}", False),
    "attaching and detaching beside N regions": ("dynamic/attach,n=64,regions={}", False),
    **{
        f"{work}, {where}": (f"{memory}/{cell}", "batch" not in cell)
        for work, cell in (
            ("one of a layout's N blocks", "put,type=double,n={},target=scattered"),
            ("the same, datatype made afresh", "put,type=double,n={},target=scattered,fresh"),
            ("one of N queued puts", "put,n=8,batch={}"),
            ("one of N queued fetch-and-adds", "fop,batch={}"),
        )
        for memory, where in zip(TWO, ("allocated", "the user's memory"), strict=True)
    },
}
GROWTH_COUNTS = (1000, 10000)


def growth(_: Random) -> Names:
    for cell, _per_block in GROWTH.values():
        yield from (f"growth/{cell.format(count)}" for count in GROWTH_COUNTS)


ON_ONE_NODE = (sizes, verbs, batches, arithmetic, layouts, synchronization, contention, lifetimes)
FAMILIES: dict[str, tuple[Callable[[Random], Names], ...]] = {
    "wide": (*ON_ONE_NODE, threads, crowds),
    "wide-tcp": (over_tcp,),
    "programs": (programs,),
    "growth": (growth,),
    "rust": (sample,),
    "fortran": (sample,),
    "python": (sample,),
}


def names(suite: str, seed: int) -> list[str]:
    """Sorted by memory: a crowd then keeps its window, and Open MPI with UCX does not hang in a
    first dynamic window that follows a created one. Each family draws from a stream of its own."""
    drawn = (
        text for family in FAMILIES[suite] for text in family(Random(f"{seed} {family.__name__}"))
    )
    return sorted(dict.fromkeys(drawn), key=lambda text: MEMORIES.index(parse(text).memory))
