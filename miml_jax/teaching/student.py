"""From a run to the run of a network that it has taught."""

import hashlib
import json
import logging
import math
import shutil
import time
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import jax
import numpy as np

from miml_jax import network
from miml_jax.errors import InputError
from miml_jax.io.bags_file import recipe_to_json
from miml_jax.io.feature_store import FeatureStore
from miml_jax.io.files import replacing
from miml_jax.labelling.check.subject import Subject, open_subject
from miml_jax.labelling.decoding import Crop, best_decoder
from miml_jax.network.model import Model, Shapes
from miml_jax.questions.dots import centres
from miml_jax.sources.network_describer import describer_for
from miml_jax.sources.objects import relief_of
from miml_jax.store.answers import Answer
from miml_jax.store.checkpoint import NETWORK, Run, save_run
from miml_jax.store.folders import (
    COMPARISON,
    UNFINISHED,
    PoolRecord,
    claimed,
    load_learned,
    remove_reports,
    save_learned,
    save_pool_record,
)
from miml_jax.teaching.balance import balanced
from miml_jax.teaching.comparison import Comparison, compare
from miml_jax.teaching.crops import Crops
from miml_jax.teaching.lessons import Lesson, Taken, Teacher, read_lessons
from miml_jax.teaching.schedule import Plan, trained

STEPS, MINUTES = 2000, 10.0
_WIDE_PATCH = 16  # pixels of a backbone's patch, from which a cell has 4 a side
_FOR_COMPARING = 0.05  # the share of the time that is left for it
_DECODED_SIDE, _DECODED_PIXELS = 512, 700_000  # of an image, and of all, to choose a decoder


def _answers(run: Path, subject: Subject) -> list[Answer]:
    if subject.labelling:
        return list(subject.labelling.history.values())
    if (answers := load_learned(run)) is None:
        logging.getLogger(__name__).warning(
            "%s is from before runs kept their labels, so the network learns from its "
            "probabilities alone. Make it again, for the network to learn from the labels too.",
            run,
        )
    return answers or []


def _identity(teacher: Teacher, seed: int) -> str:
    run, images = teacher.subject.run, sorted(image.content for image in teacher.subject.images)
    keys = [(one.key, one.undone) for own in teacher.answers.values() for one in own]
    own = run.classes, run.counted(), recipe_to_json(run.recipe), teacher.quick, seed, images, keys
    digest = hashlib.sha256(json.dumps(own, sort_keys=True).encode())
    if teacher.subject.labelling is None:  # or the answers say what the model is
        for array in jax.tree.leaves(run.model):
            digest.update(np.asarray(array).tobytes())
    return digest.hexdigest()


def untrained(subject: Subject, lessons: Taken, seed: int) -> network.Network:
    """With cells that suit the backbone's scale, and with the lessons' bands standardised."""
    size, grid = subject.describer.filtered_size, subject.describer.grid
    patch = np.median([size(image)[0] / grid(image)[0] for image in subject.images])
    first, run = next(iter(lessons.values())), subject.run
    outputs = len(run.classes) + 1 + 2 * bool(run.counted())
    shape = first.planes.shape[-1], first.tokens.shape[-1], 4 if patch >= _WIDE_PATCH else 2
    some = [one.planes[::7, ::7][one.weights[::7, ::7, 0] > 0] for one in lessons.values()]
    values = np.concatenate([*some, first.planes[0]], dtype=float)
    least = np.where(np.arange(shape[0]) < 3, 1, 1e-3)  # a further band may have other units
    return network.init(jax.random.key(seed), outputs, *shape)._replace(
        centre=values.mean(axis=0).astype("f4"),
        spread=np.maximum(values.std(axis=0), least, dtype="f4"),
    )


