"""From label images to a model that counts, and from there to files and tables."""

import csv
import json
from xml.etree import ElementTree

import numpy as np
import pytest
import tifffile
from PIL import Image
from skimage.measure import regionprops

import miml_jax as miml
from miml_jax.cli.main import main
from miml_jax.io.labelled import open_folder
from miml_jax.io.reading import Reading
from miml_jax.reports.object_scores import object_scores, tally
from miml_jax.sources.grains import SIZE, write_grains
from tests.sessions import read_png


def command(name, **flags):
    return main([name, *(f"--{flag}={value}" for flag, value in flags.items())])


@pytest.fixture(scope="module")
def grains(tmp_path_factory):
    write_grains(folder := tmp_path_factory.mktemp("grains"))
    given = {
        "images": folder / "images",
        "objects": folder / "objects",
        "classes": folder / "classes.txt",
    }
    assert not command(
        "fit", **given, features="filters", out=folder / "run", cache=folder / "cache"
    )
    write_grains(folder / "new", count=2, seed=1)
    return folder


def test_grains_that_touch_are_told_apart_by_the_command_and_the_library(grains, tmp_path, capsys):
    new, run = grains / "new", grains / "run"
    assert not command(
        "evaluate", run=run, images=new / "images", objects=new / "objects", json=True
    )
    scores = json.loads(capsys.readouterr().out.splitlines()[-1])
    assert scores["object_f1"] > 0.9 and scores["count_error"] < 0.1 > scores["median_size_error"]
    assert not command("predict", run=run, images=new / "images", format="objects", out=tmp_path)
    found = [tifffile.imread(tmp_path / f"0{at}.tif") for at in range(2)]
    tallies = (tally(read_png(new / f"objects/0{at}.png"), one) for at, one in enumerate(found))
    assert object_scores(tallies)["object_f1"] == pytest.approx(scores["object_f1"])
    image = read_png(new / "images/00.png").astype(np.uint8)
    np.testing.assert_array_equal(miml.load_run(run).objects(image), found[0])


@pytest.mark.parametrize("form", ["coco-objects", "yolo", "labelme", "cvat"])
def test_exports_give_back_the_very_objects(grains, tmp_path, form):
    images, out = grains / "new/images", tmp_path / ("out.json" if "coco" in form else "out")
    assert not command("predict", run=grains / "run", images=images, format=form, out=out)
    back = open_folder(images, classes="background,grain", reading=Reading(objects=str(out)))
    written = miml.load_run(grains / "run").objects(read_png(images / "00.png").astype(np.uint8))
    read = back.read_objects("00.png", SIZE)
    assert back.classes.counted == (1,) and ((read > 0) == (written > 0)).all()
    assert tally(written, read).matches == written.max() == read.max()


@pytest.mark.slow
def test_measure_has_scikit_images_values_of_a_deep_image_by_sub_folder(grains, tmp_path):
    for group in ("control", "$5 <b>"):
        (tmp_path / "images" / group).mkdir(parents=True)
        values = read_png(grains / "new/images/00.png").astype(np.uint16) * 257
        tifffile.imwrite(tmp_path / "images" / group / "a.tif", values)
    given = {"run": grains / "run", "images": tmp_path / "images"}
    assert not command("measure", **given, out=tmp_path / "out", pixel_size=0.5, unit="mm")
    assert not command("predict", **given, out=tmp_path / "numbers", format="objects")
    every = list(csv.DictReader((tmp_path / "out/objects.csv").open(encoding="utf-8-sig")))
    assert {row["class"] for row in every} == {"grain"}
    numbers = tifffile.imread(tmp_path / "numbers/control/a.tif")
    rows = [row for row in every if row["group"] == "control"]
    for row, own in zip(rows, regionprops(numbers, values), strict=True):
        names = "perimeter", "major_axis", "mean_1", "total_1", "centre_x"
        expected = own.perimeter_crofton / 2, own.axis_major_length / 2, own.intensity_mean
        expected += (own.image_intensity.sum(), own.centroid[1])
        assert [float(row[name]) for name in names] == pytest.approx(expected)
    assert np.median([float(row["circularity"]) for row in rows]) > 0.8
    assert "$5 <b> (n = " in "".join(
        ElementTree.parse(tmp_path / "out/plots/area.svg").getroot().itertext()
    )
    assert (tmp_path / "out/overlays/control/a.png").is_file()


@pytest.mark.slow
def test_a_check_gives_the_true_count_and_measure_repeats_it(grains, tmp_path, capsys):
    assert not command(
        "check", run=grains / "run", objects=grains / "objects", keep=True, json=True
    )
    count = json.loads(capsys.readouterr().out.splitlines()[-1])["count"]
    true = sum(read_png(path).max() for path in (grains / "objects").iterdir())
    assert 0.8 * true < count["low"] <= true <= count["high"] < 1.2 * true
    assert not command("measure", run=grains / "run", out=tmp_path)
    background, grain = csv.DictReader((tmp_path / "totals.csv").open(encoding="utf-8-sig"))
    assert background["objects"] == "0" and int(grain["checked_objects"]) == round(
        count["estimate"]
    )


def test_label_images_as_masks_get_a_message_that_names_the_flag(grains, tmp_path, capsys):
    given = {
        "images": grains / "images",
        "masks": grains / "objects",
        "classes": "background,grain",
    }
    for values in ("auto", "binary"):
        assert command("fit", **given, mask_values=values, out=tmp_path / "run") == 2
        assert "Pass the folder as --objects" in capsys.readouterr().err


@pytest.mark.slow
def test_the_object_protocol_pays_for_outlines_and_dots_by_what_they_hold(grains, tmp_path):
    given = {"images": grains / "images", "objects": grains / "objects", "cache": grains / "cache"}
    assert not command(
        "simulate", **given, features="filters", suggest=False, budget=200, out=tmp_path
    )
    asked = list(csv.DictReader((tmp_path / "questions.csv").open(encoding="utf-8-sig")))
    assert 180 < sum(float(row["seconds"]) for row in asked) <= 200
    dotted = [row for row in asked if row["kind"] == "dots"]
    assert dotted and all(
        float(row["seconds"]) == 3 + int(row["answer"].split()[0]) for row in dotted
    )
    *_, last = csv.DictReader((tmp_path / "curve.csv").open(encoding="utf-8-sig"))
    assert float(last["object_f1"]) > 0.85 and "F1 of" in (tmp_path / "report.html").read_text()


def test_masks_of_more_classes_than_were_named_are_no_objects(grains, tmp_path):
    Image.fromarray((np.indices(SIZE).sum(axis=0) // 9 % 7).astype(np.uint8)).save(
        tmp_path / "00.png"
    )
    source = open_folder(grains / "images", tmp_path, classes="a,b")
    assert source.read_mask("00.png", SIZE, set()).max() == 1
