"""The final model of a pool of pixels: the posterior mean, refined on the unlabelled ones."""

import jax
import jax.numpy as jnp
from jaxtyping import Bool, Float, Int

from miml_jax import ridge
from miml_jax.active.method import Method
from miml_jax.active.weighing import Weighing
from miml_jax.bags import UNLABELLED
from miml_jax.numerics.arrays import Array, Integer, Scalar, matmul, normalise
from miml_jax.numerics.linalg import solve
from miml_jax.pixels import AnyBags, first_instances
from miml_jax.questions.observations import SHAPE, Observations

_UNLABELLED_PIXELS = 4096  # that refine the model
_ROUNDS = 2
_CONFIDENT = 30.0  # scales the logits of their guessed labels
_WITH_MASKS = 0.5  # the power of the shares, where all rows are from masks
_SPECK = 2.0  # of those pixels, that every class is taken to have
# Strokes let a class's area grow by this share of their weight, over that of its clicks and a few.
_GROWTH, _FEW = 0.05, 3.0
_MOST_RESTRAINT = 2.0  # of a logit: what strokes make far likelier than that, they may turn
_CRISP = 3.0  # scales the logits by which areas are counted


@jax.jit
def share_of_masks(table: Observations, labels: Int[Array, "bag pixel"]) -> Scalar:
    """Of the weight of all observations, that in images which are labelled for the most part."""
    weights, masked = (
        table.weights * (table.bags >= 0) * (table.roles < SHAPE),
        jnp.mean(labels != UNLABELLED, 1) > 0.5,
    )
    return jnp.sum(weights * masked[table.bags]) / jnp.maximum(weights.sum(), 1e-9)


def _restraint(
    before: Float[Array, "pixel outputs"],
    after: Float[Array, "pixel outputs"],
    possible: Bool[Array, "pixel outputs"],
    areas: Float[Array, "pixel"],
    growth: Float[Array, "outputs"],
) -> Float[Array, "outputs"]:
    """Offsets for the logits `after` the strokes, with which no class outgrows its `growth`.

    Strokes show which pixels a class has. They are no fair sample of how many, and one on a fence
    would otherwise take the walls too. Newton's method finds the offsets.
    """
    most = (matmul(areas, ridge.among(_CRISP * before, possible)) + _SPECK) * (1 + growth)

    def improve(_: Integer, offsets: Float[Array, "outputs"]) -> Float[Array, "outputs"]:
        chances = ridge.among(_CRISP * (after + offsets), possible)
        area = matmul(areas, chances) + _SPECK
        slope = _CRISP * (matmul(areas, chances * (1 - chances)) + 1e-3) / area
        step = 0.7 * (jnp.log(most / area) / slope).clip(-1, 1)
        return (offsets + step * (growth > 1e-4)).clip(-_MOST_RESTRAINT, 0)

    return jax.lax.stop_gradient(jax.lax.fori_loop(0, 12, improve, jnp.zeros_like(growth)))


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

    def observed(
        precision: Float[Array, "rank rank"], evidence: Float[Array, "rank outputs"]
    ) -> Float[Array, "rank outputs"]:
        """The posterior mean after further labels with these sums."""
        system = jnp.eye(len(precision)) + matmul(belief.covariance, precision)
        pull = evidence - matmul(precision, belief.weights)
        return belief.weights + solve(system, matmul(belief.covariance, pull))

    def retrain(_: Integer, before: tuple) -> tuple:
        labels = guesses(before[0])
        balance = matmul(labels, (labels.sum(axis=0) + 1) ** -0.5)
        trust = normalise(answerable * labels.max(axis=1) * balance) * method.guessed_labels
        weighted = pixels.T * trust / settings.noise
        sums = matmul(weighted, pixels), matmul(weighted, labels)
        return observed(*sums), *sums

    first = belief.weights, weighing.precision, weighing.evidence
    unstroked, precision, evidence = jax.lax.fori_loop(0, _ROUNDS, retrain, first)
    weights = observed(precision + weighing.precision, evidence + weighing.evidence)
    shares = (matmul(answerable, guesses(unstroked)) + _SPECK) / count
    tilt = (_WITH_MASKS * masks - method.tilt * (1 - masks)) * jnp.log(shares)
    before, after = (settings.sharpness * matmul(pixels, x) + tilt for x in (unstroked, weights))
    growth = _GROWTH * jnp.maximum(weighing.counts, 0) / (belief.counts + _FEW)
    model = ridge.as_model(space, belief._replace(weights=weights), settings)
    return model._replace(offsets=tilt + _restraint(before, after, possible, answerable, growth))
