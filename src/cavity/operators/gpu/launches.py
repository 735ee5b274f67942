"""The grids and options of the Triton kernels. Nothing here needs torch, or a device."""

import warnings
from functools import cache
from importlib.util import find_spec
from typing import Any, Literal, NamedTuple

# The widest load, in bytes.
ALIGNMENT = 16
# The sides of every tile divide this.
PADDING = 128
# The components of a fit that one matrix instruction takes.
RANKS = 16
_PROGRAMS = 2048
_OPTIONS = {"num_warps": 8, "enable_fp_fusion": True}


@cache
def triton_starts() -> bool:
    """Whether Triton can launch kernels. It first builds a module of its own with a C compiler."""
    if find_spec("triton") is None:
        return False
    from triton.runtime import driver

    try:
        target = driver.active.get_current_target()
    # The compiler, Python's headers and the driver's library each fail with another class.
    except Exception as error:
        cause = f"It needs a C compiler and Python's headers, and failed with: {error}"
    else:
        if target.backend == "cuda" and target.arch >= 80:
            return True
        cause = "The kernels need an NVIDIA GPU of compute capability 8.0 or more."
    warnings.warn(f"Triton cannot start, so passes on the GPU are slower. {cause}", stacklevel=2)
    return False


def line_length(count: int, itemsize: int) -> int:
    """The room for a line of `count` values, if each line is to start where a wide load can."""
    return count + -count % (ALIGNMENT // itemsize)


class Terms(NamedTuple):
    """What a product does to the stored values. Tensors are float32, and padded with zeros."""

    form: Literal["plain", "half", "presence", "residuals"] = "plain"
    """`half` allows float16 for values of a byte. `presence` counts an observed entry as 1."""
    centres: Any = None
    """Of the columns."""
    fit: Any = None
    """For `residuals`: the factors of the lines and positions, and their halves of the fit."""
    triangular: bool = False


class Product:
    """The plan for a `Store` times `count` vectors that live on axis `side`."""

    def __init__(self, store: Any, terms: Terms, side: int, count: int) -> None:
        self.store, self.terms = store, terms
        # For wide blocks, the mirrored terms cost more traffic than the other triangle does.
        self.triangular = terms.triangular and count <= 16
        self.onto_lines = self.triangular or side != store.major
        self.sizes = store.shape[store.major], store.shape[1 - store.major]
        # Eight warps share 128 rows of the image. Larger tiles than these spill out of registers.
        step = 32 if self.triangular and terms.form == "plain" else 64
        self.tile = (PADDING, step) if self.onto_lines else (step, PADDING)
        tiles = [-(-size // step) for size, step in zip(self.sizes, self.tile, strict=True)]
        own, inner = tiles if self.onto_lines else tiles[::-1]
        self.share = -(-inner // max(_PROGRAMS // own, 1))
        self.vectors = 1 if count == 1 else 16 if count <= 16 else 32
        self.grid = own, -(-inner // self.share), -(-count // self.vectors)
        self.out_shape = (
            self.grid[1] + self.triangular,
            own * PADDING,
            self.grid[2] * self.vectors,
        )
        """The product is the sum along the first axis. The block is padded to the last."""

    def launch(self, block: Any, out: Any) -> Any:
        from cavity.operators.gpu.product_kernels import multiply

        store, (form, centres, fit, _) = self.store, self.terms
        lines, itemsize = store.lines, store.lines.element_size()
        # A run may end past its line, but not past the aligned bytes that hold the line's end.
        is_aligned = lines.data_ptr() % ALIGNMENT == lines.stride(0) * itemsize % ALIGNMENT == 0
        run = ALIGNMENT // itemsize if is_aligned else 1
        runs = -(-self.sizes[1] // (4 * run if store.packed else run))
        return multiply[self.grid](
            *(lines, lines.stride(0) // run, *self.sizes, runs),
            # Triton 3.3 takes no None here, so the block stands in for terms that are not read.
            *(block if centres is None else centres, fit or block),
            *(fit[2].shape[1] // RANKS if fit else 0, block, out, self.share),
            PACKED=store.packed,
            RUN=run,
            CENTRED_AXIS=-1 if centres is None else 1 - store.major,
            FORM=form,
            ONTO_LINES=self.onto_lines,
            TRIANGULAR=self.triangular,
            LINES=self.tile[0],
            SPAN=self.tile[1],
            VECTORS=self.vectors,
            RANKS=RANKS,
            # With these, a program fits in the 99 KB of shared memory of the smaller GPUs.
            **_OPTIONS,
            num_stages=3 if form == "half" else 1,
        )


class Scan:
    """The plan for a kernel that visits every entry of a `Store`."""

    def __init__(self, store: Any) -> None:
        # A tile is long where the memory is contiguous.
        self.store, self.tile = store, (128, 16) if store.major else (16, 128)
        (n, p), (rows, columns) = store.shape, self.tile
        across = -(-p // columns)
        self.share = max(-(-n // (rows * max(_PROGRAMS // max(across, 1), 1))), 4) * rows
        self.grid = across, -(-n // self.share)

    def launch(self, kernel: Any, *arguments: Any) -> Any:
        store, stride = self.store, self.store.lines.stride(0)
        steps = (1, stride) if store.major else (stride, 1)
        stored = store.lines, *steps, *store.shape, self.share
        return kernel[self.grid](stored, *arguments, store.packed, *self.tile, **_OPTIONS)
