import pytest

from regsure.threads import limit_threads, map_threads


@pytest.fixture(autouse=True)
def _three_threads():
    limit_threads(3)
    yield
    limit_threads(None)


def test_nested_calls_keep_their_order():
    assert map_threads(lambda i: map_threads(lambda j: 10 * i + j, range(4)), range(5)) == [
        [10 * i + j for j in range(4)] for i in range(5)
    ]


def test_an_error_in_any_task_reaches_the_caller():
    with pytest.raises(ZeroDivisionError):
        map_threads(lambda i: 1 / (i - 7), range(20))
    assert map_threads(str, range(3)) == ["0", "1", "2"]
