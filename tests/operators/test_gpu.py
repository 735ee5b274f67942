"""On a GPU these run the compiled kernels. Without one they run in Triton's interpreter."""

import os
from functools import partial
from importlib.util import find_spec
from itertools import islice, product
from weakref import WeakSet

import numpy as np
import pytest

import cavity
from cavity.operators.convert import as_matrix, on_device
from cavity.operators.genotypes import PackedGenotypes, pack
from cavity.operators.out_of_core.stacking import stack_columns
from cavity.operators.protocol import LowRank
from cavity.operators.streaming import passes, stream
from cavity.operators.summaries import InfiniteEntry
from tests.operators import kernel_variants

torch = pytest.importorskip("torch")
DEVICE = "cuda" if torch.cuda.is_available() else "cpu"
if DEVICE == "cpu":
    # Triton reads this when it is imported.
    os.environ["TRITON_INTERPRET"] = "1"
needs_triton = pytest.mark.skipif(not find_spec("triton"), reason="Triton is not installed")

FORMS = {
    "float64": (as_matrix, 1e-11),
    "float32": (lambda x: as_matrix(x.astype(np.float32)), 2e-5),
    "fortran": (lambda x: as_matrix(np.asfortranarray(x, np.float32)), 2e-5),
    "packed": (lambda x: PackedGenotypes(pack(x), len(x)), 2e-5),
}


@pytest.mark.parametrize("name", FORMS)
def test_every_method_matches_numpy(name, counts, check_matrix, monkeypatch):
    monkeypatch.setattr("cavity.operators.gpu.stores.TILE", 500)
    make, tolerance = FORMS[name]
    x = counts((37, 45))
    x[:, 1] = np.nan
    check_matrix(make(x).on_device(DEVICE), x, tolerance)


@needs_triton
@pytest.mark.parametrize("name", ["float32", "int8", "packed", "symmetric", "rounded"])
def test_kernels_across_tiles(name, counts, check_products, monkeypatch):
    monkeypatch.delattr("cavity.operators.gpu.matrix.by_tiles")
    x = counts((261, 261), missing=0 if name == "int8" else 0.05)
    x = np.tril(x) + np.tril(x, -1).T if name in ("symmetric", "rounded") else x[:, :141]
    if name == "rounded":
        x[200, 3] = x[3, 200] = 60
    stored = x.astype(np.int8 if name == "int8" else np.float32)
    matrix = PackedGenotypes(pack(x), len(x)) if name == "packed" else as_matrix(stored)
    half = np.full(x.shape[1], 0.5)
    view = matrix.on_device(DEVICE).standardized(half, 4 * half).symmetric()
    tolerance = 0.04 if name == "rounded" else 2e-5
    view = view if name in ("float32", "symmetric") else view.compact(least=0)
    check_products(view, 2 * x - 1, tolerance, widths=(1, 5))


@needs_triton
@pytest.mark.parametrize("name", ["float32", "packed"])
def test_residuals_run_on_the_kernel(name, counts, check_products, monkeypatch):
    monkeypatch.delattr("cavity.operators.gpu.matrix.by_tiles")
    x, rng = counts((141, 133), missing=0.1), np.random.default_rng(0)
    x[:70, :40] = np.nan
    fit = LowRank(rng.normal(size=(141, 19)), rng.normal(size=(133, 19)))
    means, by_row, by_column = rng.random(133), rng.random(141), rng.random(133)
    # A constant column has a factor of 0, but may have a fit.
    factors = 1.0 * (np.arange(133) > 0)
    standard = FORMS[name][0](x).on_device(DEVICE).standardized(means, factors)
    view = standard.residual(fit, by_row, by_column, None).compact(least=0, copy=False)
    rest = ((x - means) * factors - fit.left @ fit.right.T) * np.outer(by_row, by_column)
    check_products(view, rest, 2e-5, widths=(1, 35))


@needs_triton
@pytest.mark.parametrize("width", [37, 48])
@pytest.mark.parametrize("first", [0, 1])
def test_a_tensor_is_read_in_place_whatever_lies_beside_it(width, first, check_products):
    from cavity.operators.gpu.matrix import DeviceMatrix
    from cavity.operators.gpu.stores import Store

    x = np.random.default_rng(0).normal(size=(9, 30))
    whole = torch.full((9, width), torch.inf, device=DEVICE)
    whole[:, first : first + 30] = torch.tensor(x, device=DEVICE)
    check_products(DeviceMatrix(Store.of(whole[:, first : first + 30])), x, 2e-5, widths=(2,))


