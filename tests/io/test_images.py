import struct
import zlib

import numpy as np
import pytest
from PIL import Image

from miml_jax.errors import InputError
from miml_jax.io.bands import Scaling, as_shown, read_planes
from miml_jax.io.images import find_images, image_size, output_names, read_image

IMAGE = np.zeros((32, 48, 3), np.uint8)
IMAGE[:16, :24], IMAGE[:16, 24:], IMAGE[16:] = (200, 30, 30), (30, 200, 30), (30, 30, 200)


def error(path, expected=IMAGE):
    found = as_shown(read_planes(path, Scaling()))
    assert (found.shape, found.dtype) == (expected.shape, np.uint8)
    return np.abs(found.astype(int) - expected).mean()


@pytest.mark.parametrize("suffix", ["jpg", "png", "tif", "webp"])
@pytest.mark.parametrize(("orientation", "turns"), [(3, 2), (6, 1), (8, 3)])
def test_exif_rotation_is_applied(tmp_path, suffix, orientation, turns):
    exif, path = Image.Exif(), tmp_path / f"x.{suffix}"
    exif[274] = orientation
    Image.fromarray(np.rot90(IMAGE, turns)).save(path, exif=exif)
    assert error(path) < 10
    assert image_size(path) == (32, 48)
    assert np.abs(read_image(path, (8, 12))[1, 1].astype(int) - IMAGE[0, 0]).max() < 20


@pytest.mark.parametrize(
    ("mode", "name"),
    [("RGBA", "x.png"), ("P", "x.gif"), ("CMYK", "x.JPG"), ("CMYK", "x.tif"), ("RGB", "x.bmp")],
)
def test_colour_modes(tmp_path, mode, name):
    Image.fromarray(IMAGE).convert(mode, palette=Image.Palette.ADAPTIVE).save(tmp_path / name)
    assert error(tmp_path / name) < 3


@pytest.mark.parametrize("name", ["x.png", "x.tif"])
@pytest.mark.parametrize(("dtype", "scale"), [(np.uint8, 1), (np.uint16, 257)])
def test_grey_and_16_bit(tmp_path, name, dtype, scale):
    Image.fromarray(IMAGE[..., 0].astype(dtype) * scale).save(tmp_path / name)
    assert error(tmp_path / name, IMAGE[..., [0, 0, 0]]) == 0


def test_transparency_shows_white(tmp_path):
    Image.new("RGBA", (4, 4), (9, 9, 9, 0)).save(tmp_path / "x.png")
    assert (read_image(tmp_path / "x.png") == 255).all()


def test_only_images_are_found(tmp_path):
    images = ["a b.JPG", "sub/café.webp"]
    for name in [*images, "Thumbs.db", ".DS_Store", "._a b.JPG", "__MACOSX/x.jpg", ".git/x.png"]:
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).touch()
    assert find_images(tmp_path) == images
    with pytest.raises(InputError, match="not a folder"):
        find_images(tmp_path / "nowhere")


@pytest.mark.parametrize("side", [12_000, 60_000])
def test_a_huge_image_is_refused_from_its_header(tmp_path, side):
    path = tmp_path / "huge.png"
    Image.new("L", (1, 1)).save(path)
    data = bytearray(path.read_bytes())
    data[16:24] = struct.pack(">II", side, side)
    data[29:33] = struct.pack(">I", zlib.crc32(data[12:29]))
    path.write_bytes(data)
    with pytest.raises(InputError, match=r"huge\.png is past the limit of 120 megapixels"):
        read_image(path)


def test_no_output_overwrites_another():
    names = ["a/1.jpg", "b/1.jpg", "x.jpg", "X.png", "x.jpg.bmp", "x.JPG"]
    outputs = output_names(names)
    assert outputs[:2] == ["a/1.png", "b/1.png"]
    assert len({name.lower() for name in outputs}) == len(names)
