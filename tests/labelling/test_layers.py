"""Answers looked up at a few pixels agree with the same answers painted in full."""

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from miml_jax.bags import NO_CLASS, PRESENT, UNLABELLED
from miml_jax.labelling import layers
from miml_jax.labelling.knowledge import shown_classes
from miml_jax.labelling.marking import RowStack, all_rows, drawn_rows
from miml_jax.labelling.standing import given_tags
from miml_jax.store.answers import Answer
from miml_jax.store.drawings import Drawing, pack_drawing

SIZE = 9, 7


def random_answers(random, count, kinds):
    for turn in range(count):
        kind = random.choice(kinds)
        corner = random.integers(SIZE) * (kind != "segmentation")
        shape = 1 + random.integers(SIZE - corner) if kind != "segmentation" else SIZE
        labels = random.integers(NO_CLASS, 3, shape).astype(np.int16)
        pixels = pack_drawing(Drawing(labels, *corner.tolist(), SIZE))
        yield Answer(str(turn), "", kind, "page", present=shown_classes(labels), pixels=pixels)


@given(st.integers(0, 1000), st.sampled_from([1, 3]))
def test_at_any_places_and_size(seed, zoom):
    random = np.random.default_rng(seed)
    answers = list(random_answers(random, 6, ["fix", "point", "region", "segmentation"]))
    places = random.integers(size := tuple(zoom * np.array(SIZE)), size=(200, 2))
    expected = layers.drawn(answers, SIZE)[*(places // zoom).T]
    assert np.array_equal(layers.drawn_at(answers, places, size), expected)
    assert (expected != UNLABELLED).any()


@given(st.integers(0, 1000))
def test_strokes_name_the_classes_that_are_left_of_them(seed):
    answers = list(random_answers(np.random.default_rng(seed), 4, ["fix"]))
    left = shown_classes(layers.drawn(answers, SIZE))
    assert tuple(np.flatnonzero(given_tags(answers, 3) == PRESENT)) == left


def test_a_further_stroke_decodes_no_earlier_one(monkeypatch):
    *earlier, last = random_answers(np.random.default_rng(0), 300, ["fix"])
    layers.drawn_at(earlier, np.zeros((1, 2), int), SIZE)
    decoded, unpack = [], layers.unpack_drawing
    monkeypatch.setattr(layers, "unpack_drawing", lambda x: decoded.append(x) or unpack(x))
    layers.drawn_at([*earlier, last], np.zeros((1, 2), int), SIZE)
    assert set(decoded) <= {last.pixels}


def test_rows_that_are_stacked_again_are_those_of_a_fresh_stack():
    random, stack, parts = np.random.default_rng(0), RowStack(), []
    for step in range(30):
        count = random.integers(3)
        new = drawn_rows(step, np.zeros((count, 2)), np.ones(count), np.ones((count, 1)), 1.0)
        at = random.integers(len(parts) + 1)
        parts = [*parts[:at], new, *parts[at + random.integers(3) :]]
        np.testing.assert_equal(stack(parts, 1), all_rows(parts, 1))
