"""Forms of a dense matrix in one byte an entry, whose products run in integer arithmetic."""

import numpy as np

from cavity.numerics.threads import parallel_map
from cavity.numerics.types import Array
from cavity.operators.dense.adjusted import Adjusted
from cavity.operators.dense.products import INTEGERS, Products
from cavity.operators.dense.scans import rarer_entries
from cavity.operators.dense.walking import Task, tasks
from cavity.operators.indexing import size
from cavity.operators.kernels.entries import round_to_bytes
from cavity.operators.kernels.products import aligned
from cavity.operators.protocol import DataMatrix, Index, LowRank
from cavity.operators.sources import Dense, Source
from cavity.operators.sparse.compressed import Compressed
from cavity.operators.sparse.products import SparseProducts
from cavity.operators.sparse.stored_entries import StoredEntries

# A byte reaches to this many times the typical entry. Larger ones are kept exactly, on the side.
_REACH = 8.0
MAX_OUTLIERS = 0.01
# The size of a column cannot be told from fewer of its entries.
_FEW_ROWS = 20


def in_place(view: Adjusted, triangular: bool, copy: bool) -> Products | None:
    """Integer products on the stored bytes themselves, if the source has such."""
    form = view.base.integers(view.means) if view.score is None else None
    if form is None:
        return None
    source, step, offsets = form
    rows, columns = view.factors
    # An offset multiplies the block's rounding error.
    if np.abs(offsets * columns).max() * np.abs(rows).mean() > 100 * view.typical:
        return None
    at_missing = None
    # A fit does not apply to missing entries, so there it is added back.
    if view.fit is not None and not isinstance(view.base, Dense):
        rare = rarer_entries(view.base.presence(), view.nbytes / 24) if copy else None
        if rare is None or not rare[1]:
            return None
        holes = rare[0].holding(rare[0].values, np.nan)
        nothing = np.zeros(len(rows)), np.zeros(len(columns))
        fitted = StoredEntries(Adjusted(holes, None, nothing, view.fit.scaled(-1.0, 1.0)))
        at_missing = SparseProducts(fitted.as_source(np.float32))
    term = LowRank(rows[:, None], (offsets * columns)[:, None])
    term = term.plus(view.fit and view.fit.scaled(-1.0, 1.0))
    triangular = triangular and source is view.base
    return Products(source, INTEGERS, None, (rows, step * columns), triangular, term, at_missing)


def byte_steps(matrix: DataMatrix, triangular: bool) -> tuple[Array, Array] | None:
    """For rows and for columns, factors whose product is the step that an entry is rounded to."""
    rows, columns = matrix.shape
    by_row = np.full(rows, 1 / rows)
    row_squares, squares = matrix.squares(None, by_row, np.full(columns, 1 / columns))
    if not (np.isfinite(squares).all() and squares.any()):
        return None
    if squares.max() < 4 * _middle(squares):
        row_squares = row_squares / squares.mean()
    else:
        # Large columns, or one gross outlier, would speak for all of a row.
        row_squares = matrix.squares(None, by_row, _evening(squares))[0]
    if row_squares.sum() ** 2 < min(_FEW_ROWS, rows / 2) * (row_squares @ row_squares):
        # Likewise, a few large rows have spoken for all of each column.
        squares = matrix.squares(None, _evening(row_squares), _evening(squares))[1]
        row_squares = matrix.squares(None, by_row, _evening(squares))[0]
    sizes = (
        np.sqrt(np.where(row_squares, row_squares, 1)),
        np.sqrt(np.where(squares, squares, _middle(squares))),
    )
    unit = _REACH / 127
    if triangular:
        return (np.sqrt(unit * sizes[0] * sizes[1]),) * 2
    return unit * sizes[0], sizes[1]


def _middle(squares: Array) -> float:
    return float(np.median(squares[squares > 0]))


def _evening(squares: Array) -> Array:
    """Weights for a mean in which lines with these mean squares count alike."""
    return np.divide(1 / len(squares), squares, out=np.zeros(len(squares)), where=squares > 0)


