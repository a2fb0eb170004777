"""A pool with people's answers and the model that they teach, at one moment."""

import contextlib
import dataclasses
import itertools
import logging
from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Int

from miml_jax import ridge
from miml_jax.active import learn, loop
from miml_jax.active.method import FOR_PIXELS, Method, counting
from miml_jax.active.state import State
from miml_jax.bags import ABSENT, NO_CLASS, PRESENT, UNLABELLED, Annotations, unannotated
from miml_jax.counting import Decoder
from miml_jax.errors import InputError
from miml_jax.io.classes import Classes
from miml_jax.io.images import LabelMap, resize_labels
from miml_jax.io.names import fold
from miml_jax.labelling.decoding import chosen_decoder
from miml_jax.labelling.given_objects import under_answers
from miml_jax.labelling.knowledge import in_effect, is_named, teaching
from miml_jax.labelling.layers import drawn, drawn_at
from miml_jax.labelling.marking import RowStack, all_rows, drawn_rows, rows_per_mask, sample_of
from miml_jax.labelling.sources import Sources, open_pool
from miml_jax.labelling.standing import standing_of
from miml_jax.learners import Model
from miml_jax.numerics.capacity import doubled
from miml_jax.questions import MASK, RULES, About, Observations, Values
from miml_jax.questions.observations import NOWHERE, padding
from miml_jax.sources.objects import paint_objects
from miml_jax.sources.painting import Painting, likeliest, paint_pixels, unpainted
from miml_jax.sources.pool import Pool
from miml_jax.sources.workers import each_image
from miml_jax.store.answer import TOUCH_UP
from miml_jax.store.answers import Answer, Store
from miml_jax.store.checkpoint import ANSWERS, Run
from miml_jax.store.folders import sole_writer
from miml_jax.vision.relief import Numbers, renumbered
from miml_jax.wording import number_of

_DECODER_STEP = 1.15  # by which the answers grow before the decoder is chosen anew


