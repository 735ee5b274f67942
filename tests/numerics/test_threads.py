import multiprocessing
import os
import signal
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import numba
import numpy as np
import pytest
from threadpoolctl import threadpool_info, threadpool_limits

from cavity.numerics.compiled import kernel
from cavity.numerics.threads import parallel_fold, parallel_map, serial_blas, thread_count


@pytest.fixture(autouse=True)
def three_threads(monkeypatch):
    monkeypatch.setenv("OMP_NUM_THREADS", "3")


def meet():
    """Succeeds only if three threads run at once."""
    barrier = threading.Barrier(3, timeout=20)
    return sorted(parallel_map(lambda _: barrier.wait(), range(3)))


def test_results_keep_their_order():
    def late_first(item):
        time.sleep(0.002 * (6 - item))
        return item

    folded = []
    parallel_fold(late_first, range(6), folded.append)
    assert folded == parallel_map(late_first, range(6)) == list(range(6))


def test_nested_and_concurrent_calls():
    def job(count):
        return sum(parallel_map(lambda i: sum(parallel_map(abs, range(i))), range(count)))

    with ThreadPoolExecutor(6) as callers:
        assert list(callers.map(job, [10] * 12)) == [120] * 12


@pytest.mark.skipif(not hasattr(os, "fork"), reason="this system does not fork")
@pytest.mark.filterwarnings("ignore:.*fork")
def test_a_forked_child_has_threads_of_its_own():
    assert meet() == [0, 1, 2]
    child = multiprocessing.get_context("fork").Process(target=meet)
    child.start()
    child.join(60)
    assert child.exitcode == 0


def test_an_interrupt_leaves_the_rest_undone():
    started = []

    def work(item):
        started.append(item)
        if item == 5:
            signal.raise_signal(signal.SIGINT)
        time.sleep(0.01)

    with pytest.raises(KeyboardInterrupt):
        parallel_map(work, range(2000))
    assert meet() == [0, 1, 2]
    assert len(started) < 2000


def test_overlapping_limits_on_blas_are_undone_by_the_last():
    def counts():
        return {each["num_threads"] for each in threadpool_info() if each["user_api"] == "blas"}

    np.eye(2) @ np.eye(2)
    with threadpool_limits(2):
        before, first, second = counts(), serial_blas(), serial_blas()
        first.__enter__(), second.__enter__(), first.__exit__(None, None, None)
        assert counts() <= {1}
        second.__exit__(None, None, None)
        assert counts() == before


def test_kernels_run_with_nowhere_to_cache(monkeypatch):
    monkeypatch.setattr(numba.core.caching.CacheImpl, "_locator_classes", [])

    def double(x):
        return 2 * x

    with pytest.raises(RuntimeError, match="no locator"):
        numba.njit(cache=True)(double)
    assert kernel(double)(4) == 8


def test_the_thread_count_is_that_of_joblib_unless_it_is_set(monkeypatch):
    monkeypatch.setenv("LOKY_MAX_CPU_COUNT", "1")
    assert thread_count() == 3
    monkeypatch.delenv("OMP_NUM_THREADS")
    assert thread_count() == 1
