"""What the name of a wide cell says, and which floors it is held against.

mpi/wide/name.c reads the same names. The floors are what the machine takes for the same work with
no library: a plain loop in local memory, and where the data must pass to another process, the
quickest way to pass that many bytes.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cache

INTEGERS = {f"{sign}int{bits}": bits // 8 for sign in ("", "u") for bits in (8, 16, 32, 64)}
REALS = {"float": 4, "double": 8, "ldouble": 16}
COMPLEX = {"cfloat": 8, "cdouble": 16, "cldouble": 32}
PAIRS = {"short-int": 8, "int-int": 8, "long-int": 16, "float-int": 8, "double-int": 16}
PAIRS |= {"ldouble-int": 32}
EXTENTS = INTEGERS | REALS | COMPLEX | PAIRS | {"bool": 1, "byte": 1}

MEMORIES = ("dynamic", "create", "allocate", "shared", "alloc-mem", "dynamic-alloc-mem")
USER_MEMORY = ("create", "dynamic")
COPIES = ("put", "get", "rput", "rget")
PROGRAMS = ("halo", "updates", "transpose", "tiles")
LIFETIME = ("open", "attach", "alloc", "visit")
# The floor over TCP that moves the least.
ROUND_TRIP = "1"
# The trips of a cache line between the ranks that a turn needs, whatever it moves.
TRIPS = {"fence": 0.5, "fence-asserted": 1.0, "pscw": 1.0, "pscw-test": 1.0}


@dataclass(frozen=True)
class Cell:
    family: str
    memory: str
    verb: str
    settings: Mapping[str, str]

    def number(self, key: str, default: int = 1) -> int:
        return int(self.settings.get(key, default) or 1)

    @property
    def ranks(self) -> int:
        return self.number("ranks", 2)

    @property
    def is_crowded(self) -> bool:
        return self.ranks > 2 or self.number("threads") > 1

    @property
    def sync(self) -> str:
        return self.settings.get("sync", "flush")

    @property
    def has_layout(self) -> bool:
        return "origin" in self.settings or "target" in self.settings

    @property
    def bytes(self) -> int:
        """In one operation."""
        plain = self.verb in COPIES + LIFETIME + PROGRAMS
        return self.number("n") * EXTENTS[self.settings.get("type", "byte" if plain else "int64")]

    @property
    def has_one_origin(self) -> bool:
        return self.settings.get("who") in (None, "self") and not self.is_crowded

    @property
    def awaits_a_put(self) -> bool:
        """Whether a turn only puts, and ends when the target has said that the data is there."""
        waits = self.sync not in TRIPS and not self.sync.startswith("flush-local")
        remote = self.settings.get("who") != "self"
        return self.verb in ("put", "rput", "visit") and waits and remote

    @property
    def is_costly(self) -> bool:
        """Whether setting it up takes far longer than timing it."""
        return self.bytes >= 64 << 20 or self.number("windows") >= 1000

    @property
    def needs_both_cores(self) -> bool:
        """Whether the distance between the cores can matter to anyone who is fast in this cell."""
        if self.verb in PROGRAMS:
            return True
        if "local" in self.settings or self.verb in ("attach", "alloc"):
            return False
        alone = self.has_one_origin and self.sync not in TRIPS and self.verb != "open"
        return not (alone and self.memory in ("allocate", "shared"))


def name(family: str, memory: str, verb: str, **settings: int | str) -> str:
    """A setting of True is written without a value, and one of 0 or "" is left out."""
    given = ((key, value) for key, value in settings.items() if value)
    written = (key if value is True else f"{key}={value}" for key, value in given)
    return ",".join((f"{family}/{memory}/{verb}", *written))


@cache
def parse(text: str) -> Cell:
    family, memory, rest = text.split("/")
    verb, *settings = rest.split(",")
    return Cell(family, memory, verb, dict(setting.partition("=")[::2] for setting in settings))


def is_cell(text: str) -> bool:
    return text.count("/") == 2


def floors(text: str, over_tcp: bool) -> list[list[tuple[str, float]]]:
    """The steps that the cell cannot do without, each as the ways to take it: a name that the
    machine runs, and a factor for its time. The floor is the slowest step, done the best way."""
    cell = parse(text)
    if cell.verb in PROGRAMS:
        return [[(name("floor", "create", cell.verb, n=cell.number("n"), local=True), 1.0)]]
    if cell.verb in LIFETIME or not cell.has_one_origin or cell.sync == "busy":
        return []
    if cell.family == "growth":
        return []
    same = ("type", "op", "n", "batch", "at", "from", "origin", "target", "block")
    kept = {key: value for key, value in cell.settings.items() if key in same}
    verb = {"cas": "fop", "rmw": "fop"}.get(cell.verb, cell.verb.removeprefix("r"))
    steps = [[(name("floor", "create", verb, **kept, local=True), 1.0)]]
    # Local completion waits for no answer.
    if cell.settings.get("who") == "self" or cell.sync.startswith("flush-local"):
        return [] if over_tcp else steps
    batch = cell.number("batch")
    moved = cell.bytes * batch
    if over_tcp:
        return [*steps, [(str(moved), 1 / batch)], [(ROUND_TRIP, 1 / batch)]]
    if cell.memory in USER_MEMORY:
        ways = [(f"relay/{moved}", 1 / batch)]
        if cell.verb in COPIES and not cell.has_layout and moved > 4096:
            ways.append((f"vm-write/{moved}", 1 / batch))
        steps.append(ways)
    if cell.sync in TRIPS:
        steps.append([("cache-line", TRIPS[cell.sync] / batch)])
    return steps
