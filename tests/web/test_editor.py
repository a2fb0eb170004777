"""Drawing in an image: tools, zoom, touch, the mask that follows, drafts, and undo."""

import numpy as np
import pytest
import tifffile
from PIL import Image

from miml_jax.bags import NO_ANSWER
from miml_jax.labelling.layers import drawn
from miml_jax.labelling.prefetch import Prefetcher
from miml_jax.store.drawings import unpack_labels
from tests.sessions import (
    NAMES,
    read_png,
)
from tests.web.pages import SIZE, answers, expect, pixels, serving

SKY, GRASS = NAMES.index("sky"), NAMES.index("grass")


@pytest.mark.slow
def test_thin_things_in_a_large_photo_keep_their_width(scenes, visit):
    size, path = (3000, 4000), scenes / "images" / "scene_000.png"
    Image.open(path).resize(size[::-1]).save(path.with_suffix(".jpg"))
    path.unlink()
    lines = np.zeros(size, np.uint8)
    lines[:, 100:103] = lines[2000:2003] = 2
    (scenes / "given").mkdir()
    Image.fromarray(lines).save(scenes / "given" / "scene_000.png")
    flags = {"masks": str(scenes / "given"), "classes": ",".join(NAMES[:-1]), "scale": 0.08}
    with serving(scenes, **flags) as address:
        ann = visit(address)
        ann.open_image("scene_000.jpg")
        ann.page.mouse.move(*ann.on_screen(1500, 2000, size))
        with ann.page.expect_response("**/tile/*/0/2/3"):
            ann.page.mouse.wheel(0, -900)
        ann.set_size(12)
        ann.press("4")
        ann.drag((1450, 2000.3), (1550, 2000.3), size=size)
        ann.page.wait_for_selector("#confirm:enabled")
        ann.press("Enter")
    saved = unpack_labels(answers(scenes)[-1].pixels)
    assert (saved[1450:1550] == 3).sum(axis=1).tolist() == [12] * 100
    assert np.array_equal(saved[saved != 3], lines[saved != 3]) and (saved == 3).sum() < 1400


