import json
import shutil
import subprocess
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import cavity
from benchmarks.markers import linked, z_scores
from cavity.cli.main import main
from cavity.files.genotypes.associations import read_associations
from cavity.operators.genotypes import pack


def write_bed(name, calls):
    n, p = calls.shape
    Path(f"{name}.bed").write_bytes(b"\x6c\x1b\x01" + pack(calls).tobytes())
    Path(f"{name}.bim").write_text("".join(f"1 rs{j} 0 {j + 1} A G\n" for j in range(p)))
    Path(f"{name}.fam").write_text("".join(f"s{i} s{i} 0 0 0 -9\n" for i in range(n)))


@pytest.fixture
def study(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    rng = np.random.default_rng(0)
    x = linked(1300, 120, rng)
    y = 0.7 * x[:800, [30, 90]] + rng.standard_normal((800, 2))
    write_bed("study", x[:800])
    write_bed("panel", np.where(rng.random((500, 120)) < 0.01, np.nan, x[800:]))
    traits = pd.DataFrame(y, [f"s{i}" for i in range(800)], ["height", "weight"])
    traits.to_csv("traits.txt", sep="\t", index_label="IID")
    return x[:800], traits


def run(line):
    return main(line.split())


def test_several_traits_each_get_their_own_samples_and_files(study):
    traits = study[1].assign(again=study[1].height.mask(np.arange(800) < 50))
    traits.to_csv("traits.csv", index_label="IID")
    assert run("regress study.bed --target traits.csv --drop-missing --out fit") == 0
    summary = json.loads(Path("fit/summary.json").read_text())["traits"]
    assert [(each["target"], each["samples"]) for each in summary] == [
        ("height", 800),
        ("weight", 800),
        ("again", 750),
    ]
    for number, marker in enumerate(["rs30", "rs90", "rs30"], 1):
        assert marker in pd.read_csv(f"fit/credible_sets-{number}.csv").feature.tolist()


def test_a_set_of_one_variant_is_named_and_the_likeliest_come_first(study, capsys):
    rng = np.random.default_rng(1)
    write_bed("apart", x := rng.binomial(2, 0.3, (800, 40)))
    study[1].assign(y=x[:, 7] + rng.standard_normal(800)).to_csv("y.csv", index_label="IID")
    assert run("regress apart.bed --target y.csv:y --out fit") == 0
    assert "Found 1 credible set:\n  'rs7'\n" in capsys.readouterr().out
    assert run("regress study.bed --target y.csv:height --out fit") == 0
    shown = [float(line.split()[-1]) for line in capsys.readouterr().out.splitlines()[-10:]]
    assert (np.diff(shown) < 0.002).all()


def test_summary_statistics_are_matched_by_allele(study):
    x, traits = study
    is_swapped, z = np.arange(120) % 2 == 0, z_scores(x, traits.height.to_numpy())
    table = {
        "rsid": [f"rs{j}" for j in range(120)],
        "effect_allele": np.where(is_swapped, "G", "A"),
        "other_allele": np.where(is_swapped, "A", "G"),
        "beta": np.where(is_swapped, -z, z),
        "standard_error": 1,
    }
    pd.DataFrame(table)[::-1].to_csv("gwas.tsv.gz", sep="\t", index=False)
    assert run("regress-summary gwas.tsv.gz panel.bed --out fit") == 2
    assert not Path("fit").exists()
    assert run("regress-summary gwas.tsv.gz panel.bed --samples 800 --out fit") == 0
    expected = cavity.regress_summary(z, "panel.bed", 800)
    assert cavity.load("fit").coef == pytest.approx(expected.coef)
    assert "rs30" in pd.read_csv("fit/credible_sets.csv").feature.tolist()
    assert run("transform fit study.bed --out new") == 0
    assert np.corrcoef(pd.read_csv("new/predictions.csv").predicted, x[:, 30])[0, 1] > 0.97


def test_markers_outside_the_reference_are_not_held(study, monkeypatch):
    monkeypatch.setattr("cavity.files.genotypes.associations._ROWS_AT_ONCE", 50)
    z = z_scores(study[0], study[1].height.to_numpy())
    # The first few match by ID alone, and the others by their positions, written in two ways.
    own = [(f"rs{j}", 0) for j in range(20)] + [(".", j + 1) for j in range(20, 80)]
    own += [(".", f"{j + 1}.0") for j in range(80, 120)]
    far = [f"far{j} 1 {j + 1000} A G 1\n" for j in range(2000)]
    near = [f"{name} 1 {at} A G {z[j]}\n" for j, (name, at) in enumerate(own)]
    Path("gwas.txt").write_text("".join(["ID CHR POS A1 A2 Z\n", *far[:999], *near, *far[999:]]))
    assert len(read_associations("gwas.txt", reference=cavity.files.read("study.bed")).z) == 170
    fit = cavity.regress_summary("gwas.txt", "study.bed", 800)
    assert "Of the study's 2,120 markers, the reference has 120." in fit.notes
    assert fit.coef == pytest.approx(cavity.regress_summary(z, "study.bed", 800).coef)


def test_the_weights_reproduce_the_predictions(study):
    assert run("regress study.bed --target traits.txt:height --out fit") == 0
    fit, weights = cavity.load("fit"), pd.read_csv("fit/weights.txt", sep="\t")
    assert set(weights.ALT) == {"A"}
    assert study[0] @ weights.WEIGHT + fit.intercept == pytest.approx(fit.predict(study[0]))


@pytest.mark.skipif(not shutil.which("plink2"), reason="needs plink2")
def test_plink2_takes_the_weights_and_gives_the_statistics(study):
    def plink(line):
        subprocess.run(
            ["plink2", "--memory", "700", *line.split()], check=True, capture_output=True
        )

    assert run("regress study.bed --target traits.txt:height --out fit") == 0
    fit, weights = cavity.load("fit"), "fit/weights.txt"
    plink(f"--bfile panel --score {weights} 1 3 5 header cols=scoresums --read-freq {weights}")
    scores = pd.read_csv("plink2.sscore", sep="\t").SCORE1_SUM.to_numpy()
    assert scores + fit.intercept == pytest.approx(fit.predict("panel.bed"), abs=1e-4)
    study[1].reset_index(names="IID").set_index("IID", drop=False).to_csv(
        "pheno.txt", sep="\t", index_label="FID"
    )
    plink("--bfile study --pheno pheno.txt --glm allow-no-covars")
    again = cavity.regress_summary("plink2.height.glm.linear", "study.bed")
    assert np.corrcoef(again.predict("panel.bed"), scores)[0, 1] > 0.999
