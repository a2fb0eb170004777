"""What a release stored opens whole. Each folder here is a format version; never regenerate one."""

import shutil
from contextlib import closing
from pathlib import Path

import jax
import numpy as np
import pytest

import miml_jax
from miml_jax import load_dataset, load_run
from miml_jax.errors import InputError
from miml_jax.io.images import read_image
from miml_jax.labelling.given_objects import given_objects
from miml_jax.labelling.layers import drawn
from miml_jax.labelling.run import load_labelling, open_run
from miml_jax.labelling.sources import Sources
from miml_jax.sources.painting import paint_pixels
from miml_jax.store.answers import Store
from miml_jax.store.checks import load_check
from miml_jax.store.costs import load_costs
from miml_jax.store.folders import load_learned, load_pool_record
from miml_jax.vision.relief import best_overlaps
from tests.sessions import read_png
from tests.toy import blobs

FIRST = Path(__file__).parent / "1"
EXPECTED = dict(np.load(FIRST / "expected.npz"))
SECOND = Path(__file__).parent / "2"  # over the images of the first
PIXELS = dict(np.load(SECOND / "expected.npz"))
BAGS, TRUTH = blobs()


def test_bags_of_a_table():
    dataset = load_dataset(FIRST / "table.bags")
    assert (dataset.names[23], dataset.classes) == ("bag 23", ("a", "b", "c"))
    np.testing.assert_equal((*dataset.bags, *dataset.truth), (*BAGS, *TRUTH))


def test_bags_of_images():
    dataset = load_dataset(FIRST / "pictures.bags")
    assert (dataset.folder, sum(dataset.recipe.groups)) == ("images", 503)
    np.testing.assert_array_equal(dataset.region_maps[0], EXPECTED["map"])
    np.testing.assert_allclose(dataset.superpixels.pixels.sum(1), dataset.pixels.sum(1), rtol=1e-5)


@pytest.mark.parametrize("learner", ["ridge", "msk", "mtml", "miles"])
def test_a_run_predicts_as_it_did(learner):
    model = load_run(FIRST / learner).model
    np.testing.assert_allclose(model.posteriors(BAGS.features), EXPECTED[learner], atol=1e-3)
    np.testing.assert_allclose(model.bag_posteriors(BAGS), EXPECTED[f"{learner}_bags"], atol=1e-3)


def test_a_cost_model_predicts_as_it_did():
    seconds = load_costs(FIRST / "cost").model.whole(np.abs(BAGS.features[:, 0]))
    np.testing.assert_allclose(seconds, EXPECTED["cost"], rtol=1e-3)


def test_answers_say_what_they_did(tmp_path):
    run = shutil.copytree(FIRST / "answers", tmp_path / "run")
    with open_run(run, Sources(str(FIRST / "images"))) as (store, pool):
        answers, annotations = store.answers(), load_labelling(pool, store).annotations
    assert [answer.kind for answer in answers[::2]] == ["tag", "region", "segmentation"]
    assert [answer.undone for answer in answers] == [False] * 5 + [True]
    assert {(answer.person, answer.seconds) for answer in answers} == {("ann", 4.0)}
    np.testing.assert_array_equal(annotations.tags[by_content(pool)], EXPECTED["tags"])
    assert (annotations.regions >= 0).sum() >= 10


def by_content(pool):
    """The order of the bags in the expected arrays."""
    return [pool.bag_by_content[content] for content in sorted(pool.bag_by_content)]


def test_the_first_answers_teach_their_pixels(tmp_path):
    run = shutil.copytree(FIRST / "answers", tmp_path / "run")
    with open_run(run, Sources(str(FIRST / "images"))) as (store, pool):
        labelling = load_labelling(pool, store)
        [mask] = [a for a in store.answers() if a.kind == "segmentation" and not a.undone]
        bag, model = pool.bag_by_content[mask.picture], labelling.state.model()
        said = paint_pixels(pool.describer, pool.file(bag), model, (120, 160))[0]
    assert len(labelling.rows[mask.key].labels) > 200
    assert np.mean(said == drawn([mask], said.shape)) > 0.9


def test_points_examples_and_fixes_say_what_they_did(tmp_path):
    run = shutil.copytree(SECOND / "answers", tmp_path / "run")
    with open_run(run, Sources(str(FIRST / "images"))) as (store, pool):
        answers, labelling = store.answers(), load_labelling(pool, store)
    kinds = ["example"] * 8 + ["point"] * 8 + ["fix", "fix", "segmentation", "point"]
    assert [answer.kind for answer in answers] == kinds and answers[-1].undone
    np.testing.assert_array_equal(labelling.annotations.tags[by_content(pool)], PIXELS["tags"])
    for bag, expected in zip(by_content(pool), PIXELS["drawn"], strict=True):
        np.testing.assert_array_equal(drawn(labelling.answers[bag], expected.shape), expected)


def test_a_model_of_pixels_draws_the_masks_that_it_did(miml, tmp_path):
    flags = "--run", SECOND / "pixels", "--images", FIRST / "images", "--out", tmp_path
    assert miml("predict", *flags)[0] == 0
    masks = np.stack([read_png(path) for path in sorted(tmp_path.glob("*.png"))])
    assert np.mean(masks == PIXELS["masks"]) > 0.999


