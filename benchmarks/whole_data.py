"""`denoise` on whole, unfiltered data: `python -m benchmarks.whole_data FOLDER OF PUBLIC DATA`."""

import sys
from pathlib import Path

import numpy as np
import scipy.sparse
from scipy.sparse.linalg import svds

import cavity
from benchmarks.accuracy import header, row


def varying(genotypes, least=0.0):
    """The SNPs with a minor allele frequency above `least`."""
    frequencies = genotypes.mean(axis=0) / 2
    return genotypes[:, np.minimum(frequencies, 1 - frequencies) > least].astype(np.float32)


def standardised(x):
    return (x - x.mean(axis=0)) / x.std(axis=0)


def leading(z, rank):
    left, values, _ = svds(z, rank, random_state=0)
    return (left * values)[:, ::-1]


def standardised_pca(genotypes, rank):
    return leading(standardised(varying(genotypes)), rank)


def pruned_pca(genotypes, rank, least=0.05):
    """PCA of common SNPs, each with an r² under 0.2 to the 200 that were kept before it."""
    columns, kept = np.array(standardised(varying(genotypes, least)).T, order="C"), 1
    for column in columns[1:].copy():
        if abs(columns[max(kept - 200, 0) : kept] @ column).max() < 0.2**0.5 * len(column):
            columns[kept], kept = column, kept + 1
    return leading(columns[:kept].T, rank)


def _basis(x):
    return np.linalg.qr(x - x.mean(axis=0))[0]


def ancestry_axes(scores, populations):
    """How many of the directions that tell the populations apart lie in the span of `scores`."""
    members = populations[:, None] == np.unique(populations)[1:]
    return float(((_basis(members * 1.0).T @ _basis(scores)) ** 2).sum())


def inflation(genotypes, scores, populations, traits=40):
    """The genomic-control λ of traits that only the population affects, given `scores`."""
    rng, codes = np.random.default_rng(0), np.unique(populations, return_inverse=True)[1]
    y = 0.5 * rng.normal(size=(codes.max() + 1, traits))[codes] + rng.normal(
        size=(len(codes), traits)
    )
    basis, both = _basis(scores), (standardised(varying(genotypes, 0.05)), standardised(y))
    x, y = (standardised(each - basis @ (basis.T @ each)) for each in both)
    chi_squares = (x.T @ y / len(y)) ** 2 * (len(y) - scores.shape[1] - 1)
    return float(np.median(chi_squares, axis=0).mean() / 0.4549)


def continents(folder, rank=5):
    with np.load(folder / "kg_phase3.npz") as stored:
        every, groups, names = stored["X"], stored["labels"], stored["population"]
    header("Continent", "People", "PCA", "Pruned PCA", "Cavity", "λ of PCA", "λ of Cavity")
    for continent in np.unique(groups):
        x, populations = every[groups == continent], names[groups == continent]
        plain, ours = standardised_pca(x, rank), cavity.denoise(x, rank).scores
        pruned = max(ancestry_axes(pruned_pca(x, rank, each), populations) for each in (0.01, 0.05))
        axes = ancestry_axes(plain, populations), pruned, ancestry_axes(ours, populations)
        lambdas = (inflation(x, scores, populations) for scores in (plain, ours))
        row(str(continent), str(len(x)), *(f"{each:.2f}" for each in axes), *lambdas)


def vote(scores, labels):
    """The share of samples whose 15 nearest neighbours mostly have their label."""
    from sklearn.neighbors import NearestNeighbors

    nearest = NearestNeighbors(n_neighbors=15).fit(scores).kneighbors(return_distance=False)
    return float(
        np.mean(np.eye(labels.max() + 1)[labels][nearest].sum(axis=1).argmax(axis=1) == labels)
    )


def blood_cells(folder):
    path = folder / "pbmc_facs.npz"
    deep = scipy.sparse.load_npz(path).tocsr()
    types = np.unique(np.load(path)["celltype"], return_inverse=True)[1]
    header("Counts kept", "PCA", "Cavity")
    for share in (1, 0.2, 0.05):
        found = []
        for rng in map(np.random.default_rng, range(3)):
            x = deep.copy()
            x.data = rng.binomial(x.data.astype(int), share).astype(float)
            x.eliminate_zeros()
            totals, seen = np.asarray(x.sum(axis=1)), np.argsort(-x.getnnz(axis=0))[:3000]
            plain = leading(
                standardised(np.log1p(x[:, seen].toarray() / totals * np.median(totals))), 30
            )
            best = max(vote(plain[:, :rank], types) for rank in (5, 8, 12, 20, 30))
            found.append([best, vote(cavity.denoise(x, counts=True).scores, types)])
        row(f"{share:.0%}", *np.mean(found, axis=0).tolist())


if __name__ == "__main__":
    continents(Path(sys.argv[1]))
    blood_cells(Path(sys.argv[1]))
