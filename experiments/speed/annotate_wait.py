"""How long does a person wait, from their key to the next question on the screen?

Chromium answers from the true masks by keyboard, after a pause for thought, on points in every
image of the set. Without Chromium and Playwright, the wait is that for the answer's reply and the
next image.
"""

import importlib.util
import json
import shutil
import time
from collections.abc import Iterator
from typing import Any

import numpy as np
from absl import flags
from matplotlib.figure import Figure

from experiments.effort.annotate_accuracy import PERSON, SET, Truth, fetch, reply_to, serving
from experiments.helpers import common
from miml_jax.bags import NO_ANSWER, NO_CLASS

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
Wait = tuple[float, bool]  # seconds, and whether the answer was the model's guess


def over_routes(address: str, truth: Truth, count: int, thought: float) -> Iterator[Wait]:
    random = np.random.default_rng(0)
    question = json.loads(fetch(address, "/api/question", {"only": "point"}))["question"]
    for _ in range(count):
        reply = reply_to(question, truth, random)
        confirmed = reply.get("label") == question["guess"]
        time.sleep(thought)
        start = time.perf_counter()
        question = json.loads(fetch(address, "/api/answer", reply | {"only": "point"}))["question"]
        fetch(address, f"/photo/{question['picture']}")
        yield time.perf_counter() - start, confirmed


def in_chromium(address: str, truth: Truth, count: int, thought: float) -> Iterator[Wait]:
    from playwright.sync_api import sync_playwright

    random = np.random.default_rng(0)
    with sync_playwright() as playwright:
        page = playwright.chromium.launch(executable_path=shutil.which("chromium")).new_page()
        page.goto(address)
        page.fill("#name", PERSON)
        page.keyboard.press("Enter")
        page.wait_for_selector("#work[data-key][aria-busy=false]")
        page.select_option("#only", "point")
        page.wait_for_selector("#work[data-kind=point][aria-busy=false]")
        for _ in range(count):
            turn = json.loads(fetch(address, "/api/question", {"only": "point"}))
            question = turn["question"]
            label = reply_to(question, truth, random)["label"]
            confirmed = label == question["guess"]
            page.evaluate(_STOPWATCH)
            if not confirmed and label >= 0:
                page.keyboard.type(turn["classes"][label]["name"])
            time.sleep(thought)
            keys: dict[Any, str] = {} if confirmed else {NO_CLASS: "0", NO_ANSWER: "?"}
            page.keyboard.press(keys.get(label, "Enter"))
            yield page.evaluate("window.waited"), confirmed


def experiment() -> None:
    count, thought = (4, 0.0) if common.TINY.value else (ANSWERS.value, THOUGHT.value)
    browser = shutil.which("chromium") and importlib.util.find_spec("playwright")
    measure = in_chromium if browser and not common.TINY.value else over_routes

    def run() -> dict[str, Any]:
        with serving(whole=True) as (address, truth):
            return {"images": len(truth), "waits": list(measure(address, truth, count, thought))}

    key = {"set": SET.value, "answers": count, "thought": thought, "way": measure.__name__}
    result = common.cell("annotate_wait", key, run)
    waits, confirmed = np.array(result["waits"]).T
    groups = {"all": waits, "guess confirmed": waits[confirmed > 0], "other": waits[confirmed == 0]}
    rows = [
        {
            "measured": measure.__name__,
            "images": result["images"],
            "answers": f"{name} ({len(own)})",
        }
        | dict(
            zip(("median s", "95% s", "longest s"), np.percentile(own, [50, 95, 100]), strict=True)
        )
        for name, own in groups.items()
        if len(own)
    ]
    common.write_table("annotate_wait", rows)
    figure = Figure(figsize=(5, 3.2))
    axes = figure.subplots()
    for value, name in enumerate(("another answer", "guess confirmed")):
        axes.plot(
            np.flatnonzero(confirmed == value) + 1, waits[confirmed == value], ".", label=name
        )
    axes.set(xlabel="answer", ylabel="seconds to the next question", ylim=0)
    axes.legend()
    common.write_figure("annotate_wait", figure)


if __name__ == "__main__":
    common.launch(experiment)
