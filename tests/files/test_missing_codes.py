"""The same numbers have the same outcome, however they are stored."""

import dask.array
import numpy as np
import pandas as pd
import pytest
import scipy.sparse
from numpy.testing import assert_allclose, assert_array_equal

import cavity
from cavity.cli.main import main
from cavity.files import as_dataset, read
from cavity.files.covariates import covariate_matrix, lack_covariates
from cavity.files.missing_codes import without_codes
from cavity.operators.streaming import stream


def calls(code, columns=60, share=0.02):
    rng = np.random.default_rng(0)
    x = rng.binomial(2, rng.uniform(0.1, 0.9, (2, columns))[rng.integers(2, size=81)])
    return np.where(rng.random(x.shape) < share, code, x)


def with_entry(x, value):
    x[-1, -1] = value
    return x


def measurements(code):
    return with_entry(np.random.default_rng(0).normal(size=(81, 60)).round(3), code)


def frame(x):
    return pd.DataFrame(x).add_prefix("m").add_prefix("s", axis=0)


def as_npy(x, folder):
    np.save(folder / "x.npy", x)
    return folder / "x.npy"


def as_table(x, folder):
    frame(x).to_csv(folder / "x.csv")
    return folder / "x.csv"


FORMS = {
    "array": lambda x, _: x,
    "frame": lambda x, _: frame(x),
    "sparse": lambda x, _: scipy.sparse.csr_array(x),
    "npy": as_npy,
    "table": as_table,
}
IN_PARTS = {
    "dask": lambda x, _: dask.array.from_array(x, chunks=30),
    "stream": lambda x, _: stream(lambda a, b: x[a:b], x.shape, 0, x[0].nbytes, 80 * x[0].nbytes),
}
# The entries, the number in doubt, and what becomes of it.
CASES = {
    "-1 among genotypes": (calls(-1), -1, "missing"),
    "-9 among genotypes": (calls(-9, share=0.2), -9, "missing"),
    "9 among genotypes": (calls(9), 9, "missing"),
    "a single -1": (with_entry(calls(0), -1), -1, "missing"),
    "-1 beside NaN": (with_entry(calls(-1.0), np.nan), -1, "missing"),
    "copy numbers": (calls(-1, share=0.2), -1, "refused"),
    "-9 in few columns": (calls(-9, 12), -9, "refused"),
    "9 in few columns": (calls(9, 12), 9, "refused"),
    "-999 among genotypes": (calls(-999), -999, "refused"),
    "-999 among measurements": (measurements(-999), -999, "refused"),
    "a rating scale": (calls(-1, 12, 0.25), -1, "value"),
    "digits": (np.random.default_rng(0).integers(10, size=(81, 60)), 9, "value"),
    "a single 9": (with_entry(calls(0), 9), 9, "value"),
    "counts with nines": (with_entry(calls(9), 3), 9, "value"),
    "0 and 9": (9 * (calls(0) > 0), 9, "value"),
    "dosages": (with_entry(calls(-1.0), 0.5), -1, "value"),
    "-9 among measurements": (measurements(-9), -9, "value"),
    "-99 in a wide range": (np.random.default_rng(0).integers(-99, 99, (81, 60)), -99, "value"),
}


@pytest.mark.parametrize("form", FORMS | IN_PARTS)
@pytest.mark.parametrize("case", CASES)
def test_every_storage_has_the_same_outcome(case, form, tmp_path, entries, monkeypatch):
    monkeypatch.setattr("cavity.files.missing_codes._CALLS_AT_ONCE", 1000)
    x, code, outcome = CASES[case]
    given, blanked = (FORMS | IN_PARTS)[form](x, tmp_path), np.where(x == code, np.nan, x)
    if outcome == "refused":
        with pytest.raises(ValueError, match=f"--missing {code} .*--missing none"):
            as_dataset(given)
    else:
        dataset = as_dataset(given)
        assert_allclose(entries(dataset), blanked if outcome == "missing" else x, rtol=1e-6)
        assert (dataset.kind == "genotypes") == (outcome == "missing")
        assert bool(dataset.notes) == (outcome == "missing" or case == "a rating scale")
    assert_allclose(entries(as_dataset(given, missing="none")), x, rtol=1e-6)
    if form in FORMS:
        assert_allclose(entries(as_dataset(given, missing=code)), blanked, rtol=1e-6)


