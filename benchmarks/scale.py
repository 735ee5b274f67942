"""Whole jobs on large inputs, against each field's usual tool.

`python -m benchmarks scale` runs a small version of each. `JOBS` chooses others, as
kind:rows:columns:rank separated by commas, or `JOBS=full` for the sizes in `FULL`.
"""

import contextlib
import io
import os
import subprocess
import sys
import tempfile
import time
import tracemalloc
from functools import partial
from pathlib import Path

import numpy as np

import cavity
from benchmarks import inputs
from benchmarks.timing import Comparison, side_by_side
from cavity.estimators import BayesPCA

QUICK = (
    "float64:200:100:1,clusters64:1000:1000:5,clusters32:6000:16700:5,mofa:500:1000:3,"
    "symmetric32:8000:8000:1,command:200:100:1"
)
FULL = ",".join(
    [
        "float64:100:100:1,float64:300:300:10,float64:10000:100:10",
        "clusters64:300:330:5,clusters64:1000:1000:5,clusters64:5000:200:5,clusters64:2000:5000:5",
        "clusters32:6000:16700:5,clusters32:100000:1000:50",
        *(f"float64:{n}:{n}:{rank}" for n in (1000, 3200) for rank in (1, 10, 50)),
        *(
            f"{kind}:{n}:{p}:{rank}"
            for kind in ("float32", "float64")
            for n, p in [(10000, 10000), (100000, 1000), (1000, 100000)]
            for rank in (1, 10, 50)
        ),
        "float32:31600:31600:10,growth:5000:5000:10",
        "mofa:500:1000:3,symmetric32:20000:20000:1,symmetric64:20000:20000:10",
        "bed:20000:100000:10,command:200:100:1",
    ]
)


def _timed(job, repeats=1):
    """The least seconds of a job, and its result."""
    results = [None]
    seconds = side_by_side(lambda: results.__setitem__(0, job()), repeats=repeats)[0]
    return seconds, results[0]


def _extra_megabytes(job):
    tracemalloc.start()
    job()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return peak / 1e6


def _note(truth, ours, theirs):
    accuracies = [inputs.squared_cosine(truth, scores) for scores in (ours, theirs)]
    return "rank {} found; cos² {:.3f} against {:.3f}".format(ours.shape[1], *accuracies)


def _ours(x, repeats=2, **options):
    """The first run also loads the compiled kernels, so there are at least two."""
    return _timed(lambda: cavity.denoise(x, **options).scores, max(repeats, 2))


