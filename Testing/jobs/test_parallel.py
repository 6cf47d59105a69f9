import math

import pytest

from regsure.jobs.batching import pools
from regsure.jobs.batching.parallel import mapper, open_pool, run_each
from Testing.support.cohorts import busy_interval


def test_mapper_is_like_map():
    with mapper(workers=2) as map_on_workers:
        assert list(map_on_workers(math.factorial, range(30))) == list(map(math.factorial, range(30)))
        with pytest.raises(ValueError, match="negative"):
            list(map_on_workers(math.factorial, [1, -1]))


def test_neither_cores_nor_memory_are_oversubscribed(monkeypatch):
    monkeypatch.setattr(pools, "available_memory", lambda: 8 * 2**30)
    monkeypatch.setattr(pools, "thread_count", lambda: 6)
    with open_pool(tasks=2) as pool:
        outcomes = sorted(outcome for _, outcome in run_each(pool, busy_interval, [0.2] * 3, memory=lambda _: 2**32))
    assert [threads for *_, threads in outcomes] == [3] * 3
    assert outcomes[0][1] <= outcomes[1][0] <= outcomes[1][1] <= outcomes[2][0]
