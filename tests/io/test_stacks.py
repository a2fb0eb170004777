"""The axes and the scales of stacks."""

import uuid

import numpy as np
import pytest
import tifffile
from PIL import Image

from miml_jax.errors import InputError
from miml_jax.io import scales
from miml_jax.io.images import content_hash, find_images, read_values
from miml_jax.io.labelled import open_folder
from miml_jax.io.origins import beside, origins_of
from miml_jax.io.reading import Reading
from miml_jax.io.rulers import rulers_of

VALUES = np.random.default_rng(0).integers(256, size=(2, 3, 2, 20, 24), dtype=np.uint8)  # TZCYX
PLANE = VALUES[0, 0, 0]
RED = np.outer([1, 0, 0], np.arange(256) * 257).astype(np.uint16)


@pytest.mark.parametrize(
    "options",
    [
        {"ome": True},
        {"imagej": True},
        {"imagej": True, "colormap": RED},
        {"imagej": True, "truncate": True, "byteorder": ">"},
    ],
)
def test_slices_have_their_time_their_depth_and_their_stored_channels(tmp_path, options):
    tifffile.imwrite(tmp_path / "x.tif", VALUES, metadata={"axes": "TZCYX"}, **options)
    origins = origins_of(tmp_path, find_images(tmp_path))
    assert [(one.t, one.z) for one in origins.values()] == list(np.ndindex(2, 3))
    for name, origin in origins.items():
        np.testing.assert_array_equal(
            read_values(tmp_path / name), np.dstack(VALUES[origin.t, origin.z])
        )
    steps = [
        ("x#002.tif", 1, False),
        ("x#002.tif", 1, True),
        ("x#003.tif", 1, False),
        ("x#002.tif", -1, True),
    ]
    assert [beside(tmp_path, *step, None) for step in steps] == [
        "x#003.tif",
        "x#005.tif",
        None,
        None,
    ]


def write_set(folder):
    """Three times, in three files, each of which describes all."""
    ids = [f"urn:uuid:{uuid.UUID(int=t)}" for t in range(3)]
    parts = "".join(
        f'<TiffData FirstT="{t}" PlaneCount="1">'
        f'<UUID FileName="t{t}.ome.tif">{own}</UUID></TiffData>'
        for t, own in enumerate(ids)
    )
    for t, own in enumerate(ids):
        xml = (
            f'<OME xmlns="http://www.openmicroscopy.org/Schemas/OME/2016-06" UUID="{own}"><Image>'
            '<Pixels DimensionOrder="XYCZT" Type="uint8" SizeX="24" SizeY="20" SizeC="1" SizeZ="1" '
            f'SizeT="3">{parts}</Pixels></Image></OME>'
        )
        tifffile.imwrite(folder / f"t{t}.ome.tif", VALUES[0, t, 0], description=xml, metadata=None)


@pytest.mark.filterwarnings("error")
def test_a_set_of_files_is_read_once_and_a_missing_one_is_named(tmp_path):
    write_set(tmp_path)
    found = [read_values(tmp_path / name)[..., 0] for name in find_images(tmp_path)]
    np.testing.assert_array_equal(found, VALUES[0, :, 0])
    (tmp_path / "t1.ome.tif").unlink()
    with pytest.raises(InputError, match="another file of its set, which is missing"):
        read_values(tmp_path / find_images(tmp_path)[1])


def test_each_scene_has_its_own_size_and_scale(tmp_path):
    with tifffile.TiffWriter(tmp_path / "x.ome.tif") as file:
        for values, side, unit in ((PLANE, 1, "µm"), (PLANE[:9], 250, "nm")):
            own = {
                f"PhysicalSize{k}{end}": x for k in "XY" for end, x in (("", side), ("Unit", unit))
            }
            file.write(values, metadata=own)
    origins = origins_of(tmp_path, find_images(tmp_path))
    assert [read_values(tmp_path / name).shape[0] for name in origins] == [20, 9]
    assert [x.size[:3] for x in rulers_of(origins).values()] == [(1, 1, "µm"), (0.25, 0.25, "µm")]


