"""A map's ground, its no-data and its windows."""

import sys

import numpy as np
import pytest
import tifffile

from miml_jax.errors import InputError
from miml_jax.io.images import find_images, image_size, read_values
from miml_jax.io.maps import Ground
from miml_jax.io.origins import origins_of
from miml_jax.io.rulers import rulers_of
from miml_jax.io.tiff_values import read_valid
from tests.cells import UTM, small_windows, write_map  # noqa: F401

VALUES = np.arange(1, 1 + 20 * 30, dtype=np.float32).reshape(20, 30)
GAP = np.indices(VALUES.shape)[1] < 7


def ruler_of(folder):
    return rulers_of(origins_of(folder, ["x.tif"]))["x.tif"]


@pytest.mark.parametrize(
    ("crs", "transform", "area"),
    [
        (*UTM.values(), 100),
        ("EPSG:32632", (6, 8, 500_000, 8, -6, 5_000_000), 100),  # turned
        ("EPSG:2263", (2, 0, 1e6, 0, -2, 2e5), (2 * 1200 / 3937) ** 2),  # US survey feet
        ("EPSG:3857", (1, 0, 0, 0, -1, 8_399_738), 0.2508),  # 60° north
        ("EPSG:4326", (1e-4, 0, 10, 0, -1e-4, 0), 11.132 * 11.057),  # the equator
        ("EPSG:27572", (5, 0, 600_000, 0, -5, 2_200_000), 25),  # it counts in grads
        ('LOCAL_CS["site",UNIT["foot",0.3048]]', (1, 0, 0, 0, -1, 9), 0.3048**2),
    ],
)
def test_a_pixel_has_the_area_of_its_ground(tmp_path, crs, transform, area):
    write_map(tmp_path / "x.tif", VALUES, crs, transform)
    ruler = ruler_of(tmp_path)
    assert ruler.size.unit == "m" and ruler.area(~GAP, 0, 0) == pytest.approx(460 * area, rel=3e-4)


def test_a_map_of_the_world_covers_the_earth_and_its_pixels_shrink_northwards(tmp_path):
    write_map(tmp_path / "x.tif", np.ones((180, 360), "u1"), "EPSG:4326", (1, 0, -180, 0, -1, 90))
    ruler = ruler_of(tmp_path)
    assert ruler.area(np.ones((180, 360), bool), 0, 0) == pytest.approx(5.10066e14, rel=1e-3)
    assert ruler.sides(29.5, 0)[1] == pytest.approx(55_800, rel=1e-3)  # a degree at 60° north


@pytest.mark.parametrize(
    ("blank", "profile"),
    [
        (np.float32("nan"), {}),
        (np.float32(-3.4028234663852886e38), {"nodata": -3.4028234663852886e38}),
        (np.int16(-9999), {"nodata": -9999}),
        (np.uint8(255), {"nodata": 255}),
        (np.uint8(9), {"mask": ~GAP}),
    ],
)
def test_no_data_is_found_however_it_is_marked_and_a_true_zero_is_data(tmp_path, blank, profile):
    values = np.where(GAP, blank, (VALUES % 5).astype(blank.dtype))
    write_map(tmp_path / "x.tif", values, **UTM, **profile)
    np.testing.assert_array_equal(read_valid(tmp_path / "x.tif"), ~GAP)
    np.testing.assert_array_equal(read_values(tmp_path / "x.tif")[~GAP, 0], VALUES[~GAP] % 5)
    assert find_images(tmp_path) == ["x.tif"]


def test_a_pixel_lacks_data_only_if_every_band_does_or_it_is_clear(tmp_path):
    red = np.dstack([~GAP, 0 * GAP, 0 * GAP]).astype(np.uint8)
    write_map(tmp_path / "x.tif", red, **UTM, nodata=0)
    write_map(tmp_path / "y.tif", np.dstack([red + 1, red[..., 0] * 255]), **UTM, alpha="yes")
    deep = np.dstack([red + 1, red[..., 0]]) * np.uint16(65535)
    write_map(tmp_path / "z.tif", deep, **UTM, alpha="yes", photometric="rgb")
    for name in ("x.tif", "y.tif", "z.tif"):
        np.testing.assert_array_equal(read_valid(tmp_path / name), ~GAP)
    assert read_valid(tmp_path / "y.tif", shown=[3, 0, 1]) is None
    np.testing.assert_array_equal(read_valid(tmp_path / "y.tif", shown=[1]), ~GAP)
    six, tags = np.dstack([red + 1, red[..., ::-1]]), [(33922, "d", 6, [0.0] * 6)]
    extras = {"photometric": "rgb", "extrasamples": [0, 0, 2], "planarconfig": "contig"}
    tifffile.imwrite(tmp_path / "six.tif", six, extratags=tags, **extras)
    np.testing.assert_array_equal(read_valid(tmp_path / "six.tif"), ~GAP)


@pytest.mark.usefixtures("small_windows")
@pytest.mark.parametrize("options", [{}, {"tile": (32, 32), "compression": "zlib"}])
def test_the_windows_of_a_large_image_fill_it(tmp_path, options):
    values = np.random.default_rng(0).integers(4096, size=(140, 170, 3), dtype=np.uint16)
    tifffile.imwrite(tmp_path / "x.tif", values, **options)
    origins = origins_of(tmp_path, find_images(tmp_path))
    assert (
        len(origins) == 6 and sum(np.prod(image_size(tmp_path / x)) for x in origins) == 140 * 170
    )
    for name, origin in origins.items():
        np.testing.assert_array_equal(read_values(tmp_path / name), values[origin.window])


def test_without_the_extra_a_map_is_in_pixels_and_a_large_one_is_refused(
    tmp_path, monkeypatch, caplog
):
    write_map(tmp_path / "x.tif", VALUES, **UTM)
    tifffile.imwrite(tmp_path / "y.tif", shape=(12_000, 12_000), dtype=np.uint8)
    monkeypatch.setitem(sys.modules, "rasterio", None)
    assert ruler_of(tmp_path).size.unit == "px" and "miml-jax[geo]" in caplog.text
    with pytest.raises(InputError, match=r"y\.tif is past the limit.*miml-jax\[geo\]"):
        image_size(tmp_path / "y.tif")


def test_a_windows_control_points_count_from_its_own_corner():
    from rasterio import Affine
    from rasterio.control import GroundControlPoint

    whole = Ground("", Affine.identity(), [GroundControlPoint(70, 90, 8.5, 47.0)])
    [point] = whole.moved(64, 64).control
    assert (point.row, point.col, point.x, point.y) == (6, 26, 8.5, 47.0)
