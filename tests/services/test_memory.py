import pytest

from benchmarks.endurance import early_and_late_memory


@pytest.mark.slow
def test_the_servers_memory_stays_flat_with_large_vectors():
    early, late = early_and_late_memory(10**6, 1000)
    assert late < 1.05 * early
