"""Matrices larger than memory, read in blocks on each pass."""

import math
from collections.abc import Callable, Generator, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from typing import Any, TypeAlias

from cavity.numerics.memory import budget
from cavity.numerics.spans import spans
from cavity.numerics.threads import thread_count
from cavity.operators.indexing import positions, size
from cavity.operators.local import local_matrix
from cavity.operators.out_of_core.partitioned import Arguments, Partitioned, Parts
from cavity.operators.protocol import DataMatrix, Operator
from cavity.operators.tiled import TiledMatrix

Read: TypeAlias = Callable[[int, int], Any]
"""Rows or columns `start` to `stop`, as an array, sparse matrix, tensor or `DataMatrix`."""

_Step: TypeAlias = tuple[str, tuple[Any, ...]]
_Steps: TypeAlias = tuple[_Step, ...]

# For each thread. Small blocks stay in the cache and reuse each other's pages, but a block with few
# lines spends its time on the factor that runs along them.
_BLOCK_BYTES, _BLOCK_LINES = 2**23, 128
# One block is in use and one is being read. Each may have a converted copy and a derived one.
_WORKING_BLOCKS = 8
# Beside the data, a job takes this for kernels and BLAS, and this for each row and column.
_JOB_BYTES, _LINE_BYTES = 1.5e8, 2000


class _Blocks:
    """Reads blocks, and keeps the first of them, and of their 8-bit copies, that fit in `rooms`."""

    def __init__(
        self, read: Read, cuts: Sequence[slice], line_bytes: float, rooms: tuple[float, float]
    ) -> None:
        self.read, self.cuts, self.line_bytes, self.rooms = read, cuts, line_bytes, rooms
        self.kept: dict[int, DataMatrix] = {}
        self.copies: dict[int, tuple[_Steps, Operator | None]] = {}
        """The products of the view that some steps make, or None if it has no such copy."""
        self.uploaded: dict[int, tuple[_Step, DataMatrix]] = {}
        self.kept_bytes = self.copied_bytes = self.reserve = 0.0
        self.visits = self.reads = 0

    def get(self, number: int) -> DataMatrix:
        if number in self.kept:
            return self.kept[number]
        cut = self.cuts[number]
        block = local_matrix(self.read(cut.start, cut.stop))
        self.reads += 1
        if (held := self.kept_bytes + self._bytes(number, block)) <= self.rooms[0]:
            self.kept[number], self.kept_bytes = block, held
        return block

    def _bytes(self, number: int, block: DataMatrix) -> float:
        return max(block.nbytes, size(self.cuts[number]) * self.line_bytes)

    def upload(self, number: int, step: _Step, view: DataMatrix) -> DataMatrix:
        """Take the step to a device. While that has room, it keeps the block."""
        from cavity.operators.gpu.stores import ROOM, free_memory

        device = step[1][0]
        moved, free = view.on_device(device), free_memory(device)
        # Blocks in use, and the rest of the job, need a share of what was free at first.
        self.reserve = self.reserve or (1 - ROOM) * free + _WORKING_BLOCKS * moved.nbytes
        if free >= self.reserve:
            self.uploaded[number] = step, moved
            if (block := self.kept.pop(number, None)) is not None:
                self.kept_bytes -= self._bytes(number, block)
        return moved

    def resumed(self, number: int, steps: _Steps) -> tuple[DataMatrix, int] | None:
        """A block that a device keeps, and how many of `steps` made it."""
        last, moved = self.uploaded.get(number, (None, None))
        done = [at + 1 for at, step in enumerate(steps) if step is last]
        return (moved, done[0]) if moved and done else None

    def copy(self, number: int, steps: _Steps, view: DataMatrix, least: float) -> Operator | None:
        entries = view.shape[0] * view.shape[1]
        if number in self.copies or not least <= entries <= self.rooms[1] - self.copied_bytes:
            return None
        products = view.rounded_copy(number) if type(view) is TiledMatrix else None
        self.copies[number] = steps, products
        self.copied_bytes += 0 if products is None else entries
        return products

    def copied(self, number: int, steps: _Steps) -> Operator | None:
        made_by, products = self.copies.get(number, (None, None))
        return products if made_by is steps else None

    def __reduce__(self) -> tuple[Any, ...]:
        return _Blocks, (self.read, self.cuts, self.line_bytes, self.rooms)


