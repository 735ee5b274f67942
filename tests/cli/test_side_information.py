"""Batches, assays and neighbours through `cavity denoise` and `cavity transform`."""

import json
from pathlib import Path

import anndata
import h5py
import numpy as np
import pandas as pd
import pytest
import scipy.io
import scipy.sparse
from numpy.testing import assert_allclose, assert_array_equal
from scipy.spatial import KDTree

import cavity
from cavity.cli.main import main

N = 400
RNG = np.random.default_rng(0)
NAMES = [f"c{at}" for at in range(N)]
PLACES = pd.DataFrame(RNG.random((N, 2)), NAMES, ["x", "y"]).rename_axis("cell")
TYPES, BATCHES = (PLACES["x"] < 0.4).to_numpy() * 1, RNG.integers(2, size=N)
RATES = RNG.gamma(15, 0.2, (2, 60))[TYPES] * RNG.gamma(20, 0.05, (2, 60))[BATCHES]
RNA = pd.DataFrame(RNG.poisson(RATES), NAMES).add_prefix("g")
PROTEIN = pd.DataFrame(RNG.normal(size=(2, 12))[TYPES] + RNG.normal(size=(N, 12)), NAMES)
PROTEIN = PROTEIN.add_prefix("<b>p")
NEAREST = KDTree(PLACES).query(PLACES, 7)[1][:, 1:]


