"""Checks the arithmetic behind the published figures: python3 benches/driver/test_scores.py"""

import unittest

from catalog import BY_NAME, ROUND_TRIP, STREAMS, Key
from placement import Sample
from results import Results
from scores import GROUPS, TCP_GROUPS, Scores
from wide_report import WideReport

FARSIDE = BY_NAME["farside-mpich"]


def scores(times: dict[str, dict[str, list[float]]], suite: str = "cells") -> Scores:
    return Scores(
        {
            Key(suite, name, BY_NAME[contender]): samples
            for name, row in times.items()
            for contender, samples in row.items()
        }
    )


def placed(times: dict[str, list[tuple[float, float]]]) -> Results:
    """One cell, with each contender's times and the round trips at which they were taken."""
    taken = {
        Key("cells", "create/put", BY_NAME[who]): [Sample(time, (trip,)) for time, trip in samples]
        for who, samples in times.items()
    }
    results = Results(taken)
    results.trips["cells"] = results.fullest_placement(taken)
    return results


class PlacementTest(unittest.TestCase):
    KEY = Key("cells", "create/put", FARSIDE)

    def test_a_sample_during_which_the_cores_moved_is_in_no_placement(self) -> None:
        self.assertFalse(any(map(Sample(1, (400, 95)).was_taken_at, (400, 95))))

    def test_the_placement_that_everyone_has_beats_the_commonest(self) -> None:
        results = placed(
            {"mpich": [(900, 400), (950, 390), (300, 100)], "farside-mpich": [(150, 105)]}
        )
        self.assertEqual(Scores(results.samples).speedup(self.KEY), 2)

    def test_a_slower_peer_never_stands_in_for_one_from_another_placement(self) -> None:
        times = {"mpich": [(800.0, 100.0)], "farside-mpich": [(100.0, 100.0)]}
        rival, hopeless = (placed(times | {"openmpi": [(time, 400)]}) for time in (700, 9000))
        self.assertIsNone(Scores(rival.samples).speedup(self.KEY))
        self.assertEqual(Scores(hopeless.samples).speedup(self.KEY), 8)


class ScoresTest(unittest.TestCase):
    def test_the_peer_with_the_lowest_median_is_the_one_to_beat(self) -> None:
        row: dict[str, list[float]] = {
            "mpich": [1, 50, 60],
            "openmpi-ucx": [20, 30, 900],
            "farside-mpich": [10],
            "farside-openmpi": [2],
        }
        key = Key("cells", "create/put", FARSIDE)
        self.assertEqual(scores({"create/put": row}).speedup(key), 3)

    def test_means_are_geometric_and_leave_out_what_is_reported_apart(self) -> None:
        result = scores(
            {
                "allocate/put": {"mpich": [8], "openmpi": [99], "farside-mpich": [1]},
                "dynamic/fence": {"mpich": [99], "openmpi": [1], "farside-mpich": [2]},
                "create/get": {"farside-mpich": [1]},
                "create/busy": {"mpich": [1000], "farside-mpich": [1]},
                "create/fresh-type": {"mpich": [1000], "farside-mpich": [1]},
                "alloc-mem/put": {"mpich": [1000], "farside-mpich": [1]},
            }
        )
        (everything,) = (group for group in GROUPS if "all three" in group.title)
        mean, cells = result.mean(everything, FARSIDE) or (0.0, 0)
        self.assertAlmostEqual(mean, 2)
        self.assertEqual((cells, len(everything.names)), (2, 48))

    def test_tcp_is_scored_against_the_peers_and_floors_of_the_same_link(self) -> None:
        result = scores(
            {
                ROUND_TRIP: {"machine": [8]},
                STREAMS["get-4m"]: {"machine": [900]},
                "create/put": {"mpich": [20], "farside-mpich": [10]},
                "dynamic/acc-rate": {"mpich": [32], "farside-mpich": [1]},
                "create/busy": {"mpich": [500], "farside-mpich": [10]},
                "create/get-4m": {"mpich": [9000], "farside-mpich": [1000]},
                "create/put-64m": {"farside-mpich": [1]},
            },
            "tcp",
        )
        means = {
            group.title: (round(mean[0], 6), mean[1], len(group.names))
            for group, _ in TCP_GROUPS
            if (mean := result.mean(group, FARSIDE, "tcp"))
        }
        expected = {
            "speed-up, all cells": (8, 2, 45),
            "speed-up, the rates": (32, 1, 6),
            "speed-up, a busy target": (50, 1, 3),
            "raw round trips: put, 8 B": (1.25, 1, 3),
            "share of raw bandwidth: get, 4 MiB": (0.9, 1, 1),
        }
        self.assertEqual(means, expected)
        self.assertFalse(any(result.mean(group, FARSIDE, "delay") for group, _ in TCP_GROUPS))


def wide_report(suite: str, times: dict[str, dict[str, float]], moved: str = "") -> WideReport:
    """The contender `moved` ran in another placement than the rest."""
    taken = {
        Key(suite, name, BY_NAME[who]): [Sample(time, (100,) if who == moved else (400,))]
        for name, row in times.items()
        for who, time in row.items()
    }
    return WideReport(Results(taken, {suite: 400}), suite)


class WideTest(unittest.TestCase):
    def test_the_slower_host_is_held_to_the_peer_and_to_the_slowest_step(self) -> None:
        times: dict[str, dict[str, float]] = {
            "floor/create/put,n=8,local": {"machine": 5},
            "relay/8": {"machine": 100},
            "a/create/put,n=8": {"mpich": 150, "farside-mpich": 1, "farside-openmpi": 120},
            "b/create/put,n=8": {"mpich": 150, "farside-mpich": 130},
            "c/create/put,n=8": {"mpich": 100, "farside-mpich": 120},
            "d/allocate/put,n=8": {"mpich": 40, "farside-mpich": 20},
        }
        found = [(row.name[0], row.floor, row.miss) for row in wide_report("wide", times).rows]
        self.assertEqual(
            found, [("c", 100, "SLOWER"), ("b", 100, "short"), ("a", 100, ""), ("d", 5, "")]
        )

    def test_a_cell_from_two_placements_enters_no_mean(self) -> None:
        times: dict[str, dict[str, float]] = {"a/create/put": {"mpich": 900, "farside-mpich": 100}}
        self.assertEqual(len(wide_report("wide", times).judged), 1)
        self.assertEqual(wide_report("wide", times, moved="farside-mpich").judged, [])

    def test_libfabric_loses_only_the_puts_that_it_cannot_have_waited_for(self) -> None:
        row: dict[str, float] = {"mpich": 20, "mpich-ofi": 5, "farside-mpich": 10}
        names = ("put,n=500", "put,n=8,batch=4", "put,n=8,sync=fence", "get,n=8")
        times = {f"a/create/{name}": row for name in names} | {ROUND_TRIP: {"machine": 8.0}}
        peers = {row.name: row.peer_time for row in wide_report("wide-tcp", times).rows}
        self.assertEqual([peers[f"a/create/{name}"] for name in names], [20, 5, 5, 5])


if __name__ == "__main__":
    unittest.main()
