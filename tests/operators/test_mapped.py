from pathlib import Path

import numpy as np
import pytest

from cavity.operators.genotypes import PackedGenotypes
from cavity.operators.out_of_core import mapped

pytestmark = pytest.mark.skipif(not Path("/proc/self/smaps").exists(), reason="needs Linux")


def resident_kilobytes(path):
    return int(Path("/proc/self/smaps").read_text().split(str(path))[1].split("Rss:")[1].split()[0])


@pytest.fixture
def path(tmp_path, monkeypatch):
    monkeypatch.setattr(mapped, "_SIZES", range(2**32))
    np.random.default_rng(0).integers(256, size=3 + 2**23, dtype=np.uint8).tofile(tmp_path / "x")
    return tmp_path / "x"


def test_passes_leave_no_mapped_genotypes_resident(path):
    packed = np.memmap(path, np.uint8, "r", 3, (4096, 2048))
    matrix, block = PackedGenotypes(packed, 8192), np.ones((4096, 1))
    expected = PackedGenotypes(np.array(packed), 8192).matmat(block)
    assert resident_kilobytes(path) >= 8192
    np.testing.assert_array_equal(matrix.matmat(block), expected)
    matrix.row_hashes(), matrix.rows(np.arange(1, 8192, 50))
    assert resident_kilobytes(path) < 8192 / 2


def test_changes_to_a_private_map_are_kept(path):
    packed = np.memmap(path, np.uint8, "c", 3, (4096, 2048))
    packed[:] = 0
    packed.flags.writeable = False
    matrix = PackedGenotypes(packed, 8192)
    matrix.summary()
    assert (matrix.summary().means == 2).all()
