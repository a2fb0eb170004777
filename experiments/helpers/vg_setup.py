"""VG's own setup on MSRC (sections 4.1 to 4.3), and its loop.

Bags are ten Normalized Cuts segments with textons and colour, less the void ones. Once an image is
segmented, its true regions take their place. Scores are over the test images' true regions.
"""

import dataclasses
from collections.abc import Iterator, Sequence
from functools import cache
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Float, Int

from experiments.helpers import common
from miml_jax.active import baselines, paper_voi
from miml_jax.active.annotator import simulated_annotator
from miml_jax.bags import ABSENT, NO_ANSWER, NO_CLASS, PRESENT, UNLABELLED, Annotations, Bags, take
from miml_jax.io.dataset import Dataset
from miml_jax.kernels import Kernel, default_kernel
from miml_jax.msk import learner as msk
from miml_jax.msk.examples import Sizes, count
from miml_jax.numerics.arrays import Array
from miml_jax.questions import KINDS, PerQuestion, Question, open_questions, with_answer
from miml_jax.questions.values import flattened, question_at

_V1_SCENES, _V1_IMAGES = 8, 30  # MSRC v1 is v2's first scenes; a class is in so many images or void


class Images(NamedTuple):
    """The same images in two forms, at one width."""

    segments: Bags
    segment_truth: Annotations
    outlines: Bags
    outline_truth: Annotations


def without_void(dataset: Dataset) -> Dataset:
    kept = dataset.bags.mask & (dataset.truth.regions >= 0)
    kept |= dataset.bags.mask & ~kept.any(axis=1, keepdims=True)
    return dataclasses.replace(dataset, bags=dataset.bags._replace(mask=kept))


def _of_classes(dataset: Dataset, classes: Int[np.ndarray, "kept"]) -> Dataset:
    tags, regions = dataset.truth
    matches = regions[..., None] == classes
    regions = np.where(matches.any(axis=-1), matches.argmax(axis=-1), NO_ANSWER).astype(np.int32)
    truth, names = Annotations(tags[:, classes], regions), np.array(dataset.classes)[classes]
    return dataclasses.replace(dataset, truth=truth, classes=tuple(names.tolist()))


def _widened(dataset: Dataset, width: int) -> tuple[Bags, Annotations]:
    def pad(rows: Any) -> Any:
        return np.pad(rows, [(0, 0), (0, width - rows.shape[1])] + [(0, 0)] * (rows.ndim - 2))

    bags = jax.tree.map(pad, dataset.bags)
    regions = np.where(bags.mask, pad(dataset.truth.regions), NO_ANSWER)
    return bags, dataset.truth._replace(regions=regions)


def _looked_up(gram: Array, x: Array, y: Array) -> jax.Array:
    return jnp.asarray(gram)[x.astype(int), y.astype(int).T]


class Problem(NamedTuple):
    names: tuple[str, ...]
    classes: tuple[str, ...]
    images: Images  # a region's one feature is its row of the kernel's table
    kernel: Kernel
    c: float


@cache
def msrc_v1() -> Problem:
    """The paper's smaller set, on which its look-ahead is affordable."""
    both = [common.whole_set("msrc", "textons", regions) for regions in ("ncuts", "truth")]
    rows, classes = np.arange(len(both[0].names)), np.arange(len(both[0].classes))
    if not common.TINY.value:
        rows = np.flatnonzero([int(name.split("_")[0]) <= _V1_SCENES for name in both[0].names])
        classes = np.flatnonzero((both[0].truth.tags[rows] == PRESENT).sum(axis=0) >= _V1_IMAGES)
    both = [without_void(_of_classes(dataset.subset(rows), classes)) for dataset in both]
    width = max(dataset.bags.mask.shape[1] for dataset in both)
    (segments, segment_truth), (outlines, outline_truth) = (_widened(one, width) for one in both)
    kernel, masks = default_kernel(segments), np.stack([segments.mask, outlines.mask])
    points = np.stack([segments.features, outlines.features])[masks]
    numbers = (masks * (np.cumsum(masks).reshape(masks.shape) - 1.0)).astype("f4")[..., None]
    images = Images(
        *(segments._replace(features=numbers[0]), segment_truth),
        *(outlines._replace(features=numbers[1]), outline_truth),
    )
    table = jax.tree_util.Partial(_looked_up, kernel(points, points))
    c = float(msk.default_c(kernel, segments))
    return Problem(both[0].names, both[0].classes, images, table, c)


def one_against_the_rest(images: Images, label: int) -> Images:
    def binary(truth: Annotations) -> Annotations:
        others = np.where(truth.regions >= 0, NO_CLASS, truth.regions)
        return Annotations(truth.tags[:, [label]], np.where(truth.regions == label, 0, others))

    return images._replace(
        segment_truth=binary(images.segment_truth), outline_truth=binary(images.outline_truth)
    )


