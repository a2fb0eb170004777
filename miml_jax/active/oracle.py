"""A strategy that sees the true answers: a yardstick for the others, of no use to a person."""

import jax
import jax.numpy as jnp
import numpy as np

from miml_jax import ridge
from miml_jax.active import loop
from miml_jax.active.annotator import Annotator, answer
from miml_jax.active.loop import State, Strategy
from miml_jax.arrays import Array, matmul, normalise
from miml_jax.bags import NO_CLASS, UNLABELLED, Annotations, region_classes
from miml_jax.questions import KINDS, PerQuestion, Question
from miml_jax.questions.tag import next_tags

_TRIED = 3  # questions of each kind whose true effect is measured by refitting


def _loss(weights: Array, state: State, truth: Annotations) -> Array:
    """One minus the pool's class accuracy, softened by the learner's own probabilities."""
    space = state.space
    true = jax.nn.one_hot(region_classes(truth, space.mask), weights.shape[1])
    true *= space.areas[..., None]
    shares = normalise(true.reshape(-1, true.shape[-1]), axis=0).reshape(true.shape)
    posteriors = jax.nn.softmax(state.settings.sharpness * matmul(space.regions, weights))
    return 1 - jnp.sum(normalise(shares, None) * posteriors)


@jax.jit
def _first_order(state: State, truth: Annotations, tags: Array, regions: Array) -> tuple:
    """The loss, and its drop to first order from a rank-one update with each true answer."""
    belief, space = state.belief, state.space
    loss, slope = jax.value_and_grad(_loss)(belief.weights, state, truth)
    pulled = matmul(belief.covariance, slope)

    def drop(points: Array, labels: Array, spread: Array) -> Array:
        classes = jnp.where(labels == NO_CLASS, len(belief.counts) - 1, labels)
        innovation = jax.nn.one_hot(classes, len(belief.counts)) - matmul(points, belief.weights)
        variance = jnp.sum(matmul(points, belief.covariance) * points, axis=-1)
        noise = belief.noise[classes] * (1 + spread / state.settings.noise)
        return (
            -jnp.sum(matmul(points, pulled) * innovation, -1) / (variance + noise) * (classes >= 0)
        )

    unasked = space.mask & (state.annotations.regions == UNLABELLED)
    own = jnp.take_along_axis(loop.pool_beliefs(state), jnp.maximum(tags, 0)[:, None, None], -1)
    weights = normalise((own[..., 0] + 1e-9) * jnp.sqrt(space.areas) * unasked)
    means, spread = ridge.tag_observation(space.regions, weights)
    of_regions = drop(space.regions, regions, 0.0) * unasked
    return loss, PerQuestion(drop(means, tags, spread) * (tags >= 0), of_regions, of_regions.sum(1))


def oracle(annotator: Annotator) -> Strategy:
    """Asks what truly raises the pool's class accuracy most for its cost, one step at a time."""
    loss_of = jax.jit(_loss)

    def strategy(
        state: State, seconds: PerQuestion, allowed: PerQuestion, key: Array
    ) -> PerQuestion:
        known, truth = state.annotations, annotator.truth
        tags = next_tags(annotator, known, np.arange(len(truth.tags)))
        loss, promise = _first_order(state, truth, tags, annotator.said_regions)
        scores = PerQuestion(*(np.zeros(may.shape) for may in allowed))
        for kind, may, drops, prices, into in zip(
            KINDS, allowed, promise, seconds, scores, strict=True
        ):
            ranked = np.argsort(-np.where(may, np.asarray(drops) / prices, -np.inf), axis=None)
            for index in ranked[: min(_TRIED, may.sum())]:
                place = np.unravel_index(index, may.shape)
                question = Question(kind, *map(int, place))
                after = loop.tell(state, question, answer(annotator, known, question))
                drop = float(loss - loss_of(after.belief.weights, after, truth))
                into[place] = 1 + drop / float(prices[place])  # above 0: it spends its whole budget
        return scores

    return strategy
