"""VG's value of information (section 3.2.2): the expected drop in risk, less the cost."""

import functools
from collections.abc import Callable, Collection
from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Bool, Float, Int, PRNGKeyArray

from miml_jax.active import baselines, gibbs, lookahead
from miml_jax.active.checks import require_regions
from miml_jax.active.risk import RISK, Risk, bag_risks
from miml_jax.active.state import State
from miml_jax.active.svm_learner import SVM
from miml_jax.bags import (
    NO_ANSWER,
    NO_CLASS,
    PRESENT,
    UNKNOWN,
    UNLABELLED,
    Annotations,
    Bags,
    noisy_or,
    take,
)
from miml_jax.msk import learner as msk
from miml_jax.msk.examples import sizes_for
from miml_jax.numerics.arrays import Array, Integer, Scalar, map_blocks, normalise
from miml_jax.numerics.platforms import is_cpu
from miml_jax.numerics.tracing import is_concrete, switch
from miml_jax.questions import KINDS, PerQuestion, Question, with_answer
from miml_jax.questions.values import flattened
from miml_jax.ridge import possible

_CHUNK = 2**20  # pairwise probabilities held at once
_DRAWS = 8  # shortlists tried before no question counts as worth its cost


class Options(NamedTuple):
    """Three shortcuts, each turned off by 0, and the length of the Gibbs chain.

    VG has no shortcut, and takes 25 samples after a burn-in of 50.
    """

    shortlist: int = 12  # tags and regions scored at each step; an eighth as many segmentations
    answers: int = 2  # the likeliest answers looked ahead for a tag or a region
    risk_bags: int = 32  # bags on which the pool's risk is estimated
    burn_in: int = 0  # sweeps; the first already draws each region given those before it
    samples: int = 2


AS_PRINTED = Options(shortlist=0, answers=0, risk_bags=0, burn_in=50, samples=25)


class _Shared(NamedTuple):
    """What every look-ahead of one step shares."""

    base: lookahead.Base
    bags: Bags
    annotations: Annotations
    risk: Risk
    sample: Int[Array, "sample"]  # the bags of the risk set
    at: lookahead.Probe  # their regions
    before: Float[Array, "sample"]  # their present risks


def _shared(
    fit: msk.Fit, bags: Bags, annotations: Annotations, risk: Risk, sample: Int[Array, "sample"]
) -> _Shared:
    features = bags.features[sample]
    at = lookahead.probe(fit, features.reshape(-1, features.shape[-1]))
    posteriors = lookahead.present(fit, at).reshape(*features.shape[:2], -1)
    before = bag_risks(posteriors, bags.mask[sample], take(annotations, sample), risk)
    return _Shared(lookahead.prepare(fit), bags, annotations, risk, sample, at, before)


class _Candidate(NamedTuple):
    """One bag that a question is about. Its regions lead the probe, and the risk set follows."""

    bag: Int[Array, ""]
    annotations: Annotations  # of this bag alone, with a leading axis of one
    at: lookahead.Probe
    kernel: Float[Array, "region point"]
    posteriors: Float[Array, "region outputs"]  # at present
    unasked: Bool[Array, "region"]


def _candidate(shared: _Shared, bag: Int[Array, ""]) -> _Candidate:
    fit, features = shared.base.fit, shared.bags.features
    own = lookahead.probe(fit, features[bag])
    at = jax.tree.map(lambda *parts: jnp.concatenate(parts, axis=1), own, shared.at)
    others = features[shared.sample].reshape(-1, features.shape[-1])
    kernel = jnp.hstack([fit.model.kernel(features[bag], part) for part in (features[bag], others)])
    annotations = take(shared.annotations, bag[None])
    unasked = shared.bags.mask[bag] & (annotations.regions[0] == UNLABELLED)
    return _Candidate(bag, annotations, at, kernel, lookahead.present(fit, own), unasked)


def _drop(
    shared: _Shared,
    candidate: _Candidate,
    posteriors: Float[Array, "point outputs"],
    annotations: Annotations,
) -> Scalar:
    """The pool's risk now, less its risk under new `posteriors` and the bag's new annotations."""
    mask, sample = shared.bags.mask, shared.sample
    posteriors = posteriors.reshape(1 + len(sample), mask.shape[1], -1)
    own = partial(bag_risks, mask=mask[candidate.bag][None], risk=shared.risk)
    here = own(candidate.posteriors[None], annotations=candidate.annotations) - own(
        posteriors[:1], annotations=annotations
    )
    after = bag_risks(posteriors[1:], mask[sample], take(shared.annotations, sample), shared.risk)
    weights = (len(mask) - 1) * normalise(1.0 * (sample != candidate.bag))
    return here[0] + jnp.sum(weights * (shared.before - after))


def _region_chances(
    fit: msk.Fit, posteriors: Float[Array, "outputs"], tags: Int[Array, "classes"]
) -> Float[Array, "outputs"]:
    return normalise((posteriors + 1e-9) * possible(fit.model.seen, tags))