def fifth(count: int, seed: int) -> tuple[Int[np.ndarray, "fifth"], Int[np.ndarray, "rest"]]:
    """Five seeds in a row take the five folds in turn."""
    order = np.random.default_rng(seed // 5).permutation(count)[: count // 5 * 5].reshape(5, -1)
    return order[seed % 5], np.delete(order, seed % 5, axis=0).ravel()


class Moment(NamedTuple):
    """A run after some answers."""

    spent: float
    question: Question | None  # the last
    bags: Bags
    annotations: Annotations
    fit: msk.Fit


class Rule(NamedTuple):
    """How questions are chosen. The defaults are the paper's."""

    kinds: tuple[str, ...] = KINDS
    at_random: bool = False
    options: paper_voi.Options = paper_voi.AS_PRINTED
    per_second: bool = False  # the drop in risk is divided by the cost, where Eq. 6 subtracts it
    outlines: bool = True  # whether true regions replace the segments of a segmented image


def fitted(bags: Bags, annotations: Annotations) -> msk.Fit:
    """In the least of a few sizes, as each is slow to compile."""
    problem, need = msrc_v1(), jax.device_get(count(bags, annotations))
    if annotations.tags.shape[1] == 1:
        singles = max(64, 1 << int(need.singles).bit_length())
        room = Sizes(singles, len(bags.mask), bags.mask.size, singles + len(bags.mask))
    else:
        step = max(1, -(-need.singles // 64), -(-need.width // 32), -(-need.sets // 96))
        step = 1 << int(step - 1).bit_length()
        room = Sizes(64 * step, max(96, 32 * step), bags.mask.size, 32 * step)
    settings = msk.Settings(problem.kernel, problem.c)
    return msk.fit_in_full(bags, annotations, settings, capacity=room)


def allowed_at(moment: Moment, kinds: Sequence[str]) -> PerQuestion:
    """Beside tags, only a tagged image may be segmented or have a region named."""
    allowed = open_questions(moment.bags, moment.annotations, kinds)
    if "tag" not in kinds:
        return allowed
    tagged = (moment.annotations.tags == PRESENT).any(axis=1)
    return PerQuestion(allowed.tag, allowed.region & tagged[:, None], allowed.segmentation & tagged)


def risk_drops(moment: Moment, rule: Rule, key: Array) -> Float[np.ndarray, "question"]:
    """Flat, and −inf for a question that is closed or was not scored."""
    kinds = tuple(kind in rule.kinds for kind in KINDS)
    given = moment.fit, moment.bags, moment.annotations, allowed_at(moment, rule.kinds), key
    drops = paper_voi.risk_drops(*given, options=rule.options, kinds=kinds)
    return np.asarray(flattened(drops))


def _with_row(into: Any, source: Any, bag: int) -> Any:
    chosen = np.arange(len(into[0])) == bag
    return jax.tree.map(lambda old, new: np.where(chosen, new.T, old.T).T, into, source)


def moments(
    pool: Images,
    annotations: Annotations,
    rule: Rule,
    prices: tuple[PerQuestion, PerQuestion],
    budget: float,
    seed: int,
    remembered: dict[tuple, Any] | None = None,
) -> Iterator[Moment]:
    """The start, and then each answer until the `budget` is used up.

    `prices` are those that the rule expects and those that are charged. Runs that differ in their
    prices alone may share `remembered`, and so the look-aheads up to where they part.
    """
    annotator = simulated_annotator(pool.segment_truth, seed)
    remembered = {} if remembered is None else remembered
    moment = Moment(0.0, None, pool.segments, annotations, fitted(pool.segments, annotations))
    expected, asked = np.asarray(flattened(prices[0])), tuple[Question, ...]()
    while moment.spent <= budget:
        yield moment
        allowed = allowed_at(moment, rule.kinds)
        key = jax.random.fold_in(jax.random.key(seed), len(asked))
        if not (is_open := np.asarray(flattened(allowed))).any():
            return
        if rule.at_random:
            values = np.asarray(flattened(baselines.random(None, allowed, allowed, key)))  # type: ignore[arg-type]
        else:
            if asked not in remembered:
                remembered[asked] = risk_drops(moment, rule, key)
            drops = remembered[asked]
            values = drops / expected if rule.per_second else drops - expected
        code, bag, region = map(
            int, question_at(allowed, np.where(is_open, values, -np.inf).argmax())
        )
        question, bags, annotations = Question(KINDS[code], bag, region), *moment[2:4]
        answer = annotator(annotations, question)
        if question.kind == "segmentation" and rule.outlines:
            bags, answer = _with_row(bags, pool.outlines, bag), pool.outline_truth.regions[bag]
            cleared = annotations._replace(regions=np.full_like(annotations.regions, UNLABELLED))
            annotations = _with_row(annotations, cleared, bag)
        annotations = jax.device_get(with_answer(annotations, question, answer))
        spent, asked = moment.spent + float(prices[1].at(question)), (*asked, question)
        moment = Moment(spent, question, bags, annotations, fitted(bags, annotations))


def curve(times: Any, spent: Sequence[float], scores: Sequence[float]) -> list[float]:
    """The score after the answers that were complete at each of the `times`."""
    return np.array(scores)[np.searchsorted(spent, np.add(times, 1e-6)) - 1].tolist()


def fully_tagged(pool: Images) -> Annotations:
    tags = np.where(pool.segment_truth.tags == PRESENT, PRESENT, ABSENT).astype(np.int8)
    return Annotations(tags, np.full(pool.segments.mask.shape, UNLABELLED, np.int32))


def split(images: Images, *parts: Int[np.ndarray, "part"]) -> list[Images]:
    return [take(images, part) for part in parts]
