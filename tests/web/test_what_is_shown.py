"""What a person sees while they draw is what is stored, and nothing moves under their hand."""

import io
import zipfile

import numpy as np

from miml_jax.bags import UNLABELLED
from miml_jax.labelling.layers import drawn
from tests.sessions import read_png
from tests.web.pages import SIZE, answers, expect, pixels

NAME = "scene_003.png"


def exported(person, address):
    archive = person.page.request.get(f"{address}api/export/masks").body()
    return read_png(zipfile.ZipFile(io.BytesIO(archive)).open(NAME))


def last_mask(person, action):
    """The mask that the page shows after the `action`."""
    with person.page.expect_response("**/api/mask") as reply:
        action()
    person.wait_for_mask()
    runs = reply.value.json()["labels"]
    return np.repeat(runs["values"], runs["lengths"]).reshape(runs["size"])


def test_a_touch_up_changes_no_other_pixel_even_after_a_reload(ann, address, scenes):
    ann.open_image(NAME)
    ann.set_size(3)
    for key, row in (("1", 3), ("2", 116)):
        ann.press(key)
        shown = last_mask(ann, lambda row=row: ann.drag((row, 0), (row, 159)))
    ann.page.uncheck("#follow")
    ann.press("5")
    ann.drag((60, 10), (60, 150))
    ann.press("]")
    ann.drag((3, 50), (3, 60))
    assert np.array_equal(last_mask(ann, ann.reload), shown)
    expect(ann["#follow"]).not_to_be_checked()
    expect(ann["#tools [aria-pressed=true]"]).to_have_text("Eraser")
    expect(ann["#choice4"]).to_have_attribute("aria-selected", "true")
    assert ann["#size"].input_value() == "3"
    assert 4 in last_mask(ann, lambda: ann.page.check("#follow"))
    assert np.array_equal(last_mask(ann, lambda: ann.page.uncheck("#follow")), shown)

    ann.click("#show-export")
    expect(ann["#export-drafts"]).to_contain_text("Drafts are left out")
    ann.press("Escape", "Control+s")
    given = drawn(answers(scenes), SIZE)
    assert (given[59:62, 10:150] == 4).all() and given[3, [40, 55]].tolist() == [0, UNLABELLED]
    assert np.array_equal(exported(ann, address), np.where(given == UNLABELLED, shown, given))
    ann.press("Control+z")
    assert answers(scenes) == [] and ann.strokes() == 4


def test_drafts_keys_and_the_photo_hold_still(ann, address, scenes):
    def colour_at(row, column):
        script = """([x, y]) => new Promise((done) => requestAnimationFrame(() => {
          const [canvas] = document.getElementsByTagName("canvas");
          const { left, top } = canvas.getBoundingClientRect();
          done([...canvas.getContext("2d").getImageData(x - left, y - top, 1, 1).data]);
        }))"""
        return ann.page.evaluate(script, ann.on_screen(row, column))

    ann.open_image(NAME)
    ann.press("1")
    ann.drag((3, 0), (3, 159))
    ann.press("Control+s")
    ann.click("#show-questions")
    ann.ask_for("fix")
    name = ann.file()
    ann.set_size(1)

    ann.press("2", "]", "]")  # a polygon stays open through panning, other views and a reload
    for corner in ((9.5, 99.5), (9.5, 119.5), (19.5, 119.5)):
        ann.drag(corner)
    ann.page.click("#tools [value=move]")
    ann.drag((60, 80), (70, 90))
    ann.click("#show-gallery")
    expect(ann[f'#cards button[title="{name}"]']).to_contain_text("draft")
    ann.click("#show-questions")
    ann.reload()
    assert (ann.file(), ann.strokes()) == (name, 0)
    ann.page.click("#tools [value=polygon]")
    ann.drag((19.5, 99.5))
    ann.press("Enter")

    ann.page.click("#tools [value=brush]")  # a colleague opens the image in mid-stroke
    start, end, box = ann.on_screen(50, 20), ann.on_screen(50, 60), ann["#picture"].bounding_box()
    ann.page.mouse.move(*start)
    ann.page.mouse.down()
    seat = "person=Bob&tab=other"
    picture = next(
        card["picture"]
        for card in ann.page.request.get(f"{address}api/gallery").json()
        if card["name"] == name
    )
    ann.page.request.get(f"{address}api/correction/{picture}?{seat}")
    ann.page.clock.fast_forward(5_000)
    expect(ann["#warning"]).to_contain_text("Bob has this image open")
    ann.page.mouse.move(*end)
    ann.page.mouse.up()
    assert ann["#picture"].bounding_box() == box
    zoom = ann["#zoom"].bounding_box()
    assert zoom["y"] >= box["y"] + box["height"]

    ann.press("Control+s")
    saved = answers(scenes)[-1]
    assert saved.kind == "fix" and len(pixels(saved, 1)) == 200 + 41
    assert set(pixels(saved, 1)[200:, 0]) == {50}

    ann.open_image("scene_006.png")  # where a person cannot tell, the model's mask shows
    ann.wait_for_mask()
    before = colour_at(60, 80)
    ann.set_size(30)
    ann.press("?")
    ann.drag((60, 80))
    ann.wait_for_mask()
    ann.page.mouse.move(0, 0)
    assert ann.strokes() == 1 and colour_at(60, 80) == before


def test_the_gallery_grows_with_the_pool_and_keeps_its_order(ann):
    def as_before(route):
        route.fulfill(json=route.fetch().json()[:5])

    def titles():
        return [card.get_attribute("title") for card in ann["#cards button"].all()]

    ann.page.route("**/api/gallery?details", as_before)
    ann.click("#show-gallery")
    expect(ann["#cards button"]).to_have_count(5)
    first = titles()
    ann.page.unroute("**/api/gallery?details")
    ann.page.clock.fast_forward(5_000)
    expect(ann["#cards button"]).to_have_count(8)
    assert titles()[:5] == first