@needs_triton
@pytest.mark.parametrize("name", ["float32", "packed"])
def test_all_lines_on_a_device_start_where_wide_loads_can(name, counts):
    matrix = FORMS[name][0](counts((67, 67))).on_device(DEVICE)
    chosen = [matrix.select(*at) for at in product((np.arange(1, 60, 2), slice(0, 50)), repeat=2)]
    stores = [each.store for each in (matrix, matrix.compact(0).products, *chosen)]
    for lines in (store.lines for store in stores):
        assert lines.data_ptr() % 16 == lines.stride(0) * lines.element_size() % 16 == 0


@needs_triton
def test_every_launch_is_among_those_that_are_compiled(counts, check_matrix, monkeypatch):
    from cavity.operators.gpu import product_kernels, scan_kernels

    def signature(value):
        if isinstance(value, tuple):
            return tuple(map(signature, value))
        return str(getattr(value, "dtype", type(value))).removeprefix("torch.")

    def record(name, launch, *given, grid, warmup, **named):
        seen.add((name, signature(given), *named.items()))
        return launch and launch(*given, grid=grid, warmup=warmup, **named)

    kernels = {name: getattr(scan_kernels, name) for name in kernel_variants.SCANS}
    kernels["multiply"], seen = product_kernels.multiply, set()
    for name, kernel in kernels.items():
        monkeypatch.setattr(kernel, "run", partial(record, name, kernel.run))
    for name in ("fortran", "packed"):
        x = counts((21, 19))
        check_matrix(FORMS[name][0](x).on_device(DEVICE), x, 2e-5)
    launched, seen = seen, set()
    for name, kernel in kernels.items():
        monkeypatch.setattr(kernel, "run", partial(record, name, None))
    for variant in kernel_variants.every():
        variant.launch()
    assert {launch[0] for launch in launched} == set(kernels)
    assert not launched - seen


@needs_triton
@pytest.mark.parametrize("name", FORMS)
def test_scans_across_programs(name, counts):
    make, tolerance = FORMS[name]
    x, rng = counts((601, 131)), np.random.default_rng(0)
    x[:, 2], x[0, 2] = 2, np.nan
    fit = LowRank(rng.normal(size=(601, 3)), rng.normal(size=(131, 3)))
    means, weights = rng.random(131), (rng.random(601), rng.random(131))
    host, device = make(x), make(x).on_device(DEVICE)
    for name, value in vars(host.summary()).items():
        np.testing.assert_allclose(getattr(device.summary(), name), value, 1e-10)
    np.testing.assert_array_equal(device.row_hashes(), host.row_hashes())
    sums = (each.standardized(means, 1 + means).squares(fit, *weights) for each in (host, device))
    for expected, found in zip(*sums, strict=True):
        np.testing.assert_allclose(found, expected, tolerance)


@needs_triton
@pytest.mark.parametrize("logarithms", [False, True])
def test_the_rounded_copy_is_that_of_the_cpu(logarithms, counts, monkeypatch):
    monkeypatch.setattr("cavity.operators.gpu.stores.TILE", 2000)
    host = as_matrix(counts((70, 50)).astype(np.float32))
    forms = (host, host.on_device(DEVICE))
    views = (each.log_counts(np.ones(70)) if logarithms else each for each in forms)
    expected, found = (view.compact(least=0).matmat(np.eye(50)) for view in views)
    assert np.mean(np.abs(found - expected) > 1e-3) < 0.002


@needs_triton
def test_a_symmetric_product_reads_one_triangle():
    x = np.ones((300, 300), dtype=np.float32)
    x[:128, 128:] = 100
    image = as_matrix(x).on_device(DEVICE).symmetric().matmat(np.ones((300, 1)))
    np.testing.assert_allclose(image, 300)


@needs_triton
def test_no_copy_is_made_on_a_full_device(monkeypatch):
    matrix = as_matrix(np.eye(30, dtype=np.float32)).on_device(DEVICE)
    assert matrix.compact(least=0) is not matrix
    monkeypatch.setattr("cavity.operators.gpu.matrix.free_memory", lambda _: 1000)
    assert matrix.compact(least=0) is matrix


def test_a_few_entries_copy_no_whole_lines():
    from cavity.operators.gpu.stores import Store

    line = torch.ones(1, device=DEVICE).expand(10**12)
    store = Store(line.expand(9, -1), (9, len(line)), 0)
    for columns in (np.arange(3), slice(0, 3)):
        assert store.read(np.arange(5), columns, torch.float64).sum() == 15


