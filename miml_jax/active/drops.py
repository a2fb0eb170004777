"""How far the pool's risk is expected to drop with a question's answer (VG Eq. 7 and 8).

An answer of one class changes that class's machines alone. So the look-ahead takes the classes in
turn, and under `vmap` a block of the questions that may get this answer, which share the machines.
"""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Bool, Float, Int, PRNGKeyArray

from miml_jax.active import gibbs, lookahead
from miml_jax.active.risk import Risk, bag_risks
from miml_jax.bags import (
    NO_ANSWER,
    NO_CLASS,
    PRESENT,
    UNKNOWN,
    UNLABELLED,
    Annotations,
    Bags,
    noisy_or,
    region_classes,
    take,
)
from miml_jax.msk import learner as msk
from miml_jax.numerics.arrays import Array, Flag, Integer, Scalar, map_blocks, matmul, normalise
from miml_jax.numerics.one_kernel import each
from miml_jax.numerics.platforms import block_size
from miml_jax.questions import Question, with_answer
from miml_jax.ridge import possible

_CHUNK = 2**15  # probabilities that are worked on at once, which a CPU's cache holds

Indices = Int[Array, "block"]


class RiskSet(NamedTuple):
    """The bags on which the pool's risk is read, and all else that one step's look-aheads share."""

    base: lookahead.Base
    bags: Bags
    annotations: Annotations
    truth: Annotations | None
    risk: Risk
    sample: Int[Array, "sample"]
    points: Float[Array, "point feature"]  # their regions
    at: lookahead.Probe

    def known(self, bags: Int[Array, "*batch"]) -> tuple[Bool[Array, "*batch region"], Annotations]:
        return take((self.bags.mask, self.annotations), bags)

    def risks(self, posteriors: Float[Array, "point outputs"]) -> Float[Array, "sample"]:
        by_bag = posteriors.reshape(len(self.sample), self.bags.mask.shape[1], -1)
        return bag_risks(by_bag, *self.known(self.sample), self.risk)


def risk_set(
    fit: msk.Fit,
    bags: Bags,
    annotations: Annotations,
    risk: Risk,
    sample: Int[Array, "sample"],
    truth: Annotations | None,
) -> RiskSet:
    points = bags.features[sample].reshape(-1, bags.features.shape[-1])
    base, at = lookahead.prepare(fit), lookahead.probe(fit, points)
    return RiskSet(base, bags, annotations, truth, risk, sample, points, at)


class _Candidate(NamedTuple):
    """One bag that a question is about."""

    bag: Int[Array, ""]
    at: lookahead.Probe
    kernel: Float[Array, "region region"]
    to_risk_set: Float[Array, "region point"]  # the kernel
    unasked: Bool[Array, "region"]


def _candidate(pool: RiskSet, bag: Int[Array, ""]) -> _Candidate:
    fit, features = pool.base.fit, pool.bags.features[bag]
    own, others = (fit.model.kernel(features, points) for points in (features, pool.points))
    unasked = pool.bags.mask[bag] & (pool.annotations.regions[bag] == UNLABELLED)
    return _Candidate(bag, lookahead.probe(fit, features), own, others, unasked)


def _drop(
    pool: RiskSet,
    candidate: _Candidate,
    posteriors: Float[Array, "region outputs"],
    answered: Annotations,
    gained: Float[Array, "sample"],
) -> Scalar:
    """From the bag's new `posteriors` and annotations, and what the risk set has `gained`."""
    mask, known = pool.known(candidate.bag[None])
    own = bag_risks(candidate.at.present.probabilities()[None], mask, known, pool.risk)
    own -= bag_risks(posteriors[None], mask, answered, pool.risk)
    weights = (len(pool.bags.mask) - 1) * normalise(1.0 * (pool.sample != candidate.bag))
    return own[0] + jnp.sum(weights * gained)


