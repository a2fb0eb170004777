"""VG's cost predictor: support vector regression of seconds over a learned sum of kernels."""

from collections.abc import Iterator, Sequence
from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Bool, Float, PRNGKeyArray

from miml_jax import kernels
from miml_jax.bags import Bags
from miml_jax.cost import mkl
from miml_jax.cost.models import Parts
from miml_jax.errors import InputError
from miml_jax.numerics.arrays import Array, Scalar, map_blocks, matmul
from miml_jax.questions import PerQuestion

FEWEST, MOST = 10, 4000  # timed images; the solver holds a square matrix over them


class Group(NamedTuple):
    """Consecutive features with a kernel of their own: χ² for a histogram, or else Euclidean."""

    name: str
    length: int
    histogram: bool = True


class KernelCosts(NamedTuple):
    """A cost model. `kernel.weights` has one entry for each group."""

    kernel: kernels.Mixture
    points: Float[Array, "image feature"]
    coefficients: Float[Array, "image"]  # they give log seconds
    bias: Scalar
    parts: Parts

    @jax.jit
    def whole(self, features: Float[Array, "bag feature"]) -> Float[jax.Array, "bag"]:
        """The seconds to segment each image."""

        def rows(block: Float[Array, "block feature"]) -> Float[jax.Array, "block"]:
            return jnp.exp(matmul(self.kernel(block, self.points), self.coefficients) + self.bias)

        return map_blocks(rows, features, 1024)

    def __call__(self, bags: Bags, features: Float[Array, "bag feature"]) -> PerQuestion:
        return self.parts(bags, self.whole(features))


def _spans(groups: Sequence[Group]) -> Iterator[tuple[Group, int, int]]:
    stop = 0
    for group in groups:
        yield group, stop, (stop := stop + group.length)


@partial(jax.jit, static_argnames="groups")
def distances(
    features: Float[Array, "image feature"], groups: tuple[Group, ...]
) -> Float[jax.Array, "group image image"]:
    """The distances within each group, which are all that learning needs of the features."""

    def within(
        x: Float[Array, "image feature"], histogram: bool
    ) -> Float[jax.Array, "image image"]:
        if histogram:
            return kernels.chi_squared_distance(x, x)
        x -= x[0]
        return kernels.squared_distance(x, x)

    return jnp.stack([within(features[:, a:b], group.histogram) for group, a, b in _spans(groups)])


def _timed_images(seconds: Float[np.ndarray, "image"]) -> Bool[np.ndarray, "image"]:
    """Which images are timed. Too few or too many are an error."""
    timed = np.isfinite(seconds) & (seconds > 0)
    if timed.sum() < FEWEST or len(seconds) > MOST:
        raise InputError(
            f"A cost model learns from {FEWEST} to {MOST} timed images, and {timed.sum()} of these "
            f"{len(seconds)} are timed."
        )
    return timed


def _regress(
    between: Float[Array, "group image image"],
    seconds: Float[np.ndarray, "image"],
    mask: Bool[np.ndarray, "image"],
    key: PRNGKeyArray,
) -> tuple:
    """The kernel's parameters, coefficients and bias for log seconds, and all images' seconds."""
    logs = np.log(np.where(mask, seconds, 1.0)).astype(np.float32)
    centre, spread = np.median(logs[mask]), max(logs[mask].std(), 1e-3)
    targets = mask * (logs - centre) / np.float32(spread)
    # A long time may hide a pause and a short one cannot, so the long ones weigh less.
    trust = mask * np.exp(np.minimum(centre - logs, 0))
    parameters = mkl.learn(between, targets, trust, key, mkl.REGRESSION)
    solved = mkl.solve(parameters, between, targets, trust, mkl.REGRESSION)
    solution, outputs = jax.device_get(solved)
    machine = spread * solution.coefficients, centre + spread * solution.bias
    return parameters, *machine, np.exp(centre + spread * outputs)


def fit(
    features: Float[Array, "image feature"],
    groups: Sequence[Group],
    seconds: Float[Array, "image"],
    key: PRNGKeyArray,
) -> KernelCosts:
    """Learns from each image's features and seconds. NaN and zero are not learned."""
    timed = _timed_images(seconds := np.asarray(seconds))
    between = distances(features, tuple(groups))
    parameters, coefficients, bias, _ = _regress(between, seconds, timed, key)
    gammas = np.exp(parameters.log_gammas)
    each = tuple(
        kernels.Columns((kernels.ChiSquared if group.histogram else kernels.RBF)(gamma), a, b)
        for (group, a, b), gamma in zip(_spans(groups), gammas, strict=True)
    )
    kernel = kernels.Mixture(parameters.weights(), each)
    return KernelCosts(kernel, features, coefficients, np.asarray(bias, np.float32), Parts())


def fold_masks(
    timed: Bool[np.ndarray, "image"], count: int, key: PRNGKeyArray
) -> Iterator[tuple[Bool[np.ndarray, "image"], Bool[np.ndarray, "image"]]]:
    """Masks of the training images and of the held-out ones."""
    order = np.random.default_rng(np.asarray(jax.random.key_data(key))).permutation(len(timed))
    for part in np.array_split(order[timed[order]], min(count, timed.sum())):
        held = np.isin(np.arange(len(timed)), part)
        yield timed & ~held, held


class HeldOut(NamedTuple):
    """For each timed image, seconds predicted without it. NaN for the others."""

    predicted: Float[np.ndarray, "image"]
    constant: Float[np.ndarray, "image"]  # the median of the training images


def cross_validate(
    between: Float[Array, "group image image"],
    seconds: Float[Array, "image"],
    folds: int,
    key: PRNGKeyArray,
) -> HeldOut:
    """Takes `distances`. The kernel is learned afresh within each fold."""
    timed = _timed_images(seconds := np.asarray(seconds))
    result = HeldOut(*np.full((2, len(seconds)), np.nan))
    for train, held in fold_masks(timed, folds, key):
        result.predicted[held] = _regress(between, seconds, train, key)[-1][held]
        result.constant[held] = np.median(seconds[train])
    return result


class EasyOrHard(NamedTuple):
    accuracy: float  # cross-validated
    majority: float  # the accuracy of always giving the commoner answer
    weights: Float[np.ndarray, "group"]  # the mean over the folds


def easy_or_hard(
    between: Float[Array, "group image image"],
    seconds: Float[Array, "image"],
    folds: int,
    key: PRNGKeyArray,
) -> EasyOrHard:
    """VG's classifier of whether an image takes longer than the mean. Takes `distances`."""
    timed = _timed_images(seconds := np.asarray(seconds))
    hard = seconds > seconds[timed].mean()
    signs, right, weights = np.where(hard, 1, -1).astype(np.float32), 0, []
    for train, held in fold_masks(timed, folds, key):
        parameters = mkl.learn(between, signs, train, key, mkl.CLASSIFICATION)
        outputs = np.asarray(mkl.solve(parameters, between, signs, train, mkl.CLASSIFICATION)[1])
        right += np.sum((outputs > 0)[held] == hard[held])
        weights.append(parameters.weights())
    share = float(hard[timed].mean())
    return EasyOrHard(float(right / timed.sum()), max(share, 1 - share), np.mean(weights, axis=0))
