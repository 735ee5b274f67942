import numpy as np
import pytest
from scipy import sparse

from cavity.files import hierarchies, read


@pytest.mark.parametrize("chunks", [None, (7, 5), (3, 31), (40, 2)])
@pytest.mark.parametrize("piece", [64, 900, 10**6])
def test_a_matrix_read_in_pieces_is_whole(chunks, piece, tmp_path, monkeypatch):
    h5py = pytest.importorskip("h5py")
    monkeypatch.setattr(hierarchies, "_PIECE_BYTES", piece)
    x, path = np.random.default_rng(0).random((40, 31)), tmp_path / "x.h5"
    with h5py.File(path, "w") as file:
        lines = hierarchies.dense_lines(path, file.create_dataset("x", data=x, chunks=chunks))
    for start, stop in [(0, 40), (4, 23), (9, 9)]:
        np.testing.assert_array_equal(lines.read(start, stop), x[start:stop])


def stored(path, x, version=3, **options):
    zarr = pytest.importorskip("zarr")
    zarr.create_array(path, data=x, chunks=(20, 10), zarr_format=version, **options)
    return path


@pytest.mark.parametrize(
    ("options", "lost"),
    [({}, "c/1/2"), ({"version": 2}, "1.2"), ({"shards": (20, 30)}, "c/1/0")],
)
def test_a_store_that_lost_a_chunk_is_refused(options, lost, tmp_path, entries):
    x = np.random.default_rng(0).poisson(1.0, (50, 31))
    path = stored(tmp_path / "x.zarr", x, **options)
    np.testing.assert_array_equal(entries(read(path)), x)
    (path / lost).unlink()
    with pytest.raises(ValueError, match=f"lacks 1 of .* {lost}, .*--missing none"):
        read(path)
    assert not entries(read(path, missing="none"))[20:40, 20:30].any()


def test_chunks_that_are_empty_by_chance_are_zeros(tmp_path, entries):
    x = np.random.default_rng(0).poisson(0.005, (100, 61))
    assert not (x[:, 60:].reshape(5, 20)).any(axis=1).all()
    np.testing.assert_array_equal(entries(read(stored(tmp_path / "x.zarr", x))), x)


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("part", ["data", "indices", "indptr"])
def test_a_sparse_store_that_lost_a_chunk_is_refused(part, tmp_path):
    anndata, path = pytest.importorskip("anndata"), tmp_path / "x.zarr"
    x = sparse.csr_matrix(np.random.default_rng(0).poisson(1.0, (50, 31)))
    anndata.AnnData(x).write_zarr(path)
    assert read(path).shape == x.shape
    next((path / "X" / part).rglob("0")).unlink()
    with pytest.raises(ValueError, match="lacks 1 of"):
        read(path)
