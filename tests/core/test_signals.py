"""Signals, computed values and their effects."""

import pytest

from viewfinder import (
    UsageError,
    batch,
    computed,
    effect,
    signal,
    untracked,
    use_computed,
    use_signal,
)
from viewfinder.testing import HookHarness


def test_a_computed_value_is_lazy_cached_and_invalidated_by_a_write():
    price = signal(2)
    computations = []
    double = computed(lambda: computations.append(1) or price.value * 2)
    assert computations == []
    assert (double.value, double.value, len(computations)) == (4, 4, 1)
    with batch():
        price.set(5)
        assert double.value == 10


def test_an_effect_cleans_up_reruns_once_per_batch_and_stops():
    a = signal(1)
    b = signal(1)
    ignored = signal(0)
    log = []

    def log_sum():
        log.append(a.value + b.value + untracked(lambda: ignored.value))
        return lambda: log.append("cleanup")

    stop = effect(log_sum)
    with batch():
        a.set(2)
        b.update(lambda n: n + 1)
    a.set(2)
    ignored.set(9)
    stop()
    a.set(3)
    assert log == [2, "cleanup", 4, "cleanup"]


def test_cycles_are_errors():
    cyclic = computed(lambda: cyclic.value)
    with pytest.raises(UsageError, match="reads itself"):
        _ = cyclic.value
    count = signal(0)
    with pytest.raises(UsageError, match="keeps changing"):
        effect(lambda: count.set(count.value + 1))


async def test_a_components_signal_persists_between_runs():
    def use_counter():
        count = use_signal(1)
        return count, use_computed(lambda: count.value * 10).value

    async with HookHarness(use_counter) as harness:
        await harness.run()
        harness.value[0].set(2)
        await harness.run()
        assert harness.value[1] == 20
