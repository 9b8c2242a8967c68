"""The loop that hands out work."""

import threading
import time

import pytest

from xnb.engine.parallel import OutOfTime, as_finished


def test_an_item_is_taken_only_when_a_place_is_free():
    items, together = iter(range(6)), threading.Barrier(2, timeout=30)
    results = as_finished(items, lambda item: (together.wait(), item * 10)[1], at_once=2)
    assert next(results) in [(0, 0), (1, 10)]
    assert next(items) == 2


def test_a_result_may_bring_more_work():
    pending, done = [3], []
    for item, result in as_finished(lambda: pending.pop() if pending else None, abs, lambda: 2):
        done.append(result)
        if item:
            pending.append(item - 1)
    assert done == [3, 2, 1, 0]


def test_the_deadline_does_not_wait_for_the_work():
    never = threading.Event()
    with pytest.raises(OutOfTime):
        list(as_finished([30], never.wait, 1, time.monotonic() + 0.1))
    never.set()
    with pytest.raises(OutOfTime):
        list(as_finished(["too late"], pytest.fail, 1, time.monotonic()))