def test_one_line_of_a_reversed_array(check_products):
    x = np.arange(12.0).reshape(3, 4)[::-1][:1]
    check_products(as_matrix(x).on_device(DEVICE), x, 1e-12)


@needs_triton
def test_the_benchmark_makes_its_rows(monkeypatch):
    from benchmarks import gpu

    rows = gpu.rows(200, DEVICE)
    products = list(islice(rows, 8))
    monkeypatch.delenv("TRITON_INTERPRET", raising=False)
    jobs = [row for row in rows if row.reference == "torch.svd_lowrank"]
    assert [row.target for row in jobs] == [2] * 4
    assert all(row.ours > 0 and row.theirs > 0 for row in products + jobs)


@pytest.mark.parametrize("name", ["float32", "packed"])
def test_every_method_without_triton(name, counts, check_matrix, monkeypatch):
    monkeypatch.setattr("cavity.operators.gpu.stores.Store.has_runtime", False)
    monkeypatch.setattr("cavity.operators.gpu.stores.TILE", 500)
    x = counts((37, 45))
    check_matrix(FORMS[name][0](x).on_device(DEVICE), x, 2e-5)


def _streamed(name, x):
    """A matrix in blocks of columns, none of which stays in main memory."""
    line_bytes = len(x) / 4 if name == "packed" else 4 * len(x)
    make = FORMS[name][0]
    return stream(lambda a, b: make(x[:, a:b]), x.shape, 1, line_bytes, 80 * line_bytes)


@pytest.mark.parametrize("name", ["float32", "packed"])
def test_parts_that_fit_on_the_device_become_one_matrix(name, counts, check_products):
    x, order = counts((21, 50)), np.random.default_rng(0).permutation(50)[:40]
    streamed, make = _streamed(name, x), FORMS[name][0]
    for matrix in (streamed, stack_columns([make(x[:, :9]), make(x[:, 9:])])):
        moved = matrix.select(columns=order).on_device(DEVICE)
        assert torch.is_tensor(moved.hold(np.ones((40, 1))))
        assert moved.store.packed == (name == "packed")
        check_products(moved, x[:, order], 2e-5, widths=(2,))
    assert passes(streamed) == (1, 1)
    unlike = stack_columns([make(x[:, :9]), x[:, 9:]])
    check_products(unlike.on_device(DEVICE), x, 2e-5, widths=(2,))


def test_a_device_keeps_the_blocks_that_fit(counts, check_products, monkeypatch):
    from cavity.operators.gpu import placement, stores

    x, alive, upload = counts((20, 400)), WeakSet(), placement.upload

    def tracked(*given):
        alive.add(moved := upload(*given))
        return moved

    monkeypatch.setattr(placement, "upload", tracked)
    for module in (placement, stores):
        monkeypatch.setattr(module, "free_memory", lambda _: 3e4 - sum(m.nbytes for m in alive))
    monkeypatch.setattr("cavity.operators.gpu.stores.Store.has_runtime", False)
    view = _streamed("float32", x).on_device(DEVICE).standardized(np.ones(400), np.ones(400))
    check_products(view, x - 1, 2e-5, widths=(2,))
    before = passes(view)[1]
    view.matmat(np.ones((400, 1)))
    assert 0.3 < passes(view)[1] - before < 0.6
    assert sum(block.nbytes for block in alive) < 0.75 * 3e4


def test_infinity_is_refused():
    x = np.zeros((5, 6))
    x[2, 4] = np.inf
    with pytest.raises(InfiniteEntry, match="row 3, column 5"):
        as_matrix(x).on_device(DEVICE).summary()


def test_tensors_in_main_memory(counts, check_products):
    x = counts((9, 7), missing=0)
    tensor = torch.tensor(x, requires_grad=True)
    assert np.shares_memory(as_matrix(tensor).stored(), tensor.detach().numpy())
    for form in (tensor.bfloat16(), tensor.to_sparse(), tensor.to(DEVICE)):
        check_products(as_matrix(form), x, 1e-5)
    with pytest.raises(ValueError, match="two axes"):
        as_matrix(tensor[0])


