"""`miml train`, and what the other commands make of its run."""

import json
import shutil
import sys

import numpy as np
import pytest
from PIL import Image

import miml_jax
from miml_jax.bags import UNLABELLED
from miml_jax.io.bands import Scaling, with_scaling
from miml_jax.labelling.check.subject import open_subject
from miml_jax.labelling.knowledge import with_pixels
from miml_jax.network.model import Model
from miml_jax.sources import describer
from miml_jax.sources.grains import write_grains
from miml_jax.store.answers import Answer
from miml_jax.store.checkpoint import save_run
from miml_jax.teaching import crops, lessons, schedule
from miml_jax.teaching.balance import best_offsets
from miml_jax.teaching.comparison import Comparison, error_of_lead
from miml_jax.teaching.verdict import in_words
from tests.cells import CELL, UTM, cell_run, cells, read_map, small_windows, table, write_map  # noqa: F401
from tests.networks import random_network
from tests.sessions import answer_truly, described, opened, scenes  # noqa: F401

STEPS = 50


@pytest.fixture(scope="module", autouse=True)
def small_crops():
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(crops, "SIDE", 16)
        yield


@pytest.fixture(scope="module")
def teacher(cell_run):  # noqa: F811
    return cell_run


@pytest.fixture(scope="module")
def quick(teacher, tmp_path_factory):
    found = miml_jax.train(
        teacher, out := tmp_path_factory.mktemp("quick"), quick=True, steps=STEPS
    )
    assert (found.learned_images, found.held_back_images, found.by_people) == (2, 1, 1)
    assert found.iou.min() > 0.9 and found.answered[1] == 3 * CELL
    return out


def test_the_quick_network_is_a_run_that_needs_no_backbone(quick, miml, tmp_path, monkeypatch):
    monkeypatch.setattr(describer, "open_backbone", None)
    image, mask = cells((20, 20), (40, 45), seed=9)
    (images := tmp_path / "images").mkdir()
    Image.fromarray(image).save(images / "new.png")
    given, run = ("--run", quick, "--images", images), miml_jax.load_run(quick)
    status, _, warned = miml("predict", *given, "--out", tmp_path / "masks", "--probabilities")
    painted = np.asarray(Image.open(tmp_path / "masks/new.png"))
    assert status == 0 and "warning" not in warned and np.sum(painted != mask) < 10
    np.testing.assert_array_equal(run.predict(image), painted)
    np.testing.assert_array_equal(run.probabilities(image).argmax(axis=-1), painted)
    np.testing.assert_array_equal(run.model.posteriors(run.features(image)).argmax(-1), painted)

    assert miml("measure", "--run", quick, "--out", tmp_path / "tables")[0] == 0
    assert table(tmp_path / "tables/objects.csv", "pixels") == pytest.approx([CELL] * 9, abs=6)
    scored = miml("evaluate", *given, "--masks", tmp_path / "masks/", "--json")[1]
    assert json.loads(scored)["mean_iou"] == 1

    Image.fromarray(np.uint8(np.random.default_rng(0).integers(256, size=(64, 64, 3)))).save(
        images / "noise.png"
    )
    warned = miml("predict", *given, "--out", tmp_path / "masks")[2]
    assert "like nothing that" in warned and "noise.png" in warned and "new.png" not in warned


@pytest.mark.slow
def test_a_network_can_be_checked(quick, teacher, miml):
    found = miml("check", "--run", quick, "--masks", teacher.with_name("masks"), "--json")[1]
    assert json.loads(found)["mean_iou"]["estimate"] > 0.85


def test_a_stopped_training_ends_as_if_it_had_not_been(quick, teacher, miml, tmp_path, monkeypatch):
    given, step = ("train", "--run", teacher, "--out", tmp_path, "--quick"), schedule._step

    def interrupted(state, *more):
        if state.step == 45:
            raise KeyboardInterrupt
        monkeypatch.setattr(schedule, "_SAVE_EVERY", -1 if state.step == 39 else 1e9)
        return step(state, *more)

    monkeypatch.setattr(schedule, "_step", interrupted)
    assert miml(*given, "--steps", STEPS)[0] == 130 and not (tmp_path / "run.json").exists()
    monkeypatch.setattr(schedule, "_step", step)
    status, said, noted = miml(*given, "--steps", STEPS)
    assert status == 0 and "goes on from step 40" in noted and "times as fast" in said
    first, second = (miml_jax.load_run(run).model.network.weights for run in (quick, tmp_path))
    np.testing.assert_array_equal(first.up1.matrix, second.up1.matrix)
    assert not (tmp_path / ".unfinished").exists()


def test_the_time_limit_leaves_a_run_that_can_go_on(quick, teacher, tmp_path):
    found = miml_jax.train(teacher, tmp_path, quick=True, minutes=0.01, steps=10**6)
    assert 0 < found.steps < 10**4 and "The same command goes on" in in_words(found)
    assert miml_jax.load_run(tmp_path).classes == ("background", "cell")
    assert (tmp_path / ".unfinished/training.json").exists()


