"""The lifelike simulated person, and windows."""

import csv

import jax
import numpy as np
import pytest
from PIL import Image
from scipy import ndimage

import miml_jax as miml
from miml_jax.questions import segmentation, strokes, window
from miml_jax.questions.outlook import PoolOutlook
from miml_jax.sources.scenes import write_scenes


@pytest.fixture(scope="module")
def given(tmp_path_factory):
    write_scenes(folder := tmp_path_factory.mktemp("scenes"), count=8)
    return [folder / name for name in ("images", "masks", "classes.csv")]


@pytest.fixture(scope="module")
def data(given):
    return miml.prepare(*given, features="filters", instances="pixels")


def test_it_is_slow_and_errs_near_outlines(given, data):
    hand, near = miml.hand(data.truth, 0), []
    for name, places in zip(data.names, data.bags.places, strict=True):
        mask = np.asarray(Image.open(given[1] / name))
        near.append((ndimage.maximum_filter(mask, 5) > ndimage.minimum_filter(mask, 5))[*places.T])
    near, wrong, real = np.array(near), hand.said != data.truth.regions, data.bags.mask
    np.testing.assert_array_equal(hand.seconds["point"], np.where(near, 5, 2))
    assert wrong[~near & real].mean() == pytest.approx(0.05, abs=0.015)
    assert wrong[near & real].mean() > 0.12
    with pytest.raises(miml.InputError, match="pixels"):
        miml.hand(data.truth._replace(outlines=None), 0)


@pytest.mark.slow
def test_a_scan_pays_its_seconds_and_gets_a_stroke_after_every_ten_answers(data):
    state = miml.start(data.bags, miml.unannotated(data.bags, len(data.classes)), rank=32)
    hand, strategy = miml.hand(data.truth, 1), miml.strategies.margin
    _, steps = miml.run(state, jax.random.key(0), hand, strategy, kinds=["point"], steps=23)
    kinds = np.array(state.kinds)[steps.question.kind]
    assert np.flatnonzero(kinds != "point").tolist() == [10, 21] and kinds[10] == "fix"
    assert set(steps.seconds.tolist()) == {2, 5, 10}


@pytest.mark.slow
def test_the_command_takes_windows_and_unasked_strokes_from_it(given, miml, tmp_path):
    flags = [
        f"--{flag}={path}" for flag, path in zip(("images", "masks", "classes"), given, strict=True)
    ]
    options = "--features=filters", "--hand", "--kinds=window", "--budget=120"
    status, _, err = miml("simulate", *flags, *options, "--out", tmp_path)
    assert status == 0, err
    with (tmp_path / "questions.csv").open(encoding="utf-8") as file:
        rows = list(csv.DictReader(file))
    assert [row["kind"] for row in rows[:11]] == ["window"] * 10 + ["fix"]
    for row in rows[:10]:
        mask = np.asarray(Image.open(given[1] / row["image"]))
        assert 5 <= float(row["seconds"]) < 15 and row["answer"] and int(row["row"]) < len(mask)


def test_a_window_teaches_the_sampled_pixels_inside_it_alone(data):
    state = miml.start(data.bags, miml.unannotated(data.bags, len(data.classes)), rank=32)
    rows = miml.observe(state, miml.Question("window", 2, 5), data.truth.regions[2])
    inside = np.zeros((120, 160), bool)
    inside[window.box_around(data.bags.places[2, 5], inside.shape)] = True
    assert inside.sum() == 24**2 and inside[*data.bags.places[2, 5]]
    np.testing.assert_array_equal(
        rows.bags >= 0, inside[*data.bags.places[2].T] & data.bags.mask[2]
    )


@pytest.mark.parametrize("place", [(0, 0), (4, 299), (9, 150)])
def test_a_window_stays_inside_a_narrow_image(place):
    assert np.ones((10, 300))[window.box_around(np.array(place), (10, 300))].shape == (10, 25)


def test_it_gives_a_mask_up_after_a_minute_and_saves_the_rows_that_are_done():
    stripes = np.tile(np.arange(41) % 2, (100, 1))  # a second for each row
    masks = segmentation.Masks(*[None] * 6, is_hand=True)
    saved = segmentation.drawn_in_time(stripes, masks)
    assert (saved[:55] == stripes[:55]).all() and (saved[55:] == -2).all()


def test_it_traces_forty_pixels_of_the_middle_of_what_was_missed_most():
    missed = np.zeros((60, 200), bool)
    missed[10, 5:90] = missed[38:43, 60:190] = True
    line = strokes.traced(missed)
    assert 36 <= len(line) <= 41 and np.median(line[:, 0]) == 40 and missed[*line.T].all()
    assert np.ptp(strokes.brushed(line[10:20], missed.shape)[:, 0]) == 2


def test_a_window_is_worth_more_where_every_image_shows_many_classes(data):
    def worth(labels):
        pool = PoolOutlook(np.eye(9)[labels], *[None] * 5, data.bags, 0.0, 0.0)
        return window._by_variety(pool)

    bags, pixels = np.indices(data.bags.mask.shape)
    assert worth(pixels % 8) == pytest.approx(2.2 * 7**2 / 8) and worth(bags % 8) < 1


def test_of_two_classes_a_window_has_its_full_worth_whatever_the_kernel(data):
    """Unsteady clicks on a thin class keep the filters' share low, and so kept windows away."""

    def worth(classes):
        posteriors = np.eye(classes + 1)[np.zeros(data.bags.mask.shape, int)]
        return window._worth_in_clicks(PoolOutlook(posteriors, *[None] * 5, data.bags, 0.1, 20.0))

    assert worth(2) == 12 and worth(3) < 2


def test_a_traced_hand_gives_the_host_nothing_large(data):
    """On one core, a callback with a large argument never returns."""
    steps = jax.make_jaxpr(miml.hand)(data.truth, 0).eqns
    given = [
        x.aval.size for step in steps if "callback" in step.primitive.name for x in step.invars
    ]
    assert given and max(given) == 1
