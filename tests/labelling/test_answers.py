import contextlib
import sqlite3

import numpy as np
import pytest

from miml_jax.bags import ABSENT, NO_ANSWER, NO_CLASS, PRESENT, UNKNOWN, UNLABELLED
from miml_jax.errors import InputError
from miml_jax.io.classes import named_classes
from miml_jax.io.images import rescale_labels
from miml_jax.labelling.knowledge import in_effect, with_pixels, with_tags
from miml_jax.labelling.layers import drawn
from miml_jax.labelling.standing import given_tags
from miml_jax.store.answers import VERSION, Answer, Store
from miml_jax.store.drawings import pack_labels, unpack_labels


@pytest.fixture
def store(tmp_path):
    with contextlib.closing(Store(tmp_path)) as store:
        yield store


def drawing(kind, row, source="page"):
    return with_pixels(Answer("", "", kind, source), np.array([row, row]), range(3))


def test_every_label_survives_packing():
    labels = np.arange(NO_CLASS, 255, dtype=np.int16).reshape(2, -1)
    assert np.array_equal(unpack_labels(pack_labels(labels)), labels)


def test_answers_come_back_as_they_went_in_and_count_once(store):
    answer = Answer("k", "p", "tag", "page", "O'Neil; --", (1,), (0, 2), b"\0x", 1.5, True)
    assert store.add([answer, answer]) == [answer]
    assert store.add([answer._replace(present=(2,))]) == []
    assert store.answers() == [answer]


def test_a_later_import_replaces_the_earlier_one_of_its_origin(store):
    first, second, third = (Answer(key, "p", "tag", "file", origin="tags/p") for key in "abc")
    store.add([first, Answer("d", "p", "tag", "page")])
    store.add([second, third])
    store.add([first])
    assert [answer.key for answer in store.answers() if not answer.undone] == ["d", "b", "c"]


def test_classes_keep_their_indices_and_get_distinct_colours(store):
    assert store.add_classes(named_classes(["cow", "it's"])) == [0, 1]
    assert store.add_classes(named_classes(["=1+1", "Cow "])) == [2, 0]
    with pytest.raises(InputError, match="up to 255"):
        store.add_classes(named_classes([f"class {index}" for index in range(253)]))
    assert store.classes().names == ("cow", "it's", "=1+1")
    assert len(np.unique(store.classes().colours, axis=0)) == 3


def test_newer_and_foreign_files_are_refused(tmp_path, store):
    store.connection.execute(f"PRAGMA user_version = {VERSION + 1}")
    with pytest.raises(InputError, match="Upgrade"):
        Store(tmp_path)
    (other := tmp_path / "other").mkdir()
    with contextlib.closing(sqlite3.connect(other / "answers.sqlite")) as database:
        database.execute("CREATE TABLE notes (text)")
    with pytest.raises(InputError, match="does not hold the answers"):
        Store(other)
    (other / "answers.sqlite").write_text("not a database" * 20)
    with pytest.raises(InputError, match="not a database"):
        Store(other)


def test_later_pixels_win_but_cannot_tell_erases_nothing():
    answers = [
        drawing("region", [0, 0, UNLABELLED, UNLABELLED]),
        drawing("region", [2, 2, UNLABELLED, UNLABELLED]),
        drawing("region", [NO_ANSWER] * 4),
    ]
    assert drawn(answers, (2, 4))[0].tolist() == [2, 2, NO_ANSWER, NO_ANSWER]


def test_tags_outlast_a_segmentation_but_not_a_correction():
    tag = with_tags(Answer("", "", "tag", "page"), [2])
    for source, expected in (("page", PRESENT), ("gallery", ABSENT)):
        answers = [tag, drawing("segmentation", [0, 0, NO_CLASS, NO_CLASS], source)]
        assert given_tags(in_effect(answers), 4).tolist() == [PRESENT, ABSENT, expected, UNKNOWN]


def test_enlarged_outlines_are_truer_than_stairs():
    def disc(side):
        return (np.hypot(*(np.mgrid[:side, :side] + 0.5 - side / 2)) < 0.4 * side).astype(np.int16)

    stairs = np.kron(disc(20), np.ones((10, 10)))
    assert np.sum(rescale_labels(disc(20), (200, 200)) != disc(200)) < np.sum(stairs != disc(200))