def test_what_cannot_teach_is_refused(quick, teacher, miml, tmp_path):
    for run, out, cause in (
        (teacher, teacher, "would replace"),
        (quick, tmp_path / "a", "network already"),
        (tmp_path / "none", tmp_path / "b", "holds no model"),
    ):
        status, _, said = miml("train", "--run", run, "--out", out)
        assert status == 2 and cause in said
    status, _, said = miml("export", "--run", teacher, "--format=onnx", "--out", tmp_path / "x")
    assert status == 2 and "--quick" in said


def test_peoples_pixels_lie_over_the_runs_and_weigh_more(teacher):
    with open_subject(teacher) as subject:
        image, labels = subject.images[0], np.full((64, 64), UNLABELLED, np.int16)
        labels[0, :5] = 1
        answer = with_pixels(Answer("a", image.content, "fix", "page"), labels)
        own = lessons.Teacher(subject, {image.content: [answer]}, True).lesson(image, True)
    np.testing.assert_array_equal(own.by_people(), labels == 1)
    assert (own.painted.sum(), own.labels[..., 0].sum()) == (3 * CELL, 3 * CELL + 5)
    assert abs(own.weights.sum(axis=-1)[1:].mean() - lessons.OF_THE_RUN) < 1


def test_crops_keep_labels_on_their_pixels_and_seek_thin_classes():
    labels = np.zeros((200, 300, 2), np.uint8)
    labels[50:53, 100:110] = 1
    planes, weights = labels[..., :1].repeat(3, -1) * np.uint8(200), np.full_like(labels, 40)
    empty = np.zeros((0, 0, 0))
    drawn = crops.Crops([lessons.Lesson(planes, empty, labels, weights, *[empty] * 3)], 2, 0)
    batch = drawn.of_step(0, 400)
    np.testing.assert_array_equal(batch.images[..., 0] > 100, batch.labels[..., 0])
    assert np.mean(batch.labels.any(axis=(1, 2, 3))) > 0.025
    assert {int(own.any(axis=(1, 2)).sum()) for own in batch.labels} >= {3, 10}


def test_a_worse_network_says_so_and_names_the_other_form():
    def said(quick, *iou, error=0.0):
        figures = np.array([iou, (0.9, 0.8)]), error, np.ones(2), np.ones((2, 2)), np.nan
        return in_words(Comparison(("road", "pole"), quick, 9, 9, 1, 7, 1, 1, *figures, (0.1, 2.0)))

    assert "about level" in said(True, 0.9, 0.79) and "20.0 times" in said(True, 0.9, 0.79)
    assert "worse than the run, by 0.250" in (bad := said(True, 0.9, 0.3))
    assert "behind on pole." in bad and "without --quick" in bad
    assert "Keep to the run" in said(False, 0.9, 0.3) and "ahead" in said(False, 0.9, 0.9)
    assert "0.050 ± 0.040 of mean IoU, but" in said(False, 0.9, 0.7, error=0.04)


def test_a_lead_is_in_doubt_where_one_image_makes_it():
    right, wrong = (
        np.eye(3, 4) * [[90], [10], [0]],
        np.array([[90, 0, 0, 0], [9, 1, 0, 0], [0] * 4]),
    )
    assert error_of_lead(np.array([[wrong, right]] * 4)) == pytest.approx(0)
    assert error_of_lead(np.array([[wrong, right], *[[right, right]] * 3])) > 0.1


def with_random_network(teacher, scaling=None, cell=2, **options):
    run, bands = miml_jax.load_run(teacher), 3 + len(scaling.extra() if scaling else ())
    landmarks = run.model.landmarks[:, run.recipe.groups[0] :]
    model = Model(random_network(3, bands, cell=cell), np.ones(3, bool), landmarks)
    recipe = with_scaling(run.recipe, scaling)
    recipe.options.update(options)
    return run._replace(learner="network", model=model, recipe=recipe, num_features=3)


def test_a_large_image_has_no_seam_between_its_parts(teacher, small_windows, miml, tmp_path):  # noqa: F811
    image = np.uint8(np.random.default_rng(0).integers(256, size=(128, 120, 3)))
    write_map(tmp_path / "images/x.tif", image, **UTM, tiled=True)
    save_run(tmp_path / "run", run := with_random_network(teacher))
    given = "--run", tmp_path / "run", "--images", tmp_path / "images", "--out", tmp_path / "out"
    assert miml("predict", *given)[0] == 0
    painted = read_map(tmp_path / "out/maps/masks/x.tif")[0][0]
    assert np.mean(painted == run.predict(image)) > 0.9995 and len(np.unique(painted)) > 1


