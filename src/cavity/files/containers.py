"""Finding out what an HDF5 file or a Zarr store holds."""

from pathlib import Path
from typing import Any

from cavity.files.assembly import Axis, assemble
from cavity.files.dataset import Dataset
from cavity.files.extras import require
from cavity.files.h5ad import read_anndata, with_shared_obs
from cavity.files.hierarchies import dense_lines, open_root
from cavity.files.messages import expecting, listed, quoted
from cavity.files.options import Options
from cavity.files.tenx import read_tenx_group, tenx_group


def read_container(path: Path, options: Options) -> Dataset:
    """Read AnnData, one assay of MuData, 10x counts, or a plain array."""
    with open_root(path) as root:
        is_group = hasattr(root, "keys")
        if is_group and "mod" in root and "obs" in root:
            return _read_assay(path, root, options)
        if is_group and "obs" in root and "var" in root and options.key is None:
            return read_anndata(path, root, options)
        if options.layer is not None:
            raise ValueError("--layer applies to AnnData, and not together with --key.")
        if is_group and not path.is_dir() and (group := tenx_group(root, options.key)):
            return read_tenx_group(path, root, group, options)
        array = _plain_array(root, options.key) if is_group else root
        return assemble(dense_lines(path, array, options.missing), Axis(), Axis(), options)


def mudata_assays(path: Path) -> list[str]:
    """The names of the assays, or none if the file is not MuData."""
    with open_root(path) as root:
        if not hasattr(root, "keys") or "mod" not in root or "obs" not in root:
            return []
        order = list(map(str, root["mod"].attrs.get("mod-order", ())))
        return order if set(order) == set(root["mod"]) else sorted(root["mod"])


def _read_assay(path: Path, root: Any, options: Options) -> Dataset:
    names = list(root["mod"])
    if (name := options.key or (names[0] if len(names) == 1 else None)) not in names:
        raise ValueError(f"It holds the assays {listed(names)}. Choose one with --key.")
    dataset = read_anndata(path, root["mod"][name], options)
    with expecting("a MuData file"):
        shared = require("anndata", "single-cell").io.read_elem(root["obs"])
    return with_shared_obs(dataset, shared)


def _plain_array(root: Any, key: str | None) -> Any:
    matrices = [name for name in root if len(getattr(root[name], "shape", None) or ()) == 2]
    if key is not None:
        if key not in root or hasattr(root[key], "keys"):
            raise ValueError(f"There is no array {quoted(key)}. Its matrices: {listed(matrices)}.")
        return root[key]
    if len(matrices) != 1:
        raise ValueError(
            f"This is neither AnnData nor 10x output, and holds {listed(list(root))}. "
            "Give --key with the path of a matrix inside it."
        )
    return root[matrices[0]]
