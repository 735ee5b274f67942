"""Single passes over the stored values of a dense source."""

from itertools import combinations_with_replacement

import numpy as np

from cavity.numerics.spans import spans
from cavity.numerics.threads import parallel_fold, parallel_map
from cavity.numerics.types import Array
from cavity.operators.dense.walking import Task, pass_axis, tasks
from cavity.operators.hashes import hash_panel
from cavity.operators.indexing import size
from cavity.operators.kernels.entries import mirrors
from cavity.operators.protocol import Summary
from cavity.operators.sources import Source
from cavity.operators.sparse.compressed import Compressed, index_type
from cavity.operators.summaries import InfiniteEntry, Tally, joined, tally_panel


def _within(inner: slice, outer: slice) -> slice:
    return slice(inner.start - outer.start, inner.stop - outer.start)


def _refuse_infinity(task: Task) -> None:
    for span in spans(task.span, 16):
        rows, columns = task.ranges(span)
        with np.errstate(over="ignore"):
            tile = task.source.read(rows, columns).astype(float)
        for row, column in np.argwhere(np.isinf(tile)):
            raise InfiniteEntry(rows.start + row, columns.start + column)


def summarize(source: Source) -> Summary:
    def run(task: Task) -> Tally:
        own_rows, own_columns = task.ranges(task.span)
        tally = Tally(size(own_rows), size(own_columns))
        for rows, columns, panel in task.panels():
            fields = tally.fields(_within(rows, own_rows), _within(columns, own_columns))
            tally_panel(panel, not source.major, fields)
        return tally

    work = tasks(source)
    tallies = parallel_map(run, work)
    for task, tally in zip(work, tallies, strict=True):
        if tally.infinite:
            _refuse_infinity(task)
    parts = [tally.summary() for tally in tallies or [Tally(*source.shape)]]
    return joined(parts, pass_axis(source))


def row_hashes(source: Source, keys: Array) -> Array:
    def run(task: Task) -> tuple[slice, Array]:
        own = task.ranges(task.span)[0]
        hashes = np.zeros(size(own), dtype=np.uint64)
        for rows, columns, panel in task.panels():
            hash_panel(panel, not source.major, keys[columns], hashes[_within(rows, own)])
        return own, hashes

    total = np.zeros(source.shape[0], dtype=np.uint64)
    parallel_fold(run, tasks(source), lambda part: total[part[0]].__iadd__(part[1]))
    return total


def symmetry_tolerances(sample: Array, dtype: np.dtype[np.floating]) -> tuple[float, float]:
    """The differences that rounding explains, as shares of the entry and of the entries' spread."""
    sample = sample[np.isfinite(sample)].astype(float)
    spread = np.median(np.abs(sample - np.median(sample))) if sample.size else 0.0
    return 8 * float(np.finfo(dtype).eps), 1e-5 * float(spread)


def is_symmetric(source: Source) -> bool:
    if source.shape[0] != source.shape[1]:
        return False
    tolerances = symmetry_tolerances(source.read(*source.sample()), source.dtype)
    pairs = list(combinations_with_replacement(spans(source.shape[0], 1024), 2))
    agree = True

    def compare(pair: tuple[slice, slice]) -> None:
        nonlocal agree
        if agree:
            panels = source.panel(*pair), source.panel(*pair[::-1])
            if not mirrors(*panels, *tolerances, np.zeros(1, dtype=np.uint8)):
                agree = False

    # The first square alone rejects most matrices, before any thread is woken.
    for some in (pairs[:1], pairs[1:]):
        parallel_map(compare, some if agree else ())
    return agree


def rarer_entries(presence: Source, limit: float) -> tuple[Compressed, bool] | None:
    """Ones at the missing entries (and True) or the observed ones, if `limit` or fewer."""
    sample = presence.read(*presence.sample())
    missing = bool(2 * np.count_nonzero(sample) >= sample.size)
    found = 0
    counts = np.zeros(presence.shape[presence.major] + 1, dtype=np.int64)

    def run(task: Task) -> list[Array]:
        nonlocal found
        indices = []
        for own in task.tiles(itemsize=1):
            if found <= limit:
                tile = presence.lines(presence.read(*task.ranges(own)))
                lines, places = np.divmod(np.flatnonzero(tile == (not missing)), tile.shape[1])
                counts[1:][own] = np.bincount(lines, minlength=len(tile))
                indices.append(places.astype(index_type(tile.shape[1])))
                found += len(places)
        return indices

    parts = [own for part in parallel_map(run, tasks(presence, presence.major)) for own in part]
    if max(found, counts.sum()) > limit:
        return None
    indices = np.concatenate([np.zeros(0, dtype=np.int32), *parts])
    del parts
    ones = np.ones(len(indices), dtype=np.float32)
    return Compressed(np.cumsum(counts), indices, ones, presence.shape, presence.major), missing
