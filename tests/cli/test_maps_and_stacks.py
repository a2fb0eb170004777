"""What the commands make of maps, stacks and large images, read back by GDAL and tifffile."""

import json
import re
import shlex
import shutil
from pathlib import Path

import numpy as np
import pytest
import tifffile
from PIL import Image

import miml_jax
from miml_jax.io.images import read_image
from miml_jax.labelling.check.frame import frame_of
from miml_jax.questions import Question
from tests.cells import CELL, UTM, cell_run, cells, read_map, small_windows, table, write_map  # noqa: F401
from tests.sessions import give, opened


@pytest.fixture
def command(miml, cell_run, tmp_path):  # noqa: F811
    """Applies the run to `images`, and returns all that it prints."""
    (tmp_path / "images").mkdir()

    def run(name, *flags, out="out"):
        given = "--run", cell_run, "--images", tmp_path / "images", "--out", tmp_path / out
        status, *printed = miml(name, *given, *flags)
        assert not status, printed
        return "".join(printed)

    return run


def write_scene(path):
    """Three cells, and a fourth in the left 24 columns, which have no data."""
    image, mask = cells((12, 34), (32, 50), (50, 36), (30, 10))
    image[:, :24] = 0
    write_map(path, image, **UTM, nodata=0)
    return np.where(image.any(axis=2), mask, 255)


def test_a_maps_outputs_lie_on_it_and_leave_its_no_data_out(command, tmp_path):
    true = write_scene(tmp_path / "images/x.tif")
    command("predict", "--probabilities", "--doubt")
    np.testing.assert_array_equal(Image.open(tmp_path / "out/x.png"), true)
    (mask, own), (chances, theirs), (doubt, _) = (
        read_map(tmp_path / f"out/maps/{kind}/x.tif")
        for kind in ("masks", "probabilities", "doubt")
    )
    for profile in (own, theirs):
        assert (
            profile["crs"] == UTM["crs"]
            and profile["transform"][:6] == UTM["transform"]
            and profile["tiled"]
        )
    assert (
        (mask[0] == true).all()
        and own["nodata"] == 255
        and theirs["descriptions"] == ("background", "cell")
    )
    assert np.isnan(chances[:, :, :24]).all() and (chances.argmax(axis=0) == true)[:, 24:].all()
    np.testing.assert_allclose(doubt[0], 1 - chances.max(axis=0), atol=2e-3)
    command("predict", "--format=objects", out="objects")
    numbers, profile = read_map(tmp_path / "objects/x.tif")
    assert numbers.max() == 3 and profile["crs"] == UTM["crs"]


def test_a_map_is_measured_on_the_ground_and_its_objects_lie_there(command, tmp_path):
    from rasterio.features import rasterize
    from rasterio.warp import transform_geom

    true = write_scene(tmp_path / "images/x.tif")
    assert "Pixel size: 10 x 10 m, from the grid of WGS 84 / UTM zone 32N" in command("measure")
    found = table(
        tmp_path / "out/images.csv", "area", "share", "objects", "area_unit", class_="cell"
    )
    assert found == [(300 * CELL, pytest.approx(3 * CELL / 2560), 3, "m²")]
    assert table(tmp_path / "out/objects.csv", "map_x", "map_y")[0] == (500_345, 4_999_875)
    command("predict", "--format=geojson", out="x.geojson")
    for file in ("out/objects.geojson", "x.geojson"):
        features = json.loads((tmp_path / file).read_text())["features"]
        shapes = [transform_geom("EPSG:4326", UTM["crs"], one["geometry"]) for one in features]
        np.testing.assert_array_equal(
            rasterize(shapes, true.shape, transform=UTM["transform"]), true == 1
        )
        assert [one["properties"]["pixels"] for one in features] == [CELL] * 3


def test_no_data_is_never_asked_about_learned_from_or_checked(tmp_path):
    write_scene(tmp_path / "images/x.tif")
    with opened(tmp_path, classes="background,cell", features="filters") as session:
        pool, everywhere = session.pool, np.zeros((64, 64), int)
        give(session, "ann", "mask", Question("segmentation", 0), everywhere)
        asked = pool.sampled[0], frame_of(pool.describer, [pool.file(0)]).places
        assert min(x[:, 1].min() for x in (*asked, session.current.answer_rows().places)) == 24
        assert (session.current.mask(0, (64, 64))[0][:, :24] < 0).all()


@pytest.mark.slow
def test_an_array_has_no_class_where_it_is_not_a_number(cell_run):  # noqa: F811
    image = np.where(np.arange(64)[:, None] < 9, np.nan, cells((30, 30))[0] / 255)
    mask = miml_jax.load_run(cell_run).predict(image)
    assert (
        (mask[:, :9] == 255).all() and np.sum(mask == 1) == CELL and np.sum(mask == 255) == 9 * 64
    )


