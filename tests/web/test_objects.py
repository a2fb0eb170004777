"""Counting at the page. A stand-in suggests the true outline, a wider one and a narrower one."""

import numpy as np
import pytest
from scipy import ndimage

from miml_jax.errors import InputError
from miml_jax.io.reading import Reading
from miml_jax.labelling.prefetch import Prefetcher
from miml_jax.sources.grains import write_grains
from miml_jax.sources.suggestions import Suggester
from miml_jax.store.checks import load_check
from miml_jax.store.drawings import unpack_drawing
from miml_jax.vision.objects import MaskObject
from tests.sessions import read_png
from tests.web.pages import answers, expect, serving


@pytest.fixture
def grains(tmp_path, monkeypatch):
    def outlines(self, image, clicks, includes, extent):
        numbers = read_png(tmp_path / "objects" / image.path.name)
        own = np.isin(numbers, [x for x in numbers[*clicks[includes].T] if x])
        every = own, ndimage.binary_dilation(own), ndimage.binary_erosion(own)
        return [MaskObject(0, 0, 0, one) for one in every if one.any()]

    monkeypatch.setattr(Prefetcher, "compile", lambda *_: None)
    monkeypatch.setattr(Suggester, "outlines", outlines)
    write_grains(tmp_path)
    (given := tmp_path / "given").mkdir()
    (given / "01.png").write_bytes((tmp_path / "objects/01.png").read_bytes())
    return tmp_path


def centre_of(numbers, number):
    return np.argwhere(numbers == number).mean(axis=0).round().astype(int)


@pytest.mark.slow
def test_objects_are_outlined_dotted_corrected_and_counted(grains, visit, monkeypatch):
    reading = Reading(objects=str(grains / "given"))
    with serving(
        grains, classes="background,grain", features="filters", reading=reading
    ) as address:
        ann = visit(address)
        ann.ask_for("outline")
        expect(ann["#suggesting"]).not_to_contain_text("Finding")
        while "No outline" in ann["#suggesting"].inner_text():
            ann.click("#other")
            assert answers(grains)[-1].present == (0,)
            expect(ann["#suggesting"]).not_to_contain_text("Finding")
        true = read_png(grains / "objects" / ann.file())
        ann.press("Tab", "Tab", "Tab", "Enter")
        drawing = unpack_drawing(answers(grains)[-1].pixels)
        [number] = np.unique(true[drawing.box()][drawing.objects > 0])
        assert drawing.objects.sum() == np.sum(true == number)

        ann.ask_for("dots")
        box = ann["#frame"].bounding_box()
        for across in (0.5, 0.55, 0.55, 0.45):  # the third takes the second away
            ann.page.mouse.click(box["x"] + across * box["width"], box["y"] + box["height"] / 2)
            ann.settle()
        expect(ann["#confirm"]).to_contain_text("Confirm 2 objects")
        ann.press("Enter")
        assert np.sum(unpack_drawing(answers(grains)[-1].pixels).labels == 1) == 2

        ann.open_image("01.png")
        true = read_png(grains / "objects/01.png")
        count, (row, column) = true.max(), centre_of(true, 1)
        for tool, path, change in (
            (None, [], 0),
            ("split", [(row - 12, column), (row + 12, column)], 1),
            ("join", [(row, column - 2), (row, column + 2)], 0),
            ("remove", [(row, column)], -1),
        ):
            if tool:
                ann.click(f"#tools [value={tool}]")
                ann.drag(*np.clip(path, 0, 119))
                ann.settle()
            expect(ann["#object-count"]).to_have_text(f"grain: {count + change}")
        ann.press("Control+z")
        expect(ann["#object-count"]).to_have_text(f"grain: {count}")

        ann.click("#show-count")
        ann.press("Enter")
        expect(ann["#count"]).to_contain_text("objects, by 1 window")
        assert load_check(grains / "run").windows[0].dots == ()

        def offline(*_):
            raise InputError("There is no network.")

        monkeypatch.setattr(Suggester, "outlines", offline)
        ann.click("#show-count")
        ann.ask_for("outline")
        expect(ann["#tools [value=polygon]"]).to_have_attribute("aria-pressed", "true")
        expect(ann["#toast"]).to_contain_text("so draw them. There is no network.")
