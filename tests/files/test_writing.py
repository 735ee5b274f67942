import csv
import json
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from cavity.files.dataset import strings
from cavity.files.numerals import number_lines
from cavity.files.writing import atomic_file, json_text, output_folder, write_csv


def contents(folder):
    return {str(p.relative_to(folder)): p.is_file() and p.read_text() for p in folder.rglob("*")}


@pytest.fixture
def folder(tmp_path):
    (tmp_path / "b.csv").write_text("old")
    (tmp_path / "mine.txt").write_text("mine")
    return tmp_path


def write_three(target, **options):
    with output_folder(target, **options) as scratch:
        for name in ("a.csv", "b.csv", "c.csv"):
            (scratch / name).write_text("new")


def test_results_join_the_files_of_the_user(folder):
    write_three(folder)
    own = {"b.kept-1.csv": "old", "mine.txt": "mine"}
    assert contents(folder) == {"a.csv": "new", "b.csv": "new", "c.csv": "new"} | own
    write_three(folder / "new" / "deep")
    assert len(contents(folder / "new" / "deep")) == 3


@pytest.mark.parametrize("target", [".", "new/deep"])
def test_a_failed_job_leaves_no_trace(folder, target):
    before = contents(folder)
    with pytest.raises(KeyboardInterrupt), output_folder(folder / target) as scratch:
        (scratch / "b.csv").write_text("half")
        raise KeyboardInterrupt
    assert contents(folder) == before


@pytest.mark.parametrize("failing", range(6))
def test_a_failed_move_is_undone(folder, failing, monkeypatch):
    before, rename, calls = contents(folder), Path.rename, iter(range(99))

    def unreliable(source, target):
        if next(calls) == failing:
            raise OSError("the disk is full")
        return rename(source, target)

    monkeypatch.setattr(Path, "rename", unreliable)
    with pytest.raises(OSError, match="full"):
        write_three(folder)
    assert contents(folder) == before


def test_an_input_is_never_replaced(folder):
    before = contents(folder)
    with pytest.raises(ValueError, match="which is an input"):
        write_three(folder, inputs=[folder / "b.csv"])
    with pytest.raises(ValueError, match="is a file"):
        write_three(folder / "mine.txt")
    with pytest.raises(RuntimeError), atomic_file(folder / "b.csv") as scratch:
        scratch.write_text("half")
        raise RuntimeError
    assert contents(folder) == before


def test_names_stay_text_in_a_spreadsheet(tmp_path):
    names = ["=1+1", "@x", "-2+3", "-12", 'a,"b"\nc', "d\r=e"]
    write_csv(tmp_path / "x.csv", ["+name", "a", "b"], [strings(names), np.full((6, 2), -0.5)])
    with (tmp_path / "x.csv").open(newline="") as file:
        rows = list(csv.reader(file))
    assert [row[0] for row in rows] == ["'+name", "'=1+1", "'@x", "'-2+3", *names[3:5], "d\n=e"]
    assert rows[1][1:] == ["-0.5", "-0.5"]


@pytest.mark.parametrize("figures", [6, 9])
def test_numbers_are_written_as_printf_writes_them(figures):
    rng = np.random.default_rng(0)
    edges = np.outer(10.0 ** np.arange(-12, 13), [1, -1.5, 1 - 1e-12, 1 - 3e-9, 1 - 3e-6]).ravel()
    extremes = [0, np.inf, -np.inf, 5e-324, np.finfo(float).max]
    wide = rng.standard_normal(3000) * 10.0 ** rng.integers(-300, 300, 3000)
    values = np.r_[edges, extremes, wide, rng.lognormal(0, 8, 3000)].reshape(-1, 2)
    assert number_lines(values, figures, ";") == [
        f"{a:.{figures}g};{b:.{figures}g}" for a, b in values
    ]
    assert number_lines(np.array([[np.nan, -0.0, np.nan]]), figures, ",") == [",0,"]


def test_json_is_strict():
    assert json.loads(json_text({"a": np.array([1, np.nan]), "b": np.True_})) == {
        "a": [1, None],
        "b": True,
    }


@given(
    st.lists(
        st.tuples(st.text('a ,"\n%é'), st.floats(width=32, allow_infinity=False, allow_nan=False)),
        min_size=1,
    )
)
def test_the_csv_module_reads_back_what_was_written(tmp_path_factory, rows):
    names, numbers = zip(*((f"n{name}", number) for name, number in rows), strict=True)
    path = tmp_path_factory.mktemp("csv") / "x.csv"
    write_csv(path, ["a,b", "c"], [strings(names), np.array([np.nan, *numbers[1:]])])
    with path.open(newline="", encoding="utf-8") as file:
        header, *lines = csv.reader(file)
    assert (header, tuple(name for name, _ in lines), lines[0][1]) == (["a,b", "c"], names, "")
    assert [np.float32(cell) for _, cell in lines[1:]] == list(numbers[1:])
