"""VG's loop, in which a segmented image's true regions replace its segments."""

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import jax
import numpy as np
from jaxtyping import Float

from experiments.helpers.vg_setup import Images, Problem
from miml_jax import ridge
from miml_jax.active import baselines, learn, paper_voi, voi
from miml_jax.active.annotator import simulated_annotator
from miml_jax.bags import PRESENT, UNLABELLED, Annotations, Bags
from miml_jax.msk import learner as msk
from miml_jax.msk.examples import Sizes, count
from miml_jax.numerics.arrays import Array
from miml_jax.questions import KINDS, PerQuestion, Question, open_questions, with_answer
from miml_jax.questions.values import flattened, question_at


class Moment(NamedTuple):
    """A run after some answers."""

    spent: float
    question: Question | None  # the last
    bags: Bags
    annotations: Annotations


class Rule(NamedTuple):
    """How questions are chosen. The defaults are the paper's."""

    strategy: str = "paper-voi"  # or "oracle", which knows the answers; or "voi", or "random"
    kinds: tuple[str, ...] = KINDS
    options: paper_voi.Options = paper_voi.AS_PRINTED
    per_second: bool = False  # the drop in risk is divided by the cost, where Eq. 6 subtracts it


def fitted(problem: Problem, bags: Bags, annotations: Annotations) -> msk.Fit:
    """In the least of a few sizes, as each is slow to compile."""
    need = Sizes(*map(int, count(bags, annotations)))
    singles, sets = (max(64, 1 << size.bit_length()) for size in need[:2])
    width = singles + len(bags.mask) if annotations.tags.shape[1] == 1 else need.width | 31
    room = Sizes(singles, max(sets, len(bags.mask)), bags.mask.size, width + 1)
    return msk.fit_in_full(
        bags, annotations, msk.Settings(problem.kernel, problem.c), capacity=room
    )


def allowed_at(moment: Moment, kinds: Sequence[str]) -> PerQuestion:
    """Beside tags, only a tagged image may be segmented or have a region named."""
    allowed = open_questions(moment.bags, moment.annotations, kinds)
    if "tag" not in kinds:
        return allowed
    tagged = (moment.annotations.tags == PRESENT).any(axis=1)
    return PerQuestion(allowed.tag, allowed.region & tagged[:, None], allowed.segmentation & tagged)


def risk_drops(
    fit: msk.Fit, moment: Moment, rule: Rule, key: Array, truth: Annotations | None = None
) -> Float[np.ndarray, "question"]:
    """Flat, and −inf for a question that is closed or was not scored."""
    kinds = tuple(kind in rule.kinds for kind in KINDS)
    options = rule.options if truth is None else rule.options._replace(burn_in=0, samples=1)
    given = fit, moment.bags, moment.annotations, allowed_at(moment, rule.kinds), key
    drops = paper_voi.risk_drops(*given, options=options, kinds=kinds, truth=truth)
    return np.asarray(flattened(drops))


def _with_row(into: Any, source: Any, bag: int) -> Any:
    chosen = np.arange(len(into[0])) == bag
    return jax.tree.map(lambda old, new: np.where(chosen, new.T, old.T).T, into, source)


def moments(
    problem: Problem,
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
    annotator, expected = simulated_annotator(pool.segment_truth, seed), flattened(prices[0])
    drops = {} if remembered is None else remembered
    moment, asked = Moment(0.0, None, pool.segments, annotations), tuple[Question, ...]()

    def values(allowed: PerQuestion, key: jax.Array) -> Float[Array, "question"]:
        if rule.strategy == "random":
            return flattened(baselines.random(None, allowed, allowed, key))  # type: ignore[arg-type]
        if rule.strategy == "voi":
            state = learn.start(*moment[2:], ridge.Settings(problem.kernel))
            return flattened(voi.unceasing(state, prices[0], allowed, key))
        if asked not in drops:
            truth = pool.segment_truth if rule.strategy == "oracle" else None
            drops[asked] = risk_drops(fitted(problem, *moment[2:]), moment, rule, key, truth)
        return drops[asked] / expected if rule.per_second else drops[asked] - expected

    while moment.spent <= budget:
        yield moment
        allowed = allowed_at(moment, rule.kinds)
        if not (is_open := np.asarray(flattened(allowed))).any():
            return
        found = values(allowed, jax.random.fold_in(jax.random.key(seed), len(asked)))
        code, bag, region = map(
            int, question_at(allowed, np.where(is_open, found, -np.inf).argmax())
        )
        question, bags, annotations = Question(KINDS[code], bag, region), *moment[2:]
        answer = annotator(annotations, question)
        if question.kind == "segmentation":
            bags, answer = _with_row(bags, pool.outlines, bag), pool.outline_truth.regions[bag]
            cleared = annotations._replace(regions=np.full_like(annotations.regions, UNLABELLED))
            annotations = _with_row(annotations, cleared, bag)
        annotations = jax.device_get(with_answer(annotations, question, answer))
        spent, asked = moment.spent + float(prices[1].at(question)), (*asked, question)
        moment = Moment(spent, question, bags, annotations)


def at_times(times: Any, run: Sequence[Moment]) -> list[Moment]:
    """After the answers that were complete by each."""
    spent = [moment.spent for moment in run]
    return [run[index] for index in np.searchsorted(spent, np.add(times, 1e-6)) - 1]
