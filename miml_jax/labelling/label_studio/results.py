"""Label Studio's export, as answers: to the tasks of `miml ask`, or to any others of the pool."""

import base64
import hashlib
import json
import logging
from collections import Counter
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from miml_jax.bags import NO_ANSWER, NO_CLASS, UNLABELLED
from miml_jax.cost.online import LONGEST
from miml_jax.errors import InputError
from miml_jax.io.files import read_json
from miml_jax.io.label_studio import Json, choices, image_names, result_shapes, results_to_labels
from miml_jax.io.matching import match_images
from miml_jax.io.names import Names, fold
from miml_jax.io.shapes import expecting
from miml_jax.labelling.knowledge import (
    GROUND_TRUTH,
    with_pixels,
    with_strokes,
    with_tags,
    without_example,
)
from miml_jax.labelling.label_studio.tasks import CODES, VERSION
from miml_jax.questions import MASK, PIXEL_KINDS, STROKES, About, Form
from miml_jax.questions.values import Strokes
from miml_jax.sources.pool import Pool
from miml_jax.store.answers import Answer
from miml_jax.store.catalogue import Catalogue
from miml_jax.store.drawings import unpack_labels
from miml_jax.wording import number_of

_WHAT = "a Label Studio export in the format JSON (not JSON-MIN, nor the tasks themselves)"
_DRAWN = (Form.CLICK, Form.STROKE)  # answers that are given by the brush


def _digest(*values: Any) -> str:
    return hashlib.sha256(json.dumps(values, sort_keys=True).encode()).hexdigest()[:32]


def _seconds(annotation: Json) -> float | None:
    seconds = annotation.get("lead_time")
    return float(seconds) if isinstance(seconds, int | float) and 0 < seconds <= LONGEST else None


def _person(annotation: Json) -> str:
    who = annotation.get("completed_by")
    return f"Label Studio {who.get('id', who.get('email')) if isinstance(who, dict) else who}"


def _finished(task: Json) -> str:
    return max((one.get("updated_at") or "" for one in task["annotations"]), default="")


def _by_authority(annotations: Sequence[Json]) -> list[Json]:
    """Later answers cover earlier ones, so the ground truth, or else the majority, goes last."""
    votes = Counter(str(choices(one)) for one in annotations if not one.get("was_cancelled"))

    def rank(one: Json) -> tuple[bool, int, str]:
        return bool(one.get("ground_truth")), votes[str(choices(one))], one.get("updated_at") or ""

    return sorted(annotations, key=rank)


