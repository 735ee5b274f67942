"""Whole jobs from threads and from worker processes."""

import multiprocessing
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor

import numpy as np
import pytest

import cavity
from cavity.operators.dense import walking
from cavity.operators.streaming import stream


@pytest.fixture(autouse=True)
def several_tasks_on_several_threads(monkeypatch):
    monkeypatch.setenv("OMP_NUM_THREADS", "3")
    monkeypatch.setattr(walking, "_MIN_TASK", 2**10)


def test_threads_share_a_matrix_and_a_stream(planted):
    x = np.vstack([planted, np.random.default_rng(1).normal(size=planted.shape)])
    streamed = stream(lambda a, b: x[a:b], x.shape, 0, 1600, 2 * x.nbytes)
    expected = cavity.denoise(x)
    assert expected.rank
    with ThreadPoolExecutor(4) as callers:
        for fit in callers.map(cavity.denoise, [x, streamed] * 2):
            np.testing.assert_allclose(fit.scores, expected.scores, atol=1e-6)


@pytest.mark.filterwarnings("ignore:.*fork")
@pytest.mark.parametrize("start", ["fork", "spawn"])
def test_workers_after_a_job_in_their_parent(start, planted):
    if start not in multiprocessing.get_all_start_methods():
        pytest.skip(f"this system does not {start}")
    x = np.vstack([planted, np.random.default_rng(1).normal(size=planted.shape)])
    expected = cavity.denoise(x)
    with ProcessPoolExecutor(1, multiprocessing.get_context(start)) as workers:
        fit = workers.submit(cavity.denoise, x).result(timeout=300)
    np.testing.assert_allclose(fit.scores, expected.scores, atol=1e-6)
