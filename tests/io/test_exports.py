import base64
import io
import json

import numpy as np
import pytest
from hypothesis import given
from hypothesis.extra.numpy import arrays
from PIL import Image
from pycocotools import mask as coco_mask

from miml_jax.errors import InputError
from miml_jax.io.label_studio import decode_brush, encode_brush
from miml_jax.io.labelled import open_folder
from miml_jax.io.reading import Reading

SIZE = (100, 200)
COW = np.zeros(SIZE, bool)
COW[20:80, 50:150] = True
CORNERS = [[50, 20], [150, 20], [150, 80], [50, 80]]
CODE = coco_mask.encode(np.asfortranarray(COW, np.uint8))
RUNS = np.diff([0, *np.flatnonzero(np.diff(COW.T.ravel())) + 1, COW.size]).tolist()


def coco(segmentation):
    return {
        "images": [{"id": 7, "file_name": "my cow.jpg", "height": 100, "width": 200}],
        "categories": [{"id": 3, "name": "Cow"}],
        "annotations": [
            {
                "image_id": 7,
                "category_id": 3,
                "segmentation": segmentation,
                "bbox": [50, 20, 100, 60],
            }
        ],
    }


def labelme(kind, points):
    shape = {"label": "cow", "shape_type": kind, "points": points}
    return {"shapes": [shape], "imagePath": "..\\images\\my cow.jpg"}


def studio(cancelled=False, **value):
    result = {"original_height": 100, "original_width": 200, "value": value}
    annotations = [{"result": [result], "was_cancelled": cancelled}]
    return [{"data": {"image": "/data/upload/1/0badf00d-my_cow.jpg"}, "annotations": annotations}]


def png(mask):
    Image.fromarray(mask).save(data := io.BytesIO(), "PNG")
    return base64.b64encode(data.getvalue()).decode()


def labels(folder, export, classes="owl,cow"):
    Image.new("RGB", SIZE[::-1]).save(folder / "my cow.jpg")
    (folder / "export.json").write_text(json.dumps(export))
    found = open_folder(folder, folder / "export.json", classes=classes)
    return found.masks["my cow.jpg"].read(SIZE)[0]


@pytest.mark.parametrize(
    "export",
    [
        coco([np.ravel(CORNERS).tolist()]),
        coco({"size": SIZE, "counts": RUNS}),
        coco({"size": SIZE, "counts": CODE["counts"].decode()}),
        labelme("polygon", CORNERS),
        labelme("rectangle", [[150, 80], [50, 20]]),
        studio(polygonlabels=["cow"], points=[[x / 2, y] for x, y in CORNERS]),
        studio(rectanglelabels=["cow"], x=25, y=20, width=50, height=60),
        studio(rectanglelabels=["cow"], x=75, y=20, width=30, height=100, rotation=90),
        studio(brushlabels=["cow"], rle=encode_brush(COW)),
        studio(bitmasklabels=["cow"], imageDataURL=f"data:image/png;base64,{png(COW)}"),
        studio(
            vectorlabels=["cow"], closed=True, vertices=[{"x": x / 2, "y": y} for x, y in CORNERS]
        ),
    ],
)
def test_every_tool_gives_the_same_mask(tmp_path, export):
    assert (labels(tmp_path, export) == np.where(COW, 1, -1)).mean() > 0.985


def test_an_exports_own_classes_end_with_a_background(tmp_path):
    found = labels(tmp_path, coco({"size": SIZE, "counts": RUNS}), classes=None)
    np.testing.assert_array_equal(found, np.where(COW, 0, 1))


