"""simulate, fit, evaluate and predict on pixels, as a user runs them."""

import csv
import json
import shutil

import numpy as np
import pytest
import tifffile
from PIL import Image
from skimage.measure import label, regionprops
from sklearn.metrics import jaccard_score, precision_recall_fscore_support

from miml_jax.cli.main import main
from miml_jax.sources.scenes import CLASSES, FINE_CLASSES, write_scenes

NAMES = list(FINE_CLASSES)

pytestmark = pytest.mark.slow


def table(path):
    with path.open(newline="", encoding="utf-8") as file:
        return list(csv.DictReader(file))


@pytest.fixture(scope="module")
def demo(tmp_path_factory):
    out = tmp_path_factory.mktemp("demo")
    assert main(["demo", "--scenes", "24", "--out", str(out)]) == 0
    return out


@pytest.fixture
def given(demo):
    scenes = demo / "demo-scenes"
    return "--images", scenes / "images", "--masks", scenes / "masks", "--cache", scenes / "cache"


@pytest.fixture
def learning(demo, given):
    return *given, "--classes", demo / "demo-scenes" / "classes.csv", "--features", "filters"


def scores(miml, demo, given, run):
    listed = "--test", demo / "demo-scenes" / "test.txt"
    status, out, err = miml("evaluate", "--run", run, *given, *listed, "--json")
    assert status == 0, err
    return json.loads(out)


def test_the_demo_learns_thin_and_small_things(demo):
    curve, questions = table(demo / "curve.csv"), table(demo / "questions.csv")
    assert 597 < sum(float(row["seconds"]) for row in questions) <= 600
    assert {"point", "example"} <= {row["kind"] for row in questions}
    assert {0, 150, 300, 450, 600} <= {float(row["seconds"]) for row in curve}
    assert float(curve[-1]["mean_iou"]) > 0.65
    assert min(float(curve[-1][f"iou_{name}"]) for name in ("pole", "buoy")) > 0.4
    page = (demo / "report.html").read_text(encoding="utf-8")
    assert page.count("data:image/") > 40 and "<th>Dice" in page
    assert not (demo / ".unfinished").exists()


def test_evaluate_scores_the_masks_that_predict_drew_as_scikit_learn_does(miml, demo, given):
    found = scores(miml, demo, given, demo)
    names = (demo / "demo-scenes/test.txt").read_text().split()
    true, said = (
        np.ravel([Image.open(folder / name) for name in names])
        for folder in (demo / "demo-scenes" / "masks", demo / "masks")
    )
    precision, recall, dice, _ = precision_recall_fscore_support(true, said, zero_division=np.nan)
    iou = jaccard_score(true, said, average=None)
    for name, expected in {
        "iou": iou,
        "dice": dice,
        "precision": precision,
        "recall": recall,
    }.items():
        assert list(found[name]) == NAMES
        np.testing.assert_allclose(np.array(list(found[name].values()), float), expected)
    assert found["mean_iou"] == pytest.approx(iou.mean())
    assert found["mean_iou"] == pytest.approx(
        float(table(demo / "curve.csv")[-1]["mean_iou"]), abs=0.01
    )
    assert "buoy" in miml("evaluate", "--run", demo, *given)[1]


def test_fit_learns_the_outlines_that_regions_lose(miml, demo, given, learning, tmp_path):
    train, bags = tmp_path / "train.txt", tmp_path / "scenes.bags"
    train.write_text("\n".join(f"scene_{index:03}" for index in range(16)))
    assert miml("fit", *learning, "--train", train, "--out", tmp_path / "run")[0] == 0
    by_pixels = scores(miml, demo, given, tmp_path / "run")["iou"]
    assert min(by_pixels["pole"], by_pixels["buoy"]) > 0.5

    miml("prepare", *given[:4], *learning[6:8], "--features=multimodal", "--out", bags)
    options = "--supervision=regions", "--learner=ridge", "--train", train
    assert miml("fit", "--bags", bags, *options, "--out", tmp_path / "old")[0] == 0
    assert scores(miml, demo, given, tmp_path / "old")["iou"]["pole"] < by_pixels["pole"] - 0.2
    status, out, _ = miml(
        "evaluate", "--run", tmp_path / "run", "--bags", bags, *given[4:], "--json"
    )
    assert status == 0 and json.loads(out)["region_accuracy"] > 0.85


def test_prepare_and_fit_name_a_class_that_wins_no_region(miml, tmp_path):
    write_scenes(tmp_path, count=8)
    for path in (tmp_path / "masks").iterdir():
        with Image.open(path) as mask:
            labels = np.array(mask)
        labels[:, 80] = len(CLASSES)
        Image.fromarray(labels).save(path)
    (tmp_path / "classes.txt").write_text("\n".join([*CLASSES, "wire"]))
    files = [f"--{name}={tmp_path / name}" for name in ("images", "masks")]
    classes, bags = ("--classes", tmp_path / "classes.txt"), tmp_path / "scenes.bags"
    prepared = miml("prepare", *files, *classes, "--features=multimodal", "--out", bags)
    options = "--supervision=regions", "--learner=ridge"
    fitted = miml("fit", "--bags", bags, *options, "--out", tmp_path / "run")
    for status, _, err in (prepared, fitted):
        assert status == 0 and "for regions: wire." in err