class _OnDisk(Parts):
    """Each part is the number of a block, and the steps that turn the block into its view.

    The products of a part with `copy_from` entries or more run on an 8-bit copy, if that fits.
    """

    def __init__(
        self,
        blocks: _Blocks,
        recipes: Sequence[tuple[int, _Steps]],
        copy_from: Sequence[float] | None = None,
    ) -> None:
        self.blocks, self.recipes, self.copy_from = blocks, recipes, copy_from

    def call(self, method: str, arguments: Arguments) -> Iterator[Any]:
        blocks, copy_from = self.blocks, method in ("product", "round_trip") and self.copy_from
        copies = [blocks.copied(*recipe) if copy_from else None for recipe in self.recipes]
        starts = [blocks.resumed(*recipe) for recipe in self.recipes]
        wanted = [own[0] for at, own in enumerate(self.recipes) if not (copies[at] or starts[at])]
        with closing(_read_ahead(blocks.get, wanted)) as coming:
            for at, ((number, steps), own) in enumerate(zip(self.recipes, arguments, strict=True)):
                blocks.visits += 1
                if (part := copies[at]) is None:
                    view, done = starts[at] or (next(coming), 0)
                    for step in steps[done:]:
                        if step[0] == "on_device":
                            view = blocks.upload(number, step, view)
                        else:
                            view = getattr(view, step[0])(*step[1])
                    part = (copy_from and blocks.copy(number, steps, view, copy_from[at])) or view
                yield getattr(part, method)(*own)

    def view(self, method: str, arguments: Arguments) -> Parts:
        arguments, copy_from = list(arguments), None
        if method == "compact":
            # Only the latest view holds copies, and a block must not make its own on each pass.
            self.blocks.copies, self.blocks.copied_bytes = {}, 0
            copy_from = [least if copy else math.inf for least, copy in arguments]
            arguments = [(least, False) for least, _ in arguments]
        pairs = zip(self.recipes, arguments, strict=True)
        recipes = [(number, (*steps, (method, own))) for (number, steps), own in pairs]
        return _OnDisk(self.blocks, recipes, copy_from)

    def subset(self, numbers: Sequence[int]) -> Parts:
        return _OnDisk(self.blocks, [self.recipes[number] for number in numbers])


def _read_ahead(
    get: Callable[[int], DataMatrix], numbers: Sequence[int]
) -> Generator[DataMatrix, None, None]:
    """Each block, with the next one being read while it is used."""
    reader = ThreadPoolExecutor(1, thread_name_prefix="cavity-reader")
    try:
        coming = [reader.submit(get, number) for number in numbers[:1]]
        for at in range(1, len(numbers) + 1):
            block = coming.pop().result()
            coming += [reader.submit(get, number) for number in numbers[at : at + 1]]
            yield block
    finally:
        reader.shutdown(wait=False, cancel_futures=True)


def fits(nbytes: float, memory: float | None = None) -> bool:
    """Whether a matrix of this size is better loaded whole than streamed."""
    return nbytes <= budget(memory)


def _block_lines(line_bytes: float, allowed: float, chunk: int) -> int:
    threads, most = thread_count(), int(allowed / _WORKING_BLOCKS / line_bytes)
    # Blocks in use take a quarter of the budget, unless that would make them too short.
    wanted = max(min(_BLOCK_BYTES * threads // line_bytes, most // 4), _BLOCK_LINES * threads)
    if chunk > most:
        return -(-chunk // -(-chunk // most))
    return max(int(min(wanted, most)) // chunk, 1) * chunk


def stream(
    read: Read,
    shape: tuple[int, int],
    axis: int,
    line_bytes: float,
    memory: float | None = None,
    chunk: int = 1,
) -> DataMatrix:
    """The matrix whose rows (axis 0) or columns `read` gives, holding about `memory` bytes of it.

    `line_bytes` is the mean size of one of them in memory. If the store unpacks `chunk` of them at
    a time, blocks are whole chunks, or as large a share of one as fits.
    """
    allowed, line_bytes = budget(memory), max(line_bytes, 1)
    if allowed < _WORKING_BLOCKS * line_bytes:
        raise ValueError(
            f"A memory budget of {allowed:,.0f} bytes is too small: reading this matrix in blocks "
            f"needs at least {_WORKING_BLOCKS * line_bytes:,.0f}."
        )
    step = _block_lines(line_bytes, allowed, chunk)
    cuts = spans(shape[axis], step) or [slice(0, 0)]
    # Under a tight limit, what the default budget leaves is too little for the rest of a job.
    lacking = 0 if memory else max(_JOB_BYTES + _LINE_BYTES * sum(shape) - allowed, 0)
    room = max(allowed - lacking - _WORKING_BLOCKS * step * line_bytes, 0)
    first = local_matrix(read(0, min(shape[axis], 1)))
    # A copy serves four times the entries of a block in the same room, or more, so copies go first.
    wide = getattr(first.stored(), "nbytes", 0) >= 4 * shape[1 - axis]
    copies = min(room, shape[0] * shape[1]) if wide else 0
    blocks = _Blocks(read, cuts, line_bytes, (room - copies, copies))
    parts = _OnDisk(blocks, [(number, ()) for number in range(len(cuts))])
    matrix = Partitioned(parts, [positions(cut) for cut in cuts], shape, axis, first.is_sparse)
    matrix.nbytes = int(min(allowed, shape[axis] * line_bytes))
    return matrix


def passes(matrix: DataMatrix) -> tuple[float, float] | None:
    """The passes so far over a streamed matrix or its views, and the times its file was read."""
    if isinstance(matrix, Partitioned) and isinstance(matrix.parts, _OnDisk):
        blocks = matrix.parts.blocks
        return blocks.visits / len(blocks.cuts), blocks.reads / len(blocks.cuts)
    return None