def test_the_mask_follows_strokes_which_alone_are_the_persons(ann, scenes):
    truth = read_png(scenes / "masks" / "scene_003.png")
    ann.open_image("scene_003.png")
    ann.set_size(3)
    for label in (SKY, GRASS):
        row = int((truth == label).sum(axis=1).argmax()) + 2
        ann.press(str(label + 1))
        ann.drag((row, -4), (row, 60))  # from outside the photo
        ann.wait_for_mask()
    for label in (SKY, GRASS):
        far = np.argwhere(truth[:, 100:] == label) + np.array([0, 100])
        ann.page.mouse.click(*ann.on_screen(*far[len(far) // 2]), button="right")
        expect(ann[f"#choice{label}"]).to_have_attribute("aria-selected", "true")
    assert answers(scenes) == []
    ann.press("Control+s")
    [strokes] = answers(scenes)
    assert len(pixels(strokes, SKY)) == len(pixels(strokes, GRASS)) == 3 * 62

    ann.open_image("scene_003.png")
    ann.set_size(60)
    ann.press("]")
    ann.drag((row, 0), (row, 60))
    ann.press("]", "5")
    for corner in ((9.5, 99.5), (9.5, 119.5), (19.5, 119.5), (60, 60), (19.5, 99.5)):
        ann.drag(corner)
        if corner == (60, 60):
            ann.press("Control+z")
    ann.press("Enter", "Control+s")
    left = drawn(answers(scenes), SIZE)
    assert GRASS not in left and (left == 4).sum() == 200 and (left[10:20, 100:120] == 4).all()


@pytest.mark.slow
def test_what_a_person_cannot_tell_is_left_to_the_model(ann, address, scenes):
    ann.open_image("scene_003.png")
    for key, row in (("1", 3), ("2", 116)):
        ann.press(key)
        ann.drag((row, 0), (row, 159))
    ann.press("Control+s")
    ann.open_image("scene_006.png")
    ann.set_size(500)
    ann.press("?")
    ann.drag((60, 80))
    ann.set_size(5)
    ann.press("5")
    ann.drag((60, 80))
    ann.wait_for_mask()
    ann.press("Enter")
    saved = answers(scenes)[-1]
    assert set(np.unique(unpack_labels(saved.pixels))) == {NO_ANSWER, 4}
    table = ann.page.request.get(f"{address}api/export/csv").text()
    assert "scene_006.png,sky,model" in table and f"scene_006.png,{NAMES[4]},person" in table


def test_a_draft_survives_and_undo_shows_what_it_takes(ann, scenes):
    ann.ask_for("tag")
    ann.press("2")
    ann.ask_for("fix")
    name = ann.file()
    for row in (30, 40, 50):
        ann.drag((row, 10), (row, 50))
    ann.reload()
    ann.press("Control+z")
    assert (ann.file(), ann.strokes(), len(answers(scenes))) == (name, 2, 1)
    ann.click("#show-gallery")
    ann.page.go_back()
    ann.settle()
    ann.press("Control+Shift+z", "ArrowRight")
    assert ann.strokes() == 3 and ann.file() != name

    ann.open_image(name)
    ann.press("Control+s")
    assert set(pixels(answers(scenes)[-1], 1)[:, 0]) == {30, 40, 50} and ann.strokes() == 0
    ann.click("#show-questions")
    ann.press("Control+z")
    expect(ann["#toast"]).to_have_text(f"Took back strokes of grass, in {name}.")
    assert (ann.file(), ann.strokes(), len(answers(scenes))) == (name, 3, 2)
    ann.press("Control+y")
    assert (ann.strokes(), len(answers(scenes))) == (0, 3)
    ann.click("#show-gallery")
    ann.page.reload()
    ann.page.wait_for_selector("body[aria-busy=false] #cards button")
    ann.press("Control+z")
    ann.press(*["Control+z"] * 5)
    expect(ann["#work"]).to_have_attribute("data-kind", "tag")  # though only fixes are asked for
    assert answers(scenes) == []


def test_a_window_is_shown_close_up_and_only_its_square_is_stored(ann, scenes):
    with ann.page.expect_response("**/api/question") as turn:
        ann.ask_for("window")
    top, left, height, width = turn.value.json()["question"]["window"]
    ann.wait_for_mask()
    assert ann["#picture"].bounding_box()["width"] > 2 * ann["#frame"].bounding_box()["width"]
    ann.set_size(3)
    ann.press("2")
    ann.drag((top + 5, left + 5), (top + 5, left + 15))
    ann.wait_for_mask()
    ann.press("Enter")
    [answer] = answers(scenes)
    stored = pixels(answer, 1)
    assert answer.kind == "window" and len(stored) == height * width
    assert stored.min(axis=0).tolist() == [top, left]
    ann.press("ArrowLeft")
    assert ann["#work"].get_attribute("data-kind") == "window" and ann.strokes() == 1


@pytest.mark.slow
def test_keys_step_through_the_slices_of_a_stack(tmp_path, visit, monkeypatch):
    monkeypatch.setattr(Prefetcher, "compile", lambda *_: None)
    (tmp_path / "images").mkdir()
    values = np.random.default_rng(0).integers(256, size=(2, 4, 120, 160), dtype=np.uint8)
    tifffile.imwrite(tmp_path / "images/x.tif", values, imagej=True, metadata={"axes": "TZYX"})
    with serving(tmp_path, classes="background,cell", features="filters") as address:
        (ann := visit(address)).open_image("x#003.tif")
        seen = []
        for key in ("PageDown", "PageDown", "Shift+PageDown", "PageUp"):
            ann.press(key)
            seen.append(ann.file())
        assert seen == ["x#004.tif", "x#004.tif", "x#008.tif", "x#007.tif"]