def test_predict_takes_any_size_and_skips_a_broken_file(miml, demo, tmp_path):
    image = Image.open(demo / "demo-scenes" / "images" / "scene_000.png")
    sizes = {"dot": (1, 1), "strip": (900, 3), "tiled": (2200, 1900)}
    for name, size in sizes.items():
        image.resize(size).save(tmp_path / f"{name}.jpg")
    (tmp_path / "broken.jpg").write_bytes((tmp_path / "tiled.jpg").read_bytes()[:2000])
    shutil.copytree(demo / "run.orbax", tmp_path / "run" / "run.orbax")
    header = json.loads((demo / "run.json").read_text())
    header["recipe"]["options"]["scale"] = (
        0.1  # so that the large mask is drawn small, and enlarged
    )
    (tmp_path / "run" / "run.json").write_text(json.dumps(header))
    status, _, err = miml(
        "predict", "--run", tmp_path / "run", "--images", tmp_path, "--out", tmp_path / "out"
    )
    assert status == 0 and "broken.jpg" in err
    assert {path.stem: Image.open(path).size for path in tmp_path.glob("out/*.png")} == sizes


@pytest.mark.parametrize(
    ("command", "options", "cause"),
    [
        ("simulate", ("--budget=9", "--kinds=box"), "point,example,fix"),
        ("simulate", ("--budget=9", "--strategy=oracle"), "bags of regions"),
        ("simulate", ("--budget=9", "--strategy=best"), "module:function"),
        ("simulate", ("--budget=9", "--strategy=nowhere:bald"), "cannot be imported"),
        ("simulate", ("--budget=9", "--prices=1,2"), "three numbers"),
        ("simulate", ("--budget=9", "--prices=point=0"), "above 0"),
        ("simulate", ("--budget=9", "--cost_model=."), "no cost model"),
        ("simulate", ("--budget=9", "--start_tags=2"), "goes with --bags"),
        ("simulate", ("--budget=9", "--scale=nan"), "between"),
        ("simulate", ("--budget=9", "--features=sift"), "module:function"),
        ("fit", ("--learner=msk",), "goes with --bags"),
        ("fit", ("--bags=x",), "either"),
    ],
)
def test_bad_flags_get_a_message(miml, learning, tmp_path, command, options, cause):
    status, _, err = miml(command, *learning, *options, "--out", tmp_path)
    assert status == 2 and cause in err


def test_prices_are_paid_as_given_and_a_batch_fills_the_budget(miml, learning, tmp_path):
    options = "--budget=60", "--prices=point=2,example=4", "--kinds=points,examples", "--batch=20"
    status, _, err = miml("simulate", *learning, *options, "--out", tmp_path)
    assert status == 0, err
    rows = table(tmp_path / "questions.csv")
    assert {(row["kind"], float(row["seconds"])) for row in rows} == {("point", 2), ("example", 4)}
    assert sum(float(row["seconds"]) for row in rows) == 60


def test_a_check_holds_the_pools_score_and_measure_counts_the_masks(miml, demo, given, tmp_path):
    run, scenes = tmp_path / "run", demo / "demo-scenes"
    shutil.copytree(demo, run, ignore=shutil.ignore_patterns("demo-scenes", "masks"))
    names = json.loads((run / "pool.json").read_text())["names"]
    truth, drawn = (
        np.array([np.asarray(Image.open(folder / "masks" / name)) for name in names])
        for folder in (scenes, demo)
    )
    before = {path: path.read_bytes() for path in run.glob("*.*") if path.is_file()}
    checking = "check", "--run", run, "--masks", scenes / "masks", "--points", 200
    found = json.loads(miml(*checking, "--json")[1])
    true = jaccard_score(truth.ravel(), drawn.ravel(), average="macro")
    assert found["mean_iou"]["low"] < true < found["mean_iou"]["high"] < true + 0.2
    assert before == {path: path.read_bytes() for path in run.glob("*.*") if path.is_file()}

    assert "200 simulated points" in miml(*checking, "--keep")[1]
    sized = "--pixel_size", 0.5, "--unit", "m", "--min_size", 4
    assert miml("measure", "--run", run, *sized, "--out", tmp_path / "sizes")[0] == 0
    buoys = [row for row in table(tmp_path / "sizes/objects.csv") if row["class"] == "buoy"]
    parts = [one for mask in drawn for one in regionprops(label(mask == NAMES.index("buoy")))]
    expected = [(one.area / 4, *one.centroid) for one in parts if one.area >= 4]
    measured = [[float(row[name]) for name in ("area", "centre_y", "centre_x")] for row in buoys]
    np.testing.assert_allclose(sorted(measured), sorted(expected), atol=1e-6)
    first = table(tmp_path / "sizes/totals.csv")[0]
    assert float(first["area"]) == np.sum(drawn == 0) / 4 and first["unit"] == "m"
    assert (
        float(first["checked_area_low"])
        < np.sum(truth == 0) / 4
        < float(first["checked_area_high"])
    )


def test_probabilities_agree_with_the_mask_and_the_doubt(miml, demo, given, tmp_path):
    (images := tmp_path / "images").mkdir()
    shutil.copy(given[1] / "scene_020.png", images / "a.png")
    extras = "--overlays", "--probabilities", "--doubt", "--out", tmp_path / "out"
    assert miml("predict", "--run", demo, "--images", images, *extras)[0] == 0
    planes = tifffile.imread(tmp_path / "out/probabilities/a.tif")
    mask, doubt = (
        np.asarray(Image.open(tmp_path / "out" / name)) for name in ("a.png", "doubt/a.png")
    )
    np.testing.assert_array_equal(planes.argmax(axis=0), mask)
    np.testing.assert_allclose(planes.sum(axis=0), 1, atol=0.02)
    np.testing.assert_allclose(1 - planes.max(axis=0), doubt / 255, atol=1 / 255)
    assert Image.open(tmp_path / "out/overlays/a.jpg").size == mask.shape[::-1]
