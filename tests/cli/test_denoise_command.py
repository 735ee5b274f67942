import contextlib
import csv
import json
import os
import re
import subprocess
import sys

import bed_reader
import numpy as np
import pandas as pd
import pytest
import scipy.sparse
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose

import cavity
from cavity.cli import denoise as command
from cavity.cli.main import main

N, P = 120, 90
RNG = np.random.default_rng(0)
GROUPS = RNG.integers(2, size=N)
X = RNG.binomial(2, RNG.uniform(0.2, 0.8, (2, P))[GROUPS]).astype(float)
FRAME = pd.DataFrame(X, [f"s{at}" for at in range(N)], [f"rs{at}" for at in range(P)])


@pytest.fixture(autouse=True)
def in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def run(line):
    return main(line.split())


def numbers(path):
    return pd.read_csv(path, index_col=0)


def write_bed(path, frame, alleles="AG"):
    properties = {"iid": frame.index, "sid": frame.columns}
    properties |= {f"allele_{at + 1}": [alleles[at]] * frame.shape[1] for at in (0, 1)}
    bed_reader.to_bed(path, frame.to_numpy().copy(), properties)


def test_a_table_gives_every_result(capsys, tmp_path):
    FRAME.rename(index={"s1": "s0", "s2": "=s2"}).to_csv("x.csv")
    assert run("denoise x.csv --out out") == 0
    printed = capsys.readouterr().out
    assert (
        "120 samples and 90 features" in printed and "1 component" in printed and "PCA" in printed
    )
    fit, scores = cavity.denoise(X), numbers("out/scores.csv")
    assert list(scores.index[:4]) == ["s0", "s0", "'=s2", "s3"]
    assert_allclose(scores, fit.scores, rtol=1e-6)
    assert_allclose(numbers("out/loadings.csv"), fit.loadings, atol=1e-7)
    assert_allclose(cavity.load("out/fit.cavity").scores_sd, numbers("out/scores_sd.csv"), 1e-7)
    assert run("denoise x.csv --out out --json") == 0
    summary = json.loads(capsys.readouterr().out)
    assert summary == json.loads((tmp_path / "out" / "summary.json").read_text())
    assert_allclose(summary["error"], fit.error, rtol=1e-5)


def test_fitted_and_projected_samples_get_the_same_tables(capsys, tmp_path):
    rng = np.random.default_rng(1)
    x = np.outer(GROUPS, rng.normal(size=400)) + rng.normal(size=(N, 400))
    x[[4, 110]] += 2 * rng.normal(size=(2, 400))
    x[111, :100] = np.nan
    frame = pd.DataFrame(x, FRAME.index).add_prefix("g")
    frame[:100].to_csv("old.csv")
    frame[100:].to_csv("new.csv")
    assert run("denoise old.csv --out old") == run("transform old new.csv --out new") == 0
    fit, printed = cavity.load("old"), capsys.readouterr()
    for folder, samples, odd in (("old", fit, "s4"), ("new", fit.project(x[100:]), "s110")):
        for part in ("scores", "scores_sd", "field_scores", "field_sd"):
            assert_allclose(numbers(f"{folder}/{part}.csv"), getattr(samples, part), rtol=1e-6)
        table = numbers(f"{folder}/samples.csv")
        assert_allclose(table[["noise", "observed"]].T, [samples.noise, samples.observed], 1e-6)
        assert list(table.index[table.outlier == 1]) == [odd] and odd in printed.out + printed.err
        assert json.loads((tmp_path / folder / "summary.json").read_text())["outliers"] == [odd]
    assert table.observed["s111"] == 300


def test_every_form_gives_one_result():
    write_bed("x.bed", FRAME)
    FRAME.T.to_csv("x.tsv.gz", sep="\t")
    np.save("x.npy", X.astype(np.uint8))
    scipy.sparse.save_npz("x.npz", scipy.sparse.csr_array(X))
    expected = cavity.denoise(X).scores
    for source in ("x.bed", "x.tsv.gz --transpose", "x.npy", "x.npz"):
        assert run(f"denoise {source} --out out") == 0
        assert_allclose(numbers("out/scores.csv"), expected, atol=1e-3 * expected.std())