def dither(shape: tuple[int, int], seed: int = 0) -> Array:
    """Entry (i, j) gains number i + j of these before it is rounded, which keeps symmetry.

    Without it, equal entries of a column would share their error. In genotypes or counts, those
    errors add up to a false component.
    """
    return np.random.default_rng(seed).uniform(-0.4999, 0.4999, sum(shape)).astype(np.float32)


class _Triangle(Source):
    """The bytes of a symmetric matrix, in one band for each task, as far as the diagonal."""

    def __init__(self, like: Source, bands: dict[int, Array]) -> None:
        self.shape, self.major, self.bands = like.shape, like.major, bands
        self.nbytes = sum(band.nbytes for band in bands.values())

    def read(self, rows: Index, columns: Index) -> Array:
        lines, places = self.oriented((rows, columns))
        return self.lines(self.bands[lines.start][:, places])

    def is_direct(self, operands: bool = False) -> bool:
        return operands


def _blank(like: Source, triangular: bool) -> tuple[Source, dict[int, Array]]:
    """Room for a copy in bytes, and each task's band of it, by its first line."""
    lines, width = like.oriented(like.shape)
    cuts = [task.span for task in tasks(like, like.major)]
    widths = np.array([cut.stop if triangular else width for cut in cuts])
    # An odd number of cache lines keeps long lines out of each other's cache sets.
    widths = np.where(widths < 1024, widths, (widths + 127) // 128 * 128 + 64)
    ends = np.cumsum(widths * [size(cut) for cut in cuts])
    store = aligned((1, ends[-1]), np.int8)[0]
    pairs = zip(cuts, np.split(store, ends[:-1]), strict=True)
    bands = {cut.start: band.reshape(size(cut), -1) for cut, band in pairs}
    if triangular:
        return _Triangle(like, bands), bands
    return Dense(like.lines(store.reshape(lines, -1)[:, :width])), bands


def rounded(
    view: Adjusted, steps: tuple[Array, Array], triangular: bool, seed: int
) -> Products | None:
    """Integer products on a copy in int8, unless too many entries do not fit in it."""
    view, (lines, width) = view.plain(), view.oriented(view.shape)
    line_means, means = view.oriented((np.zeros(view.shape[0]), view.means))
    line_factors, factors = view.oriented((view.factors[0] / steps[0], view.factors[1] / steps[1]))
    terms = [own.astype(view.dtype) for own in (line_means, line_factors, means, factors)]
    (copy, bands), nudges = _blank(view, triangular), dither(view.shape, seed)

    def run(task: Task) -> list[tuple[Array, Array]] | None:
        outliers, first = [], task.span.start
        room = int(2 * MAX_OUTLIERS * size(task.span) * width) + width
        over, values = np.empty(room, dtype=np.int64), np.empty(room)
        reach = task.span.stop if triangular else width
        for own in task.tiles(least=4, itemsize=2 * view.dtype.itemsize):
            panel = view.base.panel(*view.oriented((own, slice(0, reach))))
            own_terms = terms[0][own], terms[1][own], terms[2], terms[3], nudges[own.start :]
            found = round_to_bytes(
                panel, own_terms, bands[first][own.start - first :], over, values
            )
            if (room := room - found) <= 0:
                return None
            line, position = np.divmod(over[:found], reach)
            outliers.append(((line + own.start) * width + position, values[:found].copy()))
        return outliers

    parts = parallel_map(run, tasks(view.base, view.major))
    if any(part is None for part in parts):
        return None
    found = [pair for part in parts for pair in part or ()]
    places, values = (np.concatenate(field) for field in zip(*found, strict=True))
    if triangular:
        places, values = _mirrored(places, values, width)
    if len(places) > MAX_OUTLIERS * lines * width:
        return None
    large = Compressed.from_places(places, values, view.shape, view.major)
    outliers = SparseProducts(large, steps) if len(places) else None
    return Products(copy, INTEGERS, None, steps, triangular, None, outliers)


def _mirrored(places: Array, values: Array, width: int) -> tuple[Array, Array]:
    """The entries on and below the diagonal, and the mirror images of the latter, in order."""
    line, position = np.divmod(places, width)
    kept, below = position <= line, position < line
    places = np.concatenate([places[kept], (position * width + line)[below]])
    order = np.argsort(places)
    return places[order], np.concatenate([values[kept], values[below]])[order]