class Labelling(NamedTuple):
    """Never changed in place, so one thread can paint or export it while others answer.

    The stored answers are the truth. Any of them may be undone or drawn over, so the loop is told
    the rows of all that stand, each time anew.
    """

    pool: Pool
    classes: Classes
    class_ids: tuple[int, ...]  # what the store calls each class, whatever is merged or removed
    history: dict[str, Answer]  # those about the pool's images, by key and in order
    answers: dict[int, tuple[Answer, ...]]  # the same by bag
    samples: dict[str, Observations | None]  # by key
    rows: dict[str, Observations]  # what stands of those
    annotations: Annotations  # the tags, and the labels that answers have at the sampled pixels
    state: State
    decoders: dict[tuple, Decoder]  # the last that was chosen, by what chose it: shared by copies
    stacked: RowStack  # likewise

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
        updated = self._replace(history=history, answers=answers)
        return updated._with_rows(bags if updated.per_mask() == self.per_mask() else answers)

    def _with_rows(self, bags: Collection[int]) -> "Labelling":
        pool, samples, rows = self.pool, dict(self.samples), dict(self.rows)
        tags, labels = map(np.array, self.annotations)
        live, per_mask = {bag: teaching(self.answers[bag]) for bag in bags}, self.per_mask()
        fresh = [answer for own in live.values() for answer in own if answer.key not in samples]
        samples.update(_samples(pool, fresh, per_mask))
        for bag, own in live.items():
            for answer in self.answers[bag]:
                rows.pop(answer.key, None)
            image = pool.points(bag), pool.images[bag].size
            found = standing_of(own, samples, *image, tags.shape[1], per_mask)
            tags[bag], labels[bag] = (
                found.tags,
                np.where(pool.bags.mask[bag], found.labels, UNLABELLED),
            )
            rows |= found.rows
        return self._replace(samples=samples, rows=rows, annotations=Annotations(tags, labels))

    def with_classes(self, classes: Classes, ids: Sequence[int]) -> "Labelling":
        """With new names and colours, or more classes at the end. `state` is left to `learned`."""
        more = (0, 0), (0, len(classes.names) - len(self.classes.names))
        annotations = self.annotations._replace(tags=np.pad(self.annotations.tags, more))
        return self._replace(classes=classes, class_ids=tuple(ids), annotations=annotations)

    def whole(self) -> "Labelling":
        """To paint every image of the folder with, and for nothing else."""
        pool = self.pool.whole()
        tags = np.pad(
            self.annotations.tags, ((0, len(pool.images) - len(self.pool.images)), (0, 0))
        )
        return self._replace(pool=pool, annotations=self.annotations._replace(tags=tags))

    def per_mask(self) -> int:
        """The rows that a mask gives. Undone masks count too, so that this only ever falls."""
        return rows_per_mask([answer.kind for answer in self.history.values()].count(MASK))

    def answer_rows(self) -> Observations:
        """Those that teach, in the order of their answers."""
        numbers, taught = self.people(), [a for key, a in self.history.items() if key in self.rows]
        parts = [self.rows[answer.key] for answer in taught]
        people = np.array([numbers[answer.person] for answer in taught], np.int32)
        rows = self.stacked(parts, self.pool.bags.row_width)
        return rows._replace(people=people.repeat([len(own.bags) for own in parts]))

    def people(self) -> dict[str, int]:
        """Each one's number in the table, by every spelling of their name. Files have no name."""
        names, numbers = dict.fromkeys(a.person for a in self.history.values()), dict[str, int]()
        return {name: numbers.setdefault(fold(name), len(numbers)) for name in names}

    def closed(self) -> Values:
        """The questions that are not to come again, whatever their answers have left open."""
        found = {k: np.zeros_like(rows) for k, rows in self.state.asked_without_result.items()}
        found |= {
            k: np.zeros(self.annotations.tags.shape, bool)
            for k in found
            if RULES[k].about is About.CLASS
        }
        for bag, answer in ((bag, a) for bag, own in self.answers.items() for a in in_effect(own)):
            about, sample = answer.rules.about, self.samples.get(answer.key)
            if about is About.CLASS and answer.skipped:
                found[answer.kind][:, list(answer.present)] = True
            elif about is About.REGION and sample is not None:
                found[answer.kind][bag, sample.groups] = True
            elif about is About.BAG:  # a mask from a file may be a few strokes
                drew = answer.source != "file" if answer.is_mask() else answer.source == TOUCH_UP
                found[answer.kind][bag] |= drew or not (
                    answer.present or answer.absent or answer.pixels
                )
        return found

    def told(self, rows: Observations, keep_kernel: bool = False) -> State:
        """The loop's state after the `annotations` and these `rows` alone."""
        (tags, labels), width = self.annotations, self.pool.bags.row_width
        tagged, settled = np.nonzero(tags), np.nonzero(labels != UNLABELLED)
        places = np.vstack([np.full((len(tagged[0]), 2), NOWHERE), self.pool.bags.places[settled]])
        bags, said = np.append(tagged[0], settled[0]), np.append(tagged[1], labels[settled])
        weights = np.pad(tags[tagged], (0, len(settled[0])))
        given = drawn_rows(bags, places, said, np.zeros((len(bags), width), "f4"), weights)
        spare = doubled(count := len(bags) + len(rows.bags), 2048) - count
        table = all_rows([given, rows, padding(spare, width)], width)
        return loop.tell(learn.cleared(self.state, tags.shape[1]), table, keep_kernel=keep_kernel)

    def learned(self) -> "Labelling":
        state = self.told(self.answer_rows())
        return self._replace(state=state._replace(asked_without_result=self.closed()))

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
        file, describer = self.pool.file(bag), self.pool.describer
        named, model, valid = is_named(given), self.model_for(bag), describer.valid(file)
        if model is None or named.all():
            painted, certain = unpainted(size, classes, scale is not None), np.ones(size, bool)
        else:
            painted, certain = paint_pixels(describer, file, model, size, scale), named
        np.copyto(painted.labels, given, where=named)
        if painted.probabilities is not None:
            grid = describer.filtered_size(file)
            found = np.broadcast_to(painted.probabilities, (*grid, classes + 1)).copy()
            certain = resize_labels(certain, grid)
            own = resize_labels(painted.labels, grid)[certain]
            found[certain] = np.eye(classes + 1, dtype=found.dtype)[np.maximum(own, -1)]
            painted = painted._replace(probabilities=found)
        painted = painted.only(valid)
        return painted, named if painted.valid is None else named & painted.valid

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

    def without(self, keys: Collection[str]) -> ridge.Model:
        """The model that lacks the rows of these answers."""
        rest = self._replace(rows={key: rows for key, rows in self.rows.items() if key not in keys})
        return self.told(rest.answer_rows(), keep_kernel=True).model()

    def decoder(self) -> Decoder:
        """That which the first answers choose. Their number grows in steps, as it takes seconds."""
        live = [a for own in self.answers.values() for a in teaching(own)]
        count = int(_DECODER_STEP ** np.floor(np.log(len(live) or 1) / np.log(_DECODER_STEP)) + 0.5)
        keys = {answer.key for answer in live}
        first = [answer for key, answer in self.history.items() if key in keys][:count]
        if (own := (self.pool.key, self.state.method, *first)) not in self.decoders:
            nothing = unannotated(self.pool.bags, len(self.classes.names))
            blank = self._replace(history={}, answers={}, rows={}, annotations=nothing)
            then = blank.with_answers(first).learned()
            chosen = chosen_decoder(self.pool, then.answers, then.without, self.classes.counted)
            self.decoders.clear()
            self.decoders[own] = chosen
        return self.decoders.get(own) or self.decoder()

    def model(self) -> ridge.Model:
        """The state's, with the decoder for its objects."""
        model = self.state.model()
        if model.shapes is None:
            return model
        return model._replace(shapes=model.shapes._replace(decoder=self.decoder()))

    def objects(self, bag: int) -> Numbers | None:
        """The model's, as people have corrected them. None if no class is counted."""
        if not self.classes.counted:
            return None
        image, found = self.pool.file(bag), np.zeros(self.pool.images[bag].size, np.int32)
        if possible := self.model_for(bag):
            model = self.model()._replace(seen=possible.seen)
            found = paint_objects(self.pool.describer, image, model)
        found = under_answers(found, self.answers.get(bag, ()), self.classes.counted)
        return (
            found
            if (valid := self.pool.describer.valid(image)) is None
            else renumbered(found * valid)
        )

    def kinds_among(self, kinds: Collection[str]) -> list[str]:
        """Those that can be asked here."""
        return [kind for kind in kinds if kind in self.state.kinds]

    def as_run(self, model: Model | None = None) -> Run:
        """All that `miml predict` needs: by default, with the model of these answers."""
        recipe, width = self.pool.describer.recipe, self.pool.bags.row_width
        options = {**recipe.options, "mask_values": self.classes.indices}  # for `miml evaluate`
        recipe = dataclasses.replace(recipe, options=options)
        return Run("ridge", model or self.model(), *self.classes[:2], recipe, width)

    def named(self, bag: int) -> list[int]:
        """The classes that people have said the image shows."""
        return np.flatnonzero(self.annotations.tags[bag] == PRESENT).tolist()