def test_a_streamed_file_has_the_same_outcome(tmp_path, entries):
    x = calls(-1)
    dataset = read(as_npy(x, tmp_path), memory=2e-5)
    assert_array_equal(entries(dataset), np.where(x < 0, np.nan, x))


def test_counts_are_never_genotypes(entries):
    assert_array_equal(entries(as_dataset(calls(9), counts=True)), calls(9))


@pytest.mark.parametrize("code", [-1, -9, 9])
def test_new_rows_of_a_fit_of_genotypes_are_genotypes(code, tmp_path):
    fit, coded = cavity.denoise(frame(calls(0, 20))), calls(code, 20, 0.3)[:2]
    expected = fit.transform(np.where(coded == code, np.nan, coded))
    assert_allclose(fit.transform(frame(coded).assign(age=50)), expected, atol=1e-4)
    fit.save(saved := tmp_path / "fit.cavity")
    out = tmp_path / "new"
    assert main(["transform", str(saved), str(as_table(coded, tmp_path)), "-o", str(out)]) == 0
    assert_allclose(pd.read_csv(out / "scores.csv", index_col=0), expected, atol=1e-4)


def test_a_fitted_value_is_no_code_in_new_rows():
    x = calls(-1)
    fit = cavity.denoise(as_dataset(x, missing="none"))
    assert_array_equal(fit.transform(x[:30]), fit.scores[:30])
    with pytest.raises(ValueError, match="--missing -999"):
        fit.transform(calls(-999)[:30])


@pytest.mark.parametrize("code", [-9, -999])
def test_a_target_follows_the_rule_and_knows_the_code_of_plink(code):
    with pytest.raises(ValueError, match=f"--missing {code} "):
        without_codes(measurements(code).ravel(), ())
    assert without_codes(np.arange(code, 50), ())[0] == code


RNG = np.random.default_rng(1)
AGES, IS_CODED = RNG.integers(40, 70, 200), np.arange(200) % 10 == 0


@pytest.mark.parametrize(
    ("values", "code"),
    [(AGES, -9), (AGES, -1), (AGES, 999), (AGES, 0), (RNG.normal(0, 10, 200).round(4), -9)],
)
def test_a_feature_a_target_and_a_covariate_have_one_outcome(values, code, tmp_path):
    column, blanked = np.where(IS_CODED, code, values), np.where(IS_CODED, np.nan, values)
    table = pd.DataFrame(RNG.normal(0, 20, (200, 3))).add_prefix("x")
    pd.DataFrame({"age": column}).to_csv(path := tmp_path / "age.csv", index=False)
    for use in (
        lambda missing: as_dataset(table.assign(age=column), missing=missing),
        lambda missing: without_codes(column, missing),
        lambda missing: covariate_matrix({"age": column}, as_dataset(table, missing=missing)),
        lambda missing: covariate_matrix(path, as_dataset(table, missing=missing)),
    ):
        with pytest.raises(ValueError, match=f"--missing {code} .*--missing none"):
            use(())
        use(["none"])
    assert_array_equal(without_codes(column, [str(code)]), blanked)
    assert_array_equal(lack_covariates(path, as_dataset(table, missing=code)), IS_CODED)


def test_ordinary_columns_hold_no_code():
    for column in (
        RNG.poisson(3, 200),
        RNG.choice([-1, 1], 200),
        RNG.integers(-20, 120, 200),
        np.where(IS_CODED, 0, RNG.lognormal(5, 1, 200)),
        RNG.normal(0, 0.7, 200).clip(-1, 1),
        RNG.normal(0, 5, 200).round(1),
    ):
        assert_array_equal(without_codes(column, ()), column)


