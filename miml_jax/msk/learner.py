"""Fits the multi-label set kernel SVM (VG section 3.1) to any mix of tags and region labels."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Bool, Float, Int

from miml_jax.bags import ABSENT, PRESENT, UNKNOWN, Annotations, Bags, take
from miml_jax.kernels import Kernel, as_pytree, default_kernel, set_weights
from miml_jax.msk.examples import Examples, Sizes, combine, count, gather, sizes_for, spread
from miml_jax.msk.rounds import weighting_helps
from miml_jax.numerics import nystrom
from miml_jax.numerics.arrays import (
    Array,
    Flag,
    Integer,
    Scalar,
    map_blocks,
    matmul,
    normalise,
    spread_sample,
)
from miml_jax.numerics.tracing import from_host
from miml_jax.status import Status, warn
from miml_jax.svm import one_vs_one
from miml_jax.svm.platt import Sigmoid, fit_sigmoid, platt_targets

EXACT_POINTS = 8192  # with more regions than this in play, the kernel goes through a low-rank map
ROUNDS = 3
_RANK = 1024
_CALIBRATION_BAGS = 1024
_NOISY_OR = Sigmoid(1.4, 0.5)  # of `_bag_scores`: the tangent to Eq. 3 where it gives 0.5


class Settings(NamedTuple):
    kernel: Kernel | None = None  # None: `default_kernel` of the bags
    c: Scalar | None = None  # None: 10 over the regions' variance in the kernel's feature space
    # Of re-weighting the sets; 0 is the normalised set kernel (NSK). None: 3 or 0, by `rounds.py`.
    rounds: int | None = ROUNDS
    normalised: bool = True  # False: the weights of VG's Eq. 1 as printed
    tolerance: float = 1e-3


class Model(NamedTuple):
    """One-vs-one machines over the classes and the negative class, which comes last."""

    kernel: Kernel
    points: Float[Array, "point feature"]
    coefficients: Float[Array, "pair point"]
    bias: Float[Array, "pair"]
    sigmoid: Sigmoid  # for each pair
    seen: Bool[Array, "outputs"]  # which classes had an example
    whole_bags: Bool[
        Array, ""
    ]  # a single class, learned mostly from bags: bags are judged as in the NSK
    converged: Bool[Array, ""]
    bag_sigmoid: Sigmoid  # for each class, of `_bag_scores`
    calibrated: Bool[Array, ""]  # whether there were bags with complete tags to fit that to
    status: Integer = 0  # OK, or OVER_CAPACITY if it has not learned all the annotations

    def decisions(self, features: Float[Array, "row feature"]) -> Float[Array, "pair row"]:
        return matmul(self.coefficients, self.kernel(self.points, features)) + self.bias[:, None]

    @jax.jit
    def posteriors(
        self, features: Float[Array, "*batch feature"]
    ) -> Float[Array, "*batch classes"]:
        """What a row lacks of 1 is the negative class."""

        def rows(block: Float[Array, "row feature"]) -> Float[Array, "row classes"]:
            return posteriors(self.decisions(block), self.sigmoid, self.seen)[:, :-1]

        flat = features.reshape(-1, features.shape[-1])
        return map_blocks(rows, flat, 512).reshape(*features.shape[:-1], -1)

    @jax.jit
    def bag_posteriors(self, bags: Bags) -> Float[Array, "bag classes"]:
        """Noisy-OR of the regions (Eq. 3), or for `whole_bags` the bag's own.

        Noisy-OR takes regions to be independent, so in a large bag their small probabilities add up
        to certainty. Calibration corrects that, and keeps each class's ranking of the bags.
        """
        scores = _bag_scores(self, bags)
        plain = jnp.where(self.whole_bags, jax.nn.sigmoid(scores), -jnp.expm1(-jnp.exp(scores)))
        return jnp.where(self.calibrated, self.bag_sigmoid(scores), plain)

    @jax.jit
    def sole_class_posteriors(self, bags: Bags) -> Float[Array, "bag classes"]:
        """For bags that have one class each, judged whole as in the NSK."""
        return posteriors(_mean_decisions(self, bags).T, self.sigmoid, self.seen)[:, :-1]


def _sum_over_regions(
    function: Callable[[Float[Array, "row feature"]], Float[Array, "row column"]], bags: Bags
) -> Float[Array, "bag column"]:
    """Each bag's sum of a row-wise `function`, which is not spent on the padding."""
    order = jnp.argsort(~bags.mask.ravel())
    flat, real = bags.features.reshape(bags.mask.size, -1), bags.mask.ravel()

    def rows(indices: Int[Array, "row"]) -> Float[Array, "row column"]:
        block, kept = flat[indices], real[indices, None]
        nothing = jnp.zeros_like(jax.eval_shape(function, block))
        return jax.lax.cond(
            kept.any(), lambda: jnp.where(kept, function(block), 0), lambda: nothing
        )

    owners = order // bags.mask.shape[1]
    return jax.ops.segment_sum(map_blocks(rows, order, 512), owners, len(bags.mask))