@pytest.mark.parametrize("instances", ["pixels", "regions"])
def test_a_stored_run_paints_an_array_as_the_command_does(miml, tmp_path, instances):
    stored = SECOND / "pixels" if instances == "pixels" else tmp_path / "run"
    if instances == "regions":
        options = "--learner=ridge", "--supervision=regions", "--out", stored
        assert miml("fit", "--bags", FIRST / "pictures.bags", *options)[0] == 0
    flags = "--run", stored, "--images", FIRST / "images", "--out", tmp_path
    assert miml("predict", *flags)[0] == 0
    run, path = load_run(stored), min((FIRST / "images").iterdir())
    mask, probabilities = run.predict(image := read_image(path)), run.probabilities(image)
    np.testing.assert_array_equal(mask, read_png(tmp_path / f"{path.stem}.png"))
    np.testing.assert_array_equal(probabilities.argmax(axis=-1), mask)
    for wrong in (image.transpose(2, 0, 1), image[None], "photo.png"):
        with pytest.raises(InputError, match="image"):
            run.predict(wrong)


def test_the_jax_functions_give_a_runs_features_and_mask():
    run, image = load_run(SECOND / "pixels"), read_image(min((FIRST / "images").iterdir()))
    features, tokens = run.features(image), run.tokens(image)
    np.testing.assert_allclose(miml_jax.pixel_features(image, tokens), features, atol=1e-4)
    labels, posteriors = jax.vmap(miml_jax.paint, (None, 0, None))(run.model, image[None], tokens)
    np.testing.assert_array_equal(labels[0], run.predict(image))
    assert np.mean(run.model.posteriors(features).argmax(-1) == posteriors[0].argmax(-1)) > 0.99


def test_renamed_merged_and_removed_classes_stay_so(tmp_path):
    def contents(name):
        with closing(Store(shutil.copytree(SECOND / name, tmp_path / name))) as store:
            return store.contents()

    (_, before), (catalogue, after) = contents("answers"), contents("changed_classes")
    assert catalogue.classes().names[:3] == ("meadow", "water", "tree")
    assert catalogue.ids_by_name()["grass"] == 1
    table, kept = catalogue.indices(), {answer.key: answer for answer in after}
    assert table[:5] == [1, 0, 1, None, 2]
    for answer in before:
        left = {table[label] for label in answer.present} - {None}
        assert not left or set(kept[answer.key].present) == left


def test_a_check_and_a_pool_record_say_what_they_did():
    check, pool = load_check(SECOND / "checked"), load_pool_record(SECOND / "checked")
    assert [(point.place, point.label) for point in check.points] == [((5, 7), 1), ((9, 2), -2)]
    assert (check.seed, check.target, check.calibration) == (4, (0.8, 1), (0.6, 0.02, 2))
    assert pool == (Path("images"), ["scene_000.png"], None)


def test_a_window_and_a_second_look_say_what_they_did(tmp_path):
    run = shutil.copytree(FIRST.parent / "3/answers", tmp_path / "run")
    with closing(Store(run)) as store:
        [answer] = store.answers()
    labels = drawn([answer], (120, 160))
    assert answer.kind == "window" and (labels[30:54, 40:64] == np.arange(24) // 12).all()
    assert np.sum(labels >= 0) == 24**2
    assert [(point.label, point.look) for point in load_check(run).points] == [(1, 0), (0, 1)]


def test_objects_dots_and_a_counted_window_say_what_they_did(tmp_path):
    run = shutil.copytree(FIRST.parent / "4/answers", tmp_path / "run")
    with closing(Store(run)) as store:
        classes, (outline, dots) = store.classes(), store.answers()
    numbers = given_objects([outline], (120, 160), classes.counted)
    assert classes.counted == (1,) and np.bincount(numbers.ravel())[1:].tolist() == [50, 70]
    assert np.argwhere(drawn([dots], (120, 160)) == 1).tolist() == [[70, 80], [75, 90]]
    [window] = load_check(run).windows
    assert (window.box, window.chance, window.dots) == ((0, 53, 40, 53), 0.02, ((9, 60, 1),))


def test_a_model_that_counts_finds_the_objects_that_it_did():
    folder = FIRST.parent / "4"
    found = load_run(folder / "counting").objects(read_image(folder / "grains.png"))
    assert best_overlaps(expected := read_png(folder / "objects.png"), found).min() > 0.97
    assert found.max() == expected.max()


def test_a_network_paints_as_it_did_and_has_its_labels(tmp_path):
    folder = FIRST.parent / "5"
    found = load_run(folder / "network").probabilities(read_image(folder / "cells.png"))
    np.testing.assert_allclose(found[..., 1], np.load(folder / "probabilities.npy"), atol=2e-3)
    masks = load_learned(shutil.copytree(folder / "network", tmp_path / "run"))
    assert [drawn([mask], (64, 64)).sum() for mask in masks] == [339] * 3