def _label_drop(
    shared: _Shared, answers: int, normalised: bool, bag: Int[Array, ""], region: Integer
) -> Scalar:
    """Eq. 7, for a region or, if `region` is negative, for a tag."""
    candidate = _candidate(shared, bag)
    tags, is_tag = candidate.annotations.tags[0], region < 0
    shown = noisy_or(candidate.posteriors[:, :-1], candidate.unasked) * (tags == UNKNOWN)
    # A tag names one of the classes that are there, and "nothing more" only if none is.
    nothing = jnp.prod(1 - shown)
    tag_chances = jnp.append((1 - nothing) * normalise(shown), nothing)
    region_chances = _region_chances(shared.base.fit, candidate.posteriors[region], tags)
    chances, labels = jax.lax.top_k(jnp.where(is_tag, tag_chances, region_chances), answers)

    def drop(label: Integer) -> Scalar:
        negative = label == len(tags)
        said = jnp.where(negative, NO_CLASS, label)
        as_tag = msk.tag_weights(candidate.posteriors, tags, label, candidate.unasked, normalised)
        as_tag = jnp.where(negative, normalise(1.0 * candidate.unasked), as_tag)
        weights = jnp.where(is_tag, as_tag, jnp.arange(len(as_tag)) == region)
        # "Nothing more" after other tags is no new example; on its own it makes a negative bag.
        counts = ~(is_tag & negative & (tags == PRESENT).any())
        posteriors = lookahead.after_example(
            shared.base, candidate.at, candidate.kernel, weights, label, counts
        )
        either = (
            with_answer(candidate.annotations, Question("tag", 0), said),
            with_answer(candidate.annotations, Question("region", 0, region), said),
        )
        return _drop(
            shared, candidate, posteriors, jax.tree.map(partial(jnp.where, is_tag), *either)
        )

    drops = map_blocks(jax.vmap(drop), labels, _at_once(shared))
    return jnp.sum(normalise(chances) * drops)


def _segmentation_drop(
    shared: _Shared, options: Options, key: PRNGKeyArray, bag: Int[Array, ""]
) -> Scalar:
    """Eq. 8: each region's label is drawn from machines retrained on the labels of the others."""
    candidate = _candidate(shared, bag)
    fit, tags = shared.base.fit, candidate.annotations.tags[0]
    shape = options.burn_in + options.samples, len(candidate.unasked), len(fit.model.seen)
    noise = jax.random.gumbel(jax.random.fold_in(key, bag), shape)
    rest = candidate.unasked, possible(fit.model.seen, tags), noise, options.burn_in
    chains = gibbs.sample(shared.base, candidate.at, candidate.kernel, *rest)

    def drop(chain: gibbs.Chain) -> Scalar:
        drawn = jnp.where(chain.labels == len(tags), NO_CLASS, chain.labels)
        said = jnp.where(candidate.unasked, drawn, candidate.annotations.regions[0])
        said = jnp.where(shared.bags.mask[bag], said, NO_ANSWER)
        posteriors = gibbs.chain_posteriors(fit, candidate.at, candidate.kernel, chain)
        answered = with_answer(candidate.annotations, Question("segmentation", 0), said)
        return _drop(shared, candidate, posteriors, answered)

    return map_blocks(jax.vmap(drop), chains, _at_once(shared)).mean()


