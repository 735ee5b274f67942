"""Saving results, in a versioned format that holds data only.

A saved result is a zip archive. `manifest.json` gives the format's version and the result's
fields. It refers to the other members: `.npy` files for numbers, and JSON lists for text.
"""

import dataclasses
import importlib
import json
import math
import os
import zipfile
from collections.abc import Mapping
from enum import Enum
from operator import attrgetter
from pathlib import Path
from typing import Any, TypeVar

import numpy as np

from cavity.files.archives import check_unpacked_size, read_array
from cavity.files.dataset import strings
from cavity.files.messages import expecting, within
from cavity.files.text import existing
from cavity.files.writing import atomic_file

FORMAT = 4
FIT_FILE = "fit.cavity"

Class = TypeVar("Class", bound=type)

_CLASSES: dict[str, type] = {}
_NAMES: dict[type, str] = {}
_MANIFEST = "manifest.json"
# Importing the module of a result makes its classes savable. Files hold only the names on the left.
_HOMES = {
    "Fit": "cavity.denoising.fit",
    "JointFit": "cavity.denoising.joint_fit",
    "Regression": "cavity.regression.fit",
    "Communities": "cavity.networks.results",
    "DenseGroup": "cavity.networks.results",
}
_WHAT = "a result that Cavity saved"


def savable(cls: Class, name: str | None = None) -> Class:
    """Allow a dataclass or an enumeration in saved results. No other class is ever built.

    `name`, by default that of the class, and the names of its fields are part of the format, so a
    change to them raises `FORMAT`. A static method `from_format_N` brings the fields of format N to
    the next. A class attribute `SHAPES`, such as `{"scores": "n k", "error": "k"}`, names the axes
    of its arrays, and loading checks that axes of one name have one length.
    """
    known = _CLASSES.setdefault(name or cls.__name__, cls)
    if known.__module__ != cls.__module__:
        raise TypeError(f"{known.__module__} already saves a class named {name or cls.__name__}.")
    _NAMES[cls] = name or cls.__name__
    return cls


def save(result: object, path: str | os.PathLike[str]) -> None:
    """Write a result to `path`. If that fails, a file that was there is left as it was."""
    with atomic_file(path) as scratch, zipfile.ZipFile(scratch, "w") as archive:
        manifest = {"cavity_format": FORMAT, "result": _encode(result, archive)}
        _write_json(archive, _MANIFEST, manifest)


def saved_file(path: str | os.PathLike[str]) -> Path:
    """`path`, or the fit inside it if it is the output folder of a command."""
    given = Path(path).expanduser()
    return existing(given / FIT_FILE if given.is_dir() else given)


def load(path: str | os.PathLike[str]) -> Any:
    """Read a result that its `save` method wrote. Nothing in the file is run.

    Parameters
    ----------
    path
        The file, or the output folder of a command. Files of earlier releases are read too.

    Returns
    -------
    Fit, Regression, Communities or DenseGroup
        The result as it was saved.

    Raises
    ------
    ValueError
        If the file is damaged, as when its arrays do not fit each other, or is of a later format.

    Examples
    --------
    >>> import tempfile
    >>> from pathlib import Path
    >>> import numpy as np
    >>> import cavity
    >>> rng = np.random.default_rng(0)
    >>> x = np.outer(rng.choice([-1, 1], 80), rng.normal(size=40)) + rng.normal(size=(80, 40))
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     cavity.denoise(x).save(Path(folder, "fit.cavity"))
    ...     fit = cavity.load(Path(folder, "fit.cavity"))
    >>> fit.scores.shape
    (80, 1)
    """
    path = saved_file(path)
    with within(path):
        with expecting(_WHAT):
            archive = zipfile.ZipFile(path)
        with archive:
            check_unpacked_size(archive)
            with expecting(_WHAT):
                manifest = json.loads(archive.read(_MANIFEST))
                if (version := manifest["cavity_format"]) <= FORMAT:
                    if home := _HOMES.get(manifest["result"].get("class")):
                        importlib.import_module(home)
                    return _decode(manifest["result"], archive, version)
        raise ValueError(
            f"It has format {version}, and this version of Cavity reads formats up to {FORMAT}. "
            "Upgrade Cavity."
        )


