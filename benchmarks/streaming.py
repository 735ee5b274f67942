"""A file four times the memory that the process may use, and a file read by Dask workers."""

import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np

from benchmarks import inputs
from benchmarks.timing import Comparison

CAP = 600 * 10**6
_JOB = """
import json, resource, sys, time
path, cap = sys.argv[1], int(sys.argv[2])
if cap:
    resource.setrlimit(resource.RLIMIT_DATA, (cap, cap))
import cavity
from cavity.files.objects import as_dataset
from cavity.operators.streaming import passes
start = time.perf_counter()
dataset = as_dataset(path)
fit = cavity.denoise(dataset)
seconds = time.perf_counter() - start
peak = next(line for line in open("/proc/self/status") if line.startswith("VmHWM")).split()[1]
print(json.dumps([seconds, int(peak) * 1024, passes(dataset.matrix), fit.scores.tolist()]))
"""


def _run(path, cap):
    done = subprocess.run(
        [sys.executable, "-c", _JOB, path, str(cap)], stdout=subprocess.PIPE, check=True
    )
    return json.loads(done.stdout)


def _under_a_cap(folder):
    x, truth = inputs.dense(4 * CAP // (4 * 10_000), 10_000, 3, np.float32)
    np.save(folder / "x.npy", x)
    size, job = x.nbytes, f"{len(x):,} × 10,000 .npy under a cap of {CAP / 1e6:.0f} MB"
    del x
    free, capped = _run(folder / "x.npy", 0), _run(folder / "x.npy", CAP)
    accuracies = (inputs.squared_cosine(truth, np.array(run[3])) for run in (capped, free))
    note = "{:.1f} passes, file read {:.1f} times; cos² {:.4f} against {:.4f}".format(
        *capped[2], *accuracies
    )
    yield Comparison(job, "the same with no cap", capped[0], free[0], 0.1, note=note)
    yield Comparison(f"{job}: peak memory", "the file", capped[1] / 1e6, size / 1e6, 4, "MB")


def _on_workers(folder):
    from distributed import LocalCluster

    from benchmarks.scale import DENOISE, read_scores, run_command

    path, _ = inputs.bed(folder, 10_000, 40_000, 10)
    options = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0"}
    runs, environment = [], dict(os.environ)
    for _ in range(3):
        with LocalCluster(n_workers=2, threads_per_worker=1, **options) as cluster:
            # Dask leaves its workers' settings here, which would slow the commands down.
            os.environ.clear()
            os.environ.update(environment)
            shared = folder / "shared", "--scheduler", cluster.scheduler_address
            # The first job also has the workers load the kernels.
            jobs = (folder / "alone",), shared, shared
            runs.append([run_command(*DENOISE, path, "--out", *where)[0] for where in jobs])
    alone, first, later = np.min(runs, axis=0)
    gap = 1 - inputs.squared_cosine(read_scores(folder / "alone"), read_scores(folder / "shared"))
    job, note = ".bed 10,000 × 40,000 on 2 workers", f"sin² between the results {gap:.0e}"
    yield Comparison(f"{job}, their first job", "one process", first, alone, 0.8, note=note)
    yield Comparison(f"{job}, a later job", "one process", later, alone, 0.8)


def measure():
    for job in (_under_a_cap, _on_workers):
        with tempfile.TemporaryDirectory() as name:
            yield from job(Path(name))
