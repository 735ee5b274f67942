"""Raw counts, against scanpy's usual recipe of 2,000 variable genes, both with warm kernels.

`python -m benchmarks counts` needs scanpy. `BLOOD_CELLS` names pbmc_facs.npz, which adds rows.
Costs are processor time, so use one thread. The vote is the share of cells whose 15 nearest
neighbours mostly have their type.
"""

import os
import resource
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import scipy.sparse

import cavity
from benchmarks.timing import Comparison
from cavity.estimators import BayesPCA

_TABLE, _ABUNDANT, _SHAPE, _VOTERS = 2**20, 200, 10, 2000
_SCRIPT = """
import sys
import scanpy as sc
cells = sc.read_h5ad(sys.argv[1])
sc.pp.normalize_total(cells)
sc.pp.log1p(cells)
sc.pp.highly_variable_genes(cells, n_top_genes=2000, subset=True)
sc.pp.pca(cells, 50)
cells.obsm.to_df().to_csv(sys.argv[2])
"""


def atlas(n, kinds, depth=2500, genes=20_000):
    """Counts as CSR, and each cell's type. Types are of unlike size, and three share a lineage."""
    rng = np.random.default_rng(0)

    def markers(count, share, size):
        return size * rng.normal(size=(count, genes)) * (rng.random((count, genes)) < share)

    logs = np.sort(rng.normal(0, 2, genes))[::-1] + markers(kinds, 0.03, 0.8)
    rates = np.exp(logs + markers(kinds, 0.08, 1.0)[np.arange(kinds) // 3])
    rates /= rates.sum(axis=1, keepdims=True)
    sizes = rng.lognormal(0, 0.7, kinds)
    types, order = rng.choice(kinds, n, p=sizes / sizes.sum()), rng.permutation(genes)
    # A table of each type's genes in proportion to their rates makes a draw one look-up.
    shares = np.cumsum(rates[:, _ABUNDANT:], axis=1)
    tables = [np.searchsorted(own, np.arange(_TABLE) / _TABLE * own[-1]) for own in shares]
    tables, blocks = order[_ABUNDANT:][np.array(tables)].astype(np.int32), []
    for own in np.array_split(types, max(n // 500, 1)):
        depths = depth * rng.lognormal(0, 0.4, len(own))
        rows = np.arange(len(own), dtype=np.int32)[:, None] * genes
        rare = [
            row + tables[kind].take(rng.integers(_TABLE, size=rng.poisson(total), dtype=np.int32))
            for row, kind, total in zip(rows, own, depths * shares[own, -1], strict=True)
        ]
        # Only in abundant genes does a cell's own variation show beside that of sampling.
        means = depths[:, None] * rates[own, :_ABUNDANT]
        seen = rng.negative_binomial(_SHAPE, _SHAPE / (_SHAPE + means)).ravel()
        places = np.concatenate([*rare, np.repeat(rows + order[:_ABUNDANT].astype(np.int32), seen)])
        places, values = np.unique(places, return_counts=True)
        starts = np.searchsorted(places, np.arange(len(own) + 1) * genes).astype(np.int32)
        arrays = values.astype(np.float32), places % genes, starts
        blocks.append(scipy.sparse.csr_matrix(arrays, (len(own), genes)))
    return scipy.sparse.vstack(blocks, format="csr"), types


def vote(scores, types):
    from sklearn.neighbors import NearestNeighbors

    some = np.arange(0, len(types), -(-len(types) // _VOTERS))
    nearest = NearestNeighbors(n_neighbors=16, algorithm="brute").fit(scores)
    found = types[nearest.kneighbors(scores[some], return_distance=False)[:, 1:]]
    return float(np.mean(np.eye(types.max() + 1)[found].sum(axis=1).argmax(axis=1) == types[some]))


def recipe(cells, scale=False):
    import scanpy as sc

    sc.pp.normalize_total(cells)
    sc.pp.log1p(cells)
    sc.pp.highly_variable_genes(cells, n_top_genes=2000, subset=True)
    if scale:
        sc.pp.scale(cells, max_value=10)
    sc.pp.pca(cells, 50)
    return cells.obsm["X_pca"]


def _annotated(cells):
    return cavity.annotate(cells, counts=True).scores


OURS = {
    "`denoise`": lambda cells: cavity.denoise(cells, counts=True).scores,
    "`BayesPCA`": lambda cells: BayesPCA(counts=True).fit_transform(cells.X),
    "`annotate`, with groups and programmes": _annotated,
}
THEIRS = {"scanpy": recipe, "scanpy with `scale`": lambda cells: recipe(cells, True)}


def _repeats(x):
    return 2 if x.nnz < 3e6 else 1


def _cost(job, x, types):
    import anndata

    least = np.inf
    for _ in range(_repeats(x)):
        cells, start = anndata.AnnData(x.copy()), time.process_time()
        scores = job(cells)
        least = min(least, time.process_time() - start)
    return least, vote(scores, types)


def _in_python(name, x, types, ours, theirs):
    peers = {peer: _cost(THEIRS[peer], x, types) for peer in theirs}
    for way in ours:
        seconds, share = _cost(OURS[way], x, types)
        for peer in theirs if way == "`denoise`" else ["scanpy"]:
            note = f"vote {share:.3f} against {peers[peer][1]:.3f}"
            yield Comparison(f"{name}, {way}", peer, seconds, peers[peer][0], 2, note=note)


def _child_cost(*words):
    before = resource.getrusage(resource.RUSAGE_CHILDREN)
    subprocess.run([sys.executable, *map(str, words)], check=True, capture_output=True)
    after = resource.getrusage(resource.RUSAGE_CHILDREN)
    return after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime


def _as_command(name, x):
    import anndata

    with tempfile.TemporaryDirectory() as folder:
        anndata.AnnData(x).write_h5ad(path := Path(folder, "cells.h5ad"))
        command = "-m", "cavity", "denoise", path, "--counts", "--out", Path(folder, "out")
        ours = min(_child_cost(*command) for _ in range(_repeats(x)))
        theirs = _child_cost("-c", _SCRIPT, path, Path(folder, "scores.csv"))
    return Comparison(f"{name}, the command", "a script of scanpy", ours, theirs, 2)


def _simulated(n, kinds):
    return f"{n:,} cells of {kinds} types", *atlas(n, kinds)


def measure():
    warming = atlas(600, 6)
    for job in (*OURS.values(), *THEIRS.values()):
        _cost(job, *warming)
    studies = [_simulated(3000, 10), _simulated(20_000, 20)]
    if path := os.environ.get("BLOOD_CELLS"):
        x = scipy.sparse.csr_matrix(scipy.sparse.load_npz(path), dtype=np.float32)
        types = np.unique(np.load(path)["celltype"], return_inverse=True)[1]
        studies.insert(0, (f"{len(types):,} sorted blood cells", x, types))
    for name, x, types in studies:
        ways = [way for way in OURS if way != "`BayesPCA`" or x.nnz < 1e7]
        yield from _in_python(name, x, types, ways, THEIRS)
        yield _as_command(name, x)
    yield from _in_python(*_simulated(100_000, 30), ["`denoise`"], ["scanpy"])
