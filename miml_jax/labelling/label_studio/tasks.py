"""A batch of questions as Label Studio tasks. Each carries its image, and what it asks."""

import base64
import json
import logging
from pathlib import Path
from typing import Any
from xml.etree import ElementTree

import jax
import numpy as np
from jaxtyping import Bool
from scipy import ndimage
from tqdm import tqdm

from miml_jax.active import voi
from miml_jax.active.batch import choose_batch
from miml_jax.bags import NO_ANSWER, NO_CLASS, UNLABELLED
from miml_jax.io.classes import Classes
from miml_jax.io.files import replacing
from miml_jax.io.images import RGBImage, rescale_labels, resize
from miml_jax.io.label_studio import encode_brush
from miml_jax.io.names import xml_text
from miml_jax.io.outputs import claim_file
from miml_jax.labelling.knowledge import is_named
from miml_jax.labelling.offers import jpeg, offer, point_image, region_pixels
from miml_jax.labelling.run import Labelling
from miml_jax.questions import KINDS, RULES, About, Form, Question
from miml_jax.questions.values import Values
from miml_jax.store.drawings import pack_labels
from miml_jax.vision.overlays import overlay

VERSION = 2  # a task of the first three kinds is as in version 1, and says 1
CODES = {NO_CLASS: "(none of these, or nothing more)", NO_ANSWER: "(mixed, or cannot tell)"}
LONGEST_BATCH = 7200.0  # seconds
LARGEST_UPLOAD = 200 * 2**20  # bytes; Label Studio refuses 250 MiB
_SIDE = 800


def choose(
    labelling: Labelling, budget: float, seconds: Values, kinds: list[str]
) -> list[Question]:
    if budget > LONGEST_BATCH:
        logging.getLogger(__name__).warning(
            "A batch holds up to %d seconds. Ask again when it is answered.", LONGEST_BATCH
        )
    budget, key = min(budget, LONGEST_BATCH), jax.random.key(0)
    return choose_batch(labelling.state, voi.unceasing, key, budget, seconds, kinds)


def _outlined(image: RGBImage, pixels: Bool[np.ndarray, "height width"]) -> RGBImage:
    scale = _SIDE / max(image.shape[:2])
    size = tuple(max(1, round(scale * side)) for side in image.shape[:2])
    image, inside = resize(image, size), rescale_labels(pixels.astype(np.int16), size) > 0
    shown = np.where(inside[..., None], image, image // 2)
    for width, colour in ((4, (0, 0, 0)), (3, (255, 220, 0))):
        shown[ndimage.binary_dilation(inside, iterations=width) & ~inside] = colour
    return shown


def _result(tool: str, kind: str, value: dict[str, Any], **extra: Any) -> dict[str, Any]:
    return {"from_name": tool, "to_name": "image", "type": kind, "value": value, **extra}


def _task(labelling: Labelling, question: Question) -> dict[str, Any]:
    words = dict(enumerate(map(xml_text, labelling.classes.names))) | CODES
    content, names, _ = labelling.pool.images[question.bag]
    image, guess = labelling.pool.read(question.bag, _SIDE), offer(labelling, question, "").guess
    named = [words[label] for label in labelling.named(question.bag)]
    version = 1 if question.kind in KINDS else VERSION
    asked = {"version": version, "picture": content, "kind": question.kind, "named": named}
    asked["classes"] = labelling.class_ids[-1] + 1
    kind = RULES[question.kind]
    results = []
    subject = f"{' other than ' * bool(named)}{', '.join(named)}"
    if kind.form is Form.STROKE:
        assert isinstance(guess, np.ndarray)
        image = overlay(image, rescale_labels(guess, image.shape[:2]), labelling.classes.colours)
    elif kind.about is About.CLASS:
        asked["class"] = subject = words[question.region]
    elif kind.about is About.INSTANCE:
        place = labelling.pool.points(question.bag)[question.region]
        asked["place"] = place.tolist()
        image = point_image(labelling.pool, question.bag, place, _SIDE)
    elif isinstance(guess, np.ndarray):
        labels = rescale_labels(guess, image.shape[:2])
        size = {"original_height": labels.shape[0], "original_width": labels.shape[1]}
        for label in np.unique(labels[is_named(labels)]).tolist():
            brush = {"format": "rle", "rle": encode_brush(labels == label)}
            value = brush | {"brushlabels": [words[label]]}
            results.append(_result("brush", "brushlabels", value, id=f"guess{label}", **size))
    elif kind.about is About.REGION:
        pixels = region_pixels(labelling.pool, question)
        image = _outlined(image, pixels)
        packed = pack_labels(np.where(pixels, NO_ANSWER, UNLABELLED))
        asked["pixels"] = base64.b64encode(packed).decode()
    prompt = kind.prompt.format(subject, none=CODES[NO_CLASS])
    if isinstance(guess, int):
        results.append(_result("answer", "choices", {"choices": [words[guess]]}))
    address = f"data:image/jpeg;base64,{base64.b64encode(jpeg(image)).decode()}"
    data = {"image": address, "question": prompt, "name": names[0], "miml": asked}
    guesses = [{"model_version": "miml-jax", "result": results}] if results else []
    return {"data": data, "predictions": guesses}


def labelling_config(classes: Classes) -> bytes:
    """One interface for all kinds of question."""
    add = ElementTree.SubElement
    view = ElementTree.Element("View")
    add(view, "Header", value="$question")
    choices = add(
        view, "Choices", name="answer", toName="image", choice="single", showInline="true"
    )
    for name in (*classes.names, *CODES.values()):
        add(choices, "Choice", value=xml_text(name))
    add(view, "Image", name="image", value="$image", zoom="true", maxWidth=f"{_SIDE}px")
    colours = [*(f"#{colour.tobytes().hex()}" for colour in classes.colours), "#000000"]
    for tool, tag in (("brush", "BrushLabels"), ("polygon", "PolygonLabels")):
        add(view, "Header", value=f"For a whole image: {tool}", size="6")
        labels = add(view, tag, name=tool, toName="image")
        for name, colour in zip((*classes.names, CODES[NO_CLASS]), colours, strict=True):
            add(labels, "Label", value=xml_text(name), background=colour)
    ElementTree.indent(view)
    return ElementTree.tostring(view, "unicode").encode() + b"\n"


def write_tasks(labelling: Labelling, batch: list[Question], out: Path, config: Path) -> list[Path]:
    """Into `out`, and what Label Studio would not take in one upload into `out-2` and so on."""
    parts, size = [list[str]()], 0
    for question in tqdm(batch, "Drawing", unit=" tasks", delay=1):
        task = json.dumps(_task(labelling, question))
        if parts[-1] and size + len(task) > LARGEST_UPLOAD:
            parts, size = [*parts, []], 0
        parts[-1].append(task)
        size += len(task) + 2
    paths = [out, *(out.with_stem(f"{out.stem}-{n + 1}") for n in range(1, len(parts)))]
    for path in paths:
        claim_file(path, "ask")
    for path, part in zip(paths, parts, strict=True):
        with replacing(path) as file:
            file.write(f"[{', '.join(part)}]".encode())
    with replacing(config) as file:
        file.write(labelling_config(labelling.classes))
    return paths
