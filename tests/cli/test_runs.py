"""Several files with the same features of different samples."""

import json
from pathlib import Path

import anndata
import numpy as np
import pandas as pd
import pytest
import scipy.io
import scipy.sparse
from numpy.testing import assert_allclose, assert_array_equal

import cavity
from cavity.cli.main import main
from cavity.files import read

RNG = np.random.default_rng(0)
RUNS = np.repeat(["a", "b", "c"], 120)
TYPES = (RNG.random(360) < np.repeat([0.3, 0.7, 0.5], 120)) * 1
RATES = RNG.gamma(8, 0.4, (2, 60))[TYPES] * RNG.gamma(20, 0.05, (3, 60)).repeat(120, axis=0)
COUNTS = pd.DataFrame(RNG.poisson(RATES)).add_prefix("g").rename(index="cell{}".format)


@pytest.fixture(autouse=True)
def in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def write_tenx(folder, counts, proteins=0):
    """Every run has the same barcodes, as unfiltered output and Visium do."""
    Path(folder).mkdir(parents=True)
    scipy.io.mmwrite(f"{folder}/matrix.mtx", scipy.sparse.coo_array(counts.to_numpy().T))
    Path(folder, "barcodes.tsv").write_text("\n".join(f"B{at}-1" for at in range(len(counts))))
    kinds = ["Gene Expression"] * (counts.shape[1] - proteins) + ["Antibody Capture"] * proteins
    lines = (f"id{gene}\t{gene}\t{kind}" for gene, kind in zip(counts, kinds, strict=True))
    Path(folder, "features.tsv").write_text("\n".join(lines))
    return folder


def run(line):
    return main(line.split())


def numbers(path):
    return pd.read_csv(path, index_col=0)


def test_each_10x_folder_is_a_batch_in_the_fit_and_in_new_rows():
    a, b, c = (
        write_tenx(f"{name}/outs/filtered_feature_bc_matrix", COUNTS[name == RUNS].iloc[:, ::step])
        for name, step in (("a", 1), ("b", -1), ("c", 1))
    )
    assert run(f"denoise {a} {b} --out out") == 0
    fit = cavity.denoise(scipy.sparse.csr_array(COUNTS[:240]), counts=True, batch=RUNS[:240])
    scores = numbers("out/scores.csv")
    assert fit.rank == 1 and [*scores.index[[0, 120]]] == ["B0-1-a", "B0-1-b"]
    assert_allclose(scores, fit.scores, atol=1e-3)
    assert json.loads(Path("out/summary.json").read_text())["batches"] == ["a", "b"]
    from_paths = cavity.denoise([a, b])
    assert_allclose(from_paths.scores, scores, atol=1e-5)

    new = fit.transform(COUNTS[240:].to_numpy(), batch=RUNS[240:])
    assert_allclose(from_paths.transform(c), new, atol=1e-2)
    assert run(f"transform out {c} --out new") == 0
    assert_allclose(numbers("new/scores.csv"), new, atol=1e-2)
    assert run(f"transform out {b} {c} --out both") == 0
    assert_allclose(numbers("both/scores.csv"), np.r_[fit.scores[120:], new], atol=1e-2)


def test_a_fit_without_batches_takes_several_new_files():
    a, b, c = (write_tenx(name, COUNTS[name == RUNS]) for name in "abc")
    fit = cavity.denoise(a)
    assert_allclose(fit.transform([b, c]), fit.transform(COUNTS[120:]), atol=1e-4)


def test_runs_keep_their_assays_and_one_may_lack_the_second():
    write_tenx("a", COUNTS[:120], 15)
    write_tenx("b", COUNTS[120:240], 15)
    write_tenx("c", COUNTS.iloc[240:, :45])
    fit = cavity.denoise(["c", "a", "b"])
    sizes = {name: len(each.scores) for name, each in fit.assays.items()}
    assert sizes == {"rna": 360, "protein": 240} and fit.calibration.batch_names == ("a", "b", "c")
    assert run("denoise a b --out out") == 0 and run("transform out c --out new") == 0
    assert abs(np.corrcoef(numbers("new/scores.csv")["PC1"], TYPES[240:])[0, 1]) > 0.9


def test_other_formats_keep_their_names_their_columns_and_the_common_features():
    cells = pd.DataFrame({"age": RNG.normal(size=360), "donor": np.arange(360) % 2}, COUNTS.index)
    COUNTS.join(cells)[:120].to_csv("a.csv")
    COUNTS.iloc[:, 2:].join(cells)[120:].to_csv("b.csv")
    assert run("denoise a.csv b.csv --counts --covariates age --batch donor --out out") == 0
    given = {"counts": True, "covariates": cells["age"], "batch": cells["donor"]}
    fit, scores = cavity.denoise(COUNTS.iloc[:, 2:], **given), numbers("out/scores.csv")
    assert_array_equal(scores.index, COUNTS.index)
    assert_allclose(scores, fit.scores, atol=1e-3)
    notes = " ".join(cavity.load("out/fit.cavity").notes)
    assert "Left out 2 features" in notes and "taken as a batch" not in notes
    (COUNTS + 1).join(cells).to_csv("later.csv")
    assert run("transform out later.csv --covariates age --batch donor --out new") == 0
    assert run("transform out later.csv --covariates age --out new") == 2

    anndata.AnnData(COUNTS[:120]).write_h5ad("a.h5ad")
    anndata.AnnData(COUNTS[119:]).write_h5ad("b.h5ad")
    both = read(["a.h5ad", "b.h5ad"])
    assert both.sample_names[119:121].tolist() == ["cell119-a", "cell119-b"]
    assert_array_equal(both.matrix.stored(), np.r_[COUNTS[:120], COUNTS[119:]])


def test_named_10x_folders_with_the_same_barcodes_are_assays():
    write_tenx("a", COUNTS[:120])
    write_tenx("b", COUNTS[:120] // 2)
    assert run("denoise spliced=a unspliced=b --out out") == 0
    assert len(numbers("out/scores.csv")) == 120


@pytest.mark.parametrize(
    ("files", "message"), [("a ./a", "given twice"), ("a b.csv", "only some are known to hold raw")]
)
def test_refusals_name_the_cause(files, message, capsys):
    write_tenx("a", COUNTS[:120])
    COUNTS[120:].to_csv("b.csv")
    assert run(f"denoise {files} --out out") == 2
    assert message in capsys.readouterr().err and not Path("out").exists()
