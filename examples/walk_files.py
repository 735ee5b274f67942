"""Write the files that the manual's three walks start from. All of them are simulated.

Usage: python examples/walk_files.py ancestry|single-cells|fine-mapping

It writes into the working folder, and stops if a file of the same name is there.
"""

import gzip
import sys
from pathlib import Path

import numpy as np
from scipy import io, sparse

from cavity.operators.genotypes import pack


def create(name, content):
    with Path(name).open("xb") as file:
        file.write(content.encode() if isinstance(content, str) else content)
    print("Wrote", name)


def lines(rows):
    return "".join("\t".join(map(str, row)) + "\n" for row in rows)


def write_plink(stem, calls, people, snps):
    """Each of `snps` is a chromosome, an ID, a position, the counted allele and the other one."""
    create(f"{stem}.bed", b"\x6c\x1b\x01" + pack(calls).tobytes())
    create(f"{stem}.bim", lines((place, name, 0, *rest) for place, name, *rest in snps))
    create(f"{stem}.fam", lines((person, person, 0, 0, 0, -9) for person in people))


def write_cells(counts, obs, genes):
    """One 10x folder for each value of `obs["batch"]`, and the same cells in one `.h5ad`."""
    import anndata

    if Path("cells.h5ad").exists():
        raise FileExistsError(0, "File exists", "cells.h5ad")
    for batch in np.unique(obs["batch"]):
        chosen = obs["batch"] == batch
        Path(batch).mkdir()
        with gzip.open(f"{batch}/matrix.mtx.gz", "wb", compresslevel=1) as file:
            io.mmwrite(file, counts[chosen].T)
        barcodes = lines([barcode] for barcode in obs["obs_names"][chosen])
        features = lines((gene, gene, "Gene Expression") for gene in genes)
        create(f"{batch}/barcodes.tsv.gz", gzip.compress(barcodes.encode()))
        create(f"{batch}/features.tsv.gz", gzip.compress(features.encode()))
    anndata.AnnData(counts, obs=obs, var={"var_names": genes}).write_h5ad("cells.h5ad")
    print("Wrote cells.h5ad")


def ancestry(rng, size=4000, fst=0.01):
    """A panel of five populations. A third of the new people descend from two of them."""
    names = np.array(["north", "east", "south", "west", "island"])
    old = rng.uniform(0.05, 0.95, size)
    frequencies = rng.beta(old * (1 / fst - 1), (1 - old) * (1 / fst - 1), (5, size))
    snps = [(1 + 22 * j // size, f"rs{j + 1}", 50_000 * (j + 1), "A", "G") for j in range(size)]

    homes = rng.integers(5, size=500)
    people = [f"panel{i + 1}" for i in range(500)]
    write_plink("panel", rng.binomial(2, frequencies[homes]), people, snps)
    create(
        "populations.tsv", lines([("IID", "population"), *zip(people, names[homes], strict=True)])
    )

    shares = np.eye(5)[rng.integers(5, size=90)]
    shares[60:] = rng.dirichlet([2, 2], 30) @ np.eye(5)[:2]
    calls = np.where(rng.random((90, size)) < 0.02, -1, rng.binomial(2, shares @ frequencies))
    # The new people were typed on another array, which lacks a fifth of the panel's SNPs.
    typed = np.flatnonzero(rng.random(size) < 0.8)
    people = [f"study{i + 1}" for i in range(90)]
    write_plink("study", calls[:, typed], people, [snps[j] for j in typed])


def single_cells(rng, cells=1200, genes=800):
    """Four cell types, in two batches that hold them in different proportions."""
    types = rng.choice(4, cells, p=[0.4, 0.3, 0.2, 0.1])
    batches = (rng.random(cells) < np.array([0.3, 0.5, 0.7, 0.5])[types]).astype(int)
    markers = 0.8 * rng.normal(size=(4, genes)) * (rng.random((4, genes)) < 0.15)
    shifts = 0.25 * rng.normal(size=(2, genes))
    rates = np.exp(rng.normal(-0.7, 1, genes) + markers[types] + shifts[batches])
    counts = sparse.csr_matrix(rng.poisson(rng.lognormal(0, 0.4, (cells, 1)) * rates))
    obs = {
        "obs_names": np.array([f"cell{i + 1}" for i in range(cells)]),
        "batch": np.array(["run1", "run2"])[batches],
    }
    write_cells(counts, obs, [f"gene{j + 1}" for j in range(genes)])


def linked_genotypes(rng, founders, people):
    """Each chromosome copies one founder, and changes to another about every 100 SNPs."""
    shape = (2 * people, founders.shape[1])
    stretches = np.cumsum(rng.random(shape) < 0.01, axis=1)
    copied = np.take_along_axis(rng.integers(len(founders), size=shape), stretches, axis=1)
    alleles = founders[copied, np.arange(shape[1])]
    return alleles.reshape(people, 2, -1).sum(axis=1)


def fine_mapping(rng, size=400, n=3000):
    """A region in which rs80, rs200 and rs330 affect the trait, with its GWAS and a panel."""
    founders = rng.random((12, size)) < rng.uniform(0.2, 0.8, size)
    # Neighbours that arose on one branch of the genealogy have the same carriers.
    founders = founders[:, np.maximum.accumulate(np.arange(size) * (rng.random(size) < 0.35))]
    founders[:2] = [[True], [False]]
    snps = [(1, f"rs{j + 1}", 10**6 + 1000 * j, "A", "G") for j in range(size)]
    calls, age = linked_genotypes(rng, founders, n), rng.integers(20, 70, n)
    trait = calls[:, [79, 199, 329]] @ [0.3, -0.2, 0.2] + 0.01 * age + rng.normal(size=n)

    people = [f"person{i + 1}" for i in range(n)]
    write_plink("region", calls, people, snps)
    rows = zip(people, people, trait.round(4), age, strict=True)
    create("traits.tsv", lines([("FID", "IID", "ldl", "age"), *rows]))
    others = [f"other{i + 1}" for i in range(2000)]
    write_plink("reference", linked_genotypes(rng, founders, 2000), others, snps)

    x, y = calls - calls.mean(axis=0), trait - trait.mean()
    squares = (x**2).sum(axis=0)
    beta = x.T @ y / squares
    error = np.sqrt((y @ y / squares - beta**2) / (n - 2))
    header = ["#CHROM", "POS", "ID", "REF", "ALT", "A1", "TEST", "OBS_CT", "BETA", "SE", "T_STAT"]
    rows = [
        (place, position, name, other, counted, counted, "ADD", n, *np.round([b, se, b / se], 5))
        for (place, name, position, counted, other), b, se in zip(snps, beta, error, strict=True)
    ]
    create("gwas.ldl.glm.linear", lines([header, *rows]))


WALKS = {"ancestry": ancestry, "single-cells": single_cells, "fine-mapping": fine_mapping}

if __name__ == "__main__":
    if len(sys.argv) != 2 or sys.argv[1] not in WALKS:
        sys.exit(__doc__)
    try:
        WALKS[sys.argv[1]](np.random.default_rng(0))
    except FileExistsError as error:
        sys.exit(f"{error.filename} exists, and was left as it is. Run this in an empty folder.")
