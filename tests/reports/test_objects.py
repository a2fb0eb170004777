"""Objects, their sizes, and exports that give back the very pixels."""

import csv
import json
from xml.etree import ElementTree

import numpy as np
import pytest
import yaml
from hypothesis import given, settings
from hypothesis.extra.numpy import arrays
from PIL import Image
from pycocotools.coco import COCO
from skimage import draw, measure

from miml_jax.io.coco import inside_outlines
from miml_jax.io.images import read_image, resize_labels
from miml_jax.io.labelled import open_folder
from miml_jax.io.origins import Origin
from miml_jax.io.rulers import Ruler
from miml_jax.io.scales import PixelSize
from miml_jax.io.shapes import polygon
from miml_jax.io.spreadsheet import write_csv
from miml_jax.reports import object_sizes
from miml_jax.reports.object_formats import Labelled, write_objects
from miml_jax.sources.painting import Painting, probability_planes
from miml_jax.vision.lengths import length_of
from miml_jax.vision.objects import Separation, objects_of
from miml_jax.vision.outlines import along_edges, through_pixels
from miml_jax.vision.seams import piece_of

CLASSES = ("background", "cell", "it's <a> crack\x07")


def discs(*centres, radius=10):
    labels = np.zeros((48, 64), np.int16)
    for centre in centres:
        labels[draw.disk(centre, radius, shape=labels.shape)] = 1
    return labels


LABELS = discs((14, 14), (30, 45))
LABELS[12:16, 12:16], LABELS[44, 3:30], LABELS[2, 60] = 0, 2, 2


@settings(max_examples=60)
@given(arrays(bool, (9, 11)))
def test_both_kinds_of_outline_give_back_any_mask(mask):
    for shape in objects_of(np.where(mask, 0, -1), Separation()):
        own = np.zeros_like(mask)
        own[shape.top :, shape.left :][: len(shape.pixels), : shape.pixels.shape[1]] = shape.pixels
        np.testing.assert_array_equal(polygon(through_pixels(shape), mask.shape), own)
        outline = along_edges(shape)
        assert (outline is None) == (measure.euler_number(own) < 1)
        assert outline is None or (inside_outlines([outline], mask.shape) == own).all()


def test_a_vast_object_keeps_its_area_and_nearly_its_shape(monkeypatch):
    monkeypatch.setattr(object_sizes, "_LARGEST_BOX", 100**2)
    labels, ruler = np.zeros((400, 400), np.int16), Ruler(PixelSize(1, 1, "px"))
    labels[draw.disk((200, 200), 150)] = 1
    (disc,) = objects_of(labels, Separation(), [0])
    sums = object_sizes.sums_of(disc, 7 * labels[..., None], None, Origin("a", "a"), ruler)
    found = object_sizes.measured([piece_of(disc, (0, 0), sums)], ruler, labels.shape)
    assert (found.area, found.means) == (labels.sum(), (7,))
    sizes = found.length, found.major_axis, found.perimeter / np.pi
    assert sizes == pytest.approx([300] * 3, rel=0.03)


def test_touching_objects_are_split_on_request_and_small_ones_left_out():
    labels = discs((20, 20), (20, 36))
    labels[40, 5] = 1
    labels[draw.ellipse(40, 45, 5, 16)] = 1
    counts = [len([*objects_of(labels, Separation(*how), [0])]) for how in ((0, 0), (2, 0), (2, 1))]
    assert counts == [3, 2, 3]


def test_a_length_follows_the_bends():
    bent = np.zeros((50, 50), bool)
    bent[5, 5:45] = bent[5:35, 44] = True
    assert length_of(bent) == pytest.approx(69, abs=1.5)
    assert length_of(discs((24, 24), radius=20) > 0) == pytest.approx(40, abs=1.5)
    assert length_of(np.ones((1, 30), bool), (0.5, 2.0)) == pytest.approx(60, abs=1)
    assert length_of(np.ones((300, 400), bool)) == pytest.approx(500, rel=0.02)


def exported(tmp_path, form):
    Image.new("RGB", (64, 48)).save(tmp_path / "a.bmp")
    colours, masks = np.uint8(255 * np.eye(3)), [("a.bmp", Painting(LABELS, np.ones(3)))]
    job = Labelled(
        tmp_path,
        {"a.bmp": Origin("a.bmp", "a.bmp")},
        masks,
        read_image,
        CLASSES,
        colours,
        Separation(),
    )
    write_objects(job, form, tmp_path / "out", "export")
    return tmp_path / "out"


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
def test_coco_by_its_own_reader(tmp_path):
    coco = COCO(exported(tmp_path, "coco-objects"))
    entries = list(coco.anns.values())
    assert [type(one["segmentation"]) for one in entries] == [dict, list, list, list]
    drawn = sum(coco.annToMask(one) * (one["category_id"] - 1) for one in entries)
    np.testing.assert_array_equal(drawn, LABELS)
    assert entries[-1]["bbox"] == [3, 44, 27, 1] and entries[-1]["area"] == 27


@pytest.mark.parametrize(("form", "parts"), [("yolo", ("images", "labels")), ("labelme", ("", ""))])
def test_yolo_and_labelme_read_back(tmp_path, form, parts):
    out = exported(tmp_path, form)
    classes = out / "data.yaml" if form == "yolo" else ",".join(CLASSES)
    found = open_folder(*(out / part for part in parts), classes=classes)
    np.testing.assert_array_equal(found.masks["a.png"].read(LABELS.shape)[0], LABELS)
    assert form != "yolo" or yaml.safe_load(classes.read_text())["train"] == "images"


def test_cvat_has_polygons_and_masks(tmp_path):
    out = exported(tmp_path, "cvat")
    holed, *others = ElementTree.parse(out / "annotations.xml").find("image")
    runs = json.loads(f"[{holed.get('rle')}]")
    pixels = np.repeat(np.arange(len(runs)) % 2, runs).reshape(19, 19)
    assert (holed.get("left"), [one.tag for one in others]) == ("5", ["polygon"] * 3)
    np.testing.assert_array_equal(pixels, LABELS[5:24, 5:24])


def test_a_winding_line_is_as_long_as_all_its_bends():
    rows, columns = np.indices((600, 600))
    turns = np.where(rows // 6 % 2, columns < 3, columns >= 597)
    assert length_of((rows % 6 < 3) | turns) == pytest.approx(100 * 600, rel=0.01)


@pytest.mark.parametrize("classes", [128, 255])
def test_the_probabilities_of_many_classes_add_up_to_one(classes):
    found = np.random.default_rng(0).dirichlet(np.full(classes + 1, 50), (4, 4)).astype(np.float16)
    labels = resize_labels(found[..., :-1].argmax(axis=-1), (9, 9))
    planes = np.array(list(probability_planes(labels, found)))
    np.testing.assert_allclose(planes.sum(axis=0), 1, atol=1e-5)
    assert (planes.argmax(axis=0) == labels).all() and planes.max() < 2 / classes


def test_names_stay_text_in_tables_and_in_yaml(tmp_path):
    write_csv(tmp_path / "x.csv", ["image"], [["a\r=1+1"]])
    with (tmp_path / "x.csv").open(newline="") as file:
        assert list(csv.reader(file)) == [["image"], ["a\r=1+1"]]
    job = Labelled(tmp_path, {}, [], None, ["1e3", 'it\'s: "x"'], None, Separation())
    write_objects(job, "yolo", tmp_path / "out", "predict")
    text = (tmp_path / "out/data.yaml").read_text()
    assert '0: "1e3"' in text and list(yaml.safe_load(text)["names"].values()) == job.classes
