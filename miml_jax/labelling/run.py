"""A pool with people's answers and the model that they teach, at one moment."""

import contextlib
import dataclasses
import logging
from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

import jax
import numpy as np
from jaxtyping import Bool, Int

from miml_jax import ridge
from miml_jax.active import loop
from miml_jax.active.pixel_pool import PixelSettings
from miml_jax.bags import ABSENT, NO_CLASS, PRESENT, Annotations, unannotated
from miml_jax.errors import InputError
from miml_jax.io.classes import Classes
from miml_jax.io.images import LabelMap, resize_labels
from miml_jax.labelling.knowledge import (
    bag_annotations,
    covered,
    drawn,
    drawn_at,
    in_effect,
    is_named,
)
from miml_jax.labelling.marking import Sample, marks_of, marks_per_mask, sample_of
from miml_jax.labelling.sources import Sources, open_pool
from miml_jax.learners import Model
from miml_jax.pixels import Marked, Marks, join_marks, unmarked
from miml_jax.questions import PIXEL_KINDS, PerPixelQuestion, open_pixel_questions
from miml_jax.sources.painting import Painting, likeliest, paint_pixels
from miml_jax.sources.pool import Pool
from miml_jax.sources.workers import each_image
from miml_jax.store.answers import Answer, Store
from miml_jax.store.checkpoint import ANSWERS, Run, save_run
from miml_jax.store.folders import sole_writer