def _with_decoder(run: Run, subject: Subject, lessons: Taken, weights: str | None) -> Run:
    """That under which the network finds the objects of its lessons best."""
    model: Any = run.model
    describer = describer_for(run.recipe, model, subject.describer.store, weights)
    crops, sizes, left = list[Crop](), list[float](), _DECODED_PIXELS
    for image, lesson in lessons.items():
        starts = (max(side - _DECODED_SIDE, 0) // 2 for side in lesson.objects.shape)
        box = tuple(
            slice(start, min(start + _DECODED_SIDE, side))
            for start, side in zip(starts, lesson.objects.shape, strict=True)
        )
        objects, pixel = lesson.objects[box], math.prod(image.size) / lesson.objects.size
        whole = tuple(slice(0, side) for side in objects.shape)
        relief = relief_of(describer, image, model, box)
        crops.append(Crop(relief, objects, [(whole, len(centres(objects)))], pixel))
        sizes += [pixel * size for size in np.bincount(objects.ravel())[1:] if size]
        if (left := left - objects.size) <= 0:
            break
    shapes = model.shapes._replace(decoder=best_decoder(crops, sizes))
    return run._replace(model=model._replace(shapes=shapes))


def student_of(taught_by: Run, found: network.Network, lessons: Sequence[Lesson]) -> Run:
    """It never draws a class that no lesson has."""
    old: Any = taught_by.model
    seen = np.zeros(len(taught_by.classes) + 1, bool)
    for lesson in lessons:
        seen[np.flatnonzero(np.bincount(lesson.labels[lesson.weights > 0]))] = True
    if lost := [taught_by.classes[at] for at in np.flatnonzero((old.seen & ~seen)[:-1])]:
        logging.getLogger(__name__).warning(
            "The images that were read show no %s, so the network never draws that.",
            ", ".join(lost),
        )
    landmarks = np.asarray(old.landmarks)[:, taught_by.recipe.groups[0] * found.is_quick :]
    model = Model(found, seen, landmarks, old.shapes and Shapes(old.shapes.counted))
    return Run(
        NETWORK, model, taught_by.classes, taught_by.colours, taught_by.recipe, found.outputs
    )


def train(
    run: str | Path,
    out: str | Path,
    *,
    quick: bool = False,
    minutes: float = MINUTES,
    steps: int = STEPS,
    seed: int = 0,
    weights: str | None = None,
    cache: str | None = None,
    progress: bool = False,
) -> Comparison:
    """Teaches a network by the run in the folder `run`, and writes it as the run `out`.

    The arguments are the flags of `miml train`. A training that was stopped goes on.
    """
    run = Path(run)
    if not (minutes > 0 and steps > 0):
        raise InputError("A training needs some minutes, and some steps.")
    if run.resolve() == Path(out).resolve():
        raise InputError("The network would replace the run that teaches it. Choose another --out.")
    with open_subject(run, weights, cache) as subject, claimed(out, "train") as out:
        if subject.run.learner == NETWORK:
            raise InputError(f"{run} is a network already. Pass the run that taught it.")
        began = time.monotonic()
        answers, by_image = _answers(run, subject), defaultdict(list)
        for answer in answers:
            by_image[answer.picture].append(answer)
        teacher, unfinished = Teacher(subject, dict(by_image), quick), out / UNFINISHED
        identity = _identity(teacher, seed)
        lessons, held_back = read_lessons(
            teacher, FeatureStore(unfinished), identity, began + 30 * minutes
        )
        start, own = untrained(subject, lessons, seed), list(lessons.values())
        until = max(began + 60 * minutes * (1 - _FOR_COMPARING), time.monotonic() + 15 * minutes)
        plan = Plan(steps, until, unfinished / "training.json", identity)
        state = trained(start, Crops(own, start.cell, seed), plan, progress)
        student = student_of(
            subject.run, balanced(state.network, own, len(subject.run.classes) + 1), own
        )
        if student.counted():
            student = _with_decoder(student, subject, lessons, weights)
        remove_reports(out)
        save_run(out, student)
        save_learned(out, subject.classes(), answers)
        save_pool_record(out, PoolRecord(subject.folder, subject.names(), subject.lasting_cache))
        taken = (time.monotonic() - began) / 60
        judged = held_back or {image: teacher.lesson(image, True) for image in list(lessons)[:1]}
        facts = student.classes, quick, int(state.step), steps, taken, len(lessons), len(held_back)
        found = Comparison(*facts, **compare(student, teacher, judged, weights))
        with replacing(out / COMPARISON) as file:
            file.write(json.dumps(found.to_json(), indent=1).encode())
        if found.steps >= steps:
            shutil.rmtree(unfinished, ignore_errors=True)
    return found