def _samples(
    pool: Pool, answers: list[Answer], count: int
) -> Iterator[tuple[str, Observations | None]]:
    """Image by image, so that each is read once."""
    by_picture = defaultdict(list)
    for answer in answers:
        by_picture[answer.picture].append(answer)

    def sample(picture: str) -> list[tuple[str, Observations | None]]:
        return [(answer.key, sample_of(pool, answer, count)) for answer in by_picture[picture]]

    if len(by_picture) < 2:
        return itertools.chain.from_iterable(map(sample, by_picture))
    every = each_image(sample, pool.folder, list(by_picture), "Reading answers")
    return itertools.chain.from_iterable(every)


def labelling_of(
    pool: Pool,
    classes: Classes,
    answers: Sequence[Answer] = (),
    method: Method = FOR_PIXELS,
    ids: Sequence[int] | None = None,
) -> Labelling:
    """What `answers` teach, of those that are about the images of `pool`."""
    count, method = len(classes.names), counting(method, classes.counted)
    nothing, state = unannotated(pool.bags, count), learn.blank_state(pool.bags, count, method)
    own = tuple(ids or range(count))
    blank = Labelling(pool, classes, own, {}, {}, {}, {}, nothing, state, {}, RowStack())
    return blank.with_answers([a for a in answers if a.picture in pool.bag_by_content]).learned()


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
            "%s not in %s any more, or edited since: %s. Such images are left out. Their answers "
            "are kept, and count again when they return.",
            number_of(len(gone), "image with answers is", "images with answers are"),
            *(pool.folder, ", ".join(gone[:10]) + "…" * (len(gone) > 10)),
        )
    return labelling_of(pool, catalogue.classes(), answers, ids=catalogue.ids())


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