def imagej(resolution, **metadata):
    return {"imagej": True, "resolution": resolution, "metadata": metadata}


@pytest.mark.parametrize(
    ("options", "size"),
    [
        (imagej((4, 2), unit="um"), (0.5, 0.25, "µm")),
        (imagej((2, 1 / 500), unit="micrometer", yunit="nm"), (0.5, 0.5, "µm")),
        (imagej((72, 72), unit="inch"), None),
        (imagej((1000, 1000), unit="inch"), (0.001, 0.001, "in")),
        ({"ome": True, "metadata": {"PhysicalSizeX": 2, "PhysicalSizeY": 3}}, (3, 2, "µm")),
        ({"resolution": (100, 100), "resolutionunit": "CENTIMETER"}, (0.1, 0.1, "mm")),
        ({"resolution": (28.35, 28.35), "resolutionunit": "CENTIMETER"}, None),
        ({"resolution": (300, 300), "resolutionunit": "INCH"}, None),
    ],
)
def test_pixel_sizes(tmp_path, options, size):
    tifffile.imwrite(tmp_path / "x.tif", PLANE, **options)
    found = scales.stated(tmp_path / "x.tif").size
    assert (found and found[:3]) == (size and pytest.approx(size))


def write_pair(folder, image, mask, **options):
    for part in ("images", "masks"):
        (folder / part).mkdir()
    tifffile.imwrite(folder / "images" / image, VALUES.reshape(-1, 20, 24)[:5], **options)
    Image.fromarray(PLANE > 127).save(folder / "masks" / mask)
    return folder / "images", folder / "masks", None, "ground,cell"


def test_unnamed_pages_are_slices_until_a_flag_says_otherwise(tmp_path):
    given = write_pair(tmp_path, "x.tif", "x.png")
    with pytest.raises(InputError, match=r"taken as slices.*--pages channels"):
        open_folder(*given)
    assert list(open_folder(*given, Reading(pages="channels")).masks) == ["x.tif"]
    np.testing.assert_array_equal(
        read_values(given[0] / "x.tif"), np.dstack(VALUES.reshape(-1, 20, 24)[:5])
    )
    assert content_hash(given[0] / "x.tif") != content_hash(given[0] / "x#001.tif")
    last = [origins_of(given[0], ["x#005.tif"], x)["x#005.tif"] for x in (None, "z", "t")]
    assert [(one.z, one.t) for one in last] == [(None, None), (4, None), (None, 4)]


def test_an_ome_file_has_the_mask_of_its_bare_name(tmp_path):
    given = write_pair(tmp_path, "x.ome.tif", "x_mask.png", metadata={"axes": "CYX"})
    assert list(open_folder(*given).masks) == ["x.ome.tif"]


@pytest.mark.parametrize("suffix", ["tif", "png"])
def test_a_mask_under_an_inverting_table_is_read_by_its_values(tmp_path, caplog, suffix):
    given, stored = (
        write_pair(tmp_path, "x.tif", "x.png", ome=True, metadata={"axes": "CYX"}),
        np.uint8(255) * (PLANE > 200),
    )
    (given[1] / "x.png").unlink()
    if suffix == "tif":
        tifffile.imwrite(given[1] / "x.tif", stored, photometric="miniswhite")
    else:
        (image := Image.fromarray(stored)).putpalette(np.arange(256, dtype="u1")[::-1].repeat(3))
        image.save(given[1] / "x.png")
    np.testing.assert_array_equal(
        open_folder(*given).read_mask("x.tif", (20, 24), set()), stored > 0
    )
    assert "inverting lookup table" in caplog.text


def test_an_animation_is_refused(tmp_path):
    first, *others = map(Image.fromarray, VALUES[0, :, 0])
    first.save(tmp_path / "x.gif", save_all=True, append_images=others)
    with pytest.raises(InputError, match=r"x\.gif is an animation"):
        read_values(tmp_path / "x.gif")