@pytest.mark.parametrize("deep", [False, True])
def test_onnxruntime_draws_the_same_mask(teacher, miml, tmp_path, deep):
    runtime = pytest.importorskip("onnxruntime", reason="needs onnxruntime")
    random, path = np.random.default_rng(0), tmp_path / "quick.onnx"
    scaling = Scaling([100.0, 900.0], [3, 1, 0], 4) if deep else None
    image = random.integers(1000 if deep else 256, size=(50, 61, 3 + deep))
    image = image.astype(np.uint16 if deep else np.uint8)
    save_run(tmp_path / "run", run := with_random_network(teacher, scaling, 2 + 2 * deep))
    for _ in range(2):
        assert miml("export", "--run", tmp_path / "run", "--format=onnx", "--out", path)[0] == 0
    session = runtime.InferenceSession(path)
    mask, probabilities = session.run(None, {"image": image.astype("f4")})
    assert np.mean(mask == run.predict(image)) > 0.999 and len(np.unique(mask)) > 1
    np.testing.assert_allclose(probabilities, run.probabilities(image), atol=3e-3)
    about = session.get_modelmeta().custom_metadata_map
    assert json.loads(about["classes"]) == ["background", "cell"]


def test_onnx_shrinks_an_image_as_the_run_does(teacher, tmp_path):
    runtime = pytest.importorskip("onnxruntime", reason="needs onnxruntime")
    coarse = np.uint8(np.random.default_rng(0).integers(256, size=(6, 6, 3)))
    image = np.asarray(Image.fromarray(coarse).resize((128, 120), Image.Resampling.BICUBIC))
    miml_jax.write_onnx(run := with_random_network(teacher, scale=0.25), tmp_path / "x.onnx")
    found = runtime.InferenceSession(tmp_path / "x.onnx").run(None, {"image": image.astype("f4")})
    assert np.abs(found[1] - run.probabilities(image)).mean() < 0.01


def test_without_the_extra_onnx_is_named(teacher, tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "onnx", None)
    with pytest.raises(miml_jax.InputError, match=r"\[onnx\]"):
        miml_jax.write_onnx(with_random_network(teacher), tmp_path / "x.onnx")


@pytest.mark.slow
def test_a_run_that_people_answered_teaches_and_stays_as_it_was(scenes, tmp_path):  # noqa: F811
    with opened(scenes) as session:
        answer_truly(scenes, session, 12)
    before = (scenes / "run/answers.sqlite").read_bytes()
    found = miml_jax.train(scenes / "run", tmp_path / "net", steps=100)
    assert found.means()[0] > 0.5 * found.means()[1] and not found.quick
    assert (scenes / "run/answers.sqlite").read_bytes() == before
    with open_subject(tmp_path / "net") as subject:
        assert len(subject.images) == 8


@pytest.mark.slow
def test_objects_come_along(miml, tmp_path, monkeypatch):
    monkeypatch.setattr(crops, "SIDE", 24)
    write_grains(tmp_path, count=6, seed=0)
    given = "--images", tmp_path / "images", "--objects", tmp_path / "objects"
    assert miml("fit", *given, "--features=filters", "--out", tmp_path / "run")[0] == 0
    found = miml_jax.train(tmp_path / "run", tmp_path / "net", quick=True, steps=200)
    scores = json.loads(miml("evaluate", "--run", tmp_path / "net", *given, "--json")[1])
    assert found.object_f1 > 0.7 and scores["object_f1"] > 0.7


@pytest.mark.slow
def test_a_run_without_its_labels_teaches_by_its_probabilities(teacher, miml, tmp_path):
    (shutil.copytree(teacher, tmp_path / "old") / "learned.sqlite").unlink()
    given = "--run", tmp_path / "old", "--out", tmp_path / "net", "--quick", "--steps", STEPS
    status, said, warned = miml("train", *given)
    assert status == 0 and "probabilities alone" in warned and "about level" in said


def test_a_class_of_one_image_is_never_held_back(teacher):
    with open_subject(teacher) as subject:
        for rare in subject.images:
            answer = Answer("a", rare.content, "tag", "page", present=(1,))
            held, others = lessons.Teacher(subject, {rare.content: [answer]}, True).parted()
            assert others[0] == rare and (len(held), len(others)) == (1, 2)


def test_a_lean_towards_a_class_is_taken_out():
    labels = np.random.default_rng(0).integers(3, size=3000)
    logits = np.eye(3)[labels].T + np.array([[0], [1.5], [0]])
    np.testing.assert_array_equal(
        (logits + best_offsets(logits, labels)[:, None]).argmax(0), labels
    )


@pytest.mark.slow
def test_a_network_paints_alike_on_every_device(quick, teacher, every_device, miml):
    given = [f"--{part}={teacher.with_name(part)}" for part in ("images", "masks")]
    assert json.loads(miml("evaluate", "--run", quick, *given, "--json")[1])["mean_iou"] > 0.95