@pytest.fixture(autouse=True)
def in_a_folder_with_tables(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    RNA.to_csv("rna.csv")
    PROTEIN[::-1].to_csv("protein.csv")
    PLACES.assign(run=np.array(["a", "b"])[BATCHES], area=1, depth=2)[::-1].to_csv("cells.csv")


def run(line):
    return main(line.split())


def numbers(path):
    return pd.read_csv(path, index_col=0)


def summary(folder="out"):
    return json.loads(Path(folder, "summary.json").read_text())


def test_batches_groups_and_programmes_reach_the_files_and_new_rows():
    RNA[:300].assign(run=BATCHES[:300]).to_csv("old.csv")
    RNA[300:].assign(run=BATCHES[300:]).to_csv("new.csv")
    assert run("denoise old.csv --counts --batch run --out out") == 0
    fit = cavity.denoise(RNA[:300], counts=True, batch=BATCHES[:300])
    assert_allclose(numbers("out/scores.csv"), fit.scores, atol=1e-6)
    assert summary()["batches"] == ["0", "1"] and len(summary()["group_sizes"]) == 2
    assert_allclose(numbers("out/groups.csv").iloc[:, 1:], fit.groups().probabilities, atol=1e-5)
    listed = pd.read_csv("out/programmes.csv")
    assert len(listed) == (fit.programmes().false_sign_rate < 0.05).sum() > 10
    assert listed["loading"].abs().is_monotonic_decreasing
    page = Path("out/report.html").read_text()
    assert "Commonest batch" in page and "judged within groups" in page
    assert run("transform out new.csv --batch run --out new") == 0
    assert np.mean(numbers("new/groups.csv")["group"] == TYPES[300:]) > 0.95
    assert numbers("new/programme_scores.csv").shape == (100, 1)


def test_several_files_are_assays_and_any_of_them_can_be_transformed(capsys):
    line = "denoise rna.csv protein.csv --counts-in rna --batch cells.csv:run --out out"
    assert run(line) == 0
    fit = cavity.denoise({"rna": RNA, "protein": PROTEIN}, counts={"rna": True}, batch=BATCHES)
    assert_allclose(numbers("out/scores.csv"), fit.scores, atol=1e-3)
    assert [each["counts"] for each in summary()["assays"].values()] == [True, False]
    page = Path("out/report.html").read_text()
    assert "Spectrum of protein" in page and "<b>p" not in page
    (PROTEIN + 0.01).to_csv("later.csv")
    assert run("transform out protein=later.csv --batch cells.csv:run --out new") == 0
    assert np.mean(numbers("new/groups.csv")["group"] == TYPES) > 0.95
    assert run("transform out later.csv --batch cells.csv:run --out new") == 2
    assert "not 'later'. Give each file as NAME=FILE" in capsys.readouterr().err


def write_mudata(path):
    with h5py.File(path, "w") as file:
        for name, frame in (("rna", RNA), ("protein", PROTEIN[50:])):
            anndata.io.write_elem(file.require_group("mod"), name, anndata.AnnData(frame))
        anndata.io.write_elem(file, "obs", pd.DataFrame({"run": BATCHES}, NAMES)[::-1])
        anndata.io.write_elem(file, "obsm", {"spatial": PLACES.to_numpy()[::-1]})


def test_mudata_with_its_own_batches_and_coordinates():
    write_mudata("cells.h5mu")
    side = "--batch run --neighbours spatial"
    assert run(f"denoise cells.h5mu --counts-in rna {side} --out out") == 0
    assert summary()["neighbours_used"] and summary()["assays"]["protein"]["samples"] == N - 50
    assert_array_equal(numbers("out/groups.csv")["group"][NAMES], TYPES)
    fit = cavity.denoise("cells.h5mu", counts={"rna": True}, batch="run", neighbours=PLACES)
    assert_allclose(fit.scores, numbers("out/scores.csv"), atol=1e-6)
    assert_allclose(fit.transform("cells.h5mu", batch="run", neighbours=PLACES), fit.scores)
    assert run(f"transform out cells.h5mu {side} --out new") == 0
    assert_allclose(numbers("new/scores.csv"), numbers("out/scores.csv"), atol=1e-6)


def test_10x_output_gives_all_its_assays_but_the_guides():
    kinds = ["Gene Expression"] * 40 + ["Antibody Capture"] * 15 + ["CRISPR Guide Capture"] * 5
    Path("tenx").mkdir()
    scipy.io.mmwrite("tenx/matrix.mtx", scipy.sparse.coo_array(RNA.to_numpy().T))
    Path("tenx/barcodes.tsv").write_text("\n".join(NAMES))
    lines = (f"id{gene}\t{gene}\t{kind}" for gene, kind in zip(RNA, kinds, strict=True))
    Path("tenx/features.tsv").write_text("\n".join(lines))
    assert run("denoise tenx --out out") == 0
    assert {name: each["features"] for name, each in summary()["assays"].items()} == {
        "rna": 40,
        "protein": 15,
    }
    assert [*cavity.denoise("tenx").assays] == ["rna", "protein"]
    assert run("transform out tenx --key protein --out new") == 0
    assert run("denoise tenx --key rna --out genes") == 0 and summary("genes")["features"] == 40
    assert run("transform genes tenx --out new") == 0


def write_neighbours():
    PLACES[::-1].to_csv("places.tsv", sep="\t")
    np.save("places.npy", PLACES.to_numpy())
    edges = [(NAMES[at], NAMES[other]) for at, row in enumerate(NEAREST) for other in row]
    pd.DataFrame(edges, columns=["source", "target"]).to_csv("edges.csv", index=False)
    ends = np.repeat(np.arange(N), 6), NEAREST.ravel()
    graph = scipy.sparse.csr_array((np.ones(6 * N), ends))
    scipy.io.mmwrite("graph.mtx", graph)
    adata = anndata.AnnData(RNA, PLACES, obsm={"spatial": PLACES.to_numpy()}, obsp={"near": graph})
    adata.write_h5ad("rna.h5ad")
    RNA.join(PLACES).to_csv("both.csv")
    return graph


@pytest.mark.parametrize(
    ("data", "source", "is_graph"),
    [
        ("rna.csv", "cells.csv:x,y", False),
        ("rna.csv", "places.tsv", False),
        ("rna.csv", "places.npy", False),
        ("both.csv", "x,y", False),
        ("rna.h5ad", "spatial", False),
        ("rna.csv", "edges.csv", True),
        ("rna.csv", "graph.mtx", True),
        ("rna.h5ad", "near", True),
    ],
)
def test_every_form_of_neighbours_gives_the_functions_result(data, source, is_graph):
    graph = write_neighbours()
    assert run(f"denoise {data} --counts --neighbours {source} --out out") == 0
    fit = cavity.denoise(RNA, counts=True, neighbours=graph if is_graph else PLACES)
    assert summary()["neighbours_used"]
    assert_allclose(numbers("out/scores.csv"), fit.scores, atol=1e-3)
    assert ("Positions" in Path("out/report.html").read_text()) != is_graph


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("rna.csv --neighbours cells.csv", "Name those that are coordinates"),
        ("rna.csv --neighbours cells.csv:x,run", "'run' is not a number"),
        ("rna.csv --neighbours others.csv", "None of its names"),
        ("rna.csv --neighbours short.csv", "not a number for these samples: 'c399'"),
        ("rna.csv --neighbours line.csv", "If its one column is a coordinate"),
        ("rna.csv protein.csv --counts-in dna", "the assays are 'rna', 'protein'"),
        ("a=rna.csv b=second.csv", "same features of other samples"),
    ],
)
def test_refusals_name_the_cause_and_write_nothing(arguments, message, capsys):
    PLACES.rename(index="z{}".format).to_csv("others.csv")
    PLACES["x"].to_csv("line.csv")
    PLACES[:-1].to_csv("short.csv")
    RNA.set_axis([f"c{at}" for at in range(N - 3, 2 * N - 3)]).to_csv("second.csv")
    assert run(f"denoise {arguments} --out out") == 2
    assert message in capsys.readouterr().err and not Path("out").exists()


def test_genotypes_get_a_test_for_selection():
    rng = np.random.default_rng(1)
    frequencies = (rng.uniform(0.3, 0.7, 300) + 0.06 * rng.normal(size=(2, 300))).clip(0.1, 0.9)
    frequencies[:, 7] = 0.1, 0.9
    pd.DataFrame(rng.binomial(2, frequencies[TYPES]), NAMES).add_prefix("rs").to_csv("snps.csv")
    assert run("denoise snps.csv --out out") == 0
    assert numbers("out/selection.csv")["p_value"].idxmin() == "rs7"
    assert "Of 300 common markers, 1 differ" in Path("out/report.html").read_text()
