"""Round cells on a plain ground, in the files that microscopes and satellites write."""

import csv
import warnings

import numpy as np
import pytest
from PIL import Image

from miml_jax.cli.main import main
from miml_jax.io import tiff

CELL = 113  # pixels
UTM = {"crs": "EPSG:32632", "transform": (10, 0, 500_000, 0, -10, 5_000_000)}


def cells(*centres, size=(64, 64), seed=0):
    """An RGB image, and its mask."""
    rows, columns = np.indices(size)
    mask = np.zeros(size, bool)
    for row, column in centres:
        mask |= (rows - row) ** 2 + (columns - column) ** 2 <= 36
    noise = np.random.default_rng(seed).normal(0, 4, (*size, 3))
    return np.uint8(np.where(mask[..., None], (200, 90, 160), (60, 120, 70)) + noise), mask


def write_map(path, values, crs, transform, mask=None, **profile):
    rasterio = pytest.importorskip("rasterio", reason="needs the extra `geo`")
    path.parent.mkdir(exist_ok=True)
    height, width, count = (values := np.atleast_3d(values)).shape
    placing = crs, rasterio.Affine(*transform), values.dtype
    with rasterio.open(path, "w", "GTiff", width, height, count, *placing, **profile) as file:
        file.write(np.moveaxis(values, -1, 0))
        if mask is not None:
            file.write_mask(mask)


def read_map(path):
    import rasterio

    with warnings.catch_warnings(action="ignore"), rasterio.open(path) as file:
        return file.read(), file.profile | {"descriptions": file.descriptions}


def table(path, *columns, **where):
    """Those columns of the rows that have these cells, with numbers as numbers."""

    def value(cell):
        try:
            return float(cell)
        except ValueError:
            return cell

    with path.open(encoding="utf-8", newline="") as file:
        rows = [
            row
            for row in csv.DictReader(file)
            if all(row[k.rstrip("_")] == x for k, x in where.items())
        ]
    found = [tuple(value(row[column]) for column in columns) for row in rows]
    return [own[0] for own in found] if len(columns) == 1 else found


@pytest.fixture(scope="session")
def cell_run(tmp_path_factory):
    folder = tmp_path_factory.mktemp("cells")
    for index in range(3):
        image, mask = cells((12, 14 + 9 * index), (34, 50 - 9 * index), (52, 20), seed=index)
        for part, values in (("images", image), ("masks", mask)):
            (folder / part).mkdir(exist_ok=True)
            Image.fromarray(values).save(folder / part / f"{index}.png")
    given = [f"--{part}={folder / part}" for part in ("images", "masks")]
    options = "--classes=background,cell", "--features=filters", f"--out={folder / 'run'}"
    assert not main(["fit", *given, *options])
    return folder / "run"


@pytest.fixture
def small_windows(monkeypatch):
    """An image of over 100 by 100 pixels is large, and has windows of 64."""
    pytest.importorskip("rasterio", reason="needs the extra `geo`")
    monkeypatch.setattr(tiff, "MAX_PIXELS", 10_000)
    monkeypatch.setattr(tiff, "WINDOW", 64)
