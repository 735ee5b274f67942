"""Every variant of the Triton kernels that Cavity launches, and their compilation with no device.

`python -m tests.operators.kernel_variants [all] [ARCH]` prints a line of JSON for each.
"""

import json
import re
import subprocess
import sys
import tempfile
from itertools import combinations, product
from pathlib import Path
from types import SimpleNamespace
from typing import NamedTuple

from cavity.operators.gpu import launches

BYTES = {"packed": 1, "int8": 1, "uint8": 1, "int16": 2, "float16": 2, "bfloat16": 2, "float32": 4}
WIDE = {"int32": 4, "int64": 8, "float64": 8}
SCANS = "tally", "hash_rows", "add_squares", "round_to_bytes"
WIDTH = 4099


class Pointer:
    """All that a launch asks of a tensor."""

    def __init__(self, kind, stride=0):
        self.dtype, self._stride, self.shape = kind.replace("packed", "uint8"), stride, (0, 16)

    def data_ptr(self):
        return 0

    def stride(self, _):
        return self._stride

    def element_size(self):
        return (BYTES | WIDE)[self.dtype]


def _store(kind, major, padded, shape=(WIDTH, WIDTH)):
    count = -(-shape[1 - major] // (4 if kind == "packed" else 1))
    stride = launches.line_length(count, (BYTES | WIDE)[kind]) if padded else count
    lines = Pointer(kind, stride)
    return SimpleNamespace(lines=lines, shape=shape, major=major, packed=kind == "packed")


class Product(NamedTuple):
    kind: str
    padded: bool
    major: int
    form: str
    """`copy` is the 8-bit copy, which is `half` with no centres."""
    walk: str
    count: int

    def exists(self):
        is_copy, is_packed = self.form == "copy", self.kind == "packed"
        return not (
            (is_packed and not self.major)
            or (self.form == "half" and BYTES[self.kind] > 1)
            or (is_copy and (self.kind, self.padded) != ("int8", True))
            # Without centres, the kernel is the same for either major axis.
            or (self.form in ("copy", "presence") and not self.major)
            or (self.walk == "triangle" and self.form in ("presence", "residuals"))
            or (self.walk == "triangle" and self.count > 16)
        )

    def launch(self):
        single = Pointer("float32")
        terms = launches.Terms(
            self.form.replace("copy", "half"),
            None if self.form in ("copy", "presence") else single,
            (single,) * 4 if self.form == "residuals" else None,
            self.walk == "triangle",
        )
        side = self.major if self.walk == "across" else 1 - self.major
        store = _store(self.kind, self.major, self.padded)
        return launches.Product(store, terms, side, self.count).launch(single, single)


class Scan(NamedTuple):
    kernel: str
    kind: str
    major: int
    arithmetic: str
    length: int
    """Triton takes a size or a rank of 1 for a constant."""

    def exists(self):
        is_view = self.kernel in ("add_squares", "round_to_bytes")
        return not (
            (self.kind == "packed" and not self.major)
            or (self.arithmetic == "float32" and (self.kind in WIDE or not is_view))
        )

    def launch(self):
        from cavity.operators.gpu import scan_kernels

        double, long, size = Pointer("float64"), Pointer("int64"), self.length
        view = *[Pointer(self.arithmetic)] * 5, size
        steps = launches.line_length(size, 1), 1
        copy = Pointer("int8"), *steps[:: 1 - 2 * self.major], Pointer("float32")
        arguments = {
            "tally": (double, Pointer("int32"), double),
            "hash_rows": (long, long),
            "add_squares": (view, (double, double), (double, double)),
            "round_to_bytes": (view, copy, (long, size, long, double)),
        }
        scan = launches.Scan(_store(self.kind, self.major, True, (size, size)))
        return scan.launch(getattr(scan_kernels, self.kernel), *arguments[self.kernel])


def every():
    forms, walks = (
        ("plain", "half", "copy", "presence", "residuals"),
        ("along", "across", "triangle"),
    )
    products = product(BYTES, (True, False), (1, 0), forms, walks, (16, 1, 32))
    scans = product(SCANS, BYTES | WIDE, (1, 0), ("float32", "float64"), (WIDTH, 1))
    variants = [*(Product(*own) for own in products), *(Scan(*own) for own in scans)]
    return [variant for variant in variants if variant.exists()]


def _paths(variant):
    """The choices that one variant tries out, alone or in the pairs that share code."""
    named = variant._asdict()
    if isinstance(variant, Product):
        named["packed"] = variant.kind == "packed"
        pairs = [*combinations(("form", "walk", "count"), 2), ("packed", "form")]
        pairs += [("packed", "walk"), ("kind", "padded"), ("major",)]
    else:
        named["packed"] = variant.kind == "packed"
        pairs = [("kernel", name) for name in ("packed", "major", "arithmetic", "length")]
        pairs += [("kind",)]
    return {(type(variant), *((name, named[name]) for name in pair)) for pair in pairs}


def covering():
    """A few variants that between them take every path of `every`."""
    paths, chosen = {variant: _paths(variant) for variant in every()}, []
    left = set().union(*paths.values())
    while left:
        chosen.append(max(paths, key=lambda variant: len(paths[variant] & left)))
        left -= paths[chosen[-1]]
    return chosen


def compile_instead_of_launching(arch):
    from triton.backends.compiler import GPUTarget
    from triton.runtime import JITFunction, driver

    stub = SimpleNamespace(
        get_current_device=lambda: 0,
        get_current_stream=lambda _: 0,
        get_current_target=lambda: GPUTarget("cuda", arch, 32),
    )
    driver.set_active(stub)
    run = JITFunction.run
    JITFunction.run = lambda *given, **named: run(*given, **named | {"warmup": True})


def facts(compiled):
    import triton

    with tempfile.TemporaryDirectory() as folder:
        (binary := Path(folder) / "kernel.cubin").write_bytes(compiled.asm["cubin"])
        tool = Path(triton.__file__).parent / "backends" / "nvidia" / "bin" / "cuobjdump"
        usage = subprocess.check_output([tool, "--dump-resource-usage", binary], text=True)
    ptx = compiled.asm["ptx"]
    loads = re.findall(r"ld\.global[\w.:]*?(?:\.v(\d))?\.[bfsu](\d+)\s", ptx)
    sizes = {int(count or 1) * int(bits) // 8 for count, bits in loads}
    sizes |= {int(size, 0) for size in re.findall(r"cp\.async\.c[ag]\S* .*?\], (\w+)[,;]", ptx)}
    return {
        "name": compiled.name,
        "shared": compiled.metadata.shared,
        "registers": int(re.search(r"REG:(\d+)", usage)[1]),
        "spilled": int(re.search(r"STACK:(\d+)", usage)[1]),
        "loads": sorted(sizes),
        "tensor_cores": "mma." in ptx or "mma_async" in ptx,
    }


if __name__ == "__main__":
    compile_instead_of_launching(next(map(int, filter(str.isdigit, sys.argv[1:])), 90))
    for variant in every() if "all" in sys.argv else covering():
        print(json.dumps(variant._asdict() | facts(variant.launch())), flush=True)
