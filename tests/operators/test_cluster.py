import gc
import os
import platform
import signal
import subprocess
import sys
from functools import partial

import numpy as np
import pytest

import cavity
from benchmarks import inputs
from cavity.cli.main import main
from cavity.operators.convert import as_matrix
from cavity.operators.out_of_core import remote, workers
from cavity.operators.out_of_core.cluster import distribute
from cavity.operators.protocol import LowRank
from cavity.operators.sources import Dense
from cavity.operators.summaries import InfiniteEntry
from cavity.operators.tiled import TiledMatrix

distributed = pytest.importorskip("distributed")
dask_array = pytest.importorskip("dask.array")


@pytest.fixture(scope="module")
def cluster():
    options = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0", "silence_logs": 50}
    with distributed.LocalCluster(n_workers=2, threads_per_worker=1, **options) as cluster:
        yield cluster


@pytest.fixture
def client(cluster):
    with distributed.Client(cluster) as client:
        yield client


def _held(matrix):
    """The future of the first part."""
    return matrix.parts.views[0].part.held


def test_a_dask_array_without_a_client(counts, check_products, monkeypatch):
    x = counts((40, 30))
    check_products(as_matrix(dask_array.from_array(x, 16)), x, 1e-12)
    monkeypatch.setattr("cavity.numerics.memory.free_memory", lambda: 4 * x.nbytes - 1)
    streamed = as_matrix(dask_array.from_array(x, 16))
    assert len(streamed.places) > 1
    check_products(streamed, x, 1e-12, widths=(2,))


def test_workers_read_the_file(cluster, counts, tmp_path):
    x = counts((60, 20))
    x[41, 3] = np.inf
    np.save(tmp_path / "x.npy", x)

    def read(path, client_process, start, stop):
        assert os.getpid() != client_process
        return np.load(path)[start:stop]

    read = partial(read, tmp_path / "x.npy", os.getpid())
    matrix = distribute(read, x.shape, 0, 160, cluster.scheduler_address, memory=4000)
    with pytest.raises(InfiniteEntry, match="row 42, column 4"):
        matrix.summary()
    image = matrix.columns(5, 20).matmat(np.eye(15))
    np.testing.assert_allclose(image, np.nan_to_num(x[:, 5:]))
    _held(matrix).client.close()
    with pytest.raises(ConnectionError, match="client has closed"):
        matrix.summary()


def test_the_command_on_a_scheduler(cluster, tmp_path):
    path, _ = inputs.bed(tmp_path, 200, 1500, 2)
    scores = []
    for where in ([], ["--scheduler", cluster.scheduler_address]):
        before = cluster.scheduler.n_tasks
        assert main(["denoise", str(path), "--out", str(tmp_path / "out"), *where]) == 0
        scores.append(cavity.load(tmp_path / "out" / "fit.cavity").scores)
    assert scores[0].shape == (200, 2)
    np.testing.assert_allclose(scores[1], scores[0], atol=1e-3 * np.abs(scores[0]).max())
    # Each task costs a wait for the scheduler, so only loading takes any.
    assert 0 < cluster.scheduler.n_tasks - before <= 5


def test_a_view_is_sent_once_and_dropped_with_its_last_user(client, planted, monkeypatch):
    matrix, sizes = as_matrix(dask_array.from_array(planted, 64)), []
    fit, ones = LowRank(planted[:, :50], planted[:50].T), (np.ones(300), np.ones(200))

    def sealed(value):
        if isinstance(value, remote.Request):
            sizes.append(len(remote.sealed(value)))
        return remote.sealed(value)

    def views_and_bytes(key, dask_worker):
        if held := dask_worker.data.get(key):
            return len(held.views), sys.getsizeof(held), len(remote.sealed(held))
        return None

    def on_the_worker():
        return next(filter(None, client.run(views_and_bytes, _held(matrix).key).values()))

    monkeypatch.setattr(workers, "sealed", sealed)
    view, block = matrix.residual(fit, *ones, None), np.ones((200, 1))
    for _ in range(2):
        np.testing.assert_allclose(view.matmat(block), (planted - fit.left @ fit.right.T) @ block)
    assert min(sizes[:2]) > fit.right.nbytes > 20 * max(sizes[2:])
    count, reported, pickled = on_the_worker()
    assert count == 2 and reported == pytest.approx(pickled, rel=0.05)
    del view
    matrix.matmat(block)
    assert on_the_worker()[0] == 1


def test_two_matrices_of_one_array_keep_their_views_apart(client, planted):
    array, ones = dask_array.from_array(planted, 64), np.ones(200)
    with pytest.importorskip("dask").config.set(delayed_pure=True):
        views = [as_matrix(array).standardized(shift * ones, ones) for shift in (1, 2)]
    for shift in (1, 2, 1):
        np.testing.assert_allclose(views[shift - 1].matmat(np.eye(200)), planted - shift)