def _at_once(shared: _Shared) -> int:
    """How many hypothetical models are read together."""
    return max(1, _CHUNK // (2 * shared.at.decisions.size))


def _of_allowed(
    drop: Callable[..., Scalar], allowed: Bool[Array, "scored"], *questions: Int[Array, "scored"]
) -> Float[jax.Array, "scored"]:
    """`drop` of each question. A CPU takes them in turn, and skips those that are not allowed."""
    if not is_cpu():
        return map_blocks(lambda block: jax.vmap(drop)(*block), questions, 1)

    def one(row: tuple) -> Scalar:
        return jax.lax.cond(row[0], drop, lambda *_: jnp.float32(0), *row[1:])

    return jax.lax.map(one, (allowed, *questions))


def _shortlist(
    weights: Float[Array, "*shape"], allowed: Bool[Array, "*shape"], size: int, key: PRNGKeyArray
) -> Int[Array, "scored"]:
    """`size` flat indices (all, if 0), drawn without replacement in proportion to `weights`."""
    if not 0 < size < allowed.size:
        return jnp.arange(allowed.size)
    draws = jnp.log(weights + 1e-12) + jax.random.gumbel(key, weights.shape)
    return jax.lax.top_k(jnp.where(allowed, draws, -jnp.inf).ravel(), size)[1]


@partial(jax.jit, static_argnames=("options", "kinds", "normalised"))
def risk_drops(
    fit: msk.Fit,
    bags: Bags,
    annotations: Annotations,
    allowed: PerQuestion,
    key: PRNGKeyArray,
    risk: Risk = RISK,
    options: Options = Options(),  # noqa: B008
    kinds: tuple[bool, ...] = (True, True, True),
    normalised: bool = True,
) -> PerQuestion:
    """The expected drop in risk from each `allowed` question, in seconds; −inf where not scored.

    It is differentiable in `fit`, and so in the kernel and C, and in `risk`. `kinds` says which of
    tags, regions and segmentations to compile for. `normalised` is the setting of the `fit`.
    """
    count, size = bags.mask.shape
    keys = jax.random.split(key, 5)
    sample = jax.random.permutation(keys[0], count)[: options.risk_bags or count]
    shared = _shared(fit, bags, annotations, risk, sample)

    # The shortlist favours the questions about which the model is in doubt.
    posteriors = jax.lax.stop_gradient(fit.model.posteriors(bags.features))
    impurity = jnp.sum(posteriors * (1 - posteriors), axis=-1) * bags.mask
    doubts = PerQuestion(impurity.sum(axis=1), impurity, impurity.sum(axis=1))
    sizes = options.shortlist, options.shortlist, -(-options.shortlist // 8)
    tags, regions, segmentations = (
        _shortlist(doubt, is_allowed, length, draw)[: None if wanted else 0]
        for wanted, doubt, is_allowed, length, draw in zip(
            kinds, doubts, allowed, sizes, keys[1:4], strict=True
        )
    )

    answers = min(options.answers or len(fit.model.seen), len(fit.model.seen))
    of_labels = of_segmentations = jnp.zeros(0)
    if kinds[0] or kinds[1]:
        questions = (
            jnp.append(tags, regions // size),
            jnp.append(jnp.full_like(tags, -1), regions % size),
        )
        is_open = jnp.append(allowed.tag[tags], allowed.region.ravel()[regions])
        label_drop = partial(_label_drop, shared, answers, normalised)
        of_labels = _of_allowed(label_drop, is_open, *questions)
    if kinds[2]:
        drop = partial(_segmentation_drop, shared, options, keys[4])
        of_segmentations = _of_allowed(drop, allowed.segmentation[segmentations], segmentations)

    def place(
        is_allowed: Bool[Array, "*shape"],
        indices: Int[Array, "scored"],
        drops: Float[Array, "scored"],
    ) -> Float[Array, "*shape"]:
        scored = (
            jnp.full(is_allowed.size, -jnp.inf).at[indices].set(drops).reshape(is_allowed.shape)
        )
        return jnp.where(is_allowed, scored, -jnp.inf)

    return PerQuestion(
        place(allowed.tag, tags, of_labels[: len(tags)]),
        place(allowed.region, regions, of_labels[len(tags) :]),
        place(allowed.segmentation, segmentations, of_segmentations),
    )


def paper_voi(
    state: State,
    seconds: PerQuestion,
    allowed: PerQuestion,
    key: PRNGKeyArray,
    risk: Risk = RISK,
    options: Options = Options(),  # noqa: B008
    settings: msk.Settings | None = None,
    kinds: Collection[str] = KINDS,
) -> PerQuestion:
    """The strategy of Eq. 6. It looks ahead with the set kernel SVM, whatever learner is scored.

    Its `settings` are by default those of the state's `SVM`, if it has one.
    A shortlist with nothing worth its cost is drawn again, a few times, before the loop may stop.
    Leaving out `kinds` that are never allowed saves the time of scoring them.
    """
    require_regions(state, "`paper_voi`")
    bags = state.bags.regions
    annotations = state.annotations
    kernel = state.space.feature_map.kernel
    if settings is None:
        settings = (state.learner if isinstance(state.learner, SVM) else SVM()).settings(kernel)
    if settings.kernel is None:
        settings = settings._replace(kernel=kernel)
    sizes = sizes_for(bags, annotations, state.method.capacity, growing=True)
    fit = msk.fit_in_full(bags, annotations, settings, capacity=sizes)
    seconds, allowed = (PerQuestion(*values[: len(KINDS)]) for values in (seconds, allowed))
    compiled = tuple(kind in kinds for kind in KINDS)

    def drawn(key: PRNGKeyArray) -> PerQuestion:
        drops = risk_drops(
            fit, bags, annotations, allowed, key, risk, options, compiled, settings.normalised
        )
        return jax.tree.map(jnp.subtract, drops, seconds)

    def draw_again(values: PerQuestion, key: PRNGKeyArray) -> tuple[PerQuestion, None]:
        is_worth_it = (flattened(values) > 0).any()
        return switch(is_worth_it.astype(int), [partial(drawn, key), lambda: values]), None

    def looking_ahead() -> PerQuestion:
        values = jax.tree.map(lambda rows: jnp.full(rows.shape, -jnp.inf, jnp.float32), allowed)
        keys = jax.random.split(key, _DRAWS if options.shortlist else 1)
        if not is_concrete(fit.model.seen):
            return jax.lax.scan(draw_again, values, keys)[0]
        return functools.reduce(lambda *turn: draw_again(*turn)[0], keys, values)

    # With nothing to tell apart there is no risk, so VG's loop needs a start: ask at random.
    at_random = partial(baselines.random, state, seconds, allowed, key)
    return switch((fit.model.seen.sum() >= 2).astype(int), [at_random, looking_ahead])
