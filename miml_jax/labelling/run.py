"""A pool with people's answers and the model that they teach, at one moment."""

import contextlib
import logging
from collections import defaultdict
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

import jax
import numpy as np

from miml_jax.active import loop
from miml_jax.bags import ABSENT, NO_CLASS, PRESENT, Annotations, unannotated
from miml_jax.cost.online import Timed
from miml_jax.errors import InputError
from miml_jax.io.classes import Classes
from miml_jax.labelling.knowledge import Facts, drawn, facts, is_named
from miml_jax.labelling.pool import Pool, Sources, open_pool
from miml_jax.questions import PerQuestion, Question, by_kind
from miml_jax.store.answers import Answer, Store, sole_writer
from miml_jax.store.checkpoint import ANSWERS, Run, save_run
from miml_jax.vision.describe import Description
from miml_jax.vision.paint import paint


class Labelling(NamedTuple):
    """Never changed in place, so one thread can paint or export it while others answer."""

    pool: Pool
    classes: Classes
    answers: dict[int, tuple[Answer, ...]]  # by bag, in order
    known: Annotations
    allowed: PerQuestion  # all but what was skipped
    state: loop.State

    def has_model(self) -> bool:
        """Whether any answer has taught it something."""
        return bool(np.asarray(self.state.belief.counts).any())

    def facts(self, bag: int, answers: Sequence[Answer]) -> Facts:
        shape = self.known.regions.shape[1], len(self.classes.names)
        return facts(answers, self.pool.region_maps[bag], *shape)

    def with_answers(self, answers: dict[int, tuple[Answer, ...]]) -> "Labelling":
        """With these bags' answers in place of their own. `state` is left to `learned`."""
        known, allowed = jax.tree.map(np.array, (self.known, self.allowed))
        for bag, own in answers.items():
            known.tags[bag], known.regions[bag], may = self.facts(bag, own)
            allowed.tag[bag], allowed.region[bag], allowed.segmentation[bag] = may
        return self._replace(answers=self.answers | answers, known=known, allowed=allowed)

    def learned(self) -> "Labelling":
        return self._replace(state=loop.revise(self.state, self.known))

    def mask(
        self, bag: int, description: Description, picture: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """Each pixel's class or NO_CLASS, and whether a person gave it. Denied classes stay out."""
        given = drawn(self.answers.get(bag, ()), picture.shape[:2])
        named = is_named(given)
        model = self.state.model()
        possible = np.asarray(model.seen) & np.append(self.known.tags[bag] != ABSENT, True)
        if named.all() or not possible.any():
            return np.where(named, given, NO_CLASS), named
        labels = paint(description, model._replace(seen=possible).posteriors, picture)
        np.copyto(labels, given, where=named)
        return labels, named

    def save_model(self, run: Path) -> None:
        """So that `miml predict` can use the run."""
        names, colours = self.classes[:2]
        recipe, width = self.pool.describer.recipe, self.pool.bags.features.shape[-1]
        save_run(run, Run("ridge", self.state.model(), names, colours, recipe, width))

    def named(self, bag: int) -> list[int]:
        """The classes that people have said the picture shows."""
        return np.flatnonzero(self.known.tags[bag] == PRESENT).tolist()


def load_labelling(pool: Pool, store: Store, state: loop.State | None = None) -> Labelling:
    """Replays the stored answers. An earlier `state` of this pool saves embedding it again."""
    answers, classes = store.answers(), store.classes()  # so that no answer is ahead of the classes
    by_bag, strays = defaultdict(list), set()
    for answer in answers:
        if answer.picture in pool.places:
            by_bag[pool.places[answer.picture]].append(answer)
        elif not answer.undone:
            strays.add(answer.picture)
    if strays and state is None:
        logging.getLogger(__name__).warning(
            "%d pictures with answers are not in %s any more, or were edited. Their answers are "
            "kept, and count again when they return.",
            *(len(strays), pool.folder),
        )
    known, allowed = unannotated(pool.bags, len(classes.names)), by_kind(pool.bags, *[True] * 3)
    blank = Labelling(pool, classes, {}, known, allowed, state or loop.start(pool.bags, known))
    return blank.with_answers({bag: tuple(own) for bag, own in by_bag.items()}).learned()


def timing(answer: Answer) -> Timed:
    """For the cost model. The time of a skip or a correction is not the price of a question."""
    asked = answer.source != "gallery" and not answer.skipped
    return Timed(Question(answer.kind, 0, 0), answer.seconds if asked else None, answer.person)


def require_answers(run: Path) -> None:
    if not (run / ANSWERS).is_file():
        raise InputError(
            f"{run} is not a run that people label. Start one with `miml annotate`, or with "
            "`miml ask --images DIR --classes FILE`."
        )


@contextlib.contextmanager
def open_run(run: Path, given: Sources | None = None) -> Iterator[tuple[Store, Pool]]:
    """The run, for this process alone to write."""
    if given is None or not given.images:
        require_answers(run)
    fresh = not (run / ANSWERS).exists()
    with sole_writer(run), contextlib.closing(Store(run)) as store:
        try:
            pool = open_pool(store, given)
        except InputError:
            if fresh:  # or mistyped classes would stay in the run for good
                store.close()
                store.path.unlink()
            raise
        yield store, pool
