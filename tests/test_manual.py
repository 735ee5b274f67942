"""The Python blocks of the manual, the docstrings' examples and the gallery run as written."""

import doctest
import importlib
import re
import runpy
import sys
from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest

from docs.follow import ROOT, WALKS, blocks, follow, run_command

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
PAGES_WITH_CODE = [page for page in PAGES if blocks(page, "python") and page.stem not in WALKS]
EXAMPLES = sorted(path for path in (ROOT / "examples").glob("*.py") if path.stem != "walk_files")
MODULES_WITH_EXAMPLES = [
    ".".join(path.relative_to(ROOT / "src").with_suffix("").parts)
    for path in sorted((ROOT / "src").rglob("*.py"))
    if ">>> " in path.read_text(encoding="utf-8")
]


def test_the_manual_stays_short():
    words = {page.name: len(page.read_text("utf-8").split()) for page in ROOT.glob("docs/*.md")}
    assert 0 < sum(words.values()) < 25_000, words


@pytest.mark.parametrize("page", PAGES_WITH_CODE, ids=lambda page: page.name)
def test_page_runs(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    follow(page)


@pytest.fixture
def walk(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def follow_to_its_figure(name):
        variables = follow(ROOT / "docs" / f"{name}.md")
        assert len(list(tmp_path.glob("*.png"))) == 1
        return variables

    yield follow_to_its_figure
    plt.close("all")


def test_the_walk_places_new_people_on_the_populations_or_between_them(walk):
    shown = walk("ancestry")
    centres = shown["panel"].groupby(shown["populations"]).mean()
    assert centres.shape == (5, 4)
    spacing = np.linalg.norm(centres.loc["north"] - centres.loc["east"])

    def from_a_centre(scores):
        distances = np.linalg.norm(scores.to_numpy()[:, None] - centres.to_numpy(), axis=2)
        return np.median(distances.min(axis=1)) / spacing

    fields = pd.read_csv("study_fit/field_scores.csv", index_col=0)
    assert from_a_centre(shown["study"][:60]) < 0.1
    assert from_a_centre(fields[60:]) > 1.3 * from_a_centre(fields[:60])


def test_the_walk_finds_each_cell_type_in_both_batches(walk):
    shown = walk("single-cells")
    cells = pd.crosstab(shown["adata"].obs["cavity_group"], shown["adata"].obs["batch"])
    assert cells.shape == (4, 2) and cells.min(axis=None) > 40
    assert (shown["fit"].rank, shown["uncorrected"].rank) == (3, 4)
    names = shown["adata"].obs_names + "-" + shown["adata"].obs["batch"].astype(str)
    from_folders = pd.read_csv("out/groups.csv", index_col=0)["group"][names]
    assert np.mean(from_folders.to_numpy() == shown["fit"].groups().labels) > 0.99


def test_the_walk_puts_one_true_variant_in_each_credible_set(walk):
    walk("fine-mapping")
    for folder, least in (("mapped", 3), ("from_summary", 2)):
        members = pd.read_csv(f"{folder}/credible_sets.csv")
        hits = members["feature"].isin(["rs80", "rs200", "rs330"]).groupby(members["set"]).sum()
        assert len(hits) >= least and (hits == 1).all()


def test_simulated_files_do_not_replace_those_of_the_user(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("panel.bed").write_text("mine")
    with pytest.raises(SystemExit, match=r"panel\.bed exists"):
        run_command("python examples/walk_files.py ancestry")
    assert Path("panel.bed").read_text() == "mine"


@pytest.mark.parametrize("name", MODULES_WITH_EXAMPLES)
def test_docstring_examples_give_what_they_show(name, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    results = doctest.testmod(importlib.import_module(name))
    assert results.attempted and not results.failed


@pytest.mark.parametrize("example", EXAMPLES, ids=lambda p: p.name)
def test_example_draws_the_figures_of_the_gallery(example, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "argv", [str(example), "--small"])
    runpy.run_path(str(example), run_name="__main__")
    drawn = {path.name for path in tmp_path.iterdir() if path.suffix in (".png", ".svg")}
    gallery = (ROOT / "docs" / "gallery.md").read_text(encoding="utf-8")
    after_link = gallery.split(f"(../examples/{example.name})")[1].split("(../examples/")[0]
    assert drawn
    assert drawn == set(re.findall(r"\(figures/(.+?)\)", after_link))
