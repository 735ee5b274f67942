import dataclasses
import json
import zipfile
from enum import Enum
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_equal

import cavity
from cavity.files.dataset import strings
from cavity.files.saving import FORMAT, load, savable, save


@savable
class Mood(Enum):
    CALM = "calm"


@savable
@dataclasses.dataclass(frozen=True)
class Box:
    content: object
    later: int = 7


LEAVES = st.none() | st.booleans() | st.integers() | st.floats() | st.text() | st.just(Mood.CALM)


@given(
    st.recursive(
        LEAVES, lambda inner: st.builds(Box, inner) | st.tuples(inner, inner), max_leaves=6
    )
)
def test_nested_values_come_back(tmp_path_factory, content):
    save(Box(content), path := tmp_path_factory.mktemp("saved") / "box")
    assert repr(load(path)) == repr(Box(content))


def test_arrays_come_back(tmp_path):
    arrays = np.eye(3, dtype=np.float32).T, np.zeros((4, 0)), strings("aé\0=").reshape(2, 2)
    save(Box(arrays), tmp_path / "box")
    for loaded, array in zip(load(tmp_path / "box").content, arrays, strict=True):
        assert (loaded.dtype, loaded.shape, loaded.tolist()) == (
            array.dtype,
            array.shape,
            array.tolist(),
        )


def test_a_loaded_fit_does_all_that_the_first_did(tmp_path):
    rng = np.random.default_rng(0)
    x = rng.normal(size=(90, 60)) + np.outer(rng.choice([-1, 1], 90), rng.normal(size=60))
    frame = pd.DataFrame(x).add_prefix("g")
    fit = cavity.denoise(frame[:80])
    fit.save(tmp_path / "fit")
    loaded = cavity.load(tmp_path / "fit")
    assert_equal(loaded.transform(frame.iloc[:, ::-1]), fit.transform(frame))
    assert_equal(loaded.forecast(features=200), fit.forecast(features=200))
    assert_equal(loaded.reconstruct(), fit.reconstruct())
    loaded.save(tmp_path / "again")
    assert (tmp_path / "again").read_bytes() == (tmp_path / "fit").read_bytes()


@pytest.mark.parametrize("version", ["1b", *range(1, FORMAT + 1)])
def test_the_files_of_every_format_still_give_their_answers(version):
    """These files are never written again: a change that breaks them needs a new format.

    Release 0.1.0 wrote "1", and 0.2.0 wrote "1b": format 1 with more fields.
    """
    folder = Path(__file__).with_name("saved")
    answers = np.load(folder / f"answers-{version}.npz")
    frame = pd.DataFrame(answers["counts"]).add_prefix("gene").iloc[:, ::-1]
    fit = cavity.load(folder / f"fit-{version}.cavity")
    scores = fit.transform(frame, {"batch": answers["batch"]})
    assert_equal(scores[:60], fit.scores)
    assert_allclose(scores, answers["scores"], atol=0.02 * fit.scores.std())
    found = fit.project(frame, {"batch": answers["batch"]})
    assert_allclose(found.field_sd[:60].mean(), found.field_sd[60:].mean(), rtol=0.3)
    assert_allclose(fit.forecast(features=80), answers["forecast"], atol=0.01)
    assert_allclose(fit.reconstruct(rows=["cell0", "cell1"]), answers["block"])
    regression = cavity.load(folder / f"regression-{version}.cavity")
    assert_allclose(regression.predict(frame), answers["predictions"], atol=1e-3)


def test_a_failed_save_keeps_the_earlier_file(tmp_path):
    save(Box(1), tmp_path / "box")
    with pytest.raises(TypeError, match="complex cannot be saved"):
        save(Box((np.ones(3), 1j)), tmp_path / "box")
    assert [load(path) for path in tmp_path.iterdir()] == [Box(1)]


def archive_with(path, result, version=1):
    with zipfile.ZipFile(path, "w") as archive:
        manifest = {"cavity_format": version, "module": "this", "result": result}
        archive.writestr("manifest.json", json.dumps(manifest))
        with archive.open("0.npy", "w") as member:
            np.save(member, np.array([{}]), allow_pickle=True)
    return path


def test_a_file_from_before_a_field_was_added(tmp_path, capsys):
    assert load(archive_with(tmp_path / "box", {"class": "Box", "fields": {"content": 1}})) == Box(
        1
    )
    assert not capsys.readouterr().out, "the module that the file names must not be imported"


@pytest.mark.parametrize(
    ("result", "version", "message"),
    [
        (1, 99, "Upgrade Cavity"),
        ({"class": "Path", "fields": {}}, 1, "not a result"),
        ({"class": "Box", "fields": {}}, 1, "not a result"),
        ({"array": "0.npy"}, 1, "allow_pickle=False"),
    ],
)
def test_foreign_files_are_refused(result, version, message, tmp_path):
    with pytest.raises(ValueError, match=message):
        load(archive_with(tmp_path / "box", result, version))


def test_damage_is_noticed(tmp_path):
    save(Box(np.arange(1000.0)), path := tmp_path / "box")
    whole = path.read_bytes()
    for damaged in (whole[:-30], whole[:500] + b"x" + whole[501:]):
        path.write_bytes(damaged)
        with pytest.raises(ValueError, match="damaged"):
            load(path)


@pytest.fixture(scope="module")
def results():
    rng = np.random.default_rng(0)
    groups = rng.integers(3, size=90)
    x = pd.DataFrame(rng.normal(size=(90, 30)) + rng.normal(size=(3, 30))[groups]).add_prefix("g")
    edges = np.triu(rng.random((90, 90)) < np.where(groups[:, None] == groups, 0.5, 0.05), 1)
    graph, age = (edges | edges.T).astype(float), rng.normal(size=90)
    return {
        "fit": cavity.denoise(x, covariates=age),
        "no components": cavity.denoise(rng.normal(size=(40, 20)), rank=0),
        "forced": cavity.denoise(x, rank=5),
        "symmetric": cavity.denoise(graph),
        "mostly missing": cavity.denoise(x.where(rng.random(x.shape) < 0.2), rank=2),
        "regression": cavity.regress(x, x["g0"] + age, covariates=age),
        "classes": cavity.regress(x, groups, "multinomial", covariates=age),
        "communities": cavity.communities(graph),
        "one group": cavity.communities(1 - np.eye(12)),
        "dense group": dataclasses.replace(cavity.dense_group(graph), names=strings(range(90))),
    }


def test_every_kind_of_result_has_the_shapes_that_it_declares(results, tmp_path):
    for result in results.values():
        result.save(tmp_path / "result")
        assert repr(load(tmp_path / "result")) == repr(result)


@pytest.mark.parametrize(
    ("name", "field", "index"),
    [
        ("fit", "scores_sd", np.s_[1:]),
        ("fit", "loadings", np.s_[:, 1:]),
        ("fit", "feature_names", np.s_[1:]),
        ("fit", "error", np.s_[:, None]),
        ("regression", "coef_sd", np.s_[1:]),
        ("classes", "mean", np.s_[1:]),
        ("communities", "probabilities", np.s_[1:]),
        ("communities", "affinity", np.s_[0]),
        ("dense group", "names", np.s_[1:]),
    ],
)
def test_arrays_that_do_not_fit_each_other_are_damage(name, field, index, results, tmp_path):
    changed = getattr(results[name], field)[index]
    dataclasses.replace(results[name], **{field: changed}).save(tmp_path / "result")
    with pytest.raises(ValueError, match=f"damaged.*{field} has shape"):
        load(tmp_path / "result")