@pytest.mark.usefixtures("small_windows")
def test_a_large_map_is_one_image_again_with_its_objects_whole(command, tmp_path):
    image, mask = cells((64, 64), (30, 128), (100, 100), (64, 160), size=(128, 256))
    image[:, 192:] = 0  # two windows without data
    write_map(tmp_path / "images/x.tif", image, **UTM, nodata=0, tiled=True)
    assert "1 mask and" in command("predict")
    found, profile = read_map(tmp_path / "out/maps/masks/x.tif")
    assert np.mean(found[0] == np.where(image.any(axis=2), mask, 255)) > 0.999
    assert profile["transform"][:6] == UTM["transform"]
    command("measure", out="sizes")
    assert table(tmp_path / "sizes/images.csv", "image", "objects") == [("x.tif", 0), ("x.tif", 4)]
    sizes = np.array(
        table(tmp_path / "sizes/objects.csv", "area", "perimeter", "length", "cut_off")
    )
    np.testing.assert_allclose(sizes, [sizes[0]] * 4, rtol=0.06)
    features = json.loads((tmp_path / "sizes/objects.geojson").read_text())["features"]
    assert [one["geometry"]["type"] for one in features] == ["Polygon"] * 4


def write_lapse(path):
    """Two times of three slices. A cell goes through all, and another lies in one."""
    centres = [[(20, 20)] + [(44, 44)] * (at == 4) for at in range(6)]
    images, masks = (np.array(x) for x in zip(*(cells(*own) for own in centres), strict=True))
    sizes = {
        "PhysicalSizeX": 0.5,
        "PhysicalSizeY": 0.5,
        "TimeIncrement": 2,
        "TimeIncrementUnit": "min",
    }
    metadata = {"axes": "TZYXS", "PhysicalSizeZ": 2000, "PhysicalSizeZUnit": "nm", **sizes}
    tifffile.imwrite(path, images.reshape(2, 3, 64, 64, 3), metadata=metadata)
    return masks.reshape(2, 3, 64, 64)


def test_a_stack_comes_back_as_one_with_its_spacing(command, tmp_path):
    true = write_lapse(tmp_path / "images/x.ome.tif")
    command("predict", "--probabilities")
    with tifffile.TiffFile(tmp_path / "out/stacks/masks/x.ome.tif") as file:
        pixels = tifffile.xml2dict(file.ome_metadata)["OME"]["Image"]["Pixels"]
        assert file.series[0].axes == "TZYX" and (file.asarray() == true).all()
    assert [pixels[k] for k in ("PhysicalSizeX", "PhysicalSizeZ", "TimeIncrement")] == [0.5, 2, 120]
    assert (
        tifffile.imread(tmp_path / "out/stacks/probabilities/x.ome.tif").argmax(2) == true
    ).all()
    command("predict", "--format=coco-objects", out="coco.json")
    names = [one["file_name"] for one in json.loads((tmp_path / "coco.json").read_text())["images"]]
    assert [Image.open(tmp_path / name).size for name in names] == [(64, 64)] * 6


def test_a_stack_has_volumes_and_objects_in_three_dimensions_for_each_time(command, tmp_path):
    write_lapse(tmp_path / "images/x.ome.tif")
    assert "0.5 x 0.5 µm, slices 2 µm apart, from OME" in command("measure", "--nooverlays")
    out, section = tmp_path / "out", CELL * 0.25 * 2
    assert table(out / "images.csv", "t", "z", "seconds", "objects", class_="cell")[3:] == [
        (1, 0, 120, 1),
        (1, 1, 120, 2),
        (1, 2, 120, 1),
    ]
    found = table(out / "volumes.csv", "t", "volume", "objects", "volume_unit", class_="cell")
    assert found == [(0, 3 * section, 1, "µm³"), (1, 4 * section, 2, "µm³")]
    assert table(
        out / "objects_3d.csv", "volume", "centre_x", "centre_z", "slices", "cut_off", t="1"
    ) == [(3 * section, 20, 1, 3, 1), (section, 44, 1, 1, 0)]
    assert table(out / "objects.csv", "object_3d", t="1") == [1, 1, 2, 1]


