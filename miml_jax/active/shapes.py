"""Learns inside and height, the outputs of `counting`, in the same map as the classes."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Float

from miml_jax import ridge
from miml_jax.counting import Shapes
from miml_jax.numerics.arrays import Array, Scalar, matmul
from miml_jax.numerics.nystrom import FeatureMap
from miml_jax.questions.observations import BESIDE, DOT, SHAPE, Observations

NOISE = 0.3  # variance of either output, for a row of weight 1
_SHARPNESS, _FEW = 16.0, 30.0  # of inside among the logits; and the weight that gives half of it


class ShapeBelief(NamedTuple):
    weights: Float[Array, "rank 2"]
    covariance: Float[Array, "rank rank"]  # of the height's
    outlined: Scalar  # the weight of the rows of outlines
    dots: Scalar  # how many


def shape_belief(rows: Observations, labels: ridge.Labels, counted: tuple[int, ...]) -> ShapeBelief:
    """From the `rows`, and the `labels` that they amount to.

    Any label says whether its pixel is inside. One of a class that is not counted has height 0.
    """
    is_real, is_shape = rows.bags >= 0, rows.roles >= SHAPE
    is_inside = jnp.isin(rows.labels, np.array(counted))
    is_known = is_real & (is_shape | (labels.classes >= 0) & (rows.roles != BESIDE))
    weights = is_known * jnp.where(is_shape, rows.weights, labels.weights * labels.trust) / NOISE

    def regress(weights: Float[Array, "row"], targets: Float[Array, "row"]) -> tuple[Array, Array]:
        weighted = labels.means.T * weights
        covariance = ridge.covariance_of(matmul(weighted, labels.means))
        return matmul(covariance, matmul(weighted, targets)), covariance

    inside, _ = regress(weights, 1.0 * is_inside)
    height, covariance = regress(
        weights * (~is_inside | (rows.heights >= 0)), rows.heights * is_inside
    )
    outlined = jnp.sum(rows.weights, where=is_real & (rows.roles == SHAPE))
    dots = jnp.sum(is_real & (rows.roles == DOT), dtype=float)
    return ShapeBelief(jnp.column_stack([inside, height]), covariance, outlined, dots)


@jax.jit
def with_shapes(
    model: ridge.Model, belief: ShapeBelief, feature_map: FeatureMap, counted: tuple[int, ...]
) -> ridge.Model:
    """Outlines know best where a counted class ends, so inside joins its logit as they come."""
    coefficients = matmul(feature_map.projection, belief.weights)
    is_counted = jnp.isin(jnp.arange(len(model.seen)), jnp.array(counted))
    pull = is_counted * _SHARPNESS * belief.outlined / (belief.outlined + _FEW)
    return model._replace(
        coefficients=model.coefficients + coefficients[:, :1] * pull,
        offsets=model.offsets - pull / 2,
        shapes=Shapes(coefficients, is_counted[:-1]),
    )
