"""`regress` beside cross-validated LASSO solvers, and beside ridge on tall designs.

`python -m benchmarks.regression` runs a larger design, on which the peers take minutes.
"""

import time
import warnings
from collections.abc import Callable, Iterator
from importlib.util import find_spec

import numpy as np

import cavity
from benchmarks.timing import Comparison, side_by_side


def planted(
    n: int, p: int, correlation: float = 0.0, seed: int = 0
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """A design whose columns form an AR(1) chain, a response at 20 dB, and 10% of true effects."""
    rng = np.random.default_rng(seed)
    design = rng.standard_normal((n, p))
    if correlation:
        design[:, 1:] *= np.sqrt(1 - correlation**2)
        for column in range(1, p):
            design[:, column] += correlation * design[:, column - 1]
    design /= np.sqrt(p)
    coef = rng.standard_normal(p)
    coef[rng.random(p) >= 0.1] = 0
    return design, design @ coef + rng.normal(0, np.sqrt(0.001), n), coef


def _peers() -> dict[str, tuple[object, float]]:
    from sklearn.linear_model import LassoCV

    if not find_spec("celer"):
        return {"LassoCV": (LassoCV(), 10)}
    import celer

    class CelerCV(LassoCV):
        """celer's own class cannot be built on this scikit-learn. This runs its path."""

        def path(self, X, y, alphas, **_):
            return celer.celer_path(
                X, y, "lasso", alphas=alphas, max_iter=100, tol=1e-4, prune=True
            )

    return {"LassoCV": (LassoCV(), 10), "celer's LassoCV": (CelerCV(precompute=False), 2)}


def _once(job: Callable[[], object]) -> float:
    start = time.perf_counter()
    with warnings.catch_warnings(action="ignore"):
        job()
    return time.perf_counter() - start


def beside_the_lasso(n: int, p: int, correlation: float) -> Iterator[Comparison]:
    design, y, coef = planted(n, p, correlation)

    def error(estimate: np.ndarray) -> str:
        return f"{np.sum((estimate - coef) ** 2) / np.sum(coef**2):.4f}"

    ours = error(cavity.regress(design, y).coef)
    (seconds,) = side_by_side(lambda: cavity.regress(design, y), repeats=3 if n <= 1000 else 1)
    job = f"regress, {n:,} × {p:,}, {'correlated' if correlation else 'independent'}"
    for name, (peer, target) in _peers().items():
        theirs = _once(lambda peer=peer: peer.fit(design, y))
        note = f"relative error {ours} against {error(peer.coef_)}"
        yield Comparison(job, name, seconds, theirs, target, note=note)


def beside_ridge(n: int, p: int, correlation: float) -> Comparison:
    from sklearn.linear_model import Ridge

    design, y, _ = planted(n, p, correlation)
    times = side_by_side(lambda: cavity.regress(design, y), lambda: Ridge().fit(design, y))
    job = f"regress, {n:,} × {p:,}, {'correlated' if correlation else 'independent'}"
    return Comparison(job, "one Ridge fit", *times, 0.5)


def measure() -> Iterator[Comparison]:
    for correlation in (0.0, 0.8):
        yield from beside_the_lasso(1000, 2000, correlation)
    for n, p, correlation in TALL:
        yield beside_ridge(n, p, correlation)


TALL = (
    (5000, 500, 0.8),
    (100_000, 50, 0.0),
    (100_000, 200, 0.8),
    (20_000, 500, 0.8),
    (20_000, 2000, 0.0),
)

if __name__ == "__main__":
    for correlation in (0.0, 0.8):
        print(*beside_the_lasso(3162, 6324, correlation), sep="\n")
