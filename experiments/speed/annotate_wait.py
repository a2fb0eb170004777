"""How long does a person wait: from a key to the next question, and from a stroke to its mask?

Chromium answers from the true masks, after a pause for thought, over every image of the set. It
names points by keyboard, and then draws five strokes in each of several images. Without Chromium
and Playwright, the one wait measured is that for an answer's reply and the next image.
"""

import contextlib
import importlib.util
import json
import shutil
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any
from urllib.request import urlopen

import numpy as np
from absl import flags

from experiments.helpers import common
from experiments.helpers.server import PERSON, answer, call
from miml_jax.bags import NO_ANSWER
from miml_jax.io.images import LabelMap, image_size
from miml_jax.io.labelled import open_folder
from miml_jax.labelling.sources import Sources
from miml_jax.questions.strokes import straight
from miml_jax.web.server import serve

SET = flags.DEFINE_string("set", "msrc", "The image set.")
ANSWERS = flags.DEFINE_integer("answers", 120, "Questions to answer.", lower_bound=1)
THOUGHT = flags.DEFINE_float("thought", 0.7, "Seconds before each answer.", lower_bound=0)

# Resolves in the frame after the one that draws the next question.
_STOPWATCH = """() => {
  const work = document.getElementById("work");
  const asked = work.dataset.key;
  let pressed;
  addEventListener("keydown", (event) => (pressed = event.timeStamp), true);
  window.waited = new Promise((resolve) => {
    const watcher = new MutationObserver(() => {
      if (work.dataset.key === asked) return;
      watcher.disconnect();
      requestAnimationFrame(() => setTimeout(() => resolve((performance.now() - pressed) / 1000)));
    });
    watcher.observe(work, { attributeFilter: ["data-key"] });
  });
}"""
# Resolves in the frame after the one that draws the whole mask anew.
_MASK_STOPWATCH = """() => {
  const work = document.getElementById("work");
  const before = work.dataset.masks;
  let released;
  addEventListener("pointerup", (event) => (released = event.timeStamp), true);
  window.waited = new Promise((resolve) => {
    const watcher = new MutationObserver(() => {
      if (work.dataset.masks === before) return;
      watcher.disconnect();
      requestAnimationFrame(() => setTimeout(() => resolve((performance.now() - released) / 1000)));
    });
    watcher.observe(work, { attributeFilter: ["data-masks"] });
  });
}"""
_IDLE = "#work[data-key][aria-busy=false]"
_IMAGES, _STROKES = 6, 5
Truth = dict[str, LabelMap]
Wait = tuple[float, str]  # seconds, and what they came after
_AFTER_KEY = {True: "a confirmed guess", False: "another answer"}
_PERCENTILES = {"median, s": 50, "95th percentile, s": 95, "longest, s": 100}


@contextlib.contextmanager
def serving() -> Iterator[tuple[str, Truth]]:
    """The address of a new run over the whole set, and its images' true masks."""
    images, masks, classes, _ = common.image_files(SET.value)
    source = open_folder(images, masks, None, classes)
    truth = {name: source.masks[name].read(image_size(images / name))[0] for name in source.names}
    features, cache = "filters" if common.TINY.value else None, common.output("cache")
    sources = Sources(str(images), str(classes), features=features, cache=str(cache))
    with tempfile.TemporaryDirectory() as run, serve(Path(run, "run"), sources, port=0) as address:
        yield address, truth


def _true_label(question: dict[str, Any], truth: Truth) -> int:
    label = int(truth[question["name"]][*question["place"]])
    return label if label >= 0 else NO_ANSWER


def over_routes(address: str, truth: Truth, count: int, thought: float) -> Iterator[Wait]:
    question = call(address, "api/question", {"only": "point"})["question"]
    for _ in range(count):
        confirmed = (label := _true_label(question, truth)) == question["guess"]
        time.sleep(thought)
        start = time.perf_counter()
        question = answer(address, question, label)
        with urlopen(f"{address}photo/{question['picture']}") as photo:
            photo.read()
        yield time.perf_counter() - start, f"{_AFTER_KEY[confirmed]}, without a browser"


