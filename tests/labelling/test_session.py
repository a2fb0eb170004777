import shutil
from concurrent.futures import ThreadPoolExecutor
from threading import Event

import numpy as np
import pytest
from PIL import Image

from miml_jax.bags import ABSENT, NO_ANSWER, NO_CLASS, PRESENT, UNKNOWN
from miml_jax.errors import InputError
from miml_jax.labelling import prefetch as ahead
from miml_jax.labelling.layers import drawn
from miml_jax.labelling.offers import region_pixels
from miml_jax.labelling.progress import progress
from miml_jax.labelling.run import open_run
from miml_jax.labelling.session import Overtaken
from miml_jax.labelling.sources import Sources
from miml_jax.questions import KINDS, Question
from miml_jax.questions.values import Strokes
from miml_jax.sources.scenes import draw_scene
from miml_jax.web.app import create_app
from tests.sessions import (
    add_class,
    answer_truly,
    bag_named,
    candidates,
    dealt,
    give,
    opened,
    read_png,
    seconds_of,
    true_reply,
)


def same(left, right):
    return all(map(np.array_equal, left, right))


@pytest.mark.slow
def test_a_regions_class_lasts_as_long_as_its_label(session):
    assert dealt(session, "ann").guess is None
    for key, label in (("a", 0), ("b", 2), ("c", NO_ANSWER)):
        give(session, "ann", key, Question("region", 0, 1), label)
    assert session.current.named(0) == [2] and not candidates(session).region[0, 1]


def test_others_read_and_store_while_a_refit_is_under_way(session, monkeypatch):
    refit, begun, may_end = session.prefetcher.scored_state, Event(), Event()

    def slowly(updated):
        begun.set()
        assert may_end.wait(60)
        return refit(updated)

    monkeypatch.setattr(session.prefetcher, "scored_state", slowly)
    client = create_app(session).test_client()
    with ThreadPoolExecutor(2) as threads:
        first = threads.submit(give, session, "ann", "a", Question("tag", 0), 1)
        assert begun.wait(60)
        assert client.post("/api/presence", json={"person": "bob"}).json["changes"] == 1
        assert client.get("/api/progress?person=bob").json["answers"] == 0
        second = threads.submit(give, session, "bob", "b", Question("tag", 1), 2)
        while len(session.history()) < 2:
            assert not second.done()
        may_end.set()
        assert first.result() and second.result()
    assert (session.current.named(0), session.current.named(1)) == ([1], [2])


def test_a_failure_in_the_background_reaches_the_page_until_it_is_over(session):
    def fault():
        shown = create_app(session).test_client().post("/api/presence", json={"person": "ann"})
        return shown.json["describing_fault"]

    assert session.worker.submit("The sums are off", lambda: 1 / 0).exception()
    assert fault() == "The sums are off: division by zero"
    assert session.worker.submit("The sums are off", lambda: 1).result() == 1 and not fault()


def test_a_resumed_run_asks_the_same_next_question(scenes):
    with opened(scenes) as session:
        answer_truly(scenes, session, 6, seconds=2.0)
        before, seconds = dealt(session, "ann"), seconds_of(session, "ann")
    with opened(scenes, images=None, classes=None) as session:
        assert dealt(session, "ann").question == before.question
        assert same(seconds_of(session, "ann"), seconds)


def test_a_confirmed_guess_was_learned_while_the_person_thought(scenes, session, monkeypatch):
    answer_truly(scenes, session, 8, ["region"])
    offered = dealt(session, "ann", ["region"])
    session.worker.submit("", int).result()
    monkeypatch.setattr(ahead, "_refit_and_score", None)
    assert give(session, "ann", offered.key, offered.question, offered.guess)
    expected = session.current.learned().state
    np.testing.assert_allclose(session.current.state.belief.weights, expected.belief.weights)


@pytest.mark.slow
def test_people_at_once_never_share_a_question(scenes, session):
    def work(person):
        asked = []
        for _ in range(4):
            offered = dealt(session, person, ["region"])
            assert dealt(session, person, ["region"]).key == offered.key
            give(session, person, offered.key, offered.question, 0)
            asked.append(offered.question)
        return asked

    with ThreadPoolExecutor(4) as threads:
        asked = [question for own in threads.map(work, "abcd") for question in own]
    assert len(set(asked)) == len(session.store.answers()) == 16
    whole = [dealt(session, f"person {index}", ["segmentation"]) for index in range(20)]
    bags = [offered.question.bag for offered in whole if offered]
    assert len(set(bags)) == len(bags) < 20