class Labelling(NamedTuple):
    """Never changed in place, so one thread can paint or export it while others answer."""

    pool: Pool
    classes: Classes
    history: dict[str, Answer]  # those about the pool's images, by key and in order
    answers: dict[int, tuple[Answer, ...]]  # the same by bag
    samples: dict[str, Sample | None]  # by key
    marks: dict[str, Marks]  # by key, of the answers that stand
    annotations: Annotations
    marked: Marked
    allowed: PerPixelQuestion  # all but what was skipped
    state: loop.State
    class_ids: tuple[int, ...]  # what the store calls each class, whatever is merged or removed

    def has_model(self) -> bool:
        """Whether any answer has taught it something."""
        return bool(np.asarray(self.state.belief.counts).any())

    def with_answers(self, new: Sequence[Answer]) -> "Labelling":
        """With `new` added, each in the place of any with its key. `state` is left to `learned`."""
        pool, history = self.pool, self.history | {answer.key: answer for answer in new}
        changed: dict[int, dict[str, Answer]] = defaultdict(dict)
        bags = {pool.bag_by_content[answer.picture] for answer in new}
        for answer in (*(old for bag in bags for old in self.answers.get(bag, ())), *new):
            changed[pool.bag_by_content[answer.picture]][answer.key] = answer
        answers = self.answers | {bag: tuple(own.values()) for bag, own in changed.items()}
        annotations, allowed = jax.tree.map(np.array, (self.annotations, self.allowed))
        settled = self.marked.covered.copy()
        shape = annotations.regions.shape[1], annotations.tags.shape[1]
        for bag in bags:
            own = bag_annotations(answers[bag], pool.region_maps[bag], *shape)
            annotations.tags[bag], annotations.regions[bag] = own.tags, own.regions
            for rows, row in zip(allowed, own.allowed, strict=True):
                rows[bag] = row
            settled[bag] = covered(answers[bag], pool.points(bag), pool.images[bag].size)
        updated = self._replace(
            history=history, answers=answers, annotations=annotations, allowed=allowed
        )
        if updated.marks_per_mask() != self.marks_per_mask():
            bags = set(answers)
        return updated._with_marks(bags, settled)

    def _with_marks(
        self, bags: Collection[int], settled: Bool[np.ndarray, "bag pixel"]
    ) -> "Labelling":
        pool, count = self.pool, self.marks_per_mask()
        samples, marks = dict(self.samples), dict(self.marks)
        live = {bag: in_effect(self.answers[bag]) for bag in bags}
        fresh = [answer for own in live.values() for answer in own if answer.key not in samples]
        samples.update(_samples(pool, fresh, count))
        for bag, own in live.items():
            for answer in self.answers[bag]:
                marks.pop(answer.key, None)
            marks.update(marks_of(pool, own, samples, count))
        in_order = [marks[key] for key in self.history if key in marks]
        marked = Marked(join_marks(in_order, len(pool.pixels.is_filter)), settled)
        return self._replace(samples=samples, marks=marks, marked=marked)

    def with_classes(self, classes: Classes, ids: Sequence[int]) -> "Labelling":
        """With new names and colours, or more classes at the end. `state` is left to `learned`."""
        more = (0, 0), (0, len(classes.names) - len(self.classes.names))
        annotations = self.annotations._replace(tags=np.pad(self.annotations.tags, more))
        examples = np.pad(self.allowed.example, more, constant_values=True)
        return self._replace(
            classes=classes,
            class_ids=tuple(ids),
            annotations=annotations,
            allowed=self.allowed._replace(example=examples),
        )

    def in_pool(self, pool: Pool) -> "Labelling":
        """The same answers in a pool that has their images. `state` is left to `learned`."""
        blank = labelling_of(pool, self.classes)._replace(class_ids=self.class_ids)
        if pool.describer is self.pool.describer:
            blank = blank._replace(samples=self.samples)
        return blank.with_answers(list(self.history.values()))

    def whole(self) -> "Labelling":
        """To paint every image of the folder with, and for nothing else."""
        pool = self.pool.whole()
        tags = np.pad(
            self.annotations.tags, ((0, len(pool.images) - len(self.pool.images)), (0, 0))
        )
        return self._replace(pool=pool, annotations=self.annotations._replace(tags=tags))

    def marks_per_mask(self) -> int:
        """Undone masks count too, so that this only ever falls."""
        return marks_per_mask(sum(a.kind == "segmentation" for a in self.history.values()))

    def learned(self) -> "Labelling":
        return self._replace(state=loop.revise(self.state, self.annotations, self.marked))

    def candidates(self, kinds: Collection[str] = PIXEL_KINDS) -> PerPixelQuestion:
        """The open questions that nobody has skipped. A skipped example goes for every image."""
        allowed = self.allowed._replace(example=np.asarray(self.allowed.example.all(axis=0)))
        still_open = open_pixel_questions(
            self.pool.bags, self.annotations, self.marked.covered, kinds
        )
        return PerPixelQuestion(*map(np.logical_and, still_open, allowed))

    def model_for(self, bag: int) -> ridge.Model | None:
        """Without the classes that the image is known to lack. None if that leaves none."""
        model = self.state.model()
        possible = np.asarray(model.seen) & np.append(self.annotations.tags[bag] != ABSENT, True)
        return model._replace(seen=possible) if possible.any() else None

    def mask(
        self, bag: int, size: tuple[int, ...]
    ) -> tuple[LabelMap, Bool[np.ndarray, "height width"]]:
        """Each pixel's class or NO_CLASS, and whether a person gave it."""
        painted, named = self.painting(bag, size)
        return painted.labels, named

    def painting(
        self, bag: int, size: tuple[int, ...], scale: float | None = None
    ) -> tuple[Painting, Bool[np.ndarray, "height width"]]:
        """`mask`, with probabilities if there is a `scale`. A person's pixels are certain."""
        given, classes = drawn(self.answers.get(bag, ()), size), len(self.classes.names)
        named, model = is_named(given), self.model_for(bag)
        if model is None or named.all():
            labels = np.where(named, given, NO_CLASS)
            painted = Painting(labels, np.zeros(classes), np.zeros((1, 1, classes + 1), np.uint8))
            named_or_none = np.ones(size, bool)
        else:
            file = self.pool.file(bag)
            painted = paint_pixels(self.pool.describer, file, model.posteriors, size, scale)
            np.copyto(painted.labels, given, where=named)
            named_or_none = named
        if scale is None:
            return painted._replace(probabilities=None), named
        assert painted.probabilities is not None
        grid = self.pool.describer.filtered_size(self.pool.file(bag))
        found = np.broadcast_to(painted.probabilities, (*grid, classes + 1)).copy()
        certain = resize_labels(named_or_none, grid)
        own = resize_labels(painted.labels, grid)[certain]
        found[certain] = (255 * np.eye(classes + 1, dtype=np.uint8))[np.maximum(own, -1)]
        return painted._replace(probabilities=found), named

    def sampled_mask(self, bag: int) -> Int[np.ndarray, "pixel"]:
        """`mask` at the pool's `sampled` pixels alone."""
        describer, image, places = self.pool.describer, self.pool.file(bag), self.pool.sampled[bag]
        given = drawn_at(self.answers.get(bag, ()), places, image.size)
        guessed = np.full(len(places), NO_CLASS)
        if (model := self.model_for(bag)) is not None:
            responses = describer.survey(image).responses[: len(places)]
            guessed = likeliest(
                np.asarray(model.posteriors(describer.features(image, places, responses)))
            )
        return np.where(is_named(given), given, guessed)

    def as_run(self, model: Model | None = None) -> Run:
        """All that `miml predict` needs: by default, with the model of these answers."""
        recipe, width = self.pool.describer.recipe, len(self.pool.pixels.is_filter)
        options = {**recipe.options, "mask_values": self.classes.indices}  # for `miml evaluate`
        recipe = dataclasses.replace(recipe, options=options)
        return Run("ridge", model or self.state.model(), *self.classes[:2], recipe, width)

    def save_model(self, run: Path) -> None:
        save_run(run, self.as_run())

    def named(self, bag: int) -> list[int]:
        """The classes that people have said the image shows."""
        return np.flatnonzero(self.annotations.tags[bag] == PRESENT).tolist()


