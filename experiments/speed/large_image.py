"""How much memory and time do `predict` and `measure` take for one large map?

The maps repeat a generated scene of round things, and lack data in one corner. The peer is GDAL
reading the whole file at once. Each command runs in a process of its own.
"""

import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

import numpy as np
from absl import flags
from matplotlib.figure import Figure
from PIL import Image

from experiments.helpers import common
from miml_jax.io import maps

MEGAPIXELS = flags.DEFINE_list("megapixels", ["50", "119", "120.56", "500"], "Sizes of the maps.")
FEATURES = flags.DEFINE_string("backbone", "filters", "As `miml fit --features`.")
_SIDE = 1024
_READ = "import sys, rasterio; rasterio.open(sys.argv[1]).read()"


def _scene(side: int) -> tuple[np.ndarray, np.ndarray]:
    rows, columns = np.indices((side, side)) % 256 - 128
    mask, noise = (
        rows**2 + columns**2 < 40**2,
        np.random.default_rng(0).normal(0, 5, (side, side, 1)),
    )
    return np.uint8(np.where(mask[..., None], (40, 70, 150), (110, 140, 70)) + noise), mask  # type: ignore[return-value]


def _write_map(path: Path, side: int) -> int:
    """Returns the true number of pixels of the things."""
    from rasterio import Affine

    (image, mask), count = _scene(_SIDE), 0
    placing = {"crs": "EPSG:32632", "transform": Affine(1, 0, 5e5, 0, -1, 5e6), "nodata": 0}
    shape = {"height": side, "width": side, "count": 3, "dtype": "uint8", "tiled": True}
    with maps.opened(path, "w", **placing, **shape) as file:
        for top, left in _SIDE * np.array(list(np.ndindex(*[-(-side // _SIDE)] * 2))):
            own = np.s_[: side - top, : side - left]
            has_data = np.indices(mask.shape).sum(axis=0)[own] + top + left > side / 2
            height, width = has_data.shape
            window = (top, top + height), (left, left + width)
            file.write(np.moveaxis(image[own], -1, 0) * has_data, window=window)
            count += int(np.sum(mask[own] & has_data))
    return count


def _cost(*arguments: Any) -> tuple[float, float]:
    """Seconds, and the most memory in GB."""
    began = time.perf_counter()
    with subprocess.Popen([sys.executable, *map(str, arguments)], stdout=subprocess.DEVNULL) as own:
        _, status, usage = os.wait4(own.pid, 0)
    if status:
        raise SystemExit(f"{arguments} has failed.")
    return time.perf_counter() - began, usage.ru_maxrss * 1024 / 1e9


def measured(scratch: Path, megapixels: float) -> dict[str, Any]:
    (images := scratch / f"{megapixels}").mkdir()
    true = _write_map(images / "map.tif", round((megapixels * 1e6) ** 0.5))
    given = "--run", scratch / "run", "--images", images, "--out"
    row: dict[str, Any] = {"megapixels": megapixels}
    row["GDAL's read, GB"] = _cost("-c", _READ, images / "map.tif")[1]
    for name in ("predict", "measure"):
        row[f"{name}, s"], row[f"{name}, GB"] = _cost(
            "-m", "miml_jax", name, *given, scratch / name
        )
    found = np.genfromtxt(scratch / "measure/totals.csv", delimiter=",", names=True)["area"][1]
    (images / "map.tif").unlink()
    return row | {"area over the true one": found / true}


def experiment() -> None:
    with tempfile.TemporaryDirectory() as folder:
        scratch = Path(folder)
        for part, values in zip(
            ("images", "masks"), _scene(256 if common.TINY.value else _SIDE), strict=True
        ):
            (scratch / part).mkdir()
            Image.fromarray(values).save(scratch / part / "scene.png")
        given = [f"--{part}={scratch / part}" for part in ("images", "masks")]
        options = "--classes=land,water", f"--features={FEATURES.value}", f"--out={scratch / 'run'}"
        _cost("-m", "miml_jax", "fit", *given, *options)
        rows = [
            measured(scratch, float(x))
            for x in (["0.1"] if common.TINY.value else MEGAPIXELS.value)
        ]
    axes = (figure := Figure((6, 3), layout="constrained")).subplots()
    for column in (column for column in rows[0] if column.endswith("GB")):
        axes.plot(
            [row["megapixels"] for row in rows], [row[column] for row in rows], "o-", label=column
        )
    axes.set(xlabel="megapixels", ylabel="the most memory")
    axes.legend(frameon=False)
    common.write_table("speed_large_image", rows)
    common.write_figure("speed_large_image", figure)


if __name__ == "__main__":
    common.launch(experiment)
