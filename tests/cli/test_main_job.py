"""prepare, fit, simulate, evaluate and predict on bags files, as a user runs them."""

import csv
import json
import shutil

import numpy as np
import pytest
from PIL import Image

from miml_jax.cli.main import COMMANDS, main
from miml_jax.io.bags_file import load_dataset, save_dataset
from miml_jax.learners.metrics import mean_defined
from miml_jax.sources.scenes import write_scenes
from miml_jax.store.checkpoint import VERSION, load_run


def table(path):
    with path.open(newline="", encoding="utf-8") as file:
        return list(csv.DictReader(file))


@pytest.fixture(scope="module")
def demo(tmp_path_factory):
    out = tmp_path_factory.mktemp("demo")
    write_scenes(scenes := out / "demo-scenes", count=24)
    images, bags = f"--images={scenes / 'images'}", out / "scenes.bags"
    labels = f"--masks={scenes / 'masks'}", f"--classes={scenes / 'classes.csv'}"
    for command in (
        ["prepare", images, *labels, "--features=textons", f"--out={bags}"],
        [
            "simulate",
            f"--bags={bags}",
            f"--test={scenes / 'test.txt'}",
            "--budget=600",
            f"--out={out}",
        ],
        ["predict", f"--run={out}", images, f"--out={out / 'masks'}"],
    ):
        assert main(command) == 0
    return out


@pytest.fixture
def given(demo):
    return "--bags", demo / "scenes.bags", "--test", demo / "demo-scenes" / "test.txt"


def test_a_simulation_learns_and_writes_its_tables(demo):
    curve, questions = table(demo / "curve.csv"), table(demo / "questions.csv")
    assert list(questions[0]) == ["step", "kind", "image", "region", "answer", "seconds"]
    assert list(curve[0])[:2] == ["seconds", "class_accuracy"]
    assert {0, 150, 300, 450, 600} <= {float(row["seconds"]) for row in curve}
    assert 0 < sum(float(row["seconds"]) for row in questions) <= 600
    assert float(curve[-1]["class_accuracy"]) > float(curve[0]["class_accuracy"])
    assert (demo / "report.html").read_text(encoding="utf-8").count("data:image/") > 10


def test_the_saved_model_scores_as_the_curve_and_the_masks_do(demo, given, miml):
    status, out, _ = miml("evaluate", "--run", demo, *given, "--json")
    score = json.loads(out)["class_accuracy"]
    assert status == 0
    assert score == pytest.approx(float(table(demo / "curve.csv")[-1]["class_accuracy"]), abs=1e-4)

    from miml_jax.io.classes import read_classes

    classes = read_classes(demo / "demo-scenes" / "classes.csv")
    stems = [name.rsplit(".", 1)[0] for name in given[-1].read_text().split()]
    true = np.concatenate(
        [np.ravel(Image.open(demo / "demo-scenes" / "masks" / f"{s}.png")) for s in stems]
    )
    said = np.concatenate([np.ravel(Image.open(demo / "masks" / f"{s}.png")) for s in stems])
    recalls = [np.mean(said[true == label] == label) for label in np.unique(true[true < 255])]
    assert mean_defined(recalls) == pytest.approx(score, abs=0.03)
    assert list(table(demo / "masks" / "scores.csv")[0]) == ["image", *classes.names]


@pytest.mark.slow
def test_a_driving_svm_asks_other_questions_than_ridge(given, miml, tmp_path):
    options = *given, "--budget=40", "--kinds=region", "--strategy=margin", "--learner=nsk"
    asked = []
    for flag in ("--drive", "--nodrive"):
        assert miml("simulate", *options, flag, "--out", tmp_path / flag)[0] == 0
        asked.append(table(tmp_path / flag / "questions.csv"))
    assert len(asked[0]) == len(asked[1]) == 4 and asked[0] != asked[1]


def test_class_names_stay_text(demo, given, miml, tmp_path):
    import dataclasses

    dataset = load_dataset(given[1])
    classes = ("=1+1", "<b>x</b>", "it's", *dataset.classes[3:])
    save_dataset(tmp_path / "odd.bags", dataclasses.replace(dataset, classes=classes))
    arguments = (
        "--bags",
        tmp_path / "odd.bags",
        *given[2:],
        "--kinds",
        "tag",
        "--strategy",
        "random",
    )
    assert miml("simulate", *arguments, "--budget", 150, "--out", tmp_path)[0] == 0
    page = (tmp_path / "report.html").read_text(encoding="utf-8")
    assert "&lt;b&gt;x" in page and "<b>x" not in page
    assert "'=1+1" in {row["answer"] for row in table(tmp_path / "questions.csv")}
    status, _, err = miml("evaluate", "--run", tmp_path, *given)
    assert status == 2 and "same --classes" in err


