"""A point that separates thousands is never read as a decimal mark."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import cavity
from cavity.files import read

RNG = np.random.default_rng(0)
COUNTS = RNG.poisson(RNG.lognormal(5, 1.5, (300, 1)) * np.ones(6))


def grouped(values):
    return pd.DataFrame(values).map(lambda count: f"{count:,}".replace(",", "."))


@pytest.mark.parametrize("delimiter", ["\t", ";", ","])
def test_counts_with_thousands_points_are_refused(delimiter, tmp_path, entries):
    table, path = grouped(COUNTS).add_prefix("s").add_prefix("g", axis=0), tmp_path / "x.txt"
    table.to_csv(path, sep=delimiter)
    with pytest.raises(ValueError, match=r"The point in \d+\.\d{3} may mark decimals or thousands"):
        read(path)
    assert_allclose(entries(read(path, decimal=".")), table.astype(float))


def test_so_are_weights_and_a_target_in_another_file(tmp_path):
    column = grouped(COUNTS)[0]
    edges = pd.DataFrame({"source": range(300), "target": range(1, 301), "weight": column})
    edges.to_csv(tmp_path / "edges.csv", index=False)
    with pytest.raises(ValueError, match="decimals or thousands"):
        cavity.communities(tmp_path / "edges.csv")
    column.rename("cost").to_csv(tmp_path / "cost.csv", index=False)
    with pytest.raises(ValueError, match="decimals or thousands"):
        cavity.regress(COUNTS[:, 1:], COUNTS[:, 0], covariates=tmp_path / "cost.csv")


@pytest.mark.parametrize(
    "values",
    [
        np.log2(1 + COUNTS),
        1 + RNG.lognormal(3, 1, COUNTS.shape).clip(max=900.5),
        RNG.normal(90, 10, COUNTS.shape).clip(max=100),
        np.column_stack([RNG.normal(25, 2, (300, 5)), RNG.integers(100, 200, 300)]),
        COUNTS + 0.5 * (RNG.random(COUNTS.shape) < 0.1),
    ],
)
def test_ordinary_decimals_are_read(values, tmp_path, entries):
    pd.DataFrame(values.round(3)).add_prefix("m").to_csv(path := tmp_path / "x.csv", index=False)
    assert_allclose(entries(read(path)), values.round(3))
