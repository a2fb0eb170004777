"""A strategy that sees the true answers: a yardstick for the others, of no use to a person."""

from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Float, Int, PRNGKeyArray

from miml_jax import ridge
from miml_jax.active import loop
from miml_jax.active.beliefs import pool_beliefs
from miml_jax.active.checks import require_regions
from miml_jax.active.loop import Strategy
from miml_jax.active.state import State
from miml_jax.bags import NO_CLASS, UNLABELLED, region_classes
from miml_jax.numerics.arrays import Array, Integer, Scalar, matmul, normalise
from miml_jax.questions import FOR_BAGS, PerQuestion, Question, Rules, tag
from miml_jax.questions.truth import Annotator
from miml_jax.questions.values import question_at

_TRIED = 3  # questions of each kind whose true effect is measured by refitting


def _loss(weights: Float[Array, "rank outputs"], state: State, truth: Any) -> Scalar:
    """One minus the pool's class accuracy, softened by the learner's own probabilities."""
    space = state.space
    true = jax.nn.one_hot(region_classes(truth, space.mask), weights.shape[1])
    true *= space.areas[..., None]
    shares = normalise(true.reshape(-1, true.shape[-1]), axis=0).reshape(true.shape)
    posteriors = jax.nn.softmax(state.settings.sharpness * matmul(space.instances, weights))
    return 1 - jnp.sum(normalise(shares, None) * posteriors)


@jax.jit
def _first_order(
    state: State, truth: Any, tags: Int[Array, "bag"], regions: Int[Array, "bag region"]
) -> tuple:
    """The loss, and its drop to first order from a rank-one update with each true answer."""
    belief, space = state.belief, state.space
    loss, slope = jax.value_and_grad(_loss)(belief.weights, state, truth)
    sigma_slope = matmul(belief.covariance, slope)

    def drop(
        points: Float[Array, "*batch rank"],
        labels: Int[Array, "*batch"],
        spread: Float[Array, "*batch"] | float,
    ) -> Float[Array, "*batch"]:
        classes = jnp.where(labels == NO_CLASS, len(belief.counts) - 1, labels)
        innovation = jax.nn.one_hot(classes, len(belief.counts)) - matmul(points, belief.weights)
        variance = jnp.sum(matmul(points, belief.covariance) * points, axis=-1)
        noise = belief.noise[classes] * (1 + spread / state.settings.noise)
        return (
            -jnp.sum(matmul(points, sigma_slope) * innovation, -1)
            / (variance + noise)
            * (classes >= 0)
        )

    unasked = space.mask & (state.annotations.regions == UNLABELLED)
    own = jnp.take_along_axis(pool_beliefs(state), jnp.maximum(tags, 0)[:, None, None], -1)
    weights = normalise((own[..., 0] + 1e-9) * jnp.sqrt(space.areas) * unasked)
    means, spread = ridge.tag_observation(space.instances, weights)
    of_regions = drop(space.instances, regions, 0.0) * unasked
    return loss, PerQuestion(drop(means, tags, spread) * (tags >= 0), of_regions, of_regions.sum(1))


def _true_rate(
    state: State, annotator: Annotator, question: Question, seconds: Scalar, loss: Scalar
) -> Scalar:
    """It rises with the true gain for each second, and stays above 0 to spend the whole budget."""

    def said(kind: Rules) -> Int[Array, "region"]:
        labels = kind.simulate(
            annotator, state.annotations, question, state.annotations.regions[question.bag]
        )
        return jnp.broadcast_to(labels, state.bags.mask.shape[1:])

    ridge_alone = state._replace(learner=None, fitted=None)
    after = loop.tell(ridge_alone, question, jnp.stack([*map(said, FOR_BAGS)])[question.kind])
    drop = loss - _loss(after.weights, after, annotator.truth)
    return jnp.exp(jnp.arcsinh(1e4 * drop / seconds))


@jax.jit
def _oracle(
    annotator: Annotator,
    state: State,
    seconds: PerQuestion,
    allowed: PerQuestion,
    key: PRNGKeyArray,
) -> PerQuestion:
    require_regions(state, "The oracle")
    next_tag = partial(tag.simulate, annotator, state.annotations, _=None)
    tags = jax.vmap(lambda bag: next_tag(Question("tag", bag)))(jnp.arange(len(state.bags.mask)))
    loss, promise = _first_order(state, annotator.truth, tags, annotator.said_regions)
    rates = [
        jnp.where(*parts, -jnp.inf)
        for parts in zip(allowed, map(jnp.divide, promise, seconds), strict=False)
    ]
    starts = np.cumsum([0, *(rows.size for rows in rates[:-1])])
    tried = [jax.lax.top_k(rows.ravel(), min(_TRIED, rows.size))[1] for rows in rates]
    indices = jnp.concatenate([start + own for start, own in zip(starts, tried, strict=True)])

    def measured(index: Integer) -> Scalar:
        question = question_at(promise, index)
        return _true_rate(state, annotator, question, PerQuestion(*seconds[:3]).at(question), loss)

    scores = (
        jnp.zeros(sum(rows.size for rows in rates)).at[indices].set(jax.lax.map(measured, indices))
    )
    parts = jnp.split(scores, starts[1:])
    return PerQuestion(*(part.reshape(rows.shape) for part, rows in zip(parts, rates, strict=True)))


def oracle(annotator: Annotator) -> Strategy:
    """Asks what truly raises the pool's class accuracy most for its cost, one step at a time."""
    return jax.tree_util.Partial(_oracle, annotator)
