"""Cutting an axis into pieces."""

# A temporary of this length stays in the cache. One of 10⁷ entries costs fresh pages each time.
CACHED_LENGTH = 2**16


def spans(whole: int | slice, step: int = CACHED_LENGTH) -> list[slice]:
    """A length, or a slice with explicit ends, cut into slices of at most `step`."""
    start, stop = (whole.start, whole.stop) if isinstance(whole, slice) else (0, whole)
    return [slice(at, min(at + step, stop)) for at in range(start, stop, step)]