def test_pure_noise_is_a_normal_result(capsys):
    np.save("x.npy", np.random.default_rng(1).normal(size=(60, 40)))
    assert run("denoise x.npy --out out") == 0
    assert "No component" in capsys.readouterr().out
    assert numbers("out/scores.csv").shape == (60, 0)
    assert run("transform out x.npy --out new") == 0
    assert run("denoise x.npy --out out --rank 1") == 0
    assert "cannot be told from noise" in capsys.readouterr().out


def test_a_column_can_be_a_covariate(capsys):
    FRAME.assign(batch=GROUPS).to_csv("x.csv")
    assert run("denoise x.csv --out out --covariates batch --labels batch --json") == 0
    summary = json.loads(capsys.readouterr().out)
    assert (summary["features"], summary["rank"]) == (P, 0)


def test_genotypes_are_transformed_by_name_and_allele(capsys, tmp_path):
    write_bed("old.bed", FRAME[:100])
    write_bed("new.bed", 2 - FRAME.iloc[90:, ::-1], "GA")
    assert run("denoise old --out out") == run("transform out/fit.cavity new.bed --out new") == 0
    scores, new = numbers("out/scores.csv"), numbers("new/scores.csv")
    assert_allclose(new[:10], scores[90:])
    assert_allclose(new[10:], cavity.load("out/fit.cavity").transform(X[100:]), rtol=1e-4)
    assert "Recoded" in capsys.readouterr().err
    with (tmp_path / "out" / "scores.eigenvec").open() as file:
        header, *rows = csv.reader(file, delimiter="\t")
    assert (header, rows[3][:2], len(rows)) == (["#FID", "IID", "PC1"], ["0", "s3"], 100)
    assert run("transform out new.bed --out out") == 2


def test_a_regression_predicts_new_samples():
    FRAME.assign(y=X[:, 0] - X[:, 1])[:100].to_csv("old.csv")
    FRAME.iloc[100:, ::-1].to_csv("new.csv")
    assert run("regress old.csv --target y --out out") == run("transform out new.csv -o new") == 0
    assert_allclose(numbers("new/predictions.csv").predicted, X[100:, 0] - X[100:, 1], atol=0.2)


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("denoise infinite.npy", "row 4, column 6"),
        ("denoise infinite.parquet", "sample 's3', feature 'rs5'"),
        ("denoise one.csv", "at least 2"),
        ("denoise x.npy --rank 500", "from 0 to"),
        ("denoise x.npy --rank two", "two"),
        ("denoise x.npy --seed -1", "--seed"),
        ("denoise x.npy --labels colour", "neither a file nor a column"),
        ("denoise x.npy x.npy", "given twice"),
        ("denoise absent.csv", "no such file"),
        ("denoise x.npy --unknown", "--unknown"),
        ("transform x.npy x.npy", "not a result that Cavity saved"),
    ],
)
def test_bad_input_leaves_the_folder_as_it_was(line, message, tmp_path, capsys):
    infinite = FRAME.copy()
    infinite.iloc[3, 5] = np.inf
    np.save("x.npy", X), np.save("infinite.npy", infinite), FRAME[:1].to_csv("one.csv")
    infinite.to_parquet("infinite.parquet")
    (out := tmp_path / "out").mkdir()
    (out / "scores.csv").write_text("earlier")
    assert run(f"{line} --out out") == 2
    printed = capsys.readouterr()
    assert message in printed.err and not printed.out
    assert [(path.name, path.read_text()) for path in out.iterdir()] == [("scores.csv", "earlier")]


def test_an_interruption_is_quiet(monkeypatch, capsys, tmp_path):
    def interrupt(*arguments):
        raise KeyboardInterrupt

    monkeypatch.setattr(command, "denoising_page", interrupt)
    np.save("x.npy", X)
    assert run("denoise x.npy --out out") == 130
    assert capsys.readouterr() == ("", "")
    assert [path.name for path in tmp_path.iterdir()] == ["x.npy"]


def test_the_demo_beats_pca_as_it_predicts(capsys):
    assert run("demo --json") == 0
    result = json.loads(capsys.readouterr().out)
    assert result["rank"] == 2
    assert np.mean(result["Cavity"]["measured"]) < 0.5 * np.mean(result["PCA"]["measured"])
    for method in ("Cavity", "PCA"):
        assert_allclose(*map(np.mean, result[method].values()), atol=0.04)


