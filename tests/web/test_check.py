"""A person checks their masks on the page."""

import json

import numpy as np
import pytest

from miml_jax.questions import Question
from miml_jax.store.checks import load_check
from miml_jax.web.app import create_app
from tests.sessions import (
    NAMES,
    give,
    read_png,
    true_reply,
)
from tests.web.pages import answers, expect, serving


@pytest.mark.slow
def test_a_check_hides_the_guess_trains_nothing_and_judges_a_target(scenes, visit, miml):
    few = scenes / "few"
    few.mkdir()
    for path in sorted((scenes / "masks").iterdir())[:4]:
        (few / path.name).write_bytes(path.read_bytes())
    with serving(scenes, masks=str(few), classes=str(scenes / "classes.csv")) as address:
        ann, before = visit(address), answers(scenes)
        with ann.page.expect_response("**/api/check/question") as first:
            ann.click("#show-check")
        asked = first.value.json()["question"]
        assert (
            asked["guess"] is None and not ann[".guess"].count() and ann["#confirm"].is_disabled()
        )
        while len({point.number for point in load_check(scenes / "run").points}) < 31:
            label = read_png(scenes / "masks" / asked["name"])[tuple(asked["place"])]
            with ann.page.expect_response("**/api/check/answer") as reply:
                ann.click(f"#choice{label}")
            last, asked = asked, reply.value.json()["question"]
        ann.press("ArrowLeft")
        ann.reload()
        assert (
            ann.key() == last["key"]
            and len({p.number for p in load_check(scenes / "run").points}) == 30
        )
        expect(ann["#quality-basis"]).to_have_text("From 30 points")

        ann.click("#show-findings")
        assert ann["#check-table tbody tr"].count() == len(NAMES)
        ann.page.fill("#target-iou", "0.2")
        ann.page.keyboard.press("Enter")
        expect(ann["#check-advice"]).to_contain_text("target of 0.2 mean IoU is met")

        ann.press("Escape")
        ann.click("#show-check")
        assert answers(scenes) == before
        ann.ask_for("point")
        ann.press("1")
        expect(ann["#quality-basis"]).to_have_text("From 30 points, as of 1 answer ago")

    found = json.loads(miml("check", "--run", scenes / "run", "--json")[1])
    true = np.mean([read_png(path) == 0 for path in (scenes / "masks").iterdir()])
    assert found["share"][NAMES[0]]["low"] < true < found["share"][NAMES[0]]["high"]
    assert miml("measure", "--run", scenes / "run", "--out", scenes / "measured")[0] == 0
    assert "a check of 30 points" in " ".join((scenes / "measured/report.html").read_text().split())
    extras = "--probabilities", "--doubt", "--overlays"
    _, out, _ = miml(
        "export", "--run", scenes / "run", "--format", "masks", *extras, "--out", scenes / "out"
    )
    doubts = [read_png(path).max() for path in sorted((scenes / "out/doubt").iterdir())]
    assert "calibrated on the 30 points" in out and max(doubts[:4]) == 0 < min(doubts[4:])


def test_a_few_points_come_again_and_count_once(scenes, session):
    for bag in range(2):
        question = Question("segmentation", bag)
        give(session, "ann", str(bag), question, true_reply(scenes, session, question))
    client, sender = create_app(session).test_client(), {"person": "ann"}
    asked, numbers = client.post("/api/check/question", json=sender).json["question"], []
    for _ in range(24):
        label = int(read_png(scenes / "masks" / asked["name"])[tuple(asked["place"])])
        numbers.append(asked["number"])
        reply = client.post("/api/check/answer", json=asked | sender | {"label": label})
        asked = reply.json["question"]
    again = max(numbers, key=numbers.count)
    assert 18 <= len(set(numbers)) < 24
    assert client.get("/api/check").json["points"] == len(set(numbers))
    looks = [one.look for one in load_check(scenes / "run").points if one.number == again]
    assert looks == list(range(numbers.count(again)))
