"""The Triton kernels, compiled for an H100 with no device and no torch."""

import ast
import json
import os
import subprocess
import sys
from importlib.util import find_spec
from pathlib import Path

import pytest

from cavity.operators.gpu import launches
from tests.operators import kernel_variants

pytestmark = pytest.mark.skipif(not find_spec("triton"), reason="Triton is not installed")

ROOT = Path(__file__).parents[2]
# What a block of threads may take on the GPUs that have the least, such as an A10 or an L4.
SHARED_BYTES = 99 * 1024
# The assembler may move a few registers to the stack, to fit one more block on a processor.
SPILLED_BYTES = 64


def _python(*arguments, **variables):
    """In a process of its own, since other tests turn Triton into its interpreter."""
    environment = os.environ | {"TRITON_INTERPRET": "0"} | variables
    environment.pop("CC", None)
    command = [sys.executable, *arguments]
    done = subprocess.run(command, cwd=ROOT, env=environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done


def _kernels():
    """The functions under `triton.jit` that no other one calls."""
    found = {}
    for path in Path(launches.__file__).parents[2].rglob("*.py"):
        if "import triton" in (source := path.read_text()):
            for node in ast.walk(ast.parse(source)):
                if any("jit" in ast.unparse(own) for own in getattr(node, "decorator_list", ())):
                    found[node.name] = {own.id for own in ast.walk(node) if hasattr(own, "id")}
    return set(found) - set().union(*found.values())


def test_every_kernel_compiles_and_fits(tmp_path):
    """`ALL_KERNELS=1` takes every combination of options, in about six minutes."""
    wanted = ["all"] if os.environ.get("ALL_KERNELS") else []
    cache = os.environ.get("TRITON_CACHE_DIR", str(tmp_path))
    done = _python("-m", kernel_variants.__name__, *wanted, TRITON_CACHE_DIR=cache)
    compiled = [json.loads(line) for line in done.stdout.splitlines()]
    assert {own["name"] for own in compiled} == _kernels()
    assert "Warning" not in done.stderr
    for own in compiled:
        assert own["shared"] <= SHARED_BYTES, own
        assert own["spilled"] <= SPILLED_BYTES or not own.get("padded", True), own
    products = [own for own in compiled if own["name"] == "multiply"]
    for own in products:
        assert own["tensor_cores"] or own["count"] == 1, own
        # The width is odd. Only padding lets a thread load several small values at once.
        if (size := kernel_variants.BYTES[own["kind"]]) < 4:
            assert (size not in own["loads"]) == own["padded"], own
        if own["padded"] and own["kind"] != "packed":
            assert 16 in own["loads"], own


def test_without_a_c_compiler_triton_is_set_aside(tmp_path):
    code = """
from triton.backends.nvidia.driver import CudaDriver
CudaDriver.is_active = staticmethod(lambda: True)
from cavity.operators.gpu.launches import triton_starts
assert not triton_starts() and not triton_starts()
"""
    empty = dict.fromkeys(("PATH", "TRITON_CACHE_DIR", "TRITON_LIBCUDA_PATH"), str(tmp_path))
    warned = _python("-c", code, **empty).stderr
    assert warned.count("UserWarning: Triton cannot start") == 1
    assert "Failed to find C compiler" in warned


@pytest.mark.parametrize(("arch", "starts"), [(75, False), (80, True)])
def test_an_old_gpu_does_without_the_kernels(arch, starts):
    code = f"""
from {kernel_variants.__name__} import compile_instead_of_launching, launches
compile_instead_of_launching({arch})
assert launches.triton_starts() == {starts}
"""
    assert ("compute capability 8.0" in _python("-c", code).stderr) != starts
