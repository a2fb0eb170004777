"""How good are the exported masks of a pool that is labelled from nothing, through the server?

A simulated annotator answers from the true masks at the protocol's 3, 10 and 50 seconds, as a
client that knows only tags, regions and segmentations. The server is given the images and the class
names, and nothing else.
"""

import contextlib
import http.client
import io
import json
import shutil
import tempfile
import zipfile
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

import numpy as np
from absl import flags
from matplotlib.figure import Figure
from PIL import Image

from experiments.helpers import common
from miml_jax.bags import NO_ANSWER, NO_CLASS
from miml_jax.io.images import LabelMap, image_size, output_names, resize_labels
from miml_jax.io.labelled import open_folder
from miml_jax.io.lists import read_list
from miml_jax.labelling.sources import Sources
from miml_jax.learners.metrics import mean_defined
from miml_jax.questions import KINDS, RULES, SECONDS
from miml_jax.web.messages import from_runs, to_runs
from miml_jax.web.server import serve

SET = flags.DEFINE_string("set", "msrc", "The image set.")
MARKS = flags.DEFINE_list("marks", ["300", "1200"], "Seconds at which masks are exported.")
PERSON = "simulated"
Truth = dict[str, LabelMap]


@contextlib.contextmanager
def serving(whole: bool = False) -> Iterator[tuple[str, Truth]]:
    """The address of a new run over the pool (or the `whole` set), and its images' true masks."""
    images, masks, classes, test_list = common.image_files(SET.value)
    source = open_folder(images, masks, None, classes)
    left_out = set() if whole else set(read_list(test_list, source.names))
    names = [name for index, name in enumerate(source.names) if index not in left_out]
    truth = {name: source.masks[name].read(image_size(images / name))[0] for name in names}
    with tempfile.TemporaryDirectory() as scratch:
        pool = Path(scratch, "images")
        pool.mkdir()
        for name in names:
            shutil.copyfile(images / name, pool / name)
        features, cache = "textons" if common.TINY.value else None, common.output("cache")
        sources = Sources(str(pool), str(classes), features=features, cache=str(cache))
        with serve(Path(scratch, "run"), sources, port=0) as address:
            yield address, truth


def fetch(address: str, path: str, message: dict[str, Any] | None = None) -> bytes:
    with contextlib.closing(http.client.HTTPConnection(urlsplit(address).netloc)) as connection:
        body = None if message is None else json.dumps(message | {"person": PERSON})
        connection.request(
            "POST" if body else "GET", path, body, {"Content-Type": "application/json"}
        )
        response = connection.getresponse()
        if response.status != 200:
            raise RuntimeError(f"{path}: {response.read()!r}")
        return response.read()


def reply_to(question: dict[str, Any], truth: Truth, random: np.random.Generator) -> dict[str, Any]:
    """The protocol's answer, as the page would send it."""
    mask, kind = truth[question["name"]], question["kind"]
    message = {
        key: question.get(key) for key in ("key", "kind", "picture", "region", "layout", "place")
    }
    message["seconds"] = RULES[kind].seconds
    if kind == "point":
        label = int(mask[tuple(question["place"])])
        return message | {"label": label if label >= 0 else NO_ANSWER}
    if kind == "tag":
        left = np.setdiff1d(mask[mask >= 0], question["named"])
        return message | {"label": int(random.choice(left)) if len(left) else NO_CLASS}
    if kind == "region":
        inside = mask[resize_labels(from_runs(question["outline"]), mask.shape) > 0]
        named = inside[inside >= 0]
        clear = 2 * len(named) > len(inside)
        return message | {"label": int(np.bincount(named).argmax()) if clear else NO_ANSWER}
    labels = resize_labels(np.where(mask < 0, NO_ANSWER, mask), question["guess"]["size"])
    return message | {"labels": to_runs(labels)}


def exported_scores(address: str, truth: Truth) -> dict[str, float]:
    """Pixel recall of the masks that the page downloads, void left out."""
    right, total = np.zeros(256), np.zeros(256)
    with zipfile.ZipFile(io.BytesIO(fetch(address, "/api/export/masks"))) as archive:
        for mask, file in zip(truth.values(), output_names(list(truth)), strict=True):
            exported = np.asarray(Image.open(archive.open(file)))
            total += np.bincount(mask[mask >= 0], minlength=256)
            right += np.bincount(mask[mask == exported], minlength=256)
    recalls = right[total > 0] / total[total > 0]
    return {"class_accuracy": mean_defined(recalls), "accuracy": right.sum() / total.sum()}


def label_pool(seed: int, marks: list[float]) -> list[dict[str, Any]]:
    random, spent, kinds, named, rows = np.random.default_rng(seed), 0.0, Counter[str](), set(), []
    with serving() as (address, truth):
        question = json.loads(fetch(address, "/api/question", {}))["question"]
        for mark in marks:
            while question and spent + SECONDS[KINDS.index(question["kind"])] <= mark:
                reply = reply_to(question, truth, random)
                spent += reply["seconds"]
                kinds[question["kind"]] += 1
                named.add(reply.get("label", NO_ANSWER))
                question = json.loads(fetch(address, "/api/answer", reply))["question"]
            counts = {kind: kinds[kind] for kind in KINDS}
            counts["classes named"] = len(named - {NO_ANSWER, NO_CLASS})
            rows.append(exported_scores(address, truth) | counts)
    return rows


def experiment() -> None:
    marks = [30.0] if common.TINY.value else sorted(map(float, MARKS.value))
    runs = [
        common.cell(
            "annotate_accuracy",
            {"set": SET.value, "seed": seed, "marks": marks},
            lambda seed=seed: label_pool(seed, marks),  # type: ignore[misc]
        )
        for seed in common.seeds()[: 1 if common.TINY.value else None]
    ]
    rows = [
        {"seconds": mark}
        | {name: common.mean_and_error([run[at][name] for run in runs]) for name in runs[0][at]}
        for at, mark in enumerate(marks)
    ]
    common.write_table("annotate_accuracy", rows)
    figure = Figure(figsize=(5, 3.2))
    axes = figure.subplots()
    for run in runs:
        axes.plot(marks, [row["class_accuracy"] for row in run], "o-", color="C0", alpha=0.6)
    axes.set(xlabel="simulated seconds", ylabel="class accuracy of the exported masks")
    axes.set_title("One line for each seed")
    common.write_figure("annotate_accuracy", figure)


if __name__ == "__main__":
    common.launch(experiment)