@pytest.mark.parametrize(
    ("export", "message"),
    [
        (studio(cancelled=True, brushlabels=["cow"], rle=encode_brush(COW)), "no mask for any"),
        (studio(brushlabels=["cwo"], rle=[]), "no class 'cwo'.*'cow'"),
        (studio(brushlabels=["cow"], rle=encode_brush(COW)[:50]), "cut short"),
        (coco({"size": SIZE, "counts": RUNS[:-1]}), "runs do not add up"),
        (coco({"size": SIZE, "counts": "05"}), "runs do not add up"),
        (coco([[0, 0, 1e9, 0, 5, 20]]), "far larger than its image"),
        (studio(bitmasklabels=["cow"], imageDataURL=png(np.ones((900, 900), bool))), "900 x 900"),
        ({**labelme("point", []), "shapes": [{"label": None}]}, "a shape without a class"),
        (studio(polygonlabels=[None], points=CORNERS), "a shape without a class"),
        (coco([]), "boxes but no segmentations"),
        ({"other": 1}, "is not a COCO, CVAT, LabelMe or Label Studio"),
    ],
)
def test_bad_exports_name_the_cause(tmp_path, export, message):
    with pytest.raises(InputError, match=message):
        labels(tmp_path, export)


def test_label_studios_own_example():
    rle = [0, 0, 0, 24, 57, 27, 252, 96, 19, 255, 206, 1, 31, 248]
    mask = [[False, True, True], [False, False, True]]
    assert decode_brush(rle, (2, 3)).tolist() == mask
    assert encode_brush(np.array(mask)) == rle


@given(arrays(bool, (150, 140)))
def test_brush_round_trip(mask):
    np.testing.assert_array_equal(decode_brush(encode_brush(mask), mask.shape), mask)


def test_labelme_agrees_with_its_own_converter(data):
    folder = data / "formats" / "labelme"
    images, classes = folder / "data_annotated", folder / "labels.txt"
    drawn = open_folder(images, images, classes=classes)
    converted = open_folder(images, folder / "data_dataset_voc/SegmentationClass", classes=classes)
    assert len(drawn.masks) == 3
    for name, mask in converted.masks.items():
        size = mask.size()
        assert (drawn.masks[name].read(size)[0] == mask.read(size)[0]).mean() > 0.995


@pytest.mark.parametrize(
    ("images", "export", "count"),
    [
        ("coco/train2017", "coco/instances.json", 4),
        ("label_studio_brush/imgs", "label_studio_brush/labels.json", 10),
    ],
)
def test_real_exports(data, images, export, count):
    found = open_folder(data / "formats" / images, data / "formats" / export)
    assert len(found.masks) == count
    mask = found.masks[found.names[0]]
    assert 0.02 < (mask.read(mask.size())[0] == 0).mean() < 0.5


@pytest.mark.parametrize("missing", [None, float("nan"), float("inf")])
def test_a_corner_without_a_place_is_refused(tmp_path, missing):
    with pytest.raises(InputError, match="null or not finite"):
        labels(tmp_path, labelme("polygon", [[missing, 20], *CORNERS[1:]]))


def test_measures_may_be_text(tmp_path):
    measures = {"x": 75, "y": 20, "width": 30, "height": 100, "rotation": 90}
    as_text = {key: str(value) for key, value in measures.items()}
    found = (labels(tmp_path, studio(rectanglelabels=["cow"], **m)) for m in (measures, as_text))
    np.testing.assert_array_equal(*found)


def opened(folder, exports, images=("my cow.jpg",), **options):
    for name in images:
        (folder / "i" / name).parent.mkdir(parents=True, exist_ok=True)
        Image.new("RGB", SIZE[::-1]).save(folder / "i" / name)
    (folder / "e").mkdir(exist_ok=True)
    for number, export in enumerate(exports):
        (folder / f"e/{number}.json").write_text(json.dumps(export))
    return open_folder(folder / "i" / options.pop("below", ""), folder / "e", **options)


def counts(found, name="my cow.jpg"):
    """Of void, and then of each class."""
    return np.bincount(found.masks[name].read(SIZE)[0].ravel() + 1).tolist()