def _samples(pool: Pool, answers: list[Answer], count: int) -> Iterator[tuple[str, Sample | None]]:
    """`answers` come image by image, so each image is read once."""
    by_key = {answer.key: answer for answer in answers}

    def sample(key: str) -> tuple[str, Sample | None]:
        return key, sample_of(pool, by_key[key], count)

    if len(by_key) < 2:
        return map(sample, by_key)
    return each_image(sample, pool.folder, list(by_key), "Reading answers")


def labelling_of(
    pool: Pool,
    classes: Classes,
    answers: Sequence[Answer] = (),
    settings: PixelSettings = PixelSettings(),  # noqa: B008
) -> Labelling:
    """What `answers` about the images of `pool` teach."""
    annotations, marked = unannotated(pool.bags, len(classes.names)), unmarked(pool.pixels)
    allowed = jax.tree.map(
        np.ones_like, open_pixel_questions(pool.bags, annotations, marked.covered)
    )
    state = loop.start_on_pixels(pool.bags, pool.pixels, annotations, marked, settings)
    ids = tuple(range(len(classes.names)))
    blank = Labelling(pool, classes, {}, {}, {}, {}, annotations, marked, allowed, state, ids)
    return blank.with_answers(answers).learned() if answers else blank


def strays(pool: Pool, store: Store, answers: Sequence[Answer]) -> list[str]:
    """The names, as last seen, of the images that have answers and are not in the pool."""
    gone = {answer.picture for answer in answers if not answer.undone} - pool.bag_by_content.keys()
    names = store.settings("name") if gone else {}
    return sorted(names.get(content, f"the image with SHA-256 {content}") for content in gone)


def load_labelling(pool: Pool, store: Store) -> Labelling:
    """Replays the stored answers."""
    catalogue, answers = store.contents()
    if gone := strays(pool, store, answers):
        logging.getLogger(__name__).warning(
            "%d pictures with answers are not in %s any more, or were edited: %s. They are left "
            "out. Their answers are kept, and count again when they return.",
            *(len(gone), pool.folder, ", ".join(gone[:10]) + "…" * (len(gone) > 10)),
        )
    own = [answer for answer in answers if answer.picture in pool.bag_by_content]
    return labelling_of(pool, catalogue.classes(), own)._replace(class_ids=tuple(catalogue.ids()))


def require_answers(run: Path) -> None:
    if not (run / ANSWERS).is_file():
        raise InputError(
            f"{run} is not a run that people label. Start one with `miml annotate`, or with "
            "`miml ask --images DIR --classes FILE`."
        )


@contextlib.contextmanager
def open_run(
    run: Path, given: Sources | None = None, wait: bool = True
) -> Iterator[tuple[Store, Pool]]:
    """The run, for this process alone to write."""
    if given is None or not given.images:
        require_answers(run)
    fresh = not (run / ANSWERS).exists()
    with sole_writer(run), contextlib.closing(Store(run)) as store:
        try:
            pool = open_pool(store, given, wait)
        except InputError:
            if fresh:  # or mistyped classes would stay in the run for good
                store.close()
                store.path.unlink()
            raise
        yield store, pool