def _mean_decisions(model: Model, bags: Bags) -> Float[Array, "bag pair"]:
    """The machines' values at each bag's mean in feature space."""
    sums = _sum_over_regions(lambda block: model.decisions(block).T, bags)
    return sums / jnp.maximum(bags.mask.sum(axis=1, keepdims=True), 1)


def _bag_scores(model: Model, bags: Bags) -> Float[Array, "bag classes"]:
    """`log(−log(1 − noisy-OR))`, or for `whole_bags` the machine's log odds."""

    def evidence(block: Float[Array, "row feature"]) -> Float[Array, "row classes"]:
        return -jnp.log1p(-jnp.minimum(model.posteriors(block), 1 - 1e-6))

    def either() -> Float[Array, "bag classes"]:
        return jnp.log(_sum_over_regions(evidence, bags) + 1e-12)

    def whole() -> Float[Array, "bag classes"]:
        return model.sigmoid.slope * _mean_decisions(model, bags) + model.sigmoid.intercept

    return either() if len(model.seen) > 2 else jax.lax.cond(model.whole_bags, whole, either)


@jax.jit
def _calibrate(model: Model, bags: Bags, tags: Int[Array, "bag classes"]) -> Model:
    """Fits `bag_sigmoid` to the bags whose tags are complete. Others tell only what is there."""
    complete = (tags != UNKNOWN).all(axis=1)
    indices, real = spread_sample(complete, min(_CALIBRATION_BAGS, len(tags)))
    signs = (tags[indices] * real[:, None]).T

    def of_regions() -> Sigmoid:
        scores, targets = _bag_scores(model, take(bags, indices)).T, jax.vmap(platt_targets)(signs)
        each = jax.vmap(fit_sigmoid, (0, 0, None, None, None))
        slope, intercept = each(scores, targets, 1.0 * real, _NOISY_OR, Sigmoid(0.5, 0.1))
        return Sigmoid(jnp.maximum(slope, 0.1), intercept)

    def of_whole_bags() -> Sigmoid:
        # The machine's sigmoid has seen held-out bags, but weighs both sides the same.
        odds = (1.0 + jnp.sum(signs == PRESENT, axis=1)) / (1.0 + jnp.sum(signs == ABSENT, axis=1))
        return Sigmoid(jnp.ones_like(odds), jnp.log(odds))

    sigmoid = jax.lax.cond(model.whole_bags | ~real.any(), of_whole_bags, of_regions)
    return model._replace(bag_sigmoid=sigmoid, calibrated=jnp.any(real))


class Fit(NamedTuple):
    """A model with what it was made from, which is what a look-ahead needs to update it."""

    model: Model
    examples: Examples
    points: Float[Array, "point feature"]  # the examples' regions
    weights: Float[Array, "set region"]
    gram: Float[Array, "example example"]
    pairs: one_vs_one.Pairs
    machines: one_vs_one.Machines
    bounds: Float[Array, "outputs+1"]  # C for an example of each class, and 0 for padding


def posteriors(
    decisions: Float[Array, "pair row"], sigmoid: Sigmoid, seen: Bool[Array, "outputs"]
) -> Float[Array, "row outputs"]:
    """Before any example, the classes are equally likely."""
    classes = jnp.arange(len(seen)) < len(seen) - 1
    coupled = one_vs_one.probabilities(decisions, sigmoid, seen)
    return jnp.where(seen.any(), coupled, normalise(1.0 * classes))


