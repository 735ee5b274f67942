"""Large inputs with a known answer, made in blocks."""

from pathlib import Path

import numpy as np

from cavity.operators.genotypes import pack


def squared_cosine(truth, estimate):
    """The mean over the true directions, of the angle to the span of the estimate."""
    if not estimate.shape[1]:
        return 0.0
    a, b = (np.linalg.qr(x - x.mean(axis=0, dtype=float))[0] for x in (truth, estimate))
    return float(((a.T @ b) ** 2).sum() / a.shape[1])


def _strengths(rank):
    """In units of the spectral threshold."""
    return np.linspace(1.5, 3, rank)


def signs(rng, n, rank):
    return rng.choice([-1.0, 1.0], (n, rank))


def clusters(rng, n, rank):
    """Of rank + 1 clusters that differ in size and have a spread of their own."""
    members = rng.choice(rank + 1, n, p=rng.dirichlet(np.full(rank + 1, 8)))
    u = np.eye(rank + 1)[members, 1:] + 0.15 * (rank + 1) ** -0.5 * rng.normal(size=(n, rank))
    return np.linalg.qr(u - u.mean(axis=0))[0] * np.sqrt(n)


def dense(n, p, rank, dtype, scores=signs):
    """Such scores and normal loadings in unit noise, and the scores."""
    rng = np.random.default_rng(0)
    u, v = scores(rng, n, rank), rng.normal(size=(p, rank))
    v = (v * _strengths(rank) * (n * p) ** -0.25).T.astype(dtype)
    x, step = np.empty((n, p), dtype), max(2**22 // p, 1)
    for at in range(0, n, step):
        rng.standard_normal(out=x[at : at + step], dtype=dtype)
        x[at : at + step] += u[at : at + step].astype(dtype) @ v
    return x, u


def symmetric(n, rank, dtype):
    rng = np.random.default_rng(0)
    u, x = rng.choice([-1.0, 1.0], (n, rank)), np.empty((n, n), dtype)
    scaled = (u * _strengths(rank) / np.sqrt(n)).astype(dtype)
    for at in range(0, n, 500):
        end = min(at + 500, n)
        band = rng.standard_normal((end - at, end), dtype) + scaled[at:end] @ u[:end].T.astype(
            dtype
        )
        band[:, at:] = np.tril(band[:, at:]) + np.tril(band[:, at:], -1).T
        x[at:end, :end], x[:end, at:end] = band, band.T
    return x, u


def genotype_blocks(groups, snps, missing=0.002):
    """The packed genotypes of populations that have drifted just enough to be told apart."""
    rng, n, count = np.random.default_rng(1), len(groups), groups.max() + 1
    drift = 3 * count / np.sqrt(n * snps)
    for at in range(0, snps, 200):
        common = rng.uniform(0.05, 0.5, (min(200, snps - at), 1))
        spread = np.sqrt(drift * common * (1 - common)) * rng.normal(size=(len(common), count))
        f = (common + spread).clip(0.001, 0.999)
        draws = rng.bit_generator.random_raw(-(-len(f) * n // 4)).view(np.uint16)
        draws = draws[: len(f) * n].reshape(-1, n)
        two, some = (
            (65535 * chance).astype(np.uint16)[:, groups] for chance in (f**2, f * (2 - f))
        )
        counts = (draws < two).view(np.int8) + (draws < some).view(np.int8)
        counts.ravel()[rng.integers(counts.size, size=int(missing * counts.size))] = -1
        yield pack(counts.T)


def bed(folder: Path, n, snps, rank):
    """Write a PLINK file set of rank + 1 populations. Return its path and the true scores."""
    groups, path = np.random.default_rng(0).integers(rank + 1, size=n), folder / "study.bed"
    with path.open("wb") as file:
        file.write(bytes([0x6C, 0x1B, 0x01]))
        for block in genotype_blocks(groups, snps):
            file.write(block.tobytes())
    path.with_suffix(".fam").write_text("".join(f"f{i} s{i} 0 0 0 -9\n" for i in range(n)))
    path.with_suffix(".bim").write_text("".join(f"1 v{j} 0 {j + 1} A G\n" for j in range(snps)))
    return path, np.eye(rank + 1)[groups, 1:]
