"""Turns the samples of `benches/verbs/run` into a table, and fails if any data was wrong."""

import sys
from statistics import median

CONTENDERS = ("farside", "mpich")


def main() -> int:
    port, *lines = sys.stdin.read().splitlines()
    samples: dict[tuple[str, str, str], list[float]] = {}
    wrong = [line for line in lines if line.endswith(" wrong")]
    for contender, program, name, figure in (line.split() for line in lines if line not in wrong):
        samples.setdefault((name, program, contender), []).append(float(figure))

    def cell(name: str, program: str, contender: str, unit: float) -> str:
        taken = samples.get((name, program, contender))
        return f"{median(taken) / unit:,.2f}" if taken else ""

    print(f"Two ranks on {port}. Packets and median microseconds for each operation.\n")
    print("| Cell | farside, packets | MPICH, packets | farside, µs | MPICH, µs |")
    print("|---|--:|--:|--:|--:|")
    for name in dict.fromkeys(name for name, _, _ in samples):
        packets = (cell(name, "packets", contender, 1) for contender in CONTENDERS)
        times = (cell(name, "cells", contender, 1000) for contender in CONTENDERS)
        print("|", " | ".join((name, *packets, *times)), "|")
    print(*wrong, f"{len(lines) - len(wrong)} passed, {len(wrong)} failed", sep="\n")
    return 1 if wrong else 0


if __name__ == "__main__":
    sys.exit(main())