def tag_weights(
    posteriors: Float[Array, "region outputs"],
    tags: Int[Array, "classes"],
    label: Integer,
    allowed: Bool[Array, "region"],
    normalised: bool = True,
) -> Float[Array, "region"]:
    """The weights of one set: `p(label | region)` among the classes that its bag may still show.

    `allowed` marks the regions that may carry the label.
    """
    possible = jnp.append(tags != ABSENT, True)
    restricted = normalise((posteriors + 1e-9) * possible)[:, label]
    # With a single class VG's posterior is trivially 1, which leaves standard MIL on the NSK.
    if len(tags) == 1:
        return normalise(1.0 * allowed)
    return set_weights(restricted, allowed, normalised)


def fit(
    bags: Bags,
    annotations: Annotations,
    settings: Settings = Settings(),  # noqa: B008
    start: Float[Array, "bag region classes"] | None = None,
    capacity: Sizes | int | Sequence[int] | None = None,
) -> Model:
    """Learns from `annotations`, starting from the NSK or from the posteriors `start`.

    Under a trace, pass a `capacity`: without one, the work is that of a fully labelled pool.
    """
    model = fit_in_full(bags, annotations, settings, start, capacity).model
    warn(model.status)
    # A bag of one region has that region's posterior, which is calibrated already.
    return model if bags.mask.shape[1] == 1 else _calibrate(model, bags, annotations.tags)


def fit_in_full(
    bags: Bags,
    annotations: Annotations,
    settings: Settings = Settings(),  # noqa: B008
    start: Float[Array, "bag region classes"] | None = None,
    capacity: Sizes | int | Sequence[int] | None = None,
) -> Fit:
    """`fit`, keeping the examples and the dual solutions, and without calibrating bags."""
    kernel = default_kernel(bags) if settings.kernel is None else as_pytree(settings.kernel)
    capacity = sizes_for(bags, annotations, capacity)
    c = default_c(kernel, bags) if settings.c is None else settings.c
    rounds = ROUNDS if settings.rounds is None else settings.rounds
    rounds = rounds if capacity.sets and annotations.tags.shape[1] > 1 else 0
    solve = partial(_fit, capacity=capacity, rounds=rounds, normalised=settings.normalised)
    given, weighted = (kernel, c, start, settings.tolerance), np.array(True)

    def helps(bags: Bags, annotations: Annotations, given: tuple) -> Bool[np.ndarray, ""]:
        def bag_posteriors(rest: Annotations, weighted: Flag) -> Float[Array, "bag classes"]:
            model = solve(bags, rest, *given, np.asarray(weighted)).model
            return _calibrate(model, bags, rest.tags).bag_posteriors(bags)

        return weighting_helps(annotations, bag_posteriors)

    if rounds and settings.rounds is None:
        weighted = from_host(helps, weighted, bags, jax.device_put(annotations), given)
    return solve(bags, annotations, *given, weighted)


@jax.jit
def default_c(kernel: Kernel, bags: Bags) -> Scalar:
    """Joachims' rule of thumb, that C scales inversely with the data's extent in feature space."""
    indices, real = spread_sample(bags.mask.ravel(), min(512, bags.mask.size))
    sample = bags.features.reshape(bags.mask.size, -1)[indices]
    gram = kernel(sample, sample)
    squares = jnp.diagonal(gram)[:, None] + jnp.diagonal(gram) - 2 * gram
    variance = jnp.sum(normalise(1.0 * (real & real[:, None]), None) * squares) / 2
    return 10 / jnp.maximum(variance, 1e-3)