def test_zeros_that_are_missing_in_the_matrix_are_values_beside_it():
    dataset = as_dataset(np.ones((200, 2)), missing=0)
    known = {"sex": AGES % 2, "children": AGES % 4}
    assert not lack_covariates(known, dataset).any()
    assert_array_equal(without_codes(known["sex"], dataset.missing), known["sex"])


def intensities(columns=60):
    rng = np.random.default_rng(2)
    x = rng.normal(27, 2, columns) + rng.normal(0, 0.5, (81, columns))
    x += np.outer(np.arange(81) % 2, rng.normal(size=columns))
    return np.where(rng.random(x.shape) < rng.uniform(0, 0.4, (81, 1)), 0, x)


@pytest.mark.parametrize("form", ["array", "frame", "npy", "table", "dask", "stream"])
def test_zeros_among_log_intensities_are_missing(form, tmp_path, entries):
    x, given = intensities(), FORMS | IN_PARTS
    dataset = as_dataset(given[form](x, tmp_path))
    assert_allclose(entries(dataset), np.where(x == 0, np.nan, x), rtol=1e-6)
    assert "not measured" in dataset.notes[0]
    with pytest.raises(ValueError, match="--missing 0 "):
        as_dataset(given[form](intensities(12), tmp_path))


def test_the_zeros_of_new_rows_are_those_of_the_fit():
    x = intensities()
    fit = cavity.denoise(x[1:])
    assert_array_equal(fit.transform(x[:1]), fit.transform(np.where(x[:1] == 0, np.nan, x[:1])))
    with pytest.raises(ValueError, match="--missing 0 "):
        cavity.denoise(as_dataset(x[1:], missing="none")).transform(x[:1])


def test_zeros_of_counts_and_of_a_diagonal_are_values(entries):
    counts = RNG.poisson(RNG.gamma(1, 1, 200), (80, 200))
    weights = RNG.normal(20, 1, (60, 60)) * (1 - np.eye(60))
    for x in (np.log1p(1e6 * counts / counts.sum(axis=1, keepdims=True)), counts, weights):
        assert_array_equal(entries(as_dataset(x)), x)


def test_the_advice_on_a_coded_covariate_gives_its_slope(tmp_path, capsys):
    table = pd.DataFrame(RNG.normal(size=(200, 5))).add_prefix("x")
    y, ages = 0.3 * AGES + RNG.normal(0, 0.3, 200), np.where(IS_CODED, -9, AGES)
    for arguments in ((table, y, "gaussian"), (table, np.where(IS_CODED, -9, y), "gaussian")):
        with pytest.raises(ValueError, match="is -9 for some samples"):
            cavity.regress(*arguments, covariates={"age": ages if arguments[1] is y else AGES})
    table.assign(y=y, age=ages).to_csv(path := tmp_path / "x.csv", index=False)
    command = ["regress", str(path), "--target", "y", "--covariates", "age", "-o", str(tmp_path)]
    assert main(command) == 2
    assert "--missing -9 --drop-missing" in capsys.readouterr().err
    assert main([*command, "--missing", "-9", "--drop-missing"]) == 0
    assert cavity.load(tmp_path).covariate_coef[0] == pytest.approx(0.3, abs=0.01)


def test_a_yes_or_no_column_among_intensities_never_loses_its_zeros():
    with pytest.raises(ValueError, match="--missing 0 "):
        as_dataset(np.column_stack([intensities(), np.arange(81) % 2]))