def test_the_command_imports_no_slow_library():
    FRAME.to_csv("x.csv")
    slow = {"matplotlib", "pandas", "sklearn", "rich", "h5py"}
    slow |= {"scipy.stats", "scipy.special", "scipy.optimize", "scipy.sparse", "scipy.linalg"}
    script = (
        "import sys; from cavity.cli.main import main; "
        f"print(main(['denoise', 'x.csv', '-o', 'out']), {slow} & set(sys.modules))"
    )
    ran = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=True)
    assert ran.stdout.splitlines()[-1] == "0 set()"


def test_covariate_files_share_the_encoding_and_none_replaces_another(tmp_path):
    FRAME.to_csv("x.csv")
    for name, levels in (("site", ["Zürich", "Köln"]), ("plate", ["Å", "B", "C"])):
        lines = "\n".join(np.resize(levels, N))
        (tmp_path / f"{name}.txt").write_text(lines, encoding="cp1252")
    assert run("denoise x.csv -o out --covariates site.txt --covariates plate.txt") == 2
    line = "denoise x.csv -o out --covariates site.txt --covariates plate.txt --encoding cp1252"
    assert run(line) == 0
    levels = {name.partition("=")[2] for name in cavity.load("out").calibration.covariates}
    assert levels == {"Zürich", "Köln", "Å", "B", "C"}


def test_a_chosen_rank_is_not_called_a_finding(capsys):
    rng = np.random.default_rng(0)
    np.save("x.npy", rng.normal(size=(N, 3)) @ rng.normal(size=(3, P)) + rng.normal(size=(N, P)))
    for rank, words in ((0, "No component was asked for"), (1, "as asked, of 3 above the noise")):
        assert run(f"denoise x.npy --out out --rank {rank}") == 0
        assert words in capsys.readouterr().out


def test_a_long_table_of_counts_is_transformed_as_it_was_fitted():
    entries = FRAME.rename_axis(index="cell", columns="gene").stack().rename("count")
    entries[entries > 0].to_csv("long.csv")
    assert run("denoise long.csv --counts --out out") == run("transform out long.csv -o new") == 0
    assert_allclose(numbers("new/scores.csv"), numbers("out/scores.csv"))


def test_plink_gets_a_covariate_at_rank_0():
    write_bed("x.bed", FRAME)
    assert run("denoise x.bed --rank 0 --out out") == 0
    assert pd.read_csv("out/scores.eigenvec", sep="\t").PC1.tolist() == [0] * N


@settings(max_examples=int(os.environ.get("CAVITY_MUTATIONS", 12)))
@given(
    st.tuples(st.integers(2, 40), st.integers(2, 40)),
    st.sampled_from([1e-100, 1e-5, 1, 1e100]),
    st.sampled_from([0, 0.01, 1]),
    st.sampled_from([0, 0.1, 0.8]),
    st.sampled_from(["", "--rank 1", "--rank 2", "--labels y.txt", "--covariates y.txt"]),
)
def test_any_matrix_gives_finite_results_or_a_message(
    tmp_path_factory, shape, scale, noise, gaps, options
):
    rng, folder = np.random.default_rng(shape), tmp_path_factory.mktemp("any")
    x = np.outer(rng.choice([-1, 1], shape[0]), rng.normal(size=shape[1]))
    x = scale * (x + noise * rng.normal(size=shape))
    with contextlib.chdir(folder):
        np.save("x.npy", np.where(rng.random(shape) < gaps, np.nan, x))
        np.savetxt("y.txt", scale * rng.normal(size=shape[0]))
        status = run(f"denoise x.npy --out out {options}")
    assert (status, (folder / "out").exists()) in ((0, True), (2, False))
    if status == 0:
        for name in ("scores", "scores_sd", "loadings"):
            assert np.isfinite(numbers(folder / "out" / f"{name}.csv").to_numpy(float)).all()
        page = re.sub(
            r"<script>.*|\"(at|groups)\":\"[^\"]*",
            "",
            (folder / "out" / "report.html").read_text("utf-8"),
            flags=re.S,
        )
        assert not re.search(r"(?i)\b(nan|inf|infinity)\b", page)


def test_samples_are_listed_with_their_batches():
    batches = np.array(["=first", "second"])[np.arange(len(FRAME)) % 2]
    FRAME.assign(run=batches).to_csv("x.csv")
    assert main(["denoise", "x.csv", "--batch", "run", "-o", "out"]) == 0
    assert pd.read_csv("out/samples.csv")["batch"][:2].tolist() == ["'=first", "second"]
