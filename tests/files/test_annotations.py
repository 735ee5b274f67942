from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
import scipy.sparse
from numpy.testing import assert_array_equal

from cavity.files import as_dataset
from cavity.files.annotations import sample_columns, sample_labels
from cavity.files.covariates import covariate_matrix
from cavity.files.dataset import strings
from cavity.files.matching import Features, align
from cavity.files.new_rows import rows_for

NAMED = as_dataset(pd.DataFrame(np.eye(4), index=list("wxyz")))
BARE = as_dataset(np.eye(4))


@pytest.mark.parametrize(
    "text",
    [
        "id,group\nz,T cell\nx,B\nw,B\ny,NA\nv,B\n",
        "z,T cell\nx,B\nw,B\n",
        "group\tsample\nB\tw\nB\tx\nT cell\tz\n",
        "FID\tIID\tgroup\n1\tz\tT cell\n2\tx\tB\n3\tw\tB\n",
        'z z "T cell"\nx x B\nw w B\n',
    ],
)
def test_labels_are_matched_by_name(text, write):
    assert sample_labels(str(write(text)), NAMED)[1].tolist() == ["B", "B", "", "T cell"]


@pytest.mark.parametrize("header", ["", "FID IID group\n"])
def test_a_pedigree_is_matched_by_family_and_name(header, write):
    families, names = np.repeat(list("abcd"), 3), ["1", "2", "3"] * 4
    trios = as_dataset(pd.DataFrame(np.eye(12), index=names))
    groups = [f"g{at % 5}" for at in range(12)]
    lines = [" ".join(row) for row in zip(families, names, groups, strict=True)]
    path = write(header + "\n".join(lines[::-1]))
    assert sample_labels(str(path), replace(trios, families=families))[1].tolist() == groups


@pytest.mark.parametrize("header", ["", "#FID IID group\n"])
def test_a_pedigree_is_matched_to_the_names_that_plink_gives_a_vcf(header, write):
    exported = as_dataset(pd.DataFrame(np.eye(4), index=["f_w", "f_x", "g_y", "g_z"]))
    path = write(header + "g z 4.5\nf x 2.5\ng y 3.5\nf w 1.5\n")
    assert sample_labels(str(path), exported)[1].tolist() == ["1.5", "2.5", "3.5", "4.5"]
    path = write("y IID FID\n4.5 z g\n2.5 x f\n3.5 y g\n1.5 w f\n")
    assert sample_labels(str(path), exported)[1].tolist() == ["1.5", "2.5", "3.5", "4.5"]


def test_barcodes_that_match_no_cell_are_refused_though_one_repeats(write):
    barcodes = [f"AC{at % 19}-1" for at in range(20)]
    cells = as_dataset(pd.DataFrame(np.eye(20), index=[f"{name}-run1" for name in barcodes]))
    with pytest.raises(ValueError, match="None of its names"):
        sample_columns(write("barcode,age\n" + "".join(f"{b},1.5\n" for b in barcodes)), cells)


def test_family_and_name_are_no_labels_of_unnamed_samples(write):
    assert list(sample_columns(write("FID IID y\nf a 1\nf b 2\ng c 3\ng d 4\n"), BARE)) == ["y"]


def test_a_feature_is_no_column_of_annotations():
    with pytest.raises(ValueError, match="in Python the values themselves"):
        sample_columns("0", NAMED)


@pytest.mark.parametrize("header", ["", "kind\n"])
@pytest.mark.parametrize(
    "labels", [["B", "B", "NK", "T cell"], list("1213"), ["a b"] * 3 + ["c d"]]
)
def test_a_list_of_labels_is_taken_in_order(header, labels, write):
    path = str(write(header + "\n".join(labels)))
    assert sample_labels(path, BARE)[1].tolist() == labels
    assert sample_labels(path, NAMED)[1].tolist() == labels


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("id,group\na,1\nb,1\nc,2\nd,2\n", "None of its names"),
        ("FID IID y\n0 11 1\n0 12 2\n0 13 3\n0 14 4\n", r"None of its names \('11'"),
        ("y,sample_id\n1,a\n2,b\n1,c\n3,d\n", r"None of its names \('a'"),
        ("f a 1\nf b 2\ng c 3\ng d 4\n", r"None of its names \('a'"),
        ("1\n2\n", "2 rows for 4 samples"),
        ("id,group\nw,1\nw,2\nx,1\ny,1\n", "'w' is listed twice"),
    ],
)
def test_tables_that_do_not_fit(text, message, write):
    with pytest.raises(ValueError, match=message):
        sample_columns(write(text), NAMED)


