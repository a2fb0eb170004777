"""A browser, a served run, and a person at the page."""

import contextlib
import shutil

import numpy as np
import pytest

from miml_jax.labelling.layers import drawn
from miml_jax.labelling.sources import Sources
from miml_jax.store.answers import Store
from miml_jax.web.server import serve

SIZE = (120, 160)


@pytest.fixture(scope="session")
def playwright():
    sync_api = pytest.importorskip("playwright.sync_api", reason="needs Playwright")
    sync_api.expect.set_options(timeout=30_000)
    with sync_api.sync_playwright() as started:
        yield started


def expect(locator):
    from playwright.sync_api import expect

    return expect(locator)


@pytest.fixture(scope="session")
def browser(playwright):
    if not (chromium := shutil.which("chromium")):
        pytest.skip("needs Chromium on the PATH")
    return playwright.chromium.launch(executable_path=chromium)


class Person:
    def __init__(self, context, address, name):
        self.page, self.faults = context.new_page(), []
        self.page.set_default_timeout(60_000)
        self.page.on("pageerror", lambda error: self.faults.append(error))
        self.page.on("request", lambda sent: address in sent.url or self.faults.append(sent.url))
        self.page.clock.install()
        self.page.goto(address)
        self.page.wait_for_selector("#welcome[open]")
        self.page.fill("#name", name)
        self.page.keyboard.press("Enter")
        self.page.wait_for_selector("#work[data-key]")
        self.settle()

    @classmethod
    def at(cls, page):
        """At a page that is open already."""
        person = cls.__new__(cls)
        person.page = page
        person.settle()
        return person

    def __getitem__(self, selector):
        return self.page.locator(selector)

    def settle(self):
        """Waits for the page, and then for as long as a person needs to see a question."""
        self.page.wait_for_selector("#work[data-key][aria-busy=false]", state="attached")
        self.page.clock.fast_forward(350)

    def wait_for_mask(self):
        self.page.wait_for_selector("#work[data-mask=done]")

    def press(self, *keys):
        for key in keys:
            self.page.keyboard.press(key)
            self.settle()

    def click(self, selector):
        self.page.click(selector)
        self.settle()

    def reload(self):
        self.page.reload()
        self.settle()

    def ask_for(self, kind):
        self.page.select_option("#only", kind)
        self.settle()
        self.page.focus("#filter")

    def open_image(self, name):
        self.click("#show-gallery")
        self.page.click(f'#cards button[title="{name}"]')
        self.page.wait_for_selector("#toolbar")
        self.settle()

    def file(self):
        return self.page.inner_text("#file")

    def key(self):
        return self["#work"].get_attribute("data-key")

    def on_screen(self, row, column, size=SIZE):
        """Where the centre of a pixel of the image is."""
        box = self["#picture"].bounding_box()
        return (
            box["x"] + (column + 0.5) * box["width"] / size[1],
            box["y"] + (row + 0.5) * box["height"] / size[0],
        )

    def drag(self, *places, size=SIZE):
        for index, place in enumerate(places):
            self.page.mouse.move(*self.on_screen(*place, size))
            if index == 0:
                self.page.mouse.down()
        self.page.mouse.up()

    def set_size(self, pixels):
        self.page.fill("#size", str(pixels))
        self.page.focus("#filter")

    def strokes(self):
        """How many the drafts hold."""
        return self.page.evaluate(
            """Object.entries(localStorage).filter(([key]) => key.includes("/draft/"))
                 .flatMap(([, draft]) => JSON.parse(draft).strokes).length"""
        )


@pytest.fixture
def visit(browser):
    """Seats a person in a browser of their own."""
    people = []
    with contextlib.ExitStack() as contexts:

        def seat(address, name="Ann", **options):
            context = contexts.enter_context(browser.new_context(**options))
            people.append(Person(context, address, name))
            return people[-1]

        yield seat
    assert not [fault for person in people for fault in person.faults]


def serving(scenes, run="run", port=0, **flags):
    return serve(scenes / run, Sources(str(scenes / "images"), **flags), port=port, budget=600)


@pytest.fixture
def address(scenes):
    with serving(scenes) as address:
        yield address


@pytest.fixture
def ann(address, visit):
    """At the page of a run without answers."""
    return visit(address)


def answers(scenes, run="run"):
    with contextlib.closing(Store(scenes / run)) as store:
        return [answer for answer in store.answers() if not answer.undone]


def pixels(answer, label, size=SIZE):
    return np.argwhere(drawn([answer], size) == label)
