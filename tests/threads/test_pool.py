"""The thread pool's promises: order, errors in their turn, and a bounded lead."""

import itertools
import random
import threading
import time

import pytest

from tfr_arrow._threads.read_pool import ordered_map, prefetched
from tfr_arrow._threads.write_pool import map_shared


def jittery(item):
    time.sleep(random.Random(item).random() / 2000)
    return item


@pytest.mark.parametrize("threads", [1, 2, 9])
@pytest.mark.parametrize("cautious", [False, True])
def test_results_keep_their_order_under_any_budget(threads, cautious):
    bounds = [0, 0, 1, 40, 40, 41, 42, 43, 44, 45, 46, 47, 48, 49, 50, 51, 52, 200]
    streams = (map(jittery, range(*pair)) for pair in itertools.pairwise(bounds))
    results = ordered_map(jittery, streams, threads, weigh=lambda result: 10, budget=25, cautious=cautious)
    assert list(results) == list(range(200))
    assert list(map_shared(jittery, range(50), threads)) == list(range(50))


@pytest.mark.parametrize("where", ["work", "stream", "streams"])
def test_an_error_comes_after_the_results_before_it(where):
    def failing(place, item):
        if (place, item) == (where, 6):
            raise KeyError(place)
        return item

    streams = ((failing("stream", n) for n in range(failing("streams", start), start + 3)) for start in (0, 3, 6, 9))
    results = []
    with pytest.raises(KeyError, match=where):
        results.extend(ordered_map(lambda item: failing("work", item), streams, 3))
    assert results == list(range(6))


def test_an_endless_source_is_drawn_only_a_little_ahead_and_closing_ends_the_threads():
    drawn = itertools.count()
    before = set(threading.enumerate())
    results = ordered_map(abs, itertools.repeat(drawn), 4, weigh=lambda result: 1, budget=20)
    next(results)
    time.sleep(0.1)
    results.close()
    assert next(drawn) < 40
    assert set(threading.enumerate()) <= before


def test_shared_work_raises_the_first_error_after_the_results_before_it():
    def failing(item):
        time.sleep(0.02 * (item == 4))
        if item >= 4:
            raise KeyError(item)
        return item

    results = []
    with pytest.raises(KeyError, match="4"):
        results.extend(map_shared(failing, range(20), 2))
    assert results == [0, 1, 2, 3]


def test_prefetching_stays_one_item_ahead_and_closes_its_source():
    events = []

    def make(is_stopped):
        try:
            for item in itertools.count():
                events.append(item)
                yield item
        finally:
            events.append(is_stopped())

    items = prefetched(make)
    assert [next(items), next(items)] == [0, 1]
    time.sleep(0.1)
    items.close()
    assert events[-1] is True and events[:-1] in ([0, 1, 2], [0, 1])