def _possible(pool: RiskSet, bag: Integer) -> Bool[Array, "region outputs"]:
    """The labels that each region may get."""
    labels = possible(pool.base.fit.model.seen, pool.annotations.tags[bag])
    if pool.truth is None:
        return jnp.broadcast_to(labels, (pool.bags.mask.shape[1], len(labels)))
    true = region_classes(take(pool.truth, bag), pool.bags.mask[bag])[:, None]
    return jnp.where(true >= 0, true == jnp.arange(len(labels)), labels)


def _of_wanted(
    drops: Callable[[Indices], Float[Array, "block"]], wanted: Bool[Array, "question"], size: int
) -> Float[jax.Array, "question"]:
    """The `drops` of `size` questions at a time. Blocks with none that is wanted are spared."""
    count, size = len(wanted), min(block_size(size), len(wanted))
    order = jnp.pad(jnp.argsort(~wanted), (0, -count % size), mode="edge")

    @jax.checkpoint
    def block(indices: Indices) -> Float[Array, "block"]:
        return jax.lax.cond(wanted[indices[0]], drops, lambda _: jnp.zeros(size), indices)

    found = jax.lax.map(block, order.reshape(-1, size)).ravel()
    return jnp.zeros(count).at[order[:count]].set(found[:count])


class LabelQuestions(NamedTuple):
    bag: Int[Array, "question"]
    region: Int[Array, "question"]  # negative for a tag
    is_open: Bool[Array, "question"]


def _chances(pool: RiskSet, candidate: _Candidate, region: Integer) -> Float[Array, "outputs"]:
    posteriors, tags = candidate.at.present.probabilities(), pool.annotations.tags[candidate.bag]
    shown = noisy_or(posteriors[:, :-1], candidate.unasked)
    if pool.truth is not None:
        shown = 1.0 * (pool.truth.tags[candidate.bag] == PRESENT)
    # A tag names one of the classes that are there, and "nothing more" only if none is.
    nothing = jnp.prod(1 - (shown := shown * (tags == UNKNOWN)))
    of_tag = jnp.append((1 - nothing) * normalise(shown), nothing)
    of_region = normalise((posteriors + 1e-9) * _possible(pool, candidate.bag))[region]
    return jnp.where(region < 0, of_tag, of_region)


def _example(
    pool: RiskSet, candidate: _Candidate, region: Integer, label: Integer, normalised: bool
) -> tuple[Float[Array, "region"], Flag, Annotations]:
    """An answer's weights over the regions, whether it is an example, and what is then known."""
    known, posteriors = pool.known(candidate.bag[None])[1], candidate.at.present.probabilities()
    tags, is_tag = known.tags[0], region < 0
    said = jnp.where(negative := label == len(tags), NO_CLASS, label)
    as_tag = msk.tag_weights(posteriors, tags, label, candidate.unasked, normalised)
    as_tag = jnp.where(negative, normalise(1.0 * candidate.unasked), as_tag)
    weights = jnp.where(is_tag, as_tag, jnp.arange(len(as_tag)) == region)
    # "Nothing more" after other tags is no new example; on its own it makes a negative bag.
    counts = ~(is_tag & negative & (tags == PRESENT).any())
    either = (with_answer(known, Question(kind, 0, region), said) for kind in ("tag", "region"))
    return weights, counts, jax.tree.map(partial(jnp.where, is_tag), *either)