@pytest.mark.slow
def test_images_unlike_the_runs_are_named(command, tmp_path):
    image = cells((20, 20))[0]
    Image.fromarray(image).save(tmp_path / "images/usual.png")
    Image.fromarray(image[..., 1]).save(tmp_path / "images/grey.png")
    Image.fromarray(np.random.default_rng(0).integers(256, size=image.shape, dtype="u1")).save(
        tmp_path / "images/noise.png"
    )
    tifffile.imwrite(tmp_path / "images/deep.tif", image * np.uint16(16))
    printed = command("measure", "--range=0,500")
    assert re.search("outside the run's range of 0 to 500.*deep.tif", printed)
    assert re.search("fewer than the run's 3 bands.*grey.png", printed)
    assert re.search("1 image like nothing.*noise.png", printed) and "usual.png" not in printed
    command("measure", "--range=0,4080")
    found = table(tmp_path / "out/images.csv", "pixels", "warning", class_="cell")
    assert found[0] == found[3] == (CELL, "") and found[1][1] == "lacks the run's bands"


def test_an_image_one_pixel_wide_has_probabilities(command, tmp_path):
    Image.fromarray(cells()[0][:, :1]).save(tmp_path / "images/x.png")
    command("predict", "--probabilities")
    found = tifffile.imread(tmp_path / "out/probabilities/x.tif")
    assert found.shape == (3, 64, 1) and np.allclose(found.sum(axis=0), 1)


def test_ultralytics_finds_the_labels_of_an_image_in_a_folder_named_images(command, tmp_path):
    (tmp_path / "images/site/images").mkdir(parents=True)
    Image.fromarray(image := cells((20, 20))[0]).save(tmp_path / "images/site/images/a.png")
    command("predict", "--format=yolo")
    [copy] = (tmp_path / "out/images").rglob("*.png")
    assert Path("/labels/".join(str(copy).rsplit("/images/", 1))).with_suffix(".txt").read_text()
    assert (read_image(copy) == image).all()


@pytest.mark.slow
@pytest.mark.parametrize("page", ["maps", "stacks"])
def test_the_guide_runs_as_written(page, cell_run, miml, tmp_path, monkeypatch):  # noqa: F811
    """The page's answers are given by a mask."""
    text = (Path(__file__).parents[2] / f"docs/{page}.md").read_text("utf-8")
    monkeypatch.chdir(tmp_path)
    (first, *others), masks = map(shlex.split, re.findall("^miml (.*)", text, re.M)), Path("masks")
    images, run = (Path(first[first.index(flag) + 1]) for flag in ("--images", "--run"))
    for folder in (images, masks):
        folder.mkdir()
    write, name = (write_scene, "x.tif") if page == "maps" else (write_lapse, "x.ome.tif")
    true = np.uint8(write(images / name))
    tifffile.imwrite(
        masks / name, true, metadata={"axes": "TZYX"[-true.ndim :]}, photometric="minisblack"
    )
    shutil.copytree(images, "more")
    given = "--masks=masks", "--features=filters", "--budget=10", "--out=tasks.json"
    for arguments in (["ask", *first[1:], *given], *others):
        status, _, err = miml(*arguments)
        assert not status, err
    named = re.findall(r"`((?:sizes|masks-out|more-masks)/[\w/.]+)`", text.replace("NAME", "x"))
    assert run.is_dir() and named and not [one for one in named if not Path(one).exists()]


def test_brightness_is_the_files_own_and_overlays_are_not_measured(command, tmp_path):
    image, mask = cells((20, 20), (44, 44))
    ramp = np.stack([np.linspace(*ends, 256) for ends in ((60, 200), (120, 90), (70, 160))])
    indices = np.uint8(np.where(mask, 250, 5))
    tifffile.imwrite(tmp_path / "images/lut.tif", indices, colormap=np.uint16(257 * ramp))
    gappy = np.float32(image)
    gappy[20, 20, 1] = np.nan
    tifffile.imwrite(tmp_path / "images/gap.tif", gappy, photometric="rgb")
    for _ in range(2):
        assert "2 images" in command("measure", "--range=0,255", out="images/sizes")
    objects = tmp_path / "images/sizes/objects.csv"
    assert table(objects, "mean_1", image="lut.tif") == pytest.approx([250] * 2, abs=15)
    assert table(objects, "mean_2", image="gap.tif") == pytest.approx([90] * 2, abs=3)


def test_two_stacks_never_share_a_file(miml, cell_run, tmp_path):  # noqa: F811
    (images := tmp_path / "images").mkdir()
    for name in ("a.tif", "a.ome.tif"):
        tifffile.imwrite(
            images / name, np.zeros((2, 64, 64), "u1"), ome=True, metadata={"axes": "ZYX"}
        )
    status, _, err = miml("predict", "--run", cell_run, "--images", images, "--out", tmp_path / "o")
    assert status == 2 and "Two files would be named" in err
