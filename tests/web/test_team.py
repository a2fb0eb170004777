"""Several people, the history, the classes, and a server that goes away."""

import re
import subprocess
import sys
from urllib.parse import urlsplit

import numpy as np
import pytest

from miml_jax.labelling import holds
from miml_jax.labelling.layers import drawn
from miml_jax.labelling.offers import answer_to
from miml_jax.questions import Question
from tests.sessions import (
    NAMES,
    bag_named,
    give,
    opened,
    read_png,
)
from tests.web.pages import SIZE, answers, expect, serving


@pytest.mark.slow
def test_a_killed_server_costs_no_work_and_deals_no_question_twice(scenes, visit):
    def start(*flags):
        command = [sys.executable, "-m", "miml_jax", "annotate", f"--run={scenes / 'run'}", *flags]
        server = subprocess.Popen(command, stdout=subprocess.PIPE, text=True)
        return server, re.search(r"http://\S+", server.stdout.readline())[0]

    server, address = start("--port=0")
    try:
        ann, bob = visit(address), visit(address, "Bob")
        ann.ask_for("segmentation")
        ann.drag((30, 10), (30, 50))
        bob.ask_for("region")
        name = ann.file()
        server.kill()
        server.communicate()
        bob.page.keyboard.press("3")
        expect(bob["#trouble"]).to_contain_text("not answering")
        bob.page.goto("about:blank")
        bob.faults.clear()
        server, again = start()
        assert again == address
        namesake = visit(address, "ann")
        namesake.ask_for("segmentation")
        ann.reload()
        assert (ann.file(), ann.strokes()) == (name, 1) and namesake.file() != name
        bob.page.goto(address)
        bob.settle()
        assert [(answer.person, answer.present) for answer in answers(scenes)] == [("Bob", (2,))]
    finally:
        server.kill()
        server.communicate()


def test_an_answer_waits_for_its_own_run_and_the_next_question_for_its_photo(scenes, visit):
    with serving(scenes) as address:
        ann, port = visit(address), urlsplit(address).port
        ann.ask_for("region")
    key = ann.key()
    ann.page.keyboard.press("3")
    flags = {"classes": ",".join(NAMES[-2::-1]), "features": "textons"}
    with serving(scenes, "other", port, cache=str(scenes / "run" / "cache"), **flags):
        expect(ann["#trouble"]).to_contain_text("Another run")
    hanging = []
    ann.page.route("**/photo/*", lambda route: hanging.append(route))
    with serving(scenes, port=None), ann.page.expect_request("**/photo/*"):
        ann.page.wait_for_event("request", lambda sent: "/photo/" in sent.url)
        ann.page.clock.fast_forward(9_000)
        expect(ann["#trouble"]).to_contain_text("taking long")
        ann.page.keyboard.press("4")
        assert ann.key() == key
        ann.page.unroute_all(behavior="ignoreErrors")
        ann.page.clock.fast_forward(60_000)
        ann.settle()
    assert ann.key() != key and answers(scenes, "other") == []
    assert [answer.present for answer in answers(scenes)] == [(2,)]


def test_colleagues_are_warned_and_cover_nothing_unseen(ann, address, visit, scenes):
    bob = visit(address, "Bob")
    ann.ask_for("segmentation")
    ann.drag((30, 10), (30, 50))
    bob.open_image(ann.file())
    expect(bob["#warning"]).to_contain_text("Ann has this image open")
    bob.press("3")
    bob.drag((90, 10), (90, 50))
    bob.press("Control+s")
    ann.wait_for_mask()
    ann.press("Enter")
    expect(ann["#warning"]).to_contain_text("Bob has corrected this image")
    ann.wait_for_mask()
    ann.press("Enter")
    labels = drawn(answers(scenes), SIZE)
    assert (labels[30, 10:51] == 0).all() and (labels[90, 10:51] == 2).all()

    ann.ask_for("tag")
    bob.click("#show-classes")
    bob.page.fill("#new-class", "boat")
    bob.press("Enter")
    expect(bob["[aria-label='Name of boat']"]).to_be_visible()
    ann.press("0")
    assert answers(scenes)[-1].absent == tuple(range(7))