def test_a_device_that_is_not_there():
    matrix = as_matrix(np.eye(3))
    assert on_device(matrix, "cpu") is matrix
    for name in ("gpu", "cuda:01", "cuda:200"):
        with pytest.raises(ValueError, match="must be 'cpu'"):
            on_device(matrix, name)
    with pytest.raises(ValueError, match=r"finds \d+ GPU"):
        on_device(matrix, "cuda:99")


@pytest.fixture
def downloads(monkeypatch):
    """Makes tensors as strict as they are on a GPU, and lists the shapes that go to the host."""
    shapes = []

    def refuse(*_, **__):
        raise TypeError("A tensor on a device was used as a NumPy array.")

    def is_array(value):
        inner = isinstance(value, list | tuple) and any(map(is_array, value))
        return inner or isinstance(value, np.ndarray)

    makers = torch.zeros, torch.ones, torch.empty, torch.full, torch.eye, torch.arange, torch.tensor
    makers += (torch.sparse_coo_tensor,)

    class Strict(torch.overrides.TorchFunctionMode):
        def __torch_function__(self, function, types, args=(), kwargs=None):
            if function is torch.Tensor.cpu:
                shapes.append(tuple(args[0].shape))
            elif is_array(args) and not (function is torch.asarray and "device" in kwargs):
                refuse()
            elif function in makers and (kwargs or {}).get("device") is None:
                raise TypeError("A tensor was made on the host.")
            return function(*args, **kwargs or {})

    monkeypatch.setenv("OMP_NUM_THREADS", "1")
    monkeypatch.setattr(torch.Tensor, "__array__", refuse)
    # The interpreter is too slow for a whole job.
    monkeypatch.delenv("TRITON_INTERPRET", raising=False)
    with Strict():
        yield shapes


def _clusters(n, p, rng):
    return 0.25 * rng.normal(size=(4, p))[rng.integers(4, size=n)] + rng.normal(size=(n, p))


def _genotypes(n, p, rng):
    frequencies = rng.uniform(0.3, 0.7, p) + rng.uniform(-0.2, 0.2, (4, p))
    return rng.binomial(2, frequencies[rng.integers(4, size=n)]).astype(float)


def _places(x, rng):
    """Coordinates of the rows, which get a component that varies smoothly with them."""
    places = rng.random((len(x), 2))
    x += 0.3 * np.outer(np.sin(6 * places[:, 0]), rng.normal(size=x.shape[1]))
    return places


def _job(kind):
    rng = np.random.default_rng(0)
    x, options = _clusters(*((150, 4500) if kind == "wide" else (500, 300)), rng), {}
    if kind == "symmetric":
        signs, noise = rng.choice([-1, 1], 400), rng.normal(size=(400, 400))
        x = 0.2 * np.outer(signs, signs) + noise + noise.T
    elif kind in ("gaps", "sparse"):
        x += np.outer(rng.normal(size=500), rng.normal(size=300))
        x[rng.random(x.shape) < (0.2 if kind == "gaps" else 0.9)] = np.nan
        x[3], x[:, 5] = np.nan, 1
    elif kind == "tails":
        x += rng.standard_t(2, x.shape)
    elif kind == "counts":
        x, options = rng.poisson(np.exp(x / 2) * rng.uniform(1, 4, (500, 1))), {"counts": True}
    elif kind == "linked":
        x = x[:, 1:] + x[:, :-1]
    elif kind == "covariates":
        options = {"covariates": rng.normal(size=(500, 2)), "rank": 5}
    elif kind == "batches":
        labels = rng.integers(3, size=500)
        x, options = x + rng.normal(size=(3, 300))[labels], {"batch": labels.astype(str)}
    elif kind == "neighbours":
        options = {"neighbours": _places(x, rng)}
    elif kind == "assays":
        return {"first": x[:, :200], "second": x[:, 200:]}, options
    elif kind == "censored":
        x += np.outer(rng.normal(size=500), rng.normal(size=300)) / 2 + rng.normal(size=300)
        x[x + 0.3 * rng.normal(size=x.shape) < -0.7] = np.nan
    elif kind == "two arrays":
        x = _genotypes(500, 300, rng)
        x[:250, :80] = np.nan
    return x.astype(float), options


@pytest.fixture
def any_device(monkeypatch):
    """Lets `device="cpu"` take the path of a GPU."""
    monkeypatch.setattr(
        "cavity.denoising.assay.on_device",
        lambda matrix, device: matrix.on_device(device) if device else matrix,
    )


