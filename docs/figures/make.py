"""Redraw the manual's figures at full size, from the root of the clone:

    python -m docs.figures.make [--data FOLDER] [EXAMPLE or WALK ...]

By default it draws all of them. Two walks are drawn from public data, and need `--data`.
"""

import argparse
import contextlib
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
from PIL import Image

from docs.figures.public_files import PUBLIC
from docs.follow import ROOT, WALKS, follow

FIGURES = ROOT / "docs" / "figures"
EXAMPLES = sorted({path.stem for path in (ROOT / "examples").glob("*.py")} - {"walk_files"})
LARGEST = (1200, 640)


def store_small(path, name):
    """A palette takes a third of the bytes of full colour, and a plot has few colours."""
    image = Image.open(path).convert("RGB")
    image.thumbnail(LARGEST, Image.Resampling.LANCZOS)
    image = image.quantize(256, Image.Quantize.MEDIANCUT, dither=Image.Dither.NONE)
    image.save(FIGURES / name, optimize=True)


def draw_example(name):
    subprocess.run([sys.executable, ROOT / "examples" / f"{name}.py"], check=True)
    for path in Path().glob("*.png"):
        store_small(path, path.name)
    for path in Path().glob("*.svg"):
        shutil.copy(path, FIGURES)


def draw_walk(name, data):
    if name in PUBLIC:
        if data is None:
            print(f"The figure of {name} is left as it is, since it needs --data.")
            return
        PUBLIC[name](data, np.random.default_rng(0))
    follow(ROOT / "docs" / f"{name}.md", has_files=name in PUBLIC)
    (path,) = Path().glob("*.png")
    store_small(path, f"walk-{name}.png")


parser = argparse.ArgumentParser(usage=__doc__)
parser.add_argument("names", nargs="*", default=[*WALKS, *EXAMPLES])
parser.add_argument("--data", type=lambda text: Path(text).resolve())
arguments = parser.parse_args()
for name in arguments.names:
    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
        if name in WALKS:
            draw_walk(name, arguments.data)
        else:
            draw_example(name)