def dense(dtype, scores_of, n, p, rank):
    from sklearn.decomposition import PCA
    from sklearn.preprocessing import StandardScaler

    def peer(solver):
        return PCA(rank, svd_solver=solver, random_state=0).fit_transform(
            StandardScaler().fit_transform(x)
        )

    x, truth = inputs.dense(n, p, rank, dtype, scores_of)
    repeats = int(np.clip(3e7 // x.size, 2, 9))
    seconds, scores = _ours(x, repeats)
    solvers = (
        ["arpack", "randomized"]
        + ["covariance_eigh"] * (p <= min(n, 2000))
        + ["full"] * (x.size <= 1e5)
    )
    runs = {solver: _timed(partial(peer, solver), repeats) for solver in solvers}
    least = inputs.squared_cosine(truth, runs["arpack"][1]) - 0.01
    good = [name for name, run in runs.items() if inputs.squared_cosine(truth, run[1]) >= least]
    best = min(good, key=lambda name: runs[name][0])
    theirs, reference = runs[best][0], f"scikit-learn, {best}"
    target = _target(x, rank, scores_of, theirs)
    job = f"{n:,} × {p:,} {x.dtype}, {scores_of.__name__} of rank {rank}"
    yield Comparison(
        job, reference, seconds, theirs, target, note=_note(truth, scores, runs[best][1])
    )
    if scores_of is inputs.clusters:
        seconds = _timed(lambda: BayesPCA().fit_transform(x), repeats)[0]
        yield Comparison(f"{job}: `BayesPCA`", reference, seconds, theirs, target)
    if x.size >= 1e8:
        ours, theirs = map(_extra_megabytes, (lambda: cavity.denoise(x), partial(peer, best)))
        note = f"input {x.nbytes / 1e6:.0f} MB"
        yield Comparison(f"{job}: extra memory", reference, ours, theirs, 3, "MB", note)
        if n > 10 * p and rank >= 50:
            arrays = 5 * scores.nbytes / 1e6
            yield Comparison(f"{job}: extra memory", "5 arrays of scores", ours, arrays, 1, "MB")


def _target(x, rank, scores_of, theirs):
    if x.size >= 1e8:
        return 4 if scores_of is inputs.clusters and rank < 50 else 2
    # On a small matrix, 20 ms is fast enough whatever PCA takes.
    return 1 if x.size >= 8e6 else 0.5 if x.size >= 1e6 else min(0.5, theirs / 0.02)


def growth(n, p, rank):
    """Ten times the entries, first as more rows and then as more columns."""
    costs = {}
    for shape in ((n, p), (10 * n, p), (n, 10 * p)):
        x = inputs.dense(*shape, rank, np.float32)[0]
        costs[shape] = _ours(x, 3)[0], _extra_megabytes(partial(cavity.denoise, x)) + x.nbytes / 1e6
    small = costs.pop((n, p))
    for (rows, columns), large in costs.items():
        for what, unit, cost, base in zip(
            ("Time", "Memory"), ("s", "MB"), large, small, strict=True
        ):
            job = f"{what} of {rows:,} × {columns:,}, rank {rank}"
            yield Comparison(job, f"12 times that of {n:,} × {p:,}", cost, 12 * base, 1, unit)


def mofa(n, p, rank):
    from mofapy2.run.entry_point import entry_point

    def peer():
        with contextlib.redirect_stdout(io.StringIO()):
            model = entry_point()
            model.set_data_matrix([[x.copy()]], likelihoods=["gaussian"])
            model.set_model_options(factors=rank)
            model.set_train_options(convergence_mode="fast", seed=1, quiet=True)
            model.build()
            model.run()
        return model.model.nodes["Z"].getExpectation()

    x, truth = inputs.dense(n, p, rank, np.float64)
    (seconds, scores), (theirs, other) = _ours(x, 3), _timed(peer)
    yield Comparison(
        f"{n:,} × {p:,}, rank {rank}", "MOFA", seconds, theirs, 10, note=_note(truth, scores, other)
    )


def symmetric(dtype, n, _, rank):
    from scipy.sparse.linalg import eigsh

    x, truth = inputs.symmetric(n, rank, dtype)
    (seconds, scores), (theirs, other) = _ours(x), _timed(lambda: eigsh(x, rank, which="LA")[1])
    job = f"Symmetric {n:,} {x.dtype}, rank {rank}"
    yield Comparison(job, "eigsh", seconds, theirs, 2, note=_note(truth, scores, other))


def run_command(*words):
    """The seconds and the peak resident megabytes of a command."""
    # A child starts with its parent's peak as its own, so a small parent stands in between.
    watch = (
        "import resource, subprocess, sys, time; start = time.perf_counter();"
        "subprocess.run(sys.argv[1:], check=True, stdout=subprocess.DEVNULL);"
        "print(time.perf_counter() - start, resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)"
    )
    done = subprocess.run(
        [sys.executable, "-c", watch, *map(str, words)], capture_output=True, text=True
    )
    if done.returncode:
        raise RuntimeError(done.stderr)
    seconds, kilobytes = map(float, done.stdout.split())
    return seconds, kilobytes * 1024 / 1e6


DENOISE = Path(sys.executable).with_name("cavity"), "denoise"


def read_scores(folder):
    header = (folder / "scores.csv").read_text().split("\n", 1)[0].split(",")
    return np.loadtxt(
        folder / "scores.csv", delimiter=",", skiprows=1, usecols=range(1, len(header)), ndmin=2
    )


def bed(n, p, rank):
    """The command's peak memory. The module `genotypes` has its time."""
    with tempfile.TemporaryDirectory() as name:
        path, truth = inputs.bed(folder := Path(name), n, p, rank)
        seconds, peak = min(run_command(*DENOISE, path, "--out", folder / "out") for _ in range(2))
        accuracy = inputs.squared_cosine(truth, read_scores(folder / "out"))
        size, note = path.stat().st_size / 1e6, f"{seconds:.1f} s; cos² {accuracy:.3f}"
    yield Comparison(
        f".bed {n:,} × {p:,}: peak memory", "the file", peak, size, 1 / 1.5, "MB", note
    )


def command(n, p, rank):
    with tempfile.TemporaryDirectory() as name:
        path = Path(name) / "small.csv"
        np.savetxt(path, inputs.dense(n, p, rank, float)[0], delimiter=",")
        ours = min(run_command(*DENOISE, path, "--out", f"{name}/out{i}")[0] for i in range(4))
    theirs = min(
        run_command(sys.executable, "-c", "import sklearn.decomposition")[0] for _ in range(4)
    )
    yield Comparison(
        f"The command on {n} × {p}", "importing sklearn.decomposition", ours, theirs, 1
    )


KINDS = {
    "float32": partial(dense, np.float32, inputs.signs),
    "float64": partial(dense, np.float64, inputs.signs),
    "clusters32": partial(dense, np.float32, inputs.clusters),
    "clusters64": partial(dense, np.float64, inputs.clusters),
    "symmetric32": partial(symmetric, np.float32),
    "symmetric64": partial(symmetric, np.float64),
    **{job.__name__: job for job in (growth, mofa, bed, command)},
}


def measure():
    jobs = os.environ.get("JOBS", QUICK)
    for job in (FULL if jobs == "full" else jobs).split(","):
        kind, *sizes = job.split(":")
        # BLAS's threads spin on after the last job's peer.
        time.sleep(0.2)
        yield from KINDS[kind](*map(int, sizes))
