"""`cavity denoise` on genotypes, against plink2 and bigsnpr, all on one thread.

`python -m benchmarks genotypes` needs plink2 on the PATH. `HAPMAP` names a folder that holds
hapmap3.bed, and `Rscript` with bigsnpr adds a row. A command's cost is its processor time.
Most of plink2's is spent in the BLAS that it is linked to, so name that beside any figure.
"""

import os
import resource
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np

from benchmarks import inputs
from benchmarks.timing import Comparison
from cavity.operators.genotypes import pack

_ONE_THREAD = dict.fromkeys(("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS"), "1")
_FOUNDERS, _MEAN_BLOCK = 64, 20
_BIGSNPR = """
if (!suppressMessages(require(bigsnpr))) quit()
files <- commandArgs(TRUE)
cost <- system.time(found <- bed_randomSVD(bed(files[1]), k = 10))
write.table(found$u, files[2], row.names = FALSE, col.names = FALSE)
cat(cost[1] + cost[2])
"""


def haplotype_blocks(groups, snps, drift, missing, rarest=0.05):
    """Blocks of markers, in each of which a person has two of a few dozen founders' haplotypes.

    The founders' frequencies differ between populations by an F_ST of `drift`. The carriers of an
    allele are a run of founders, as on a tree, and as many are rare as a neutral spectrum has.
    """
    rng, n, done = np.random.default_rng(1), len(groups), 0
    shares = rng.random((2, n))
    while done < snps:
        width = min(rng.geometric(1 / _MEAN_BLOCK), snps - done)
        drifted = rng.dirichlet(np.full(_FOUNDERS, (1 / drift - 1) / _FOUNDERS), groups.max() + 1)
        edges = (drifted.cumsum(axis=1) + np.arange(len(drifted))[:, None]).ravel()
        # Most chromosomes have not recombined since the last block, so linkage reaches across.
        shares = np.where(rng.random((2, n)) < 0.6, shares, rng.random((2, n)))
        held = edges.searchsorted(shares + groups) % _FOUNDERS
        lengths = np.rint(_FOUNDERS * rarest * (0.5 / rarest) ** rng.random((width, 1)))
        starts = rng.integers(_FOUNDERS, size=(width, 1))
        alleles = ((np.arange(_FOUNDERS) - starts) % _FOUNDERS < lengths).view(np.int8)
        counts = alleles[:, held[0]] + alleles[:, held[1]]
        counts.ravel()[rng.integers(counts.size, size=int(missing * counts.size))] = -1
        done += width
        yield pack(counts.T)


def linked_bed(folder: Path, n, snps, populations, drift, missing):
    """Write a PLINK file set of 22 chromosomes. Return its path and the true scores."""
    groups, path = np.random.default_rng(0).integers(populations, size=n), folder / "linked.bed"
    with path.open("wb") as file:
        file.write(bytes([0x6C, 0x1B, 0x01]))
        file.writelines(haplotype_blocks(groups, snps, drift, missing))
    path.with_suffix(".fam").write_text("".join(f"f{i} s{i} 0 0 0 -9\n" for i in range(n)))
    lines = (f"{1 + 22 * j // snps}\trs{j}\t0\t{5000 * (j + 1)}\tA\tG\n" for j in range(snps))
    path.with_suffix(".bim").write_text("".join(lines))
    return path, np.eye(populations)[groups, 1:]


def _seconds(*words):
    """The processor time of a command, and what it printed."""
    # An installed package has its bytecode.
    settings = {**os.environ, **_ONE_THREAD, "PYTHONDONTWRITEBYTECODE": ""}
    before = resource.getrusage(resource.RUSAGE_CHILDREN)
    done = subprocess.run([*map(str, words)], capture_output=True, text=True, env=settings)
    after = resource.getrusage(resource.RUSAGE_CHILDREN)
    if done.returncode:
        raise RuntimeError(done.stdout + done.stderr)
    return after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime, done.stdout


def _cavity(bed, folder, repeats):
    """The least seconds, and the scores. A first run may have to compile kernels."""
    words = sys.executable, "-m", "cavity", "denoise", bed, "--out", folder / "cavity"
    seconds = min(_seconds(*words)[0] for _ in range(repeats))
    return seconds, _columns(folder / "cavity" / "scores.eigenvec")


def _plink(bed, folder, *options):
    settings = "--threads", 1, "--seed", 0, "--memory", 2000, "--out", folder / "plink"
    return _seconds("plink2", "--bfile", bed.with_suffix(""), *options, *settings)[0]


def _columns(eigenvec):
    return np.loadtxt(eigenvec, str, comments=None, skiprows=1, ndmin=2)[:, 2:].astype(float)


def _note(truth, ours, theirs):
    accuracies = [inputs.squared_cosine(truth, scores) for scores in (ours, theirs)]
    return "rank {} found; cos² {:.3f} against {:.3f}".format(ours.shape[1], *accuracies)


def hapmap(folder):
    if "HAPMAP" in os.environ:
        bed = Path(os.environ["HAPMAP"], "hapmap3.bed")
        ours, theirs = _cavity(bed, folder, 3)[0], _plink(bed, folder, "--pca", 10)
        yield Comparison("HapMap 3", "plink2 --pca 10", ours, theirs, 2)


def few_people(folder):
    bed = linked_bed(folder, 150, 66_000, 4, 0.02, 0.002)[0]
    ours, theirs = _cavity(bed, folder, 3)[0], _plink(bed, folder, "--pca", 10)
    note = f"plink2 --pca 10 takes {theirs:.2f} s"
    yield Comparison(".bed 150 × 66,000, linked", "a limit", ours, 1.5, 1, note=note)


def unlinked(folder):
    (bed, truth), job = inputs.bed(folder, 6000, 30_000, 10), ".bed 6,000 × 30,000"
    (ours, scores), theirs = _cavity(bed, folder, 2), _plink(bed, folder, "--pca", 10, "approx")
    note = _note(truth, scores, _columns(folder / "plink.eigenvec"))
    yield Comparison(job, "plink2 --pca approx", ours, theirs, 15, note=note)
    if shutil.which("Rscript"):
        (folder / "svd.R").write_text(_BIGSNPR)
        if printed := _seconds("Rscript", folder / "svd.R", bed, folder / "u.txt")[1]:
            note = _note(truth, scores, np.loadtxt(folder / "u.txt"))
            yield Comparison(job, "bigsnpr's bed_randomSVD", ours, float(printed), 2, note=note)


def linked(folder):
    bed, truth = linked_bed(folder, 6000, 30_000, 11, 0.01, 0.05)
    (ours, scores), kept = _cavity(bed, folder, 2), folder / "plink.prune.in"
    theirs = _plink(bed, folder, "--indep-pairwise", 200, 50, 0.2)
    theirs += _plink(bed, folder, "--extract", kept, "--pca", 10, "approx")
    note = _note(truth, scores, _columns(folder / "plink.eigenvec"))
    note += f"; pruning keeps {len(kept.read_text().split()):,} SNPs"
    job, reference = ".bed 6,000 × 30,000, linked, 5% missing", "plink2, pruning and --pca approx"
    yield Comparison(job, reference, ours, theirs, 10, note=note)


def measure():
    if shutil.which("plink2") is None:
        print("The genotype jobs need plink2 on the PATH.", file=sys.stderr)
        return
    for job in (hapmap, few_people, unlinked, linked):
        with tempfile.TemporaryDirectory() as name:
            yield from job(Path(name))
