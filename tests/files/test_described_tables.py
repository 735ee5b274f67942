"""Identifiers, annotations and categories are not taken for values, nor for each other."""

import gzip
import zipfile

import numpy as np
import openpyxl
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import cavity
from cavity.cli.main import main
from cavity.files import as_dataset, read
from cavity.files.categories import with_indicators
from cavity.files.covariates import in_sample_order, sample_labels

RNG = np.random.default_rng(0)
LOGS = (RNG.normal(8, 2, (300, 1)) + RNG.normal(0, 0.4, (300, 6))).round(3)
GENES = pd.DataFrame(LOGS, [f"G{at}" for at in range(300)], [f"s{at}" for at in range(6)])
COUNTS = pd.DataFrame(RNG.poisson(2**LOGS), GENES.index, GENES.columns)
NUMBERS = RNG.choice(10**6, 300, replace=False)
TABLE = pd.DataFrame(RNG.normal(size=(60, 4)).round(3)).add_prefix("x")
SITES = np.array(["north", "south", "west"])[np.arange(60) % 3]


def saved(frame, path, **options):
    (frame.to_parquet if path.suffix == ".parquet" else frame.to_csv)(path, **options)
    return path


def with_column(frame, at, heading, values):
    frame = frame.rename_axis("Hugo_Symbol")
    frame.insert(at, heading, values)
    return frame


@pytest.mark.parametrize("name", ["x.csv", "x.parquet"])
@pytest.mark.parametrize("at", [0, 3, 6])
@pytest.mark.parametrize("heading", ["Entrez_Gene_Id", "GeneID", "entrez", "Start", "gene_length"])
def test_a_heading_sets_an_annotation_apart(heading, at, name, tmp_path, entries):
    dataset = read(saved(with_column(GENES, at, heading, NUMBERS), tmp_path / name), transpose=True)
    assert_array_equal(entries(dataset), LOGS.T)
    assert dataset.feature_names.tolist() == GENES.index.tolist()
    assert heading in " ".join(dataset.notes)
    whole = read(tmp_path / name, transpose=True, apart="none")
    assert_array_equal(entries(whole), np.insert(LOGS, at, NUMBERS, axis=1).T)
    assert whole.feature_names.tolist() == GENES.index.tolist()


@pytest.mark.parametrize(
    ("frame", "values"),
    [
        (GENES, NUMBERS % 20),
        (GENES, NUMBERS % 2),
        (GENES, NUMBERS / 1e5),
        (COUNTS, NUMBERS),
        (COUNTS, NUMBERS / 1e6),
        (COUNTS, NUMBERS % 900),
    ],
)
def test_a_column_that_is_no_sample_is_refused_by_name(frame, values, tmp_path, entries):
    path = saved(with_column(frame, 0, "other", values), tmp_path / "x.csv")
    with pytest.raises(ValueError, match="may describe the features: 'other'"):
        read(path, transpose=True)
    assert_array_equal(entries(read(path, transpose=True, apart="other")), frame.T)
    assert read(path, transpose=True, apart="none").shape == (7, 300)