def _answering(
    pool: RiskSet, label: Integer, normalised: bool
) -> Callable[[_Candidate, Int[Array, "block"]], Float[Array, "block"]]:
    """The drops from the answer `label`, as a function of a block's candidates and regions."""
    fit, machines = pool.base.fit, lookahead.machines_of(pool.base, label)
    after, size = partial(lookahead.after_examples, fit, machines), pool.bags.mask.shape[1]
    by_bag = partial(jax.tree.map, lambda rows: rows.reshape(-1, size, *rows.shape[1:]))
    responses = by_bag(jnp.moveaxis(pool.at.response[machines.members], -1, 0)).swapaxes(1, 2)
    sampled = by_bag(pool.at.present), responses, pool.known(pool.sample[:, None])
    before = pool.risks(pool.at.present.probabilities())

    def learned(own: _Candidate, region: Integer) -> tuple:
        weights, counts, answered = _example(pool, own, region, label, normalised)
        kernel, across = matmul(weights, own.kernel), matmul(own.at.response, weights)
        new = lookahead.with_example(fit, machines, across, matmul(kernel, weights), counts)
        response = own.at.response[machines.members].swapaxes(1, 2)
        posteriors = after(own.at.present, response, take(new, (..., None)), kernel[:, None])
        return (new, matmul(weights, own.to_risk_set)), (posteriors[..., 0], answered)

    def drops(own: _Candidate, regions: Int[Array, "block"]) -> Float[Array, "block"]:
        (new, kernels), (posteriors, answered) = jax.vmap(learned, out_axes=(-1, 0))(own, regions)

        def risks(present: Any, response: Array, known: tuple, kernel: Array) -> Array:
            posteriors = jnp.moveaxis(after(present, response, new, kernel), -1, 0)
            return bag_risks(posteriors, known[0], known[1], pool.risk)

        gained = before - each(risks, *sampled, by_bag(kernels)).T
        return jnp.asarray(jax.vmap(partial(_drop, pool))(own, posteriors, answered, gained))

    return drops


def of_labels(
    pool: RiskSet, asked: LabelQuestions, answers: int, normalised: bool
) -> Float[jax.Array, "question"]:
    """Eq. 7, over each question's likeliest `answers`, or over all if that is 0."""
    (count, size), outputs = pool.bags.mask.shape, len(pool.base.fit.model.seen)
    bags, owners = jnp.unique(asked.bag, return_inverse=True, size=min(count, len(asked.bag)))
    candidates = map_blocks(jax.vmap(partial(_candidate, pool)), bags, 32)
    chances = jax.vmap(partial(_chances, pool))(take(candidates, owners), asked.region)
    ranks = jnp.argsort(jnp.argsort(-jax.lax.stop_gradient(chances)))
    chances = normalise(chances * (ranks < (answers or outputs))) * asked.is_open[:, None]
    # A block is no larger than the usual class's share of the answers.
    at_once = min(_CHUNK // (size * outputs), len(owners) * (answers or outputs) // outputs, 128)

    def of_class(label: Integer) -> Float[Array, "question"]:
        answering = _answering(pool, label, normalised)

        def drops(indices: Indices) -> Float[Array, "block"]:
            return answering(take(candidates, owners[indices]), asked.region[indices])

        return _of_wanted(drops, chances[:, label] > 0, max(at_once // 8 * 8, 8))

    return jnp.sum(chances.T * jax.lax.map(of_class, jnp.arange(outputs)), axis=0)


def of_segmentations(
    pool: RiskSet,
    bags: Int[Array, "question"],
    is_open: Bool[Array, "question"],
    key: PRNGKeyArray,
    burn_in: int,
    samples: int,
) -> Float[jax.Array, "question"]:
    """Eq. 8: each region's label is drawn from machines retrained on the labels of the others."""
    after = partial(gibbs.chain_posteriors, pool.base.fit)
    before = pool.risks(pool.at.present.probabilities())

    def expected(bag: Int[Array, ""]) -> Scalar:
        own, labels = _candidate(pool, bag), _possible(pool, bag)
        mask, known = pool.known(bag[None])
        noise = jax.random.gumbel(jax.random.fold_in(key, bag), (burn_in + samples, *labels.shape))
        chains = gibbs.sample(pool.base, own.at, own.kernel, own.unasked, labels, noise, burn_in)

        def drop(chain: gibbs.Chain) -> Scalar:
            drawn = jnp.where(chain.labels == known.tags.shape[1], NO_CLASS, chain.labels)
            said = jnp.where(mask[0], jnp.where(own.unasked, drawn, known.regions[0]), NO_ANSWER)
            answered = with_answer(known, Question("segmentation", 0), said)
            gained = before - pool.risks(after(pool.at, own.to_risk_set, chain))
            return _drop(pool, own, after(own.at, own.kernel, chain), answered, gained)

        return each(drop, chains).mean()

    return _of_wanted(lambda indices: each(expected, bags[indices]), is_open, 1)