class _Reader:
    """Tasks may be older than a change of the classes, so every name that one had is known."""

    def __init__(self, pool: Pool, catalogue: Catalogue) -> None:
        self.pool, self.ids = pool, catalogue.ids()
        self.classes, indices = range(len(self.ids)), catalogue.indices()
        spelled = {
            fold(n): n for entry in catalogue.entries for n in (*entry.former_names, entry.name)
        }
        known = {spelled[name]: indices[own] for name, own in catalogue.ids_by_name().items()}
        self.words = Names([*known, *CODES.values()], "class")
        labels = [NO_ANSWER if index is None else index for index in known.values()]
        self.labels = np.array([*labels, *CODES, UNLABELLED], np.int16)
        self.contents = {name: image.content for image in pool.images for name in image.names}

    def _label(self, word: str, where: str) -> int:
        return int(self.labels[self.words.find(word, where)])

    def _offered(self, asked: Json) -> list[int]:
        """The classes that the run had when the task was written."""
        return [label for label, own in enumerate(self.ids) if own < asked.get("classes", own + 1)]

    def asked(self, task: Json, where: str, name: str | None) -> Json | None:
        """What the task asks; of one that was made elsewhere, just its image, by its `name`."""
        if asked := task["data"].get("miml"):
            if asked["version"] > VERSION:
                raise InputError(f"{where} is from a newer miml-jax. Upgrade miml-jax.")
            if asked["kind"] not in PIXEL_KINDS:
                raise ValueError(f"a task asks for a {asked['kind']!r}")
            return asked if asked["picture"] in self.pool.bag_by_content else None
        return {"picture": self.contents[name]} if name else None

    def _drawing(self, blank: Answer, results: Sequence[Json], whole: bool, where: str) -> Answer:
        size = self.pool.images[self.pool.bag_by_content[blank.picture]].size
        for result in results:
            if result.get("original_height") and result.get("original_width"):
                height, width = int(result["original_height"]), int(result["original_width"])
                if abs(height * size[1] - width * size[0]) > 2 * max(size):
                    raise InputError(
                        f"{where} was drawn on {width} x {height} pixels, but its image has "
                        f"{size[1]} x {size[0]}."
                    )
                size = min(size, (height, width))
                break
        labels = self.labels[results_to_labels(results, size, self.words.names, where)]
        shapes = result_shapes(results)
        are_points = all(shape.is_point for shape in shapes)
        if whole and not are_points:
            drawn = with_pixels(blank._replace(kind=MASK), labels, self.classes)
        else:
            covered = np.zeros(size, bool)
            for pixels in filter(None, (shape.pixels for shape in shapes)):
                covered |= pixels(size)
            kind = blank.kind if blank.rules.form in _DRAWN else STROKES if are_points else "region"
            drawn = with_pixels(blank._replace(kind=kind), np.where(covered, labels, UNLABELLED))
        unread = {self._label(shape.label, where) for shape in shapes if shape.unread}
        if not unread:
            return drawn
        logging.getLogger(__name__).warning("%s has shapes that count only as tags.", where)
        return with_tags(
            drawn, sorted({*drawn.present, *(label for label in unread if label >= 0)})
        )

    def _chosen(self, blank: Answer, asked: Json, labels: list[int], where: str) -> Answer:
        label = labels[0] if len(labels) == 1 else NO_ANSWER
        if blank.rules.about is About.INSTANCE:
            bag = self.pool.bag_by_content[blank.picture]
            size, place = self.pool.images[bag].size, np.array([asked["place"]], int)
            if place.shape != (1, 2) or not ((place >= 0) & (place < size)).all():
                raise ValueError("a point lies outside its image")
            return with_strokes(blank, Strokes(bag, place, np.array([label])), size)
        if blank.rules.about is About.CLASS and label < 0:
            if (sought := self._label(asked["class"], where)) < 0:
                return blank._replace(skipped=True)
            return without_example(blank, sought, label == NO_CLASS)
        if blank.rules.form is Form.STROKE and label < 0:
            return blank._replace(skipped=label != NO_CLASS)
        if blank.is_pooled():
            inside = unpack_labels(base64.b64decode(asked["pixels"])) != UNLABELLED
            return with_pixels(blank, np.where(inside, label, UNLABELLED))
        if blank.is_mask() and labels in ([], [NO_ANSWER]):
            return blank._replace(skipped=True)
        present = [label for label in labels if label >= 0]
        named = [self._label(name, where) for name in asked.get("named", ())]
        offered = [label for label in self._offered(asked) if label not in named]
        complete = NO_CLASS in labels or ("kind" not in asked and bool(present))
        return with_tags(blank._replace(kind="tag"), present, offered if complete else ())

    def answers(self, asked: Json, annotation: Json, where: str) -> Iterator[Answer]:
        kind, person = asked.get("kind", MASK), _person(annotation)
        results = [] if annotation.get("was_cancelled") else annotation["result"] or []
        labels = [self._label(word, where) for word in choices({"result": results})]
        blank, parts = Answer("", asked["picture"], kind, "label-studio", person), {}
        # A point's image is a montage, so what is drawn on it has no place in the image.
        if shapes := result_shapes(results) if blank.rules.about is not About.INSTANCE else []:
            drawing = self._drawing(blank, results, blank.is_mask(), where)
            absent = tuple(c for c in drawing.absent if c in self._offered(asked))
            parts["drawing"] = drawing._replace(absent=absent)
        if not shapes or (labels and blank.rules.form not in _DRAWN):
            parts["choice"] = self._chosen(blank._replace(skipped=not labels), asked, labels, where)
        origin = _digest(asked, annotation.get("unique_id"), annotation.get("id"), person)
        for part, answer in parts.items():
            key = _digest(origin, part, results, annotation.get("updated_at"))
            yield answer._replace(
                key=GROUND_TRUTH + key if annotation.get("ground_truth") else key,
                origin=f"label-studio/{origin}",
                seconds=_seconds(annotation) if answer.kind == kind else None,
            )


def read_answers(path: Path, pool: Pool, catalogue: Catalogue) -> list[Answer]:
    """Keys come from the file, so storing the same export again adds nothing."""
    export, reader, strays = read_json(path), _Reader(pool, catalogue), 0
    answers: list[Answer] = []
    tasks = export if isinstance(export, list) else [export]
    with expecting(str(path), _WHAT):
        numbered = sorted(enumerate(tasks, 1), key=lambda pair: _finished(pair[1]))
        placed = [(task, f"{path}, task {task.get('id', number)}") for number, task in numbered]
        spoken = [(() if t["data"].get("miml") else image_names(t, at), at) for t, at in placed]
        names = match_images(spoken, pool.folder, list(reader.contents))
        for (task, where), name in zip(placed, names, strict=True):
            annotations = _by_authority(task["annotations"])
            if (asked := reader.asked(task, where, name)) is None:
                strays += 1
                continue
            for annotation in annotations:
                answers += reader.answers(asked, annotation, where)
    if tasks and strays == len(tasks):
        raise InputError(f"No task in {path} is about an image in {pool.folder}.")
    if strays:
        logging.getLogger(__name__).warning(
            "Left out: %s about images that are not in %s.", number_of(strays, "task"), pool.folder
        )
    return answers
