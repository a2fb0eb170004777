"""Questions that pass to others, the history's bulk buttons, and photos that go away."""

import time

from miml_jax.labelling import holds
from miml_jax.labelling.offers import answer_to
from miml_jax.questions import Question
from tests.sessions import opened
from tests.web.pages import Person, answers, expect, serving


def test_every_tab_has_a_question_of_its_own(ann, address, scenes, monkeypatch):
    def later(seconds):
        now = {"time": lambda: time.time() + seconds}
        monkeypatch.setattr(holds, "time", type("Later", (), now))

    ann.ask_for("segmentation")
    key, name = ann.key(), ann.file()
    with ann.page.expect_popup() as popup:  # it gets a copy of all that the tab has stored
        ann.page.evaluate("window.open(location.href)")
    copy = Person.at(popup.value)
    assert copy.file() != name
    copy.page.close()
    ann.reload()
    assert ann.key() == key

    ann.page.clock.pause_at(ann.page.evaluate("Date.now() / 1000 + 1"))
    ann.drag((30, 10), (30, 50))
    later(500)
    other = {"person": "Bob", "tab": "other", "only": "segmentation"}
    passed = ann.page.request.post(f"{address}api/question", data=other).json()["question"]
    assert passed["name"] == name
    ann.page.clock.resume()
    ann.page.evaluate("document.dispatchEvent(new Event('visibilitychange'))")
    expect(ann["#warning"]).to_contain_text("passed to someone else. Your strokes are kept")
    assert ann.file() != name and ann.strokes() == 1

    later(1000)
    ann.ask_for("point")  # whoever is back with a key answers nothing that has passed on
    ann.page.clock.pause_at(ann.page.evaluate("Date.now() / 1000 + 1"))
    later(2000)
    ann.page.clock.set_system_time(time.time() + 1000)
    ann.page.request.post(f"{address}api/question", data=other | {"only": "point"})
    ann.press("1")
    expect(ann["#warning"]).to_contain_text("passed to someone else")
    assert answers(scenes) == []

    (scenes / "images" / (name := ann.file())).write_bytes(b"edited")
    ann.page.clock.fast_forward(5_000)
    expect(ann["#warning"]).to_contain_text(f"{name} has been deleted, renamed or edited")
    assert ann.file() != name


def test_the_history_tells_people_apart_and_takes_back_all_of_theirs_once(scenes, visit):
    people = ["René"] * 10 + ["Rene", "राम", "रमा", "Ann"]
    with opened(scenes, classes=None) as session:
        asked = [Question("point", at % 2, at) for at in range(len(people))]
        session.store.add(
            answer_to(session.current, asked[at], at % 3, str(at), person)
            for at, person in enumerate(people)
        )
        lost = session.pool.images[1].names[0]
    with serving(scenes) as address:
        ann = visit(address)
        (scenes / "images" / lost).rename(scenes / "images" / "other.png")
        ann.click("#show-history")
        assert set(ann["#history-person option"].all_inner_texts()) == {"Everyone", *people}
        expect(ann["#history .lost"]).to_have_count(7)
        expect(ann["#history .lost"].first).to_contain_text([f"{lost} has been deleted"])
        ann.page.select_option("#history-person", label="René")
        expect(ann["#take-back"]).to_have_text("Take back these 10")
        sender = {"person": "René", "only": "point", "label": 0}
        point = ann.page.request.post(f"{address}api/question", data=sender).json()["question"]
        ann.page.request.post(f"{address}api/answer", data=point | sender)
        ann.page.dblclick("#take-back", delay=300)
        expect(ann["#toast"]).to_have_text("Took back 11 answers.")
        assert [answer.person for answer in answers(scenes)] == people[10:]
        ann.settle()
        ann.press("Control+z")
        assert len(answers(scenes)) == 15
        ann.press("Control+y")
        assert len(answers(scenes)) == 4

        ann.click("#show-gallery")
        expect(ann["#cards .lost"]).to_contain_text([f"{lost} has been deleted"])
        ann.page.select_option("#gallery-state", "untouched")
        ann.page.fill("#search", "007")
        ann.page.reload()
        expect(ann["#cards > *"]).to_have_count(1)
        assert ann["#gallery-state"].input_value() == "untouched"
    ann.page.click("#show-export")
    ann.page.click("[data-format=csv]")
    expect(ann["#exporting"]).to_contain_text("The server is not answering")
