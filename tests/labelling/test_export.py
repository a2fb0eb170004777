import csv
import json

import numpy as np
import pytest
from PIL import Image
from pycocotools import mask as coco_mask
from pycocotools.coco import COCO

from miml_jax.bags import NO_CLASS
from miml_jax.io.labelled import open_folder
from miml_jax.labelling.offers import region_pixels
from miml_jax.questions import Question
from tests.sessions import (
    NAMES,
    answer_truly,
    bag_named,
    give,
    opened,
    read_png,
)

pytestmark = pytest.mark.filterwarnings("ignore:__array__ implementation:DeprecationWarning")


@pytest.fixture
def labelled(scenes):
    """An open run in which people have contradicted the model. Gives the pixels of one region."""
    turned = Image.open(scenes / "images" / "scene_007.png").resize((800, 600)).rotate(90, expand=1)
    exif = Image.Exif()
    exif[0x0112] = 6
    (scenes / "images" / "scene_007.png").unlink()
    turned.save(scenes / "images" / "=phone.jpg", exif=exif)
    with opened(scenes) as session:
        bags = [bag_named(session, f"scene_00{index}.png") for index in range(4)]
        for bag in bags[:2]:
            mask = read_png(scenes / "masks" / session.pool.images[bag].names[0])
            mask[:5] = NO_CLASS
            give(session, "ann", f"whole {bag}", Question("segmentation", bag), mask)
        give(session, "ann", "odd", region := Question("region", bags[2], 0), 7)
        give(session, "ann", "only", Question("tag", bags[3]), 3)
        give(session, "ann", "no more", Question("tag", bags[3]), NO_CLASS)
        yield region_pixels(session.pool, region)


def export(miml, scenes, form, out):
    return miml("export", "--run", scenes / "run", "--format", form, "--out", scenes / out)


def test_people_override_the_model_and_every_format_says_where(miml, scenes, labelled):
    for form in ("masks", "coco", "csv"):
        assert export(miml, scenes, form, f"out/{form}")[0] == 0
    out = scenes / "out"
    masks = {path.stem: read_png(path) for path in (out / "masks").glob("*.png")}
    assert masks["=phone"].shape == (600, 800)
    assert (masks["scene_000"][:5] == 255).all()
    assert np.array_equal(masks["scene_000"][5:], read_png(scenes / "masks/scene_000.png")[5:])
    assert (masks["scene_002"][labelled] == 7).all()
    assert set(np.unique(masks["scene_003"])) <= {3, 255}

    sources = json.loads((out / "masks" / "sources.json").read_text())["images"]
    kinds = [sources[f"scene_00{index}.png"]["source"] for index in (0, 2, 4)]
    assert kinds == ["person", "both", "model"]
    assert np.array_equal(coco_mask.decode(sources["scene_002.png"]["person_pixels"]), labelled)
    again = open_folder(scenes / "images", out / "masks", out / "csv", out / "masks/classes.csv")
    assert len(again.masks) == len(again.tags) == 8 and again.tags["scene_003.png"] == {3}

    coco = COCO(out / "coco")
    assert [category["name"] for category in coco.dataset["categories"]] == NAMES
    for image in coco.dataset["images"]:
        labels = np.full((image["height"], image["width"]), 255)
        for segment in coco.imgToAnns[image["id"]]:
            pixels = coco.annToMask(segment) > 0
            labels[pixels] = segment["category_id"] - 1
            assert segment["area"] == pixels.sum()
            if image["file_name"] == "scene_002.png":
                assert (segment["source"] == "person") == labelled[pixels].all()
        assert np.array_equal(labels, masks[image["file_name"].partition(".")[0]])

    rows = [row[:3] for row in csv.reader((out / "csv").read_text().splitlines())]
    assert ["scene_002.png", "boat", "person"] in rows
    for stem, mask in masks.items():
        listed = {name for image, name, _ in rows if stem in image}
        assert listed == {NAMES[label] for label in np.unique(mask) if label != 255}
    assert rows[1][0] == "'=phone.jpg" and rows[1][2] == "model"


def test_an_export_overwrites_nothing_of_the_users(miml, scenes, labelled):
    before = {path: path.read_bytes() for path in scenes.glob("[im]*/*.png")}
    for form, out in (
        ("masks", "masks"),
        ("masks", "images/out"),
        ("csv", "run/answers.sqlite"),
        ("coco", "images/scene_000.png"),
    ):
        status, _, errors = export(miml, scenes, form, out)
        assert status == 2 and "Choose another" in errors
    assert before == {path: path.read_bytes() for path in scenes.glob("[im]*/**/*.png")}


@pytest.mark.slow
def test_a_labelled_run_predicts_the_next_folder(miml, scenes):
    with opened(scenes) as session:
        assert "nothing to export" in export(miml, scenes, "csv", "tags.csv")[2]
        answer_truly(scenes, session, 30, ["region"])
    flags = "--run", scenes / "run", "--images", scenes / "images", "--out", scenes / "out"
    assert miml("predict", *flags)[0] == 0
    right = [
        read_png(path) == read_png(scenes / "out" / path.name) for path in scenes.glob("masks/*")
    ]
    assert np.mean(right) > 0.85


@pytest.mark.slow
def test_an_export_names_who_answered_and_what_is_left_out(miml, scenes, labelled):
    (scenes / "images" / "scene_000.png").rename(scenes / "elsewhere.png")
    flags = "--run", scenes / "run", "--format", "csv", "--out", scenes / "tags.csv", "--people"
    assert "7 images; left out: scene_000.png" in miml("export", *flags)[1]
    assert "scene_002.png,boat,person,1.0,ann" in (scenes / "tags.csv").read_text().splitlines()
