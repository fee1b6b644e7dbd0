from statistics import median

import pytest

from benchmarks.endurance import memory_over
from benchmarks.runs import idle


@pytest.mark.slow
def test_the_servers_memory_stays_flat_with_large_vectors():
    readings, _ = memory_over(idle(10**6, 10**9), 1000)
    assert median(readings[-10:]) < 1.05 * median(readings[:10])