def ordinary(kind, n, p):
    """Data whose zeros are values, although they may lie far below the rest."""
    rng = np.random.default_rng(p)
    counts = rng.poisson(rng.lognormal(5, 1.2, p) * rng.gamma(2, 0.5, (n, p)))
    is_seen, in_males = rng.random((n, p)) > 0.3, (np.arange(p) > 1) | (np.arange(n)[:, None] % 2)
    cells, is_inside = (
        counts * is_seen + (np.arange(p) == 0),
        np.hypot(*np.ogrid[: 1 : n * 1j, : 1 : p * 1j]) < 1.1,
    )
    return {
        "log-normalised": np.log1p(1e4 * cells / cells.sum(axis=1, keepdims=True)),
        "log2 per million": np.log2(1 + 1e6 * cells / cells.sum(axis=1, keepdims=True)).round(3),
        "log counts": np.log2(1 + rng.poisson(rng.lognormal(7, 0.5, p), (n, p)) * is_seen),
        "genes of Y": np.log2(1 + rng.lognormal(7, 0.7, (n, p)) * in_males),
        "marks": is_seen * rng.normal(75, 8, (n, p)).round(1),
        "image": is_inside * rng.normal(180, 15, (n, p)).round(),
        "scaled image": is_inside * rng.normal(0.6, 0.05, (n, p)),
    }[kind]


@pytest.mark.parametrize("shape", [(40, 8), (300, 30), (100, 200)])
@pytest.mark.parametrize(
    "kind",
    [
        "log-normalised",
        "log2 per million",
        "log counts",
        "genes of Y",
        "marks",
        "image",
        "scaled image",
    ],
)
def test_ordinary_zeros_are_values(kind, shape, tmp_path, entries):
    x = ordinary(kind, *shape)
    for form in ("array", "sparse", "table"):
        assert_allclose(entries(as_dataset(FORMS[form](x, tmp_path))), x, rtol=1e-6)


def test_a_log_normalised_gene_is_a_target():
    gene = ordinary("log-normalised", 300, 30)[:, 1]
    assert_array_equal(without_codes(gene, ()), gene)


def test_zeros_among_intensities_in_base_ten_are_questioned():
    with pytest.raises(ValueError, match="--missing 0 "):
        as_dataset(intensities() * np.log10(2))


def test_a_long_tail_may_reach_a_code_once():
    assert without_codes(np.append(np.linspace(-1, 1, 201).round(1), [-4.5, -9]), ())[-1] == -9
    assert without_codes(np.append(np.arange(30) ** 3 // 1000, 99), ())[-1] == 99
    with pytest.raises(ValueError, match="--missing 99 "):
        without_codes(np.append(np.arange(30) % 7, 99), ())


def test_small_tables_with_heavy_tails_hold_no_code():
    rng = np.random.default_rng(0)
    for _ in range(150):
        x = rng.standard_t(2, (20, 8)).round()
        x[rng.integers(20), 0], x[:2, 0], x[0, 1] = -9, -1, -8
        assert not as_dataset(x).notes


def test_a_lone_code_below_a_rating_scale_is_refused():
    with pytest.raises(ValueError, match="--missing -9 "):
        without_codes(np.append(np.arange(30) % 5 - 2, -9), ())


def test_the_background_of_an_image_is_never_taken_as_missing():
    rng, is_inside = np.random.default_rng(0), np.hypot(*np.ogrid[-1:1:60j, -1:1:60j]) < 0.8
    for x in (is_inside, np.tile(is_inside.ravel(), (40, 1))):
        warm = x * rng.normal(30, 2, x.shape)
        warm[::2] = np.roll(warm[::2], 3, axis=1)
        with pytest.raises(ValueError, match=r"--missing 0 .*--missing none"):
            as_dataset(warm)


def test_a_code_outside_the_sample_of_a_wide_matrix_is_refused():
    x = np.random.default_rng(0).normal(size=(30, 1200))
    x[::3, 1] = -999
    with pytest.raises(ValueError, match="--missing -999 "):
        cavity.regress(x, x[:, 0])
    assert cavity.regress(as_dataset(x, missing="none"), x[:, 0]).inclusion[0] > 0.9