def test_every_form_of_covariates(write):
    frame = pd.DataFrame({"age": [30.5, 41, 52, 63], "site": list("abab")}, index=list("wxyz"))
    path = write(frame[::-1].assign(other=1).to_csv())
    own = replace(NAMED, sample_annotations={"age": frame.age.to_numpy(), "site": strings("abab")})
    for given in (frame[::-1], f"{path}:age,site", ["age", "site"], dict(frame.items())):
        values, names = covariate_matrix(given, own)
        assert names == ("age", "site=a", "site=b")
        assert_array_equal(values, [[30.5, 1, 0], [41, 0, 1], [52, 1, 0], [63, 0, 1]])
    assert_array_equal(covariate_matrix(list("abab"), BARE)[0], values[:, 1:])
    assert_array_equal(covariate_matrix(values, BARE)[0], values)


def test_batch_numbers_in_a_file_are_categories(write):
    rows = "".join(f"{at % 3},{20 + at}\n" for at in range(30))
    names = covariate_matrix(write("b,age\n" + rows), as_dataset(np.eye(30)))[1]
    assert names == ("b=0", "b=1", "b=2", "age")


def test_new_samples_get_the_columns_of_the_fit():
    names = covariate_matrix({"site": list("abab")}, BARE)[1]
    assert_array_equal(covariate_matrix({"site": list("bbbb")}, BARE, names)[0], [[0, 1]] * 4)
    for given, message in (({"site": list("abcb")}, "not seen"), ({"age": range(4)}, "differ")):
        with pytest.raises(ValueError, match=message):
            covariate_matrix(given, BARE, names)
    with pytest.raises(ValueError, match="no finite value for these samples: 'x'"):
        covariate_matrix([1, np.nan, 2, 3], NAMED)


def test_features_are_matched_by_name_with_repeats_in_order(entries):
    x = np.arange(8.0).reshape(2, 4)
    for stored in (x, scipy.sparse.csr_array(x)):
        dataset = replace(as_dataset(stored), feature_names=strings(["b", "a", "e\u0301", "b"]))
        aligned = align(dataset, strings(["a", "b", "b", "c", "é"]))
        assert_array_equal(entries(aligned), [[1, 0, 3, np.nan, 2], [5, 4, 7, np.nan, 6]])
    with pytest.raises(ValueError, match="--transpose"):
        align(NAMED, strings("wx"))


def test_a_measurement_with_a_bad_cell_is_no_category(write):
    ages = "age\n" + "".join(f"{20 + at % 30}\n" for at in range(199)) + "n.d.\n"
    with pytest.raises(ValueError, match=r"'n\.d\.' is not a number"):
        covariate_matrix(write(ages), as_dataset(np.ones((200, 1))))


def test_a_series_in_a_dict_is_matched_by_name():
    ages = pd.Series([4.5, 3.5, 2.5, 1.5], index=list("zyxw"))
    assert covariate_matrix({"age": ages}, NAMED)[0].ravel().tolist() == [1.5, 2.5, 3.5, 4.5]


def test_new_rows_must_fit_the_fit():
    def fit(size, names):
        return SimpleNamespace(**Features(names)._asdict(), mean=np.zeros(size), notes=())

    with pytest.warns(UserWarning, match="1 had no match"):
        assert rows_for(fit(2, strings("0A")), NAMED).shape == (4, 2)
    with pytest.raises(ValueError, match="have 4 features, but the fit has 5"):
        rows_for(fit(5, None), BARE)
    assert covariate_matrix(None, BARE, ())[0].shape == (4, 0)
    for given, names in ((None, ("age",)), (range(4), ())):
        with pytest.raises(ValueError, match="The fit used"):
            covariate_matrix(given, BARE, names)