def test_the_page_says_why_it_has_no_question_and_recovers(
    ann, address, visit, scenes, monkeypatch
):
    ann.ask_for("fix")
    expect(ann["#prompt"]).to_contain_text("of that kind")
    (scenes / "images").rename(scenes / "away")
    ann.ask_for("segmentation")
    expect(ann["#prompt"]).to_contain_text("cannot be read")
    (scenes / "away").rename(scenes / "images")
    ann.page.clock.fast_forward(5_000)
    expect(ann["#prompt"]).to_have_text("Label the whole image")
    ann.settle()
    ann.press(*["ArrowRight"] * 7)
    bob = visit(address, "Bob")
    bob.ask_for("segmentation")
    expect(bob["#prompt"]).to_contain_text("Others have")
    ann.page.close()
    bob.page.wait_for_timeout(2000)  # a request that is under way would renew her hold
    now = holds.time.time
    monkeypatch.setattr(holds, "time", type("Later", (), {"time": lambda: now() + 121}))
    expect(bob["#prompt"]).to_have_text("Label the whole image")


@pytest.mark.slow
def test_a_team_reviews_answers_and_mends_its_classes(scenes, visit):
    with opened(scenes, classes=None) as session:
        for index in range(24):
            bag = bag_named(session, name := f"scene_00{(3, 5, 6, 7)[index % 4]}.png")
            rows = session.pool.points(bag)[:, 0]
            pixel = int(np.flatnonzero(rows < 20 if index < 12 else rows > 110)[index])
            label = int(read_png(scenes / "masks" / name)[tuple(session.pool.points(bag)[pixel])])
            who, key = ("Eve", "wrong") if index == 5 else ("Dee", str(index))
            give(session, who, key, Question("point", bag, pixel), 1 if index == 5 else label)
    with serving(scenes) as address:
        dee = visit(address, "dee")
        expect(dee["#person"]).to_have_text("Dee")
        dee.click("#show-history")
        expect(dee["#history article"]).to_have_count(24)
        expect(dee["#history article"].first).to_contain_text("Eve")
        assert not dee["#history-people p"].count()  # one slip names nobody
        dee.page.wait_for_function("() => document.querySelector('#history img').naturalWidth")
        dee.page.select_option("#history-person", "dee")
        dee.page.click("#take-back")
        expect(dee["#restore"]).to_have_text("Restore these 23")
        assert [answer.key for answer in answers(scenes)] == ["wrong"]
        dee.page.click("#restore")
        expect(dee["#take-back"]).to_have_text("Take back these 23")

        dee.page.set_viewport_size({"width": 620, "height": 400})
        dee.click("#show-gallery")
        dee.page.select_option("#gallery-order", "name")
        dee.page.click('#cards button[title="scene_006.png"]')
        dee.wait_for_mask()
        dee.settle()
        dee.press("Enter")
        expect(dee['#cards button[title="scene_006.png"]']).to_be_in_viewport()
        dee.page.select_option("#gallery-state", "whole")
        expect(dee["#cards button"]).to_have_text(["scene_006.png✓ labelled"])
        dee.page.fill("#search", "005")
        expect(dee["#cards button"]).to_have_count(0)

        before = drawn(answers(scenes)[-1:], SIZE)
        dee.click("#show-questions")
        dee.click("#show-classes")
        dee.page.fill("[aria-label='Name of grass']", "meadow")
        dee.press("Enter")
        dee.page.select_option("[aria-label='Merge sky into']", label="meadow")
        dee.page.click("[aria-label='Merge sky']")
        expect(dee[".former"]).to_contain_text("sky: merged into meadow")
        dee.press("Escape")
        expect(dee["#choice2 kbd"]).to_have_text("3")
        assert np.array_equal(drawn(answers(scenes)[-1:], SIZE), np.maximum(before - 1, 0))


@pytest.mark.slow
def test_whoever_swaps_two_classes_comes_first_in_the_history_and_is_named(scenes, visit):
    sky, grass = NAMES.index("sky"), NAMES.index("grass")
    with opened(scenes) as session:
        pool, points = session.pool, []
        for bag, image in enumerate(pool.images):
            labels = read_png(scenes / "masks" / image.names[0])[*pool.points(bag)[:24].T]
            points += [(bag, at, int(x)) for at, x in enumerate(labels) if x in (sky, grass)]
        for turn, (bag, at, label) in enumerate(points[:: len(points) // 46][:46]):
            person, label = ("Eve", sky + grass - label) if turn >= 40 else ("Dee", label)
            answer = answer_to(
                session.current, Question("point", bag, at), label, str(turn), person
            )
            session.store.add([answer])
    with serving(scenes) as address:
        dee = visit(address, "Dee")
        dee.click("#show-history")
        expect(dee["#history-people p"]).to_contain_text(["of the answers from Eve seem wrong"])
        assert all("Eve" in text for text in dee["#history article"].all_inner_texts()[:6])
        dee.page.click("#history-people button")
        expect(dee["#take-back"]).to_have_text("Take back these 6")
