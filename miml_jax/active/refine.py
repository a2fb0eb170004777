"""The final model of a pool of pixels: the posterior mean, refined on the unlabelled ones."""

import jax
import jax.numpy as jnp
from jaxtyping import Float, Int

from miml_jax import ridge
from miml_jax.active.method import Method
from miml_jax.active.weighing import Weighing
from miml_jax.bags import UNLABELLED
from miml_jax.numerics.arrays import Array, Integer, Scalar, matmul, normalise
from miml_jax.numerics.linalg import solve
from miml_jax.pixels import AnyBags, first_instances
from miml_jax.questions.observations import Observations

_UNLABELLED_PIXELS = 4096  # that refine the model
_ROUNDS = 2
_CONFIDENT = 30.0  # scales the logits of their guessed labels


@jax.jit
def share_of_masks(table: Observations, labels: Int[Array, "bag pixel"]) -> Scalar:
    """Of the weight of all observations, that in images which are labelled for the most part."""
    weights, masked = table.weights * (table.bags >= 0), jnp.mean(labels != UNLABELLED, 1) > 0.5
    return jnp.sum(weights * masked[table.bags]) / jnp.maximum(weights.sum(), 1e-9)


@jax.jit
def refined_model(
    bags: AnyBags,
    tags: Int[Array, "bag classes"],
    space: ridge.Space,
    belief: ridge.Belief,
    settings: ridge.Settings,
    weighing: Weighing,
    method: Method,
    masks: Scalar,
) -> ridge.Model:
    """The posterior mean after self-training, tilted towards rare classes.

    Unlabelled pixels are observed with the model's own labels, which teaches it how each class
    varies. The covariance that chooses questions never sees them. Strokes count in full only at the
    end, so they cannot turn the bulk of the pool that the other answers agree on.

    The tilt is there since a missed pixel of a rare class costs more mean IoU than a false one. It
    falls with the `share_of_masks`: those are drawn by the root of a class's area, and weighted by
    the root of its count, which favours rare classes by the power ¾ already.
    """
    count = min(_UNLABELLED_PIXELS, space.mask.size)
    own = first_instances(bags, count)
    pixels, seen = space.instances[own], belief.counts > 0
    possible = seen & ridge.possible(belief.counts, tags[own[0]])
    answerable = belief.answerable(pixels) * space.mask[own]

    def guesses(weights: Float[Array, "rank outputs"]) -> Float[Array, "pixel outputs"]:
        return ridge.among(_CONFIDENT * matmul(pixels, weights), possible)

    def retrain(
        turn: Integer, weights: Float[Array, "rank outputs"]
    ) -> Float[Array, "rank outputs"]:
        labels = guesses(weights)
        balance = matmul(labels, (labels.sum(axis=0) + 1) ** -0.5)
        trust = normalise(answerable * labels.max(axis=1) * balance) * method.guessed_labels
        weighted, is_last = pixels.T * trust / settings.noise, turn == _ROUNDS - 1
        precision = matmul(weighted, pixels) + is_last * weighing.precision
        pull = (
            matmul(weighted, labels)
            + is_last * weighing.evidence
            - matmul(precision, belief.weights)
        )
        system = jnp.eye(len(weights)) + matmul(belief.covariance, precision)
        return belief.weights + solve(system, matmul(belief.covariance, pull))

    weights = jax.lax.fori_loop(0, _ROUNDS, retrain, belief.weights)
    shares = (matmul(answerable, guesses(weights)) + 2) / count
    model = ridge.as_model(space, belief._replace(weights=weights), settings)
    return model._replace(offsets=(0.75 * masks - method.tilt) * jnp.log(shares) + weighing.offsets)
