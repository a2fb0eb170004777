"""More than 8 bits, more than three bands, stacks, and pixel sizes."""

import struct

import imagecodecs
import numpy as np
import pytest
import tifffile
from PIL import Image, ImageOps

from miml_jax.errors import InputError
from miml_jax.io.bands import Scaling, folder_scaling, read_planes
from miml_jax.io.images import content_hash, find_images, image_size, read_image, read_values
from miml_jax.io.label_images import read_objects
from miml_jax.io.labelled import open_folder
from miml_jax.io.reading import Reading
from miml_jax.labelling.sources import Sources, recipe_for
from miml_jax.sources.pool import describe_pool

VALUES = np.random.default_rng(0).integers(600, 3001, (24, 32, 5)).astype(np.uint16)
VALUES[0, :2] = [[600], [3000]]
FIRST = np.moveaxis(VALUES, -1, 0)


def planes(folder, name, **reading):
    scaling = folder_scaling(folder, find_images(folder), Reading(**reading))
    return read_planes(folder / name, scaling or Scaling())


@pytest.mark.parametrize(
    ("data", "options"),
    [
        (VALUES, {"photometric": "minisblack", "planarconfig": "contig", "compression": "lzw"}),
        (FIRST, {"photometric": "minisblack", "planarconfig": "separate"}),
        (FIRST, {"imagej": True, "metadata": {"axes": "CYX"}}),
        (FIRST, {"ome": True, "metadata": {"axes": "CYX"}}),
        (VALUES, {}),
        (VALUES[..., :3], {"photometric": "rgb", "byteorder": ">"}),
        (FIRST[:3], {"photometric": "rgb", "planarconfig": "separate"}),
    ],
)
def test_every_layout_keeps_all_bits_and_bands(tmp_path, data, options):
    tifffile.imwrite(tmp_path / "x.tif", data, **options)
    found = planes(tmp_path, "x.tif")
    assert find_images(tmp_path) == ["x.tif"] and found.shape[2] == min(data.shape)
    np.testing.assert_allclose(found * 2400 / 255 + 600, VALUES[..., : found.shape[2]], atol=0.01)


def test_a_png_of_16_bit_colours_keeps_them(tmp_path):
    (tmp_path / "x.png").write_bytes(imagecodecs.png_encode(VALUES[..., :3].copy()))
    np.testing.assert_array_equal(read_values(tmp_path / "x.png"), VALUES[..., :3])


@pytest.mark.parametrize("dtype", [np.int16, np.float32, np.float64])
def test_one_range_serves_the_folder_unless_a_flag_says(tmp_path, dtype):
    for name, ends in {"dim.tif": [-400, -200], "bright.tif": [-400, 620]}.items():
        tifffile.imwrite(tmp_path / name, np.array([ends], dtype))
    assert planes(tmp_path, "dim.tif")[0, :, 0].tolist() == [0, 50]
    assert planes(tmp_path, "dim.tif", range=(-400, -145))[0, :, 0].tolist() == [0, 200]
    stored = folder_scaling(tmp_path, ["dim.tif"], Reading(), Scaling([-400, 620]))
    assert stored.range == [-400, 620]


def test_no_data_and_other_types_set_no_range(tmp_path):
    marked = [(42113, "s", 0, "-9999", True)]
    tifffile.imwrite(tmp_path / "a.tif", np.int16([[-9999, 1000, 3000]]), extratags=marked)
    tifffile.imwrite(tmp_path / "b.tif", np.float64([[np.nan, 0.2, 1]]))
    assert planes(tmp_path, "a.tif")[0, :, 0].round().tolist() == [0, 85, 255]
    assert planes(tmp_path, "b.tif")[0, :, 0].round().tolist() == [0, 51, 255]


def test_the_user_picks_the_bands(tmp_path):
    tifffile.imwrite(tmp_path / "x.tif", VALUES)
    picked = planes(tmp_path, "x.tif", bands=[5, 4, 1])
    np.testing.assert_array_equal(picked, planes(tmp_path, "x.tif")[..., [4, 3, 0, 1, 2]])
    with pytest.raises(InputError, match="no image has over 5"):
        planes(tmp_path, "x.tif", bands=[6])


def test_a_hidden_band_and_the_last_bit_reach_the_features(tmp_path):
    values = np.full((40, 60, 4), 30_000, np.uint16)
    values[:, 30:, 3] += 40  # a sixth of a step in 8 bits
    tifffile.imwrite(tmp_path / "x.tif", values, photometric="minisblack", planarconfig="contig")
    source = open_folder(tmp_path, reading=Reading(range=(0, 65535)))
    recipe = recipe_for(source, Sources(features="filters"))
    pool = describe_pool(tmp_path, source.names, recipe, tmp_path / ".cache")
    left, right = pool.features_at(0, np.array([[20, 5], [20, 55]]))
    assert np.abs(left - right)[-5:].min() > 0.3 and pool.read(0, 60).shape == (40, 60, 3)


def test_slices_are_images_with_masks_of_their_own(tmp_path):
    stack = np.arange(6, dtype=np.uint8).reshape(3, 2, 1, 1) * np.ones((20, 30), np.uint8)
    tifffile.imwrite(tmp_path / "z.tif", stack, imagej=True, metadata={"axes": "ZCYX"})
    tifffile.imwrite(tmp_path / "z_mask.tif", stack[:, 0] // 2, photometric="minisblack")
    found = open_folder(tmp_path, tmp_path, classes="a,b,c")
    assert found.names == ["z#001.tif", "z#002.tif", "z#003.tif"]
    assert read_values(tmp_path / "z#002.tif")[0, 0].tolist() == [2, 3]
    assert [found.masks[name].read((20, 30))[0].max() for name in found.names] == [0, 1, 2]
    hashes = [content_hash(tmp_path / name) for name in found.names]
    assert len(set(hashes)) == 3 and hashes[0] == content_hash(tmp_path / "z.tif")


def test_a_huge_tiff_is_refused_from_its_header(tmp_path):
    tifffile.imwrite(tmp_path / "x.tif", shape=(2, 12_000, 12_000), dtype=np.uint8)
    with pytest.raises(InputError, match=r"x\.tif is past the limit"):
        image_size(tmp_path / "x.tif")


@pytest.mark.parametrize("orientation", range(1, 9))
def test_a_mistyped_exif_tag_does_not_hinder_the_turn(tmp_path, orientation):
    tags = struct.pack("<HHHII HHI4sI", 2, 274, 3, 1, orientation, 282, 2, 3, b"72", 0)
    plain = Image.Exif()
    plain[274] = orientation
    for name, exif in {"a.png": b"Exif\0\0II*\0\x08\0\0\0" + tags, "b.png": plain}.items():
        Image.fromarray(VALUES[..., :3].astype(np.uint8)).save(tmp_path / name, exif=exif)
    with Image.open(tmp_path / "b.png") as image:
        np.testing.assert_array_equal(
            read_image(tmp_path / "a.png"), ImageOps.exif_transpose(image)
        )


def test_a_label_image_keeps_forty_thousand_objects_apart(tmp_path):
    numbers = np.arange(40_000, dtype=np.uint16).reshape(200, 200)
    tifffile.imwrite(tmp_path / "labels.tif", numbers)
    np.testing.assert_array_equal(read_objects(tmp_path / "labels.tif"), numbers)
