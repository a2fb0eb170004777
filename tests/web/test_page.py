"""One person answers questions."""

import json
import zipfile

import numpy as np
import pytest

from miml_jax.io.images import content_hash
from miml_jax.store.drawings import unpack_labels
from tests.sessions import (
    NAMES,
    read_png,
)
from tests.web.pages import answers, expect, pixels

MARKUP = "<b>x</b> it's"


def test_from_an_unlabelled_folder_to_an_export(ann, scenes):
    ann.ask_for("tag")
    expect(ann["#confirm"]).to_be_disabled()
    ann.press("2")
    ann.ask_for("region")
    first = ann.file()
    ann.press("w", "a", "Enter")
    assert [(a.kind, a.present, a.person) for a in answers(scenes)] == [
        ("tag", (1,), "Ann"),
        ("region", (2,), "Ann"),
    ]
    ann.press("ArrowLeft")
    assert len(answers(scenes)) == 1 and ann.file() == first
    ann.press("Control+y")
    assert len(answers(scenes)) == 2
    ann.press("Control+z")
    ann.page.keyboard.type(MARKUP)
    ann.press("Enter")  # a slip of the fingers must not make a class
    assert len(answers(scenes)) == 1
    ann.press("Shift+Enter")
    assert answers(scenes)[-1].present == (7,)
    expect(ann["#choice7 .name"]).to_have_text(MARKUP)
    expect(ann["#choice7 .count"]).to_have_text("1")
    ann.press("ArrowRight", "?")
    assert [(a.skipped, a.present) for a in answers(scenes)[-2:]] == [(True, ()), (False, ())]
    for _ in range(30):
        if ann[".guess"].count():
            break
        ann.press("1")
    ann.press("Enter")
    assert answers(scenes)[-1].guessed

    ann.ask_for("segmentation")
    name = ann.file()
    ann.press("4")
    ann.drag((96, 16), (96, 144))
    ann.wait_for_mask()
    ann.press("Enter")
    labels = unpack_labels(answers(scenes)[-1].pixels)
    assert (labels[96, 16:145] == 3).all() and labels.min() >= 0

    renamed = next(path for path in (scenes / "images").iterdir() if path.name != name)
    renamed.rename(renamed.with_name("other.png"))
    ann.click("#show-export")
    ann.page.check("#name-people")
    with ann.page.expect_download() as download:
        ann.page.click("[data-format=masks]")
    expect(ann["#exporting"]).to_contain_text(f"leaves out {renamed.name}")
    with zipfile.ZipFile(download.value.path()) as archive:
        assert np.array_equal(read_png(archive.open(name)), labels)
        sources = json.loads(archive.read("sources.json"))
        assert len(sources["images"]) == 7 and sources["images"][name]["people"] == ["Ann"]


def test_examples_come_first_and_then_points(ann, scenes):
    sought = []
    for index in range(7):
        sought.append(NAMES.index(ann["#hint .chip"].inner_text()))
        other = ann["#elsewhere button"].nth(index)
        other.click()
        expect(ann["#file"]).to_have_text(name := other.get_attribute("title"))
        ann.drag((90, 10 + 20 * index))
        ann.settle()
    assert sorted(sought) == list(range(7))
    assert answers(scenes)[-1].picture == content_hash(scenes / "images" / name)
    assert pixels(answers(scenes)[-1], sought[-1]).tolist() == [[90, 130]]

    ann.ask_for("points")
    expect(ann["#close-up img"]).to_be_visible()
    beside = ann[".tick"].count()
    ann.click(".tick")
    ann.press("Enter")
    points = answers(scenes)[7:]
    assert len(points) == beside > 1 and len({point.present for point in points}) == 1
    ann.press("Control+z")
    expect(ann["#toast"]).to_contain_text(f"Took back {beside} points of")
    assert len(answers(scenes)) == 7 and ann[".tick"].count() == beside - 1
    assert ann[".tick img"].first.evaluate("(image) => image.naturalWidth") == 128


def test_slips_of_the_fingers_store_nothing(ann, scenes):
    ann.ask_for("tag")
    ann.page.keyboard.type("grassland")
    ann.press("Shift+Enter")
    expect(ann["#choice7 kbd"]).to_have_text("8")
    for _ in range(8):
        if ann["#choice1 .note"].count():
            break
        ann.press("2")
    expect(ann["#worth"]).to_contain_text("no example yet of sky, water, road and 3 more")
    count = len(answers(scenes))
    ann.page.keyboard.type("grass")
    ann.press("Enter")
    expect(ann["#toast"]).to_contain_text("already named")
    ann.press("Escape")

    ann.page.clock.pause_at(ann.page.evaluate("Date.now() / 1000 + 1"))
    ann.page.keyboard.press("1")
    ann.page.wait_for_selector("#work[aria-busy=false]")
    ann.page.clock.fast_forward(100)
    ann.press("3")
    assert [answer.present for answer in answers(scenes)[count:]] == [(0,)]


def test_the_clock_counts_all_work_and_no_absence(ann, address, scenes):
    def hide(hidden):
        ann.page.evaluate(
            """(value) => {
              Object.defineProperty(document, "hidden", { value, configurable: true });
              document.dispatchEvent(new Event("visibilitychange"));
            }""",
            hidden,
        )

    def team_seconds():
        return ann.page.request.get(f"{address}api/progress?person=Ann").json()["seconds"]

    ann.ask_for("region")
    ann.page.clock.pause_at(ann.page.evaluate("Date.now() / 1000 + 100"))
    ann.press("1")
    ann.page.clock.fast_forward(8_000)
    hide(True)
    ann.page.clock.fast_forward(20_000)
    hide(False)
    ann.page.clock.fast_forward(2_000)
    ann.press("1")
    ann.page.clock.fast_forward(3_600_000)
    expect(ann["#time"]).to_have_class("paused")
    ann.press("1")
    assert [answer.seconds for answer in answers(scenes)[1:]] == pytest.approx([10.35, 5], abs=0.1)

    before = team_seconds()
    for leave in (
        lambda: ann.press("ArrowLeft"),
        lambda: ann.ask_for("tag"),
        lambda: ann.press("2"),
    ):
        ann.page.clock.fast_forward(20_000)
        leave()
    assert team_seconds() - before == pytest.approx(61, abs=1)
    assert answers(scenes)[-1].seconds == pytest.approx(20.35, abs=0.1)


def test_every_control_is_within_reach_in_small_windows(address, visit):
    name = "می\u200cنا"
    person = visit(address, name)
    expect(person["#person"]).to_have_text(name)
    for kind in ("point", "segmentation"):
        person.ask_for(kind)
        for width, height in ((853, 533), (683, 625), (1366, 625)):
            person.page.set_viewport_size({"width": width, "height": height})
            covered = person.page.evaluate(
                """[...document
                  .querySelectorAll(":is(header, #work) :is(button,input,select,li)")]
                  .filter((control) => {
                    const { x, y, width, height } = control.getBoundingClientRect();
                    const found = document.elementFromPoint(x + width / 2, y + height / 2);
                    return width && !control.contains(found);
                  }).map((control) => control.outerHTML)"""
            )
            assert covered == [] and person["#frame"].bounding_box()["height"] > 300