def test_untouched_images_stay_unlabelled_unless_a_flag_says(tmp_path, caplog):
    export = coco([np.ravel(CORNERS).tolist()])
    export["images"].append(
        {"id": 8, "file_name": "x\\0badf00d-b.jpg", "height": 100, "width": 200}
    )
    both = tmp_path, [export], ("my cow.jpg", "b.jpg")
    assert [*opened(*both).masks] == ["my cow.jpg"] and "1 image has no annotation" in caplog.text
    assert counts(opened(*both, reading=Reading(empty="background")), "b.jpg") == [0, 0, 20_000]


def test_files_merge_by_size_and_a_box_is_a_tag_over_void(tmp_path, caplog):
    small = coco([[60, 30, 70, 30, 70, 40, 60, 40]])
    large = coco([np.ravel(CORNERS).tolist()])
    boxed = coco([])
    small["categories"] = [
        {"id": 0, "name": "farm"},
        {"id": 3, "name": "bird", "supercategory": "farm"},
    ]
    boxed["categories"][0]["name"], boxed["annotations"][0]["bbox"] = "owl", [0, 0, 10, 20]
    found = opened(tmp_path, [small, large, boxed])
    assert found.classes.names == ("bird", "Cow", "owl", "background")
    assert counts(found) == [200, 100, 5900, 0, 13_800] and found.tags["my cow.jpg"] == {0, 1, 2}
    assert "1 boxes without an outline" in caplog.text


def test_lines_are_drawn_flags_are_tags_and_an_unknown_shape_leaves_no_background(tmp_path):
    assert counts(opened(tmp_path, [labelme("line", [[0, 50], [199, 50]])])) == [0, 2000, 18_000]
    found = opened(tmp_path, [labelme("spiral", CORNERS)])
    assert (counts(found), found.tags) == ([20_000], {"my cow.jpg": {0}})
    flags = {"shapes": [], "imagePath": "my cow.jpg", "flags": {"cow": False, "owl": True}}
    found = opened(tmp_path, [flags])
    assert (found.classes.names, found.masks, found.tags) == (
        ("cow", "owl"),
        {},
        {"my cow.jpg": {1}},
    )


def test_key_points_name_one_pixel_and_rule_nothing_out(tmp_path):
    found = opened(tmp_path, [studio(keypointlabels=["cow"], x=50, y=10)], classes="background,cow")
    assert np.argwhere(found.masks["my cow.jpg"].read(SIZE)[0] >= 0).tolist() == [[10, 100]]
    assert found.pointed == found.incomplete == {"my cow.jpg"}


def test_what_a_person_changed_lies_over_untouched_guesses(tmp_path):
    [task], [other] = (
        studio(brushlabels=[n], rle=encode_brush(m)) for n, m in (("cow", COW), ("owl", COW | True))
    )
    results = task["annotations"][0]["result"] + other["annotations"][0]["result"]
    results[0]["origin"], results[1]["origin"] = "prediction-changed", "prediction"
    task["annotations"][0]["result"] = results
    assert counts(opened(tmp_path, [[task]])) == [0, 6000, 14_000]
    results[0]["item_index"] = 1
    with pytest.raises(InputError, match="task 1 has several images"):
        opened(tmp_path, [[task]])


def test_namesakes_go_by_their_folder_or_are_refused(tmp_path):
    tasks = [
        studio(brushlabels=[day], rle=encode_brush(COW))[0]
        | {"data": {"image": f"/d/{day}/{name}"}}
        for day, name in (("mon", "1.jpg"), ("tue", "1.jpg"), ("tue", "2.jpg"))
    ]
    found = opened(tmp_path, [tasks], ("mon/1.jpg", "mon/2.jpg", "any/1.jpg"), below="mon")
    assert [*found.masks] == ["1.jpg"] and counts(found, "1.jpg")[:3] == [0, 6000, 0]
    with pytest.raises(InputError, match=r"mon/1\.jpg.*tue/1\.jpg"):
        opened(tmp_path, [tasks], (), below="any")
