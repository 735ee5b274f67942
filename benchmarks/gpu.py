"""Check and time the GPU path: `python -m benchmarks gpu`. Without a GPU it prints no row.

`SIDE` sets the number of rows and columns, 32,768 by default.
"""

import os
import subprocess
import sys
from functools import partial
from importlib.util import find_spec
from pathlib import Path

import numpy as np

import cavity
from benchmarks.inputs import genotype_blocks, squared_cosine
from benchmarks.timing import Comparison, side_by_side
from cavity.operators.genotypes import PackedGenotypes


def _planted(torch, n, rank, symmetric, device):
    torch.manual_seed(0)
    u, v = torch.randn(n, rank, device=device).sign(), torch.randn(n, rank, device=device)
    x = torch.randn(n, n, device=device)
    for at in range(0, n if symmetric else 0, 1024):
        own = slice(at, at + 1024)
        x[own, own] = x[own, own].tril() + x[own, own].tril(-1).T
        x[:at, own] = x[own, :at].T
    strengths = torch.linspace(1.5, 3, rank, device=device) / n**0.5
    return x.addmm_(u * strengths, (u if symmetric else v).T), u.cpu().numpy()


def _clusters(torch, n, rank, device):
    labels = np.random.default_rng(0).integers(rank + 1, size=n)
    torch.manual_seed(0)
    centres = torch.randn(rank + 1, n, device=device) * 2 * ((rank + 1) / n) ** 0.5
    x = torch.randn(n, n, device=device).add_(centres[torch.tensor(labels, device=device)])
    return x.sub_(x.mean(0)), np.eye(rank + 1)[labels, 1:]


def _genotypes(torch, n, rank, device):
    """The packed calls, the standardised matrix that the peer needs, and the true scores."""
    labels = np.random.default_rng(0).integers(rank + 1, size=n)
    packed = PackedGenotypes(np.vstack(list(genotype_blocks(labels, n, missing=0.1))), n)
    matrix, every = packed.on_device(device), slice(0, n)
    x = matrix.store.read(every, every, torch.float32)
    x.sub_(x.nanmean(0)).nan_to_num_()
    return matrix, x.div_(x.std(0).clamp_min(1e-6)), np.eye(rank + 1)[labels, 1:]


def _against(job, matrix, truth, name, peers):
    """`peers` are ever more exact. We time the first that matches us, or their best, to 0.01."""
    ours = squared_cosine(truth, cavity.denoise(matrix).scores)
    found = [squared_cosine(truth, peer().cpu().numpy()) for peer in peers]
    best = next(at for at, own in enumerate(found) if own >= min(ours, max(found)) - 0.01)
    times = side_by_side(lambda: cavity.denoise(matrix), lambda: peers[best]().cpu(), repeats=2)
    return Comparison(job, name, *times, 2, note=f"cos² {ours:.3f} against {found[best]:.3f}")


def _against_svd(torch, job, matrix, x, truth):
    """The peer is told the rank, and its matrix is centred before the clock starts."""
    rank = truth.shape[1]

    def scores(steps):
        torch.manual_seed(0)
        return torch.svd_lowrank(x, rank + 6, steps)[0][:, :rank]

    peers = [partial(scores, steps) for steps in (2, 3, 4, 6, 8, 12, 16, 24, 32, 64)]
    return _against(job, matrix, truth, "torch.svd_lowrank", peers)


def _jobs(torch, n, device, matrix_of):
    size = f"{n:,} × {n:,} on {device}"
    for rank in (1, 10):
        x, truth = _planted(torch, n, rank, False, device)
        yield _against_svd(torch, f"{size}, rank {rank}", matrix_of(x), x, truth)
        x, truth = _planted(torch, n, rank, True, device)
        peers = [lambda x=x, k=rank: torch.lobpcg(x, k, tol=1e-3)[1]]
        yield _against(f"Symmetric {size}, rank {rank}", matrix_of(x), truth, "torch.lobpcg", peers)
        del peers
    x, truth = _clusters(torch, n, 5, device)
    yield _against_svd(torch, f"{size}, six clusters", matrix_of(x), x, truth)
    del x
    yield _against_svd(torch, f"Genotypes {size}, 10% missing", *_genotypes(torch, n, 5, device))


def _products(torch, n, device, matrix_of):
    x, _ = _planted(torch, n, 1, True, device)
    packed = np.random.default_rng(0).integers(256, size=(n, -(-n // 4)), dtype=np.uint8)
    forms = {
        "float32": (matrix_of(x), 0.8),
        "symmetric": (matrix_of(x).symmetric(), 1.5),
        "int8": (matrix_of(x).compact(0), 2),
        "2-bit": (PackedGenotypes(packed, n).on_device(device).compact(0), 2),
    }
    for width in (1, 8):
        block = np.random.default_rng(0).normal(size=(n, width))
        own = torch.tensor(block, dtype=torch.float32, device=device)
        theirs = min(
            side_by_side(lambda own=own: (x @ own).cpu(), lambda own=own: (own.T @ x).cpu())
        )
        for name, (matrix, target) in forms.items():
            ours = side_by_side(partial(matrix.matmat, block), repeats=5)[0]
            job = f"A × {width} vectors on {device}, {name}"
            yield Comparison(job, "torch in float32", 1e3 * ours, 1e3 * theirs, target, "ms")


def rows(n, device):
    import torch

    from cavity.operators.gpu.matrix import DeviceMatrix
    from cavity.operators.gpu.stores import Store

    for table in (_products, _jobs):
        yield from table(torch, n, device, lambda x: DeviceMatrix(Store.of(x)))


def measure():
    if find_spec("torch") is None or not __import__("torch").cuda.is_available():
        print("PyTorch finds no GPU, so the GPU rows are left out.", file=sys.stderr)
        return
    tests = Path(__file__).parents[1] / "tests" / "operators" / "test_gpu.py"
    subprocess.run([sys.executable, "-m", "pytest", "-q", tests], stdout=sys.stderr, check=True)
    yield from rows(int(os.environ.get("SIDE", 32_768)), "cuda")