@pytest.mark.parametrize("kind", ["tag", "region", "segmentation"])
def test_skips_teach_nothing_and_undo_asks_again(scenes, session, kind):
    blank, skipped = session.current.annotations, dealt(session, "ann", [kind])
    give(session, "ann", skipped.key, skipped.question, None, 1.0)
    offered = dealt(session, "ann", [kind])
    assert same(session.current.annotations, blank) and offered.question != skipped.question
    assert same(seconds_of(session, "ann"), seconds_of(session, "bob"))

    reply = true_reply(scenes, session, offered.question)
    give(session, "ann", offered.key, offered.question, reply)
    session.undo("bob", offered.key)
    assert not same(session.current.annotations, blank)
    assert session.ask_again(session.undo("ann", offered.key))
    assert session.undo("ann", offered.key).key == offered.key  # a request that comes twice
    again = dealt(session, "ann")
    assert same(session.current.annotations, blank) and again.question == offered.question
    assert kind != "segmentation" or np.array_equal(again.undone.labels, reply)
    assert not give(session, "ann", offered.key, offered.question, reply)
    assert session.last_answer("ann").key == skipped.key


@pytest.mark.slow
def test_timings_set_each_persons_seconds(scenes, session):
    answer_truly(scenes, session, 6, ["region"], "quick", 2.0)
    answer_truly(scenes, session, 6, ["region"], "slow", 25.0)
    quick, slow = (seconds_of(session, name).region[0, 0] for name in ("quick", "slow"))
    assert quick < 5 < 15 < slow
    shown = progress(
        session.current,
        session.history(),
        session.expected_seconds("quick"),
        session.now.gains,
        KINDS,
    )
    assert (shown["seconds"], shown["answers"], sum(shown["by_class"])) == (162, 12, 12)
    assert shown["lately"] and np.isfinite(shown["next_minute"])


@pytest.mark.slow
def test_nothing_more_says_nothing_of_a_later_class(scenes):
    with opened(scenes, classes=None) as session:
        give(session, "ann", "a", Question("tag", 0), 1)
        give(session, "ann", "b", Question("tag", 0), NO_CLASS)
        give(session, "ann", "c", Question("tag", 1), NO_ANSWER)
        assert (add_class(session, " big  boat"), add_class(session, "Big boat")) == (7, 7)
        tags = session.current.annotations.tags
        assert tags[0].tolist() == [ABSENT, PRESENT, *[ABSENT] * 5, UNKNOWN]
        assert (tags[1] == UNKNOWN).all() and not candidates(session).tag[1]
    with opened(scenes, classes=None) as session:
        assert session.current.classes.names[-1] == "big boat"
        assert np.array_equal(session.current.annotations.tags, tags)


def test_answers_stay_with_their_pixels_as_files_and_regions_change(scenes, caplog):
    images, mask = scenes / "images", read_png(scenes / "masks" / "scene_000.png")
    with opened(scenes) as session:
        whole, part, gone = (bag_named(session, f"scene_00{index}.png") for index in range(3))
        give(session, "ann", "a", Question("segmentation", whole), mask)
        give(session, "ann", "b", Question("region", part, 2), 5)
        give(session, "ann", "c", Question("tag", gone), 6)
        pixels = region_pixels(session.pool, Question("region", part, 2))
    (images / "sub folder").mkdir()
    (images / "scene_000.png").rename(images / "sub folder" / "é.png")
    (images / "scene_001.png").rename(images / "scene_000.png")
    shutil.copy(images / "scene_000.png", images / "copy.png")
    (images / "scene_002.png").rename(scenes / "aside.png")
    Image.fromarray(draw_scene(20)[0]).save(images / "new.png")
    with opened(scenes, regions="ncuts") as session:
        assert "1 image with answers is not in" in caplog.text
        whole, part = bag_named(session, "sub folder/é.png"), bag_named(session, "copy.png")
        assert session.pool.images[part].names == ["copy.png", "scene_000.png"]
        assert np.array_equal(drawn(session.current.answers[part], mask.shape) == 5, pixels)
        assert np.array_equal(drawn(session.current.answers[whole], mask.shape), mask)
        assert not candidates(session).region[whole].any()
    (scenes / "aside.png").rename(images / "new.png")
    with opened(scenes) as session:
        assert session.pool.describer.recipe.regions == "ncuts"
        assert session.current.named(bag_named(session, "new.png")) == [6]


