"""Renaming, merging and removing classes, which rewrites no answer."""

import json
import shutil

import numpy as np
import pytest
from skimage.color import rgb2lab

from miml_jax.bags import ABSENT, NO_CLASS, PRESENT, UNKNOWN
from miml_jax.errors import InputError
from miml_jax.io.classes import default_colours
from miml_jax.labelling.layers import drawn
from miml_jax.questions import Question
from miml_jax.store.drawings import Drawing
from miml_jax.web.app import create_app
from tests.sessions import (
    NAMES,
    add_class,
    bag_named,
    change_class,
    dealt,
    give,
    opened,
    read_png,
)

SIZE = (120, 160)


@pytest.fixture
def change(miml, scenes):
    return lambda *flags: miml("classes", "--run", scenes / "run", *flags)


@pytest.mark.slow
def test_changes_by_command_reach_the_masks_and_can_be_taken_back(scenes, miml, change):
    mask = read_png(scenes / "masks" / "scene_003.png")  # sky, grass, tree and sheep
    with opened(scenes) as session:
        bag = bag_named(session, "scene_003.png")
        give(session, "ann", "whole", Question("segmentation", bag), mask)
        give(session, "ann", "tree", Question("tag", bag - 1), 4)
    assert change("--rename", "Grass", "--to", "meadow")[0] == 0
    assert change("--recolour", "meadow", "--to", "#00AA00")[0] == 0
    assert change("--merge", "sky", "--to", "water")[0] == 0
    status, listed, _ = change("--remove", "tree")
    assert status == 0 and "0  #00aa00  meadow" in listed and "sky: merged into water" in listed
    left = ["meadow", "water", "road", "house", "sheep", "boat"]
    assert json.loads((scenes / "run" / "run.json").read_text())["classes"] == left

    with opened(scenes) as session:  # by the command that started the run
        assert list(session.current.classes.names) == left
        expected = np.array([1, 0, 1, 2, -1, 3, 4, 5])[mask]
        assert np.array_equal(drawn(session.current.answers[bag], SIZE), expected)
        give(session, "ann", "later", Question("tag", bag - 1), 4)
        give(session, "ann", "no more", Question("tag", bag - 1), NO_CLASS)
    assert change("--restore", "sky")[0] == change("--restore", "tree")[0] == 0
    with opened(scenes) as session:
        assert np.array_equal(drawn(session.current.answers[bag], SIZE), mask)
        tags = session.current.annotations.tags[bag - 1].tolist()
        assert tags == [*[ABSENT] * 4, PRESENT, ABSENT, PRESENT, ABSENT]


def test_a_change_that_makes_no_sense_is_refused(change):
    before = change()
    for flags, cause in (
        (["--rename", "skye", "--to", "air"], "nearest is 'sky'"),
        (["--rename", "sky", "--to", "Grass"], "Merge the two"),
        (["--rename", "sky", "--to", "void"], "cannot be the name"),
        (["--rename", "sky"], "need --to"),
        (["--recolour", "sky", "--to", "blue"], "six hex digits"),
        (["--merge", "sky", "--to", "sky"], "into itself"),
        (["--remove", "sky", "--restore", "sky"], "one change"),
    ):
        status, _, errors = change(*flags)
        assert status == 2 and cause in errors
    assert change() == before


@pytest.mark.slow
@pytest.mark.parametrize("names_ids", [True, False])
def test_an_answer_means_the_classes_that_its_sender_saw(session, names_ids):
    client = create_app(session).test_client()
    turn = client.post("/api/question", json={"person": "ann", "only": "tag"}).json
    message = turn["question"] | {
        "person": "ann",
        "class_ids": turn["class_ids"] if names_ids else None,
    }
    client.post("/api/classes/remove", json={"id": 0})
    client.post("/api/classes/merge", json={"id": 5, "into": 2})
    assert client.post("/api/answer", json=message | {"label": 0}).status_code == 409
    assert client.post("/api/answer", json=message | {"label": 5}).json["counted"]
    assert session.current.classes.names[session.history()[0].present[0]] == NAMES[2]
    assert client.post("/api/classes", json={"name": NAMES[0]}).json["label"] == 0


@pytest.mark.slow
def test_a_former_name_can_become_a_new_class(session):
    change_class(session, "rename", 2, "truck")
    assert add_class(session, "water") == 8


def test_a_change_that_cannot_be_made_leaves_the_classes_as_they_were(scenes, session):
    give(session, "ann", "a", Question("fix", 0), Drawing(np.full((2, 2), 2, np.int16), 0, 0, SIZE))
    session.pool.file(0).path.unlink()
    session.pool.describer.planes.cache_clear()
    shutil.rmtree(scenes / "run" / "cache")
    with pytest.raises(InputError, match="Put it back"):
        change_class(session, "remove", 0)
    assert session.store.classes().names == session.now.catalogue.classes().names == tuple(NAMES)
    assert (
        create_app(session)
        .test_client()
        .get(f"/photo/{session.pool.images[0].content}")
        .status_code
        == 410
    )


@pytest.mark.slow
def test_corrections_outlive_merges_and_removals(scenes):
    boat = Drawing(np.full((2, 2), 7, np.int16), 0, 0, SIZE)
    with opened(scenes, masks=scenes / "masks") as session:
        give(session, "ann", "a", Question("fix", 0), boat)
        add_class(session, "ground")
        change_class(session, "merge", 3, 8)
        change_class(session, "remove", 7)
    with opened(scenes, masks=scenes / "masks") as session:
        assert len(session.store.answers()) == 9
        assert (drawn(session.current.answers[0], SIZE) < 0).sum() == 4


def test_a_client_that_names_no_classes_denies_only_those_that_it_was_shown(scenes):
    with opened(scenes, classes=None) as session:
        offered = dealt(session, "ann", ["tag"])
        add_class(session, "boat")
        give(session, "ann", offered.key, offered.question, NO_CLASS)
        tags = session.current.annotations.tags[offered.question.bag]
        assert tags.tolist() == [*[ABSENT] * 7, UNKNOWN]


def test_default_colours_are_far_apart_and_show_in_both_themes():
    lab = rgb2lab(default_colours(12))
    distances = np.linalg.norm(lab[:, None] - lab, axis=-1) + 100 * np.eye(12)
    assert distances.min() > 30 and lab[:, 0].min() > 40 and lab[:, 0].max() < 91
