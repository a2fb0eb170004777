import contextlib
import json
import shutil
import zipfile

import numpy as np
import pytest

from miml_jax.bags import NO_CLASS
from miml_jax.io.images import content_hash
from miml_jax.labelling.knowledge import drawn
from miml_jax.labelling.sources import Sources
from miml_jax.store.answers import Store
from miml_jax.store.drawings import unpack_labels
from miml_jax.web.server import serve
from tests.sessions import NAMES, read_png

sync_api = pytest.importorskip("playwright.sync_api", reason="needs Playwright")
expect = sync_api.expect
MARKUP = "<b>x</b> it's"


@pytest.fixture(scope="module")
def browser():
    if not (chromium := shutil.which("chromium")):
        pytest.skip("needs Chromium on the PATH")
    expect.set_options(timeout=120_000)
    with sync_api.sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium)


@pytest.fixture
def page(browser, scenes):
    """The page of a run without answers, once Ann has given her name."""
    sources, faults = Sources(str(scenes / "images")), []
    with (
        serve(scenes / "run", sources, port=0, budget=600) as address,
        browser.new_context() as context,
    ):
        page = context.new_page()
        page.set_default_timeout(120_000)
        page.on("pageerror", lambda error: faults.append(error))
        page.on("request", lambda sent: address in sent.url or faults.append(sent.url))
        page.clock.install()
        page.goto(address)
        page.fill("#name", "Ann")
        page.keyboard.press("Enter")
        page.wait_for_selector("#work[data-key][aria-busy=false]")
        yield page
    assert not faults


def answers(scenes):
    with contextlib.closing(Store(scenes / "run")) as store:
        return [answer for answer in store.answers() if not answer.undone]


def settled(page):
    page.wait_for_selector("#work[aria-busy=false]", state="attached")


def press(page, *keys):
    for key in keys:
        page.keyboard.press(key)
        settled(page)


def ask_for(page, kind):
    page.select_option("#only", kind)
    page.wait_for_selector(f"#work[data-kind={kind}][aria-busy=false]")


def drag(page, *points):
    box = page.locator("#canvas").bounding_box()
    for index, (x, y) in enumerate(points):
        page.mouse.move(box["x"] + x * box["width"], box["y"] + y * box["height"])
        if index == 0:
            page.mouse.down()
    page.mouse.up()


def test_from_an_unlabelled_folder_to_an_export(page, scenes):
    ask_for(page, "tag")
    expect(page.locator("#confirm")).to_be_disabled()
    press(page, "2")
    ask_for(page, "region")
    first = page.inner_text("#file")
    press(page, "w", "a", "Enter")
    assert [(a.kind, a.present, a.person) for a in answers(scenes)] == [
        ("tag", (1,), "Ann"),
        ("region", (2,), "Ann"),
    ]

    press(page, "ArrowLeft")
    assert len(answers(scenes)) == 1 and page.inner_text("#file") == first
    page.keyboard.type(MARKUP)
    press(page, "Enter")  # a slip of the fingers must not make a class
    assert len(answers(scenes)) == 1
    press(page, "Shift+Enter")
    assert answers(scenes)[-1].present == (7,)
    expect(page.locator("#choice7 .name")).to_have_text(MARKUP)
    expect(page.locator("#choice7 .count")).to_have_text("1")
    press(page, "ArrowRight", "?")
    assert [(a.skipped, a.present) for a in answers(scenes)[-2:]] == [(True, ()), (False, ())]

    for _ in range(30):
        if page.locator(".guess").count():
            break
        press(page, "1")
    press(page, "Enter")
    assert answers(scenes)[-1].guessed

    ask_for(page, "segmentation")
    name = page.inner_text("#file")
    press(page, "]", "4")
    drag(page, (0.1, 0.8), (0.9, 0.8))
    press(page, "6")
    drag(page, (0.5, 0.5))
    press(page, "Control+z")
    page.reload()
    page.wait_for_selector("#work[data-kind=segmentation][aria-busy=false]")
    assert page.inner_text("#file") == name
    press(page, "[", "0")
    drag(page, (0.2, 0.2), (0.8, 0.2))
    press(page, "Enter")
    labels = unpack_labels(answers(scenes)[-1].pixels)
    assert (labels[96, 17:143] == 3).all() and 5 not in labels
    assert (labels[24, 33:127] == NO_CLASS).all() and np.mean(labels == NO_CLASS) < 0.03

    page.click("#show-gallery")
    expect(page.locator("#cards button")).to_have_count(8)
    corrected = page.locator("#cards .name").first.inner_text()
    page.click("#cards button")
    expect(page.locator("#prompt")).to_have_text("Correct this mask")
    settled(page)
    press(page, "5")
    drag(page, (0.5, 0.5))
    press(page, "Enter")
    expect(page.locator("#cards button", has_text="✓ labelled")).to_have_count(2)

    page.click("#show-export")
    with page.expect_download() as download:
        page.click("[data-format=masks]")
    with zipfile.ZipFile(download.value.path()) as archive:
        assert np.array_equal(read_png(archive.open(name)), np.where(labels < 0, 255, labels))
        assert read_png(archive.open(corrected))[60, 80] == 4
        assert len(json.loads(archive.read("sources.json"))["images"]) == 8