def test_given_tags_and_masks_are_answers_once(scenes):
    masks, tags = scenes / "images" / "masks", scenes / "tags.csv"
    masks.mkdir()
    shutil.copy(scenes / "masks" / "scene_000.png", masks)
    for text, expected, stored in (("Sky ", 0, 2), ("sky", 0, 2), ("boat", 7, 3)):
        tags.write_text(f"image,tags\nscene_001,{text}\n")
        with opened(scenes, masks=masks, tags=tags, classes=scenes / "classes.csv") as session:
            assert session.current.named(bag_named(session, "scene_001.png")) == [expected]
            assert len(session.store.answers()) == stored
    with opened(scenes) as session:
        assert len(session.pool.images) == 8
        masked = bag_named(session, "scene_000.png")
        assert (
            session.current.named(masked) == np.unique(read_png(masks / "scene_000.png")).tolist()
        )
        assert not candidates(session).point[masked].any()


def test_an_image_that_vanishes_is_passed_over(scenes, session, caplog):
    for index in range(7):
        (scenes / "images" / f"scene_00{index}.png").unlink()
    assert dealt(session, "ann").question.bag == bag_named(session, "scene_007.png")
    (scenes / "images" / "scene_007.png").write_bytes(b"edited")
    assert dealt(session, "bob", ["segmentation"]) is None


def test_a_run_has_one_writer_and_never_takes_a_fitted_models_place(scenes, session, miml):
    for command in (["annotate"], ["ask", "--budget=9", "--out=x.json"], ["tell", "--answers=x"]):
        status, _, errors = miml(*command, "--run", scenes / "run")
        assert status == 2 and "is in use" in errors
    (scenes / "run.json").write_text('{"format": "miml-jax run"}')
    sources = Sources(str(scenes / "images"), "a,b")
    with pytest.raises(InputError, match="fitted or simulated"), open_run(scenes, sources):
        pass


def test_an_answer_is_kept_while_its_image_is_away_and_learned_later(scenes, session):
    (scenes / "images").rename(scenes / "away")
    stroke = Strokes(0, np.array([[5, 5], [5, 6]]), np.array([2, 2]))
    assert give(session, "ann", "a", Question("fix", 0), stroke)
    assert len(session.store.answers()) == 1 and not session.current.has_model()
    (scenes / "away").rename(scenes / "images")
    assert dealt(session, "ann") and session.current.named(0) == [2]


def test_a_correction_is_not_covered_by_a_question_that_was_open(session):
    offered = dealt(session, "ann", ["segmentation"])
    give(session, "bob", "a", offered.question, np.full((120, 160), 1), is_correction=True)
    with pytest.raises(Overtaken, match="bob has corrected"):
        give(session, "ann", offered.key, offered.question, np.full((120, 160), 2))
    assert session.current.named(offered.question.bag) == [1]


def test_a_files_labels_that_were_taken_back_stay_so(scenes):
    (tags := scenes / "tags.csv").write_text("image,tags\nscene_001,sky\n")
    with opened(scenes, tags=tags) as session:
        session.set_undone([session.history()[0].key], True)
    with opened(scenes, tags=tags) as session:
        assert not session.current.has_model()


def test_a_question_that_was_answered_just_before_a_kill_is_not_held_again(scenes):
    holds = scenes / "run" / "holds.json"
    with opened(scenes) as session:
        offered, before = dealt(session, "ann", ["tag"]), holds.read_bytes()
        give(session, "ann", offered.key, offered.question, 1)
    holds.write_bytes(before)
    with opened(scenes) as session:
        assert dealt(session, "ann", ["tag"]).key != offered.key
