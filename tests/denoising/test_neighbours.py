"""What neighbouring features share is signal in images and spectra, and noise in genotypes."""

import numpy as np
import pytest
from sklearn.datasets import load_digits
from sklearn.neighbors import KNeighborsClassifier

import cavity
from benchmarks import planted
from benchmarks.planted import CONTINUA, best_truncation, error, linked, linked_blocks, pca


@pytest.mark.parametrize("name", CONTINUA)
def test_a_continuum_is_denoised_better_than_by_pca_at_its_best_rank(name):
    rng = np.random.default_rng(0)
    clean = CONTINUA[name](rng, 400)
    x = clean + 0.5 * np.sqrt(clean.var(axis=0).mean()) * rng.standard_normal(clean.shape)
    fit = cavity.denoise(x)
    assert ((fit.reconstruct() - clean) ** 2).sum() < 0.95 * best_truncation(x, clean)


def test_a_forced_rank_keeps_the_strongest_peaks_of_spectra():
    rng = np.random.default_rng(0)
    x = planted.spectra(rng, 200, peaks=8) + 0.05 * rng.standard_normal((200, 300))
    assert error(pca(x / x.std(axis=0), 4), cavity.denoise(x, 3).scores) < 0.02


def test_handwritten_digits_keep_their_detail():
    x, labels = load_digits(return_X_y=True)
    x = x[:, x.std(axis=0) > 0]

    def accuracy(scores):
        return (
            KNeighborsClassifier().fit(scores[::2], labels[::2]).score(scores[1::2], labels[1::2])
        )

    assert accuracy(cavity.denoise(x).scores) > accuracy(pca(x / x.std(axis=0), 30)) - 0.005


def test_components_under_strongly_linked_noise_stay_apart_from_it():
    rng = np.random.default_rng(0)
    signal = planted.signal(rng.standard_normal((200, 2)), rng.standard_normal((400, 2)), [6, 4])
    assert cavity.denoise(signal + linked(rng, 200, 400, 0.8)).rank == 2


@pytest.mark.parametrize("width", [10, 25])
def test_long_blocks_of_markers_are_linkage(width):
    x = linked_blocks(np.random.default_rng(0), 600, 150, width)
    fit = cavity.denoise(x)
    assert fit.rank == 0 and "as linkage" in fit.notes[0]
    assert not cavity.denoise(x, 3).detected.any()
    rng = np.random.default_rng(1)
    for other in (x + 1, rng.permutation(x, axis=1) * rng.lognormal(size=150)):
        assert cavity.denoise(other).rank == 0


@pytest.mark.parametrize("seed", range(3))
def test_ancestry_is_kept_among_long_blocks(seed):
    rng = np.random.default_rng(seed)
    x, is_other = linked_blocks(rng, 600, 150, 10), np.arange(600)[:, None] < 300
    x = np.where(is_other & (rng.random(150) < 0.2), 2 - x, x)
    fit = cavity.denoise(x)
    assert fit.rank == 1 and error(is_other, fit.scores) < min(0.3, error(is_other, pca(x, 1)))
