"""The pixel protocol: a simulated person, who sees the true masks, in the place of the page's."""

import functools
from collections.abc import Collection, Iterator
from typing import Any, NamedTuple

import jax
import numpy as np
from jaxtyping import Float, Int

from miml_jax.active import loop
from miml_jax.active.annotator import answer, simulated_annotator
from miml_jax.active.simulation import Step
from miml_jax.active.step import within
from miml_jax.bags import ABSENT, PRESENT, unannotated
from miml_jax.errors import InputError
from miml_jax.io.labelled import LabelledFolder
from miml_jax.io.masks import report_unknown
from miml_jax.labelling.offers import answer_to
from miml_jax.labelling.prices import Prices
from miml_jax.labelling.run import Labelling
from miml_jax.numerics.arrays import Array
from miml_jax.questions import MODULES, PIXEL_KINDS, PerPixelQuestion, segmentation
from miml_jax.questions.truth import Annotator, Masks
from miml_jax.sources.pool import Pool
from miml_jax.sources.regions.prepare import count_pixels, majority_classes
from miml_jax.sources.workers import each_image
from miml_jax.store.drawings import pack_labels, unpack_labels

PERSON = "simulated"


class Truth(NamedTuple):
    """The pool's masks, which stay compressed, and the counts and region labels they give."""

    packed: dict[int, bytes]  # by bag, of those that have a mask
    counts: Float[np.ndarray, "bag classes"]  # pixels
    regions: Int[Array, "bag region"]  # the commonest class, or NO_ANSWER where most is void


def read_truth(source: LabelledFolder, pool: Pool) -> Truth:
    classes, unknown = len(source.classes.names), set[str]()
    truth = Truth({}, np.zeros((len(pool.images), classes)), unannotated(pool.bags, 0).regions)
    bags = {name: bag for bag, image in enumerate(pool.images) for name in image.names}

    def read(name: str) -> None:
        bag = bags[name]
        if (labels := source.read_mask(name, pool.images[bag].size, unknown)) is not None:
            truth.packed[bag] = pack_labels(labels)
            truth.counts[bag] = np.bincount(labels[labels >= 0], minlength=classes)
            counts = count_pixels(pool.region_maps[bag], labels, classes)
            truth.regions[bag, : len(counts)] = majority_classes(counts)

    list(each_image(read, pool.folder, list(bags)))
    report_unknown(unknown)
    if not truth.counts.any():
        raise InputError("No image of the pool has a mask with a class in it.")
    return truth


def simulated_person(
    truth: Truth, pool: Pool, seed: int, wrong: float = 0.0, misplaced: bool = False
) -> Annotator:
    """One who errs on a share `wrong` of the answers, and whose clicks may be a pixel off."""
    annotations = unannotated(pool.bags, truth.counts.shape[1])._replace(regions=truth.regions)
    masked = list(truth.packed)
    annotations.tags[masked] = np.where(truth.counts[masked] > 0, PRESENT, ABSENT)
    read = functools.lru_cache(64)(lambda bag: unpack_labels(truth.packed[bag]))
    random = np.random.default_rng([seed, 2])
    masks = Masks(read, truth.counts, pool.sampled, None, random, wrong, misplaced)
    return simulated_annotator(annotations, seed, wrong)._replace(masks=masks)


def simulate_labelling(
    current: Labelling,
    person: Annotator,
    strategy: loop.Strategy,
    budget: float,
    seed: int = 0,
    kinds: Collection[str] = PIXEL_KINDS,
    prices: Prices | None = None,
) -> Iterator[Step]:
    """Asks until nothing more fits the `budget`. An answer that would overrun it is not received.

    The strategy has the page's estimates of the seconds. A mask is charged by its true outlines.
    A step's answer is the `Answer` that the page would have stored.
    """
    assert person.masks is not None
    masked = person.truth.tags.any(axis=1)
    prices, spent, key = prices or Prices(), 0.0, jax.random.key(seed)
    while True:
        expected = prices.seconds(
            current, PERSON, PIXEL_KINDS if "segmentation" in kinds else kinds
        )
        candidates = PerPixelQuestion(*((rows.T & masked).T for rows in current.candidates(kinds)))
        # A kind's flat seconds are charged exactly, and their estimate can round to just above.
        allowed = within(candidates, expected, (budget - spent) * 1.001)
        draw = jax.random.fold_in(key, len(current.history))
        if (question := loop.ask(current.state, strategy, draw, expected, kinds, allowed)) is None:
            return
        looking = person._replace(masks=person.masks._replace(predicted=current.sampled_mask))
        reply: Any = answer(looking, current.annotations, question)  # its type follows the kind
        seconds = MODULES[question.kind].SECONDS
        if question.kind == "segmentation":
            seconds = float(segmentation.outline_seconds(segmentation.differing_pairs(reply)))
        if spent + seconds > budget + 1e-6:
            return
        said = answer_to(current, question, reply, str(len(current.history)), PERSON)._replace(
            seconds=seconds
        )
        prices.note(said)
        current, spent = current.with_answers([said]).learned(), spent + seconds
        yield Step(question, said, seconds, spent, current.state)