def _points(page: Any, truth: Truth, count: int, thought: float) -> Iterator[Wait]:
    with page.expect_response("**/api/question") as turn:
        page.select_option("#only", "point")
    for _ in range(count):
        question, classes = (turn.value.json()[name] for name in ("question", "classes"))
        label = _true_label(question, truth)
        confirmed = label == question["guess"]
        page.wait_for_selector(_IDLE)
        page.evaluate(_STOPWATCH)
        if not confirmed and label >= 0:
            page.keyboard.type(classes[label]["name"])
        for tick in page.locator(".tick").all():  # only the main point is answered
            tick.click()
        time.sleep(max(thought, 0.35))  # the page takes no answer sooner
        with page.expect_response("**/api/answer") as turn:
            page.keyboard.press("Enter" if confirmed or label >= 0 else "?")
        yield page.evaluate("window.waited"), _AFTER_KEY[confirmed]


def _strokes(page: Any, address: str, truth: Truth, thought: float) -> Iterator[Wait]:
    random, classes = np.random.default_rng(0), call(address, "api/run")["classes"]
    for card in call(address, "api/gallery")[:_IMAGES]:
        page.goto(f"{address}#image/{card['picture']}")
        page.wait_for_selector(f"#file:text-is({json.dumps(card['name'])})")
        page.wait_for_selector(f"{_IDLE}[data-mask=done]")
        mask, box = truth[card["name"]], page.locator("#picture").bounding_box()
        for label in random.choice(np.unique(mask[mask >= 0]), _STROKES):
            place = random.choice(np.argwhere(mask == label))
            line = straight(mask, place, random.uniform(0, np.pi))
            ends = (line[[0, -1], ::-1] + 0.5) * box["width"] / mask.shape[1] + (box["x"], box["y"])
            page.keyboard.type(classes[label]["name"])
            time.sleep(thought)
            page.mouse.move(*ends[0])
            page.mouse.down()
            page.mouse.move(*ends[1], steps=10)
            page.evaluate(_MASK_STOPWATCH)
            page.mouse.up()
            yield page.evaluate("window.waited"), "a stroke"


def in_chromium(address: str, truth: Truth, count: int, thought: float) -> Iterator[Wait]:
    from playwright.sync_api import sync_playwright

    with sync_playwright() as playwright:
        page = playwright.chromium.launch(executable_path=shutil.which("chromium")).new_page()
        page.set_default_timeout(120_000)
        page.goto(address)
        page.wait_for_selector("#welcome[open]")
        page.fill("#name", PERSON)
        page.keyboard.press("Enter")
        page.wait_for_selector(_IDLE)
        yield from _points(page, truth, count, thought)
        yield from _strokes(page, address, truth, thought)


def experiment() -> None:
    count, thought = (4, 0.0) if common.TINY.value else (ANSWERS.value, THOUGHT.value)
    browser = shutil.which("chromium") and importlib.util.find_spec("playwright")
    measure = in_chromium if browser and not common.TINY.value else over_routes

    def run() -> list[Wait]:
        with serving() as (address, truth):
            return list(measure(address, truth, count, thought))

    key = {"set": SET.value, "answers": count, "thought": thought, "way": measure.__name__}
    groups: dict[str, list[float]] = {}
    for seconds, after in common.cell("annotate_wait", key, run):
        groups.setdefault(after, []).append(seconds)
    rows = [
        {"wait after": name, "count": len(own)}
        | dict(zip(_PERCENTILES, np.percentile(own, [*_PERCENTILES.values()]), strict=True))
        for name, own in groups.items()
    ]
    common.write_table("annotate_wait", rows)


if __name__ == "__main__":
    common.launch(experiment)