@partial(jax.jit, static_argnames=("capacity", "rounds", "normalised"))
def _fit(
    bags: Bags,
    annotations: Annotations,
    kernel: Kernel,
    c: Scalar,
    start: Float[Array, "bag region classes"] | None,
    tolerance: float,
    weighted: Flag,
    capacity: Sizes,
    rounds: int,
    normalised: bool,
) -> Fit:
    num_classes = annotations.tags.shape[1] + 1
    examples = gather(bags, annotations, capacity)
    pairs = one_vs_one.make_pairs(examples.labels, examples.ranks, num_classes, capacity.width)
    counts = jnp.bincount(examples.labels, length=num_classes + 1)[:-1]
    seen = counts > 0
    # Each class has the same total bound, so that rare ones count as much as common ones.
    bounds = jnp.append(c * counts.sum() / jnp.maximum(seen.sum() * jnp.maximum(counts, 1), 1), 0.0)
    points = bags.features.reshape(bags.mask.size, -1)[examples.points]

    exact = len(points) <= EXACT_POINTS
    if exact:
        rows = kernel(points, points)
    else:
        feature_map = nystrom.fit_feature_map(kernel, bags.features, bags.mask, _RANK, _RANK)
        rows = nystrom.embed(feature_map, points)

    @jax.jit
    def solve(
        weights: Float[Array, "set region"],
    ) -> tuple[
        Float[Array, "example column"],
        Float[Array, "example example"],
        one_vs_one.Machines,
        Float[Array, "pair example"],
    ]:
        combined = combine(examples, weights, rows)
        gram: Array
        if not exact:
            gram = matmul(combined, combined.T)
        else:
            gram = combine(examples, weights, combined.T) if capacity.sets else rows
        machines = one_vs_one.fit_machines(gram, pairs, bounds[examples.labels], tolerance)
        dense = one_vs_one.by_example(pairs.members, machines.coefficients, len(gram))
        return combined, gram, machines, dense

    def weigh(of_regions: Float[Array, "set region outputs"]) -> Float[Array, "set region"]:
        labels = jnp.minimum(examples.labels[capacity.singles :], num_classes - 1)
        weights = jax.vmap(partial(tag_weights, normalised=normalised))
        return weights(of_regions, annotations.tags[examples.bags], labels, examples.allowed)

    def reweigh(
        combined: Float[Array, "example column"],
        _: Float[Array, "example example"],
        machines: one_vs_one.Machines,
        dense: Float[Array, "pair example"],
    ) -> Float[Array, "set region"]:
        response = matmul(dense, combined)

        def block(part: Float[Array, "row column"]) -> Float[Array, "row outputs"]:
            decisions = part.T if exact else matmul(response, part.T)
            return posteriors(decisions + machines.bias[:, None], machines.sigmoid, seen)

        of_points = map_blocks(block, (response.T if exact else rows)[capacity.singles :], 512)
        return weigh(of_points[examples.members])

    weights: Float[Array, "set region"] = normalise(1.0 * examples.allowed)
    if start is not None and capacity.sets:
        rest = jnp.maximum(1 - start.sum(axis=-1, keepdims=True), 0.0)
        started = weigh(jnp.concatenate([start, rest], axis=-1)[examples.bags])
        weights = jnp.where(start.any() & weighted, started, weights)

    def next_round(state: tuple, is_last: Flag) -> tuple:
        weights, _ = state
        solved = solve(weights)
        after = jax.lax.cond(is_last, lambda: weights, lambda: reweigh(*solved))
        return after, solved

    def unless_done(state: tuple, number: Integer) -> tuple[tuple, None]:
        last = rounds * weighted
        return jax.lax.cond(
            number > last, lambda: state, lambda: next_round(state, number == last)
        ), None

    if rounds:
        # One loop holds the only call of the solver, which is slow to compile.
        blank = jax.tree.map(jnp.zeros_like, jax.eval_shape(solve, weights))
        weights, solved = jax.lax.scan(unless_done, (weights, blank), jnp.arange(rounds + 1))[0]
    combined, gram, machines, dense = solved if rounds else solve(weights)

    basis = points if exact else feature_map.landmarks
    if exact:
        coefficients = spread(examples, weights, dense.T).T
    else:
        coefficients = matmul(matmul(dense, combined), feature_map.projection.T)
    real = examples.labels < num_classes
    whole_bags = real[capacity.singles :].sum() > real[: capacity.singles].sum()
    whole_bags &= (num_classes == 2) & seen.all()
    model = Model(
        kernel,
        basis,
        coefficients,
        machines.bias,
        machines.sigmoid,
        seen,
        whole_bags,
        machines.converged,
        Sigmoid(jnp.ones(num_classes - 1), jnp.zeros(num_classes - 1)),
        jnp.array(False),
        jnp.int32(Status.OVER_CAPACITY)
        * (jnp.stack(count(bags, annotations)) > jnp.array(capacity)).any(),
    )
    return Fit(model, examples, points, weights, gram, pairs, machines, bounds)