SHAPES_AND_NOISE = "plain", "wide", "symmetric", "tails", "counts", "linked"
MISSING = "gaps", "sparse", "censored", "two arrays"
SIDE_INFORMATION = "covariates", "batches", "neighbours", "assays"


@pytest.mark.parametrize("kind", SHAPES_AND_NOISE + MISSING + SIDE_INFORMATION)
def test_denoise_gives_the_result_of_the_cpu(kind, downloads, any_device, monkeypatch):
    # Without Triton a device makes no rounded copy, so the CPU must not either.
    monkeypatch.setattr("cavity.denoising.whitening.whitened._COMPACT_FROM", np.inf)
    x, options = _job(kind)
    expected = cavity.denoise(x, **options)
    assert expected.rank > 0 and not downloads
    found = cavity.denoise(x, **options, device=DEVICE)
    # On the CPU too, a change in the entries' last bits moves a censored fit by over 0.01.
    tolerance = (0.04 if kind == "censored" else 1e-3) * expected.scores.std()
    assert downloads
    np.testing.assert_allclose(found.scores, expected.scores, atol=tolerance)
    np.testing.assert_allclose(found.error, expected.error, rtol=1e-3)
    if kind not in ("symmetric", *SIDE_INFORMATION):
        projected = found.transform(as_matrix(x[:40]).on_device(DEVICE))
        np.testing.assert_allclose(projected, expected.transform(x[:40]), atol=tolerance)


@needs_triton
def test_a_whole_job_on_the_kernels(monkeypatch):
    monkeypatch.setattr("cavity.denoising.whitening.whitened._COMPACT_FROM", 0)
    x = _clusters(150, 200, np.random.default_rng(0)).astype(np.float32)
    expected, found = cavity.denoise(x), cavity.denoise(as_matrix(x).on_device(DEVICE))
    assert expected.rank == 3
    np.testing.assert_allclose(found.scores, expected.scores, atol=0.02 * expected.scores.std())


@needs_triton
@pytest.mark.parametrize("missing", ["at random", "two arrays"])
def test_genotypes_with_gaps_stay_on_the_kernels(missing, monkeypatch):
    monkeypatch.setattr("cavity.denoising.whitening.whitened._COMPACT_FROM", 0)
    monkeypatch.delattr("cavity.operators.gpu.matrix.by_tiles")
    x = _genotypes(120, 250, rng := np.random.default_rng(0))
    x[rng.random(x.shape) < 0.1 if missing == "at random" else np.s_[:60, :50]] = np.nan
    found = cavity.denoise(PackedGenotypes(pack(x), len(x)).on_device(DEVICE))
    monkeypatch.undo()
    expected = cavity.denoise(x)
    assert expected.rank == 3
    np.testing.assert_allclose(found.scores, expected.scores, atol=0.02 * expected.scores.std())


@pytest.mark.parametrize("kind", ["plain", "linked", "gaps", "batches", "neighbours", "assays"])
def test_the_factors_stay_on_the_device_while_it_iterates(kind, downloads, any_device, monkeypatch):
    monkeypatch.setattr("cavity.denoising.inference.iteration._TOLERANCE", 0)
    monkeypatch.setattr("cavity.denoising.inference.iteration._MAX_STEPS", 2)
    monkeypatch.setattr("cavity.priors.learning.learner._MAX_ROWS", 4000)
    rng, options, steps = np.random.default_rng(0), {}, {}
    x = _clusters(10_000, 200, rng)
    if kind == "linked":
        x = _clusters(200, 10_001, rng)
        x = x[:, 1:] + x[:, :-1]
    elif kind == "gaps":
        x[rng.random(x.shape) < 0.1] = np.nan
    elif kind == "batches":
        options = {"batch": rng.choice(["a", "b"], len(x))}
    elif kind == "neighbours":
        options = {"neighbours": _places(x, rng)}
    elif kind == "assays":
        x = {"first": x, "second": _clusters(10_000, 150, rng)}

    def progress(stage, done, _):
        if done > 1:
            steps.setdefault(stage, []).extend(downloads)
        downloads.clear()

    cavity.denoise(x, **options, device=DEVICE, progress=progress)
    assert set(steps) == {"Searching the spectrum", "Passing messages"}
    if kind == "linked":
        # At each step, the noise of the rows' fields is measured on the host.
        del steps["Passing messages"]
    # The priors are learnt from a few thousand rows, chosen by one number for each row.
    for shapes in steps.values():
        assert shapes and all(len(shape) == 1 or max(shape) < 5000 for shape in shapes)
