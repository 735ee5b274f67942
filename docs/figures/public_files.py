"""The walks' files from public data, for their figures. The pages credit the sources.

The folder holds `kg_phase3.npz` (1000 Genomes) and `pbmc_facs.npz` (sorted blood cells).
"""

import numpy as np
from scipy import sparse

from examples.walk_files import create, lines, write_cells, write_plink


def ancestry(folder, rng):
    """The new people are a tenth of each population, and all of two that are admixed."""
    data = np.load(folder / "kg_phase3.npz")
    calls, people, labels = data["X"], data["ids"], data["labels"]
    sites = [site.split(":") for site in data["sites"].astype(str)]
    snps = [(place, f"{place}:{at}", at, counted, other) for place, at, other, counted in sites]
    new = np.isin(data["population"], ["ASW", "PUR"]) | (rng.random(len(people)) < 0.1)
    write_plink("panel", calls[~new], people[~new], snps)
    write_plink("study", calls[new], people[new], snps)
    rows = zip(people[~new], labels[~new], strict=True)
    create("populations.tsv", lines([("IID", "population"), *rows]))


def single_cells(folder, rng):
    """The second batch is made by keeping a random share of each gene's counts."""
    counts = sparse.load_npz(folder / "pbmc_facs.npz").tocoo()
    labels = np.load(folder / "pbmc_facs.npz")["labels"]
    cells, genes = counts.shape
    second = rng.random(cells) < np.where(labels == "T cell", 0.7, 0.35)
    kept = np.where(second[counts.row], rng.uniform(0.2, 1, genes)[counts.col], 1)
    counts.data = rng.binomial(counts.data.astype(int), kept)
    counts.eliminate_zeros()
    obs = {
        "obs_names": np.array([f"cell{i + 1}" for i in range(cells)]),
        "batch": np.where(second, "run2", "run1"),
        "sorted": labels,
    }
    write_cells(sparse.csr_matrix(counts), obs, [f"gene{j + 1}" for j in range(genes)])


PUBLIC = {"ancestry": ancestry, "single-cells": single_cells}