@pytest.mark.parametrize(
    "options",
    [
        ("--supervision", "tags"),
        ("--supervision", "regions", "--learner", "ridge", "--cross_validate"),
    ],
)
def test_fit_then_evaluate(given, miml, tmp_path, options):
    for _ in range(2):  # the second fit replaces the first
        assert miml("fit", *given[:2], *options, "--out", tmp_path)[0] == 0
    assert len(list((tmp_path / "run.orbax").iterdir())) == 1
    status, out, err = miml("evaluate", "--run", tmp_path, *given, "--json")
    assert (status, err) == (0, "") and json.loads(out)["region_auroc"] > 0.85


def test_predict_reads_subfolders_and_skips_a_broken_file(demo, miml, tmp_path):
    image = Image.open(next((demo / "demo-scenes" / "images").iterdir()))
    for folder, size in [("a", (64, 40)), ("b", (500, 900))]:
        (tmp_path / "in" / folder).mkdir(parents=True)
        image.resize(size).save(tmp_path / "in" / folder / "1.jpg")
    (tmp_path / "in" / "broken.jpg").write_bytes(b"\xff\xd8\xff")
    out = tmp_path / "in" / "masks"
    for _ in range(2):  # the first call's masks are not taken for images
        status, _, err = miml("predict", "--run", demo, "--images", tmp_path / "in", "--out", out)
        assert status == 0 and "broken.jpg" in err
    assert [row["image"] for row in table(out / "scores.csv")] == ["a/1.jpg", "b/1.jpg"]
    assert [Image.open(out / f / "1.png").size for f in "ab"] == [(64, 40), (500, 900)]
    assert miml("predict", "--run", demo, "--images", out, "--out", out)[0] == 2


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        (("--budget", "-1"), "budget"),
        (("--budget", "nan"), "nan"),
        (("--kinds", "box"), "tag,region,segmentation"),
        (("--strategy", "best"), "paper-voi"),
        (("--prices", "1,0,2"), "above 0"),
        (("--risk", "skyy=3"), "sky"),
        (("--test", "missing.txt"), "missing.txt"),
        (("stray",), "stray"),
    ],
)
def test_bad_flags_get_a_message(given, miml, tmp_path, options, cause):
    status, _, err = miml("simulate", *given, "--budget", 10, "--out", tmp_path, *options)
    assert status == 2 and cause in err and "Traceback" not in err


@pytest.mark.parametrize("damage", ["newer", "arrays", "json", "gone"])
def test_a_damaged_or_newer_run_gets_a_message(demo, given, miml, tmp_path, damage):
    shutil.copytree(demo / "run.orbax", tmp_path / "run.orbax")
    header = json.loads((demo / "run.json").read_text())
    text = json.dumps(header | {"version": VERSION + (damage == "newer")})
    if damage != "gone":
        (tmp_path / "run.json").write_text(text[:50] if damage == "json" else text)
    if damage == "arrays":
        for path in (tmp_path / "run.orbax").rglob("d/*"):
            path.write_bytes(b"")
    status, _, err = miml("evaluate", "--run", tmp_path, *given)
    causes = {"newer": "Upgrade", "arrays": "damaged", "json": "JSON", "gone": "no model"}
    assert status == 2 and causes[damage] in err


def test_a_moved_run_still_opens(demo, tmp_path):
    shutil.copytree(demo / "run.orbax", tmp_path / "é x" / "run.orbax")
    shutil.copy(demo / "run.json", tmp_path / "é x")
    moved, original = load_run(tmp_path / "é x").model, load_run(demo).model
    np.testing.assert_array_equal(moved.coefficients, original.coefficients)


def test_a_persons_run_is_never_overwritten(given, miml, tmp_path):
    (tmp_path / "answers.sqlite").touch()
    status, _, err = miml("fit", *given[:2], "--supervision", "tags", "--out", tmp_path)
    assert status == 2 and "answers" in err


@pytest.mark.parametrize("command", COMMANDS)
def test_help(miml, command):
    assert command in miml("--help")[1]
    status, out, _ = miml(command, "--help")
    assert status == 0 and "  --" in out