def test_a_point_an_example_and_a_fix(page, scenes):
    ask_for(page, "point")
    expect(page.locator("#close-up")).to_be_visible()
    press(page, "2")

    ask_for(page, "example")
    sought = NAMES.index(page.inner_text("#hint .chip"))
    other = page.locator("#elsewhere button").nth(2)
    name = other.get_attribute("title")
    other.click()
    expect(page.locator("#file")).to_have_text(name)
    drag(page, (40.5 / 160, 90.5 / 120))
    settled(page)

    ask_for(page, "fix")
    expect(page.locator("#confirm")).to_contain_text("The mask is right")
    press(page, "4")
    drag(page, (0.5, 0.9))
    press(page, "Control+z")
    drag(page, (10.5 / 160, 30.5 / 120), (50.5 / 160, 30.5 / 120))
    page.reload()
    page.wait_for_selector("#work[data-kind=fix][aria-busy=false]")
    press(page, "Enter")

    point, example, fix = answers(scenes)
    assert (point.kind, point.present) == ("point", (1,))
    assert example.picture == content_hash(scenes / "images" / name)
    assert np.argwhere(drawn([example], (120, 160)) == sought).tolist() == [[90, 40]]
    assert np.argwhere(drawn([fix], (120, 160)) == 3).tolist() == [[30, x] for x in range(10, 51)]


def test_the_clock_stops_for_an_idle_person_and_a_hidden_tab(page, scenes):
    def hide(hidden):
        page.evaluate(
            """(value) => {
              Object.defineProperty(document, "hidden", { value, configurable: true });
              document.dispatchEvent(new Event("visibilitychange"));
            }""",
            hidden,
        )

    ask_for(page, "region")
    page.clock.pause_at(page.evaluate("Date.now() / 1000 + 100"))
    press(page, "1")
    page.clock.fast_forward(8_000)
    hide(True)
    page.clock.fast_forward(20_000)
    hide(False)
    page.clock.fast_forward(2_000)
    press(page, "1")
    page.clock.fast_forward(3_600_000)
    expect(page.locator("#time")).to_have_class("paused")
    press(page, "1")
    assert [answer.seconds for answer in answers(scenes)[1:]] == pytest.approx([10, 5], abs=0.1)


def test_an_answer_waits_for_a_server_that_is_down(page, scenes):
    ask_for(page, "region")
    page.route("**/api/answer", lambda route: route.abort())
    page.keyboard.press("3")
    expect(page.locator("#trouble")).to_contain_text("not answering")
    assert answers(scenes) == []
    page.unroute("**/api/answer")
    settled(page)
    assert [answer.present for answer in answers(scenes)] == [(2,)]