@pytest.mark.parametrize("failing", [0, 1])
def test_a_store_that_times_out_ends_the_job(failing, client):
    def read(start, stop):
        if start == failing:
            raise TimeoutError("The store did not answer.")
        return np.eye(2)[start:stop]

    with pytest.raises(TimeoutError, match="did not answer"):
        distribute(read, (2, 2), 0, 16, client).summary()


def test_views_outlive_the_spilling_of_their_part(client, planted):
    view = as_matrix(dask_array.from_array(planted, 64)).standardized(planted[0], np.ones(200))
    expected = view.matmat(np.eye(200))

    def spill(dask_worker):
        while dask_worker.data.fast:
            dask_worker.data.evict()
        gc.collect()
        return len(dask_worker.data.slow)

    assert sum(client.run(spill).values()) >= 2
    np.testing.assert_array_equal(view.matmat(np.eye(200)), expected)


def test_workers_out_of_reach_are_called_through_the_scheduler(cluster, planted, monkeypatch):
    def multiplies_directly():
        read = partial(_rows, planted)
        matrix = distribute(read, planted.shape, 0, 1600, cluster.scheduler_address)
        with _held(matrix).client as own:
            np.testing.assert_allclose(matrix.matmat(np.eye(200)), planted)
            return own.direct_to_workers

    def _rows(x, start, stop):
        return x[start:stop]

    assert multiplies_directly()
    monkeypatch.setattr("cavity.operators.out_of_core.cluster._REACH_SECONDS", 1e-9)
    assert not multiplies_directly()


@pytest.mark.skipif(platform.libc_ver()[0] != "glibc", reason="The setting is one of glibc")
def test_a_job_reuses_memory_and_leaves_the_worker_as_it_was():
    code = """
import resource
from cavity.operators.out_of_core.remote import _reusing_memory
def faults():
    before = resource.getrusage(resource.RUSAGE_SELF).ru_minflt
    for size in [2**20] * 50:
        b"1" * size
    return resource.getrusage(resource.RUSAGE_SELF).ru_minflt - before
first, second = _reusing_memory(), _reusing_memory()
del first
during = faults()
del second
assert 10 * during < faults()
"""
    as_in_dask = os.environ | {"MALLOC_TRIM_THRESHOLD_": "65536"}
    subprocess.run([sys.executable, "-c", code], check=True, env=as_in_dask)


def test_the_scheduler_need_not_load_the_kernels():
    code = "import sys, cavity.operators.out_of_core.remote; sys.exit('numba' in sys.modules)"
    subprocess.run([sys.executable, "-c", code], check=True)


@pytest.mark.parametrize("direct", [False, True])
def test_denoise_survives_the_loss_of_a_worker(direct, client, planted, monkeypatch):
    expected, client.direct_to_workers = cavity.denoise(planted), direct
    client.wait_for_workers(2)
    matrix = as_matrix(dask_array.from_array(planted, 64))
    holder = client.who_has()[_held(matrix).key][0]
    doomed, trips = client.run(os.getpid)[holder], []
    call = workers.OnWorkers.call

    def kill_and_call(parts, method, arguments):
        trips.extend([method] * (method == "__call__"))
        if method == "__call__" and len(trips) == 3:
            os.kill(doomed, signal.SIGKILL)
        return call(parts, method, arguments)

    monkeypatch.setattr(workers.OnWorkers, "call", kill_and_call)
    found = cavity.denoise(matrix)
    assert holder not in client.nthreads()
    assert expected.rank == 2
    np.testing.assert_allclose(found.scores, expected.scores, atol=1e-6)


def test_a_call_that_kills_its_workers_ends_the_job(client):
    class Deadly(TiledMatrix):
        def summary(self):
            os._exit(1)

    matrix = distribute(lambda *_: Deadly(Dense(np.eye(1))), (1, 1), 0, 8, client)
    with pytest.raises(ConnectionError, match="workers die"):
        matrix.summary()


def test_the_loss_of_every_worker_ends_the_job(planted, monkeypatch):
    monkeypatch.setattr("cavity.operators.out_of_core.workers._GRACE_SECONDS", 0.4)
    options = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0", "silence_logs": 50}
    with (
        distributed.LocalCluster(n_workers=1, threads_per_worker=1, **options) as own,
        distributed.Client(own),
    ):
        matrix = as_matrix(dask_array.from_array(planted, 64))
        own.scale(0)
        own.sync(own._correct_state)
        with pytest.raises(ConnectionError, match=r"Every worker .* is gone"):
            matrix.summary()