def _write_json(archive: zipfile.ZipFile, name: str, content: object) -> None:
    # ZipInfo has a fixed date, so that one result always gives the same bytes.
    text = json.dumps(content, allow_nan=False)
    archive.writestr(zipfile.ZipInfo(name), text, zipfile.ZIP_DEFLATED, compresslevel=1)


def _encode(value: Any, archive: zipfile.ZipFile) -> object:
    if name := _NAMES.get(type(value)):
        if isinstance(value, Enum):
            return {"enum": name, "value": value.value}
        fields = [field.name for field in dataclasses.fields(value) if field.init]
        return {"class": name, "fields": {f: _encode(getattr(value, f), archive) for f in fields}}
    if isinstance(value, np.ndarray):
        return _encode_array(value, archive)
    if isinstance(value, np.generic):
        return _encode(value.item(), archive)
    if isinstance(value, tuple | list):
        return [_encode(item, archive) for item in value]
    if isinstance(value, Mapping):
        return {"mapping": _encode(list(value.items()), archive)}
    if isinstance(value, bytes):
        return {"bytes": value.hex()}
    if isinstance(value, float) and not math.isfinite(value):
        return {"float": repr(value)}
    if value is None or type(value) in (bool, int, float, str):
        return value
    raise TypeError(f"{type(value).__name__} cannot be saved. Pass the class to `savable`.")


def _encode_array(array: Any, archive: zipfile.ZipFile) -> object:
    number = len(archive.filelist)
    if array.dtype.kind in "TUO":
        text = array.ravel() if array.dtype.kind == "T" else strings(array.ravel())
        _write_json(archive, f"{number}.json", text.tolist())
        return {"text": f"{number}.json", "shape": array.shape}
    with archive.open(zipfile.ZipInfo(f"{number}.npy"), "w", force_zip64=True) as member:
        np.lib.format.write_array(member, array, allow_pickle=False)
    return {"array": f"{number}.npy"}


def _check_shapes(result: object) -> None:
    """In `SHAPES`, an axis is a name or a length, and a last `...` allows more axes."""
    lengths: dict[str, tuple[int, str]] = {}
    for field, pattern in getattr(result, "SHAPES", {}).items():
        if (value := attrgetter(field)(result)) is None:
            continue
        shape, axes = np.shape(value), pattern.removesuffix("...").split()
        found, wanted = f"{field} has shape {shape}", f"should be {' × '.join(axes)}"
        if len(shape) < len(axes) or (len(shape) > len(axes) and not pattern.endswith("...")):
            raise ValueError(f"{found}, but {wanted}")
        for axis, length in zip(axes, shape, strict=False):
            first = (int(axis), wanted) if axis.isdecimal() else (length, found)
            expected, reason = lengths.setdefault(axis, first)
            if length != expected:
                raise ValueError(f"{found}, but {reason}")


def _decode(node: Any, archive: zipfile.ZipFile, version: int) -> Any:
    match node:
        case list():
            return tuple(_decode(item, archive, version) for item in node)
        case {"class": name, "fields": fields}:
            cls = _CLASSES[name]
            values = {key: _decode(item, archive, version) for key, item in fields.items()}
            for earlier in range(max(version, 1), FORMAT):
                values = getattr(cls, f"from_format_{earlier}", dict)(values)
            _check_shapes(result := cls(**values))
            return result
        case {"enum": name, "value": value}:
            return _CLASSES[name](value)
        case {"array": name}:
            return read_array(archive, name)
        case {"text": name, "shape": shape}:
            return strings(json.loads(archive.read(name))).reshape(shape)
        case {"mapping": pairs}:
            return dict(_decode(pairs, archive, version))
        case {"bytes": digits}:
            return bytes.fromhex(digits)
        case {"float": text}:
            return float(text)
        case dict():
            raise KeyError(*node)
    return node