def test_samples_of_other_depths_or_of_noise_alone_are_samples(tmp_path):
    shallow = COUNTS.assign(s0=RNG.binomial(COUNTS.s0, 0.01), s1=50 * COUNTS.s1)
    noise = GENES - LOGS + RNG.normal(size=LOGS.shape)
    for frame in (shallow, noise, GENES.mask(RNG.random(LOGS.shape) < 0.4), COUNTS // 1000):
        path = saved(frame, tmp_path / "x.csv")
        assert read(path, transpose=True, allow_empty=True).shape == (6, 300)


def test_gct_with_annotations_on_both_sides(write, entries):
    lines = ["#1.3", "2 3 2 2", "id symbol size a b c", "dose na na 1 2 10", "kind na na x y x"]
    text = "\n".join([*lines, "780 DDR1 7 0.5 1 2", "5982 RFC2 9 3 4 5.5\n"]).replace(" ", "\t")
    dataset = read(write(text, "x.gct"), transpose=True)
    assert_array_equal(entries(dataset), [[0.5, 3], [1, 4], [2, 5.5]])
    assert dataset.feature_names.tolist() == ["780", "5982"]
    assert dataset.sample_annotations["dose"].tolist() == ["1", "2", "10"]
    with pytest.raises(ValueError, match="1 row of data, but its first lines state 2"):
        read(write(text.partition("5982")[0], "x.gct"))
    with pytest.raises(ValueError, match="do not fit its header"):
        read(write(text.replace("2\t3\t2", "2\t3\t1"), "x.gct"))
    with pytest.raises(ValueError, match="do not fit its header"):
        read(write(text.replace("\nid", "\nA title\t\t\t\t\t\nid"), "x.gct"))


def test_a_series_matrix_of_geo(write, entries):
    series = '!Series_summary\t"On 5" plates, a; b"\n' * 40 + "\n"
    samples = '!Sample_characteristics_ch1\t"tissue: gut"\t"tissue: eye"\n!Sample_taxid\t9\t9\n'
    table = '"ID_REF"\t"GSM1"\t"GSM2"\n7892501\t1.5\t2\n7892502\tnull\t3\n'
    text = f"{series}{samples}!series_matrix_table_begin\n{table}!series_matrix_table_end\n"
    dataset = read(write(gzip.compress(text.encode()), "GSE1_series_matrix.txt.gz"), transpose=True)
    assert_array_equal(entries(dataset), [[1.5, np.nan], [2, 3]])
    assert dataset.sample_names.tolist() == ["GSM1", "GSM2"]
    assert dataset.sample_annotations["tissue"].tolist() == ["gut", "eye"]


def test_a_column_whose_first_text_comes_late(tmp_path, entries):
    late = GENES.assign(Reverse=[""] * 298 + ["+"] * 2, s6=[np.nan] * 299 + [8.5])
    dataset = read(saved(late, tmp_path / "x.csv"))
    assert_array_equal(entries(dataset), late.drop(columns="Reverse"))
    assert dataset.sample_annotations["Reverse"].tolist() == late.Reverse.tolist()
    with pytest.raises(ValueError, match="'3,5' is not a number"):
        read(saved(late.assign(Reverse=[""] * 299 + ["3,5"]), tmp_path / "x.csv"))
    with pytest.raises(ValueError, match=r"column 'Reverse': 'n.d.' is not a number"):
        read(saved(late.assign(Reverse=[""] * 298 + ["n.d.", 3]), tmp_path / "x.csv"))


def test_the_protein_groups_of_maxquant(tmp_path, entries):
    facts = {"Protein IDs": GENES.index, "Majority protein IDs": GENES.index, "Peptides": "3;2"}
    parts = [COUNTS.add_prefix(f"{kind} ") for kind in ("Intensity", "LFQ intensity")]
    frame = pd.concat([pd.DataFrame(facts, GENES.index), 2 * parts[0], parts[1]], axis=1)
    path = saved(frame.assign(Score=1.5), tmp_path / "x.txt", sep="\t", index=False)
    assert_array_equal(entries(read(path, transpose=True)), COUNTS.T)


@pytest.mark.parametrize("name", ["x.csv", "x.parquet", None])
def test_a_first_column_of_levels_is_a_category(name, tmp_path, entries):
    frame = pd.concat([pd.Series(SITES, name="site"), TABLE], axis=1)
    dataset = as_dataset(saved(frame, tmp_path / name, index=False) if name else frame)
    assert dataset.categories == ("site",) and dataset.shape == TABLE.shape
    assert dataset.sample_names is None or "north" not in dataset.sample_names.tolist()
    coded = with_indicators(dataset)
    assert coded.feature_names.tolist()[4:] == ["site=north", "site=south", "site=west"]
    assert_array_equal(entries(coded)[:, 4:], np.eye(3)[np.arange(60) % 3])
    for given in ({"covariates": "site"}, {"target": SITES == "west"}):
        assert with_indicators(dataset, **given).shape == TABLE.shape


def test_a_categorical_of_numbers_is_no_feature(tmp_path):
    frame = TABLE.assign(batch=pd.Categorical(["1", "2"] * 30))
    for x in (frame, saved(frame, tmp_path / "x.parquet")):
        assert (dataset := as_dataset(x)).shape == TABLE.shape
        assert sample_labels("batch", dataset).tolist() == ["1", "2"] * 30
    assert as_dataset(COUNTS.astype("category")).shape == COUNTS.shape


def test_labels_of_any_type_are_text():
    dataset = as_dataset(np.eye(3))
    labels = sample_labels({"a": [1.0, 2.0, 1.0], "b": list("xxy")}, dataset)
    assert labels.tolist() == ["1/x", "2/x", "1/y"]
    for source, message in (([1, np.nan, 2], "batch has no label"), ([1, 2], "batch has 2 values")):
        with pytest.raises(ValueError, match=message):
            sample_labels(source, dataset)


@pytest.mark.parametrize("ids", [1001 + np.arange(60), np.char.add("p", np.arange(60).astype(str))])
@pytest.mark.parametrize("name", ["x.parquet", "x.csv", None])
def test_frames_keep_the_names_of_the_user(ids, name, tmp_path):
    kept = TABLE.x0 > 0
    for frame, names in (
        (TABLE.set_axis(pd.RangeIndex(1001, 1061)), range(1001, 1061)),
        (TABLE.set_axis(ids), ids),
        (TABLE.assign(id=ids)[kept], ids[kept]),
        (TABLE.assign(id=ids).iloc[::2, ::-1], ids[::2]),
    ):
        dataset = as_dataset(saved(frame, tmp_path / name) if name else frame)
        assert dataset.sample_names.tolist() == list(map(str, names))
        assert dataset.shape[1] == 4


def test_a_series_follows_the_index_of_its_frame_and_not_its_ids():
    frame = TABLE.assign(id=RNG.permutation(60)).sort_values("x0")
    assert_array_equal(in_sample_order(frame.x1[::-1], as_dataset(frame), "y"), frame.x1)


def test_a_folder_of_parquet_files(tmp_path, entries):
    (folder := tmp_path / "parts").mkdir()
    for at in range(12):
        GENES[25 * at :][:25].to_parquet(folder / f"part.{at}.parquet")
    (folder / "_SUCCESS").touch()
    assert_array_equal(entries(dataset := read(folder)), LOGS)
    assert dataset.sample_names.tolist() == GENES.index.tolist()
    GENES.assign(more=1).to_parquet(folder / "part.12.parquet")
    with pytest.raises(ValueError, match=r"part\.12\.parquet: Its columns differ.*'more'"):
        read(folder)
    TABLE.assign(site=SITES).to_parquet(tmp_path / "x.parquet", partition_cols=["site"])
    assert read(tmp_path / "x.parquet").sample_annotations["site"].tolist() == sorted(SITES)


@pytest.mark.parametrize(
    ("stored", "is_read"), [("<v />", False), ("", False), ("<v>0</v>", False), ("<v>3</v>", True)]
)
def test_a_formula_needs_its_value(stored, is_read, tmp_path, entries):
    book = openpyxl.Workbook()
    for row in (["id", "a", "b"], ["s1", 1.5, 2], ["s2", 0.5, "=2*B2"]):
        book.active.append(row)
    book.save(first := tmp_path / "first.xlsx")
    with zipfile.ZipFile(first) as old, zipfile.ZipFile(path := tmp_path / "x.xlsx", "w") as new:
        for name in old.namelist():
            text = old.read(name).decode().replace("<v></v>", "<v />").replace("<v/>", "<v />")
            new.writestr(name, text.replace("<v />", stored))
    if is_read:
        assert entries(read(path))[1, 1] == 3
    else:
        with pytest.raises(ValueError, match="never computed, first in cell C3"):
            read(path)


def test_regression_uses_a_category(tmp_path):
    y = 3.0 * (SITES == "west") + TABLE.x0.to_numpy()
    frame = pd.concat([pd.Series(SITES, name="site"), TABLE], axis=1)
    assert_allclose(cavity.regress(frame, y).predict(frame[2:3]), y[2], atol=0.2)
    path, out = saved(frame.assign(y=y), tmp_path / "x.csv", index=False), tmp_path / "out"
    assert main(["regress", str(path), "--target", "y", "-o", str(out)]) == 0
    assert main(["transform", str(out), str(path), "-o", str(tmp_path / "new")]) == 0
    assert_allclose(pd.read_csv(tmp_path / "new" / "predictions.csv").predicted, y, atol=0.2)


@pytest.mark.parametrize(
    ("start", "facts", "is_implied"),
    [
        ("#1.2\n3 2\nName Description", "na", True),
        ("Geneid Chr Start End Strand Length", "1 5 9 + 4", True),
        ("!Series_title x\nID_REF", "", True),
        ("Name Description", "na", False),
        ("#chr start end gene_id", "5 9 x", True),
    ],
)
def test_a_format_with_features_in_rows_implies_transpose(start, facts, is_implied, write):
    lines = [" ".join(f"g{at} {facts} {at}.5 7".split()) for at in range(3)]
    path = write("\n".join([f"{start} a b", *lines, ""]).replace(" ", "\t"), "x.txt")
    assert read(path).shape == ((2, 3) if is_implied else (3, 2))
    assert read(path, transpose=True).shape == (2, 3) and read(path, transpose=False).shape == (
        3,
        2,
    )


def test_the_columns_of_feature_counts_may_have_any_order(tmp_path, entries):
    counts = np.random.default_rng(0).poisson(20, (12, 2))
    lines = [
        f"{a}\t{900 + i}\t+\tg{i}\t{b}\t1\t{i}\t{900 + 2 * i}" for i, (a, b) in enumerate(counts)
    ]
    header = "a.bam\tLength\tStrand\tGeneid\tb.bam\tChr\tStart\tEnd"
    (path := tmp_path / "counts.txt").write_text("\n".join([header, *lines]) + "\n")
    dataset = read(path)
    assert dataset.feature_names[:2].tolist() == ["g0", "g1"]
    np.testing.assert_array_equal(entries(dataset), counts.T)
