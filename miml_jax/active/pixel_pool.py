"""The part of the loop's state that a pool of images adds: its pixels, in the learner's map.

The learner is `ridge`, as for any bags. Here it gets its instances, its kernel and its
observations, and its final model is refined on the unlabelled pixels.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Float, Int, Shaped

from miml_jax import ridge
from miml_jax.active import pixel_kernel
from miml_jax.bags import NO_ANSWER, NO_CLASS, PRESENT, UNKNOWN, UNLABELLED, Annotations, Bags
from miml_jax.numerics import nystrom
from miml_jax.numerics.arrays import Array, Integer, capacity, matmul, normalise
from miml_jax.pixels import Marked, Marks, Pixels, make_marks

_CARRIERS = 64  # pixels of an image among which its tags are located
_BLOCK = 64  # marks are mapped this many at a time, so a mark's φ never depends on the others
_UNLABELLED_PIXELS = 4096  # that refine the model
_CONFIDENT = 30.0  # the sharpness of their guessed labels


class PixelSettings(NamedTuple):
    """`experiments/effort/constants.py` compares these with their neighbours."""

    rank: int = 384
    noise: float = 0.2
    guessed_labels: float = 200.0  # clicks that the model's own labels count for, all together
    rarity: float = 0.25  # a class's probability is raised by its share to minus this power
    learn_mix: bool = True


class PixelPool(NamedTuple):
    pixels: Pixels
    settings: PixelSettings
    marked: Marked
    teachers: Marks  # those that chose the kernel and the landmarks
    space: ridge.Space  # of the sampled pixels
    neighbours: Float[Array, "bag pair rank"]
    mapped: Float[np.ndarray, "mark rank"]


def _teachers(marks: Marks) -> Marks:
    """An even choice from the first 16, 32, 64… observations, so that it seldom changes."""
    named = np.flatnonzero(marks.starts & (marks.labels != NO_ANSWER))
    count = 1 << (len(named).bit_length() - 1) if len(named) >= 16 else 0
    chosen = named[np.linspace(0, count - 1, min(count, pixel_kernel.EXAMPLES)).astype(int)]
    return Marks(*(column[chosen] for column in marks))


def _padded(
    rows: Shaped[Array, "row ..."], length: int, value: float = 0
) -> Shaped[np.ndarray, "length ..."]:
    widths = [(0, length - len(rows))] + [(0, 0)] * (rows.ndim - 1)
    return np.pad(rows, widths, constant_values=value)


def _mix(pixels: Pixels, teachers: Marks, settings: PixelSettings) -> pixel_kernel.Mix:
    _, labels, counts = np.unique(teachers.labels, return_inverse=True, return_counts=True)
    if len(counts) < 2 or not settings.learn_mix:
        return pixel_kernel.PRIOR
    noise = (settings.noise * np.sqrt(counts / counts.mean())[labels]).astype(np.float32)
    room = pixel_kernel.EXAMPLES
    padded = _padded(teachers.features, room), _padded(labels, room, -1), _padded(noise, room)
    return pixel_kernel.learn_mix(*padded, pixels.is_filter)


def _feature_map(pixels: Pixels, teachers: Marks, settings: PixelSettings) -> nystrom.FeatureMap:
    """A third of the landmarks are labelled pixels, so that rare classes have their own."""
    flat = np.asarray(pixels.features).reshape(pixels.regions.size, -1)
    random = np.random.default_rng(0)
    own = random.permutation(teachers.features)[: settings.rank // 3]
    drawn = flat[random.choice(len(flat), settings.rank - len(own), len(flat) < settings.rank)]
    kernel = pixel_kernel.mixed_kernel(_mix(pixels, teachers, settings), pixels.is_filter)
    points = np.concatenate([own, drawn])
    return nystrom.map_through(kernel, points, np.ones(len(points), bool), settings.rank)


def _mapped(
    feature_map: nystrom.FeatureMap, marks: Marks, before: PixelPool | None
) -> Float[np.ndarray, "mark rank"]:
    """The marks' φ. Those that `before` has in the same places are kept."""
    parts, kept = [np.zeros((0, feature_map.projection.shape[1]), np.float32)], 0
    if before is not None:
        shared = min(len(marks.labels), len(before.mapped))
        same = (marks.features[:shared] == before.marked.marks.features[:shared]).all(axis=1)
        kept = int(np.append(same, False).argmin()) // _BLOCK * _BLOCK
        parts.append(before.mapped[:kept])
    for start in range(kept, len(marks.labels), _BLOCK):
        block = _padded(marks.features[start : start + _BLOCK], _BLOCK)
        parts.append(np.asarray(nystrom.embed(feature_map, block)))
    return np.concatenate(parts)[: len(marks.labels)]


def with_same_map(pool: PixelPool, marked: Marked) -> PixelPool:
    """`pool` under other marks, which choose neither the kernel nor the landmarks."""
    return pool._replace(marked=marked, mapped=_mapped(pool.space.feature_map, marked.marks, pool))


def mapped_pool(
    pixels: Pixels, settings: PixelSettings, marked: Marked, before: PixelPool | None = None
) -> PixelPool:
    """A function of its first three arguments. `before` only saves time."""
    teachers = _teachers(marked.marks)
    if before is not None and all(map(np.array_equal, teachers, before.teachers)):
        return with_same_map(before, marked)
    feature_map, shape = _feature_map(pixels, teachers, settings), pixels.regions.shape
    instances = Bags(pixels.features, np.ones(shape, bool), np.full(shape, 1 / shape[1], "f4"))
    space = ridge.embed_in(instances, feature_map)
    neighbours = nystrom.embed(feature_map, pixels.neighbours)
    mapped = _mapped(feature_map, marked.marks, None)
    return PixelPool(pixels, settings, marked, teachers, space, neighbours, mapped)


def _observations(pool: PixelPool, num_classes: int, room: int) -> ridge.Observations:
    marks, means = pool.marked.marks, pool.mapped
    starts = np.flatnonzero(marks.starts)
    if len(starts) < len(means):
        lengths = np.diff(starts, append=len(means)).astype(np.float32)
        means = np.add.reduceat(means, starts) / lengths[:, None]
    classes = np.where(marks.labels == NO_CLASS, num_classes, marks.labels)[starts]
    weights = _padded(marks.weights[starts], room)
    return ridge.Observations(_padded(means, room), _padded(classes, room, UNLABELLED), weights)


def _unlocated(pool: PixelPool, tags: Int[Array, "bag classes"]) -> Annotations:
    """The tags that no mark accounts for, and the pixels that could carry them."""
    marks, tags = pool.marked.marks, np.array(tags)
    place = marks.bags[marks.labels >= 0], marks.labels[marks.labels >= 0]
    tags[place] = UNKNOWN
    carriers = np.where(pool.marked.covered[:, :_CARRIERS], NO_ANSWER, UNLABELLED)
    return Annotations(tags, carriers.astype(np.int32))


def room_for(pool: PixelPool, tags: Int[Array, "bag classes"]) -> tuple[int, int]:
    """Capacities for the observations and for the tags. Without tags, nothing is located."""
    unlocated = _unlocated(pool, tags).tags
    count = np.sum(unlocated == PRESENT) + np.sum((unlocated < UNKNOWN).all(axis=1))
    observations = int(pool.marked.marks.starts.sum())
    return _doubling(observations, 256), _doubling(count, 64) if count else 0


def _doubling(count: int, smallest: int) -> int:
    return capacity(count) if count > 2048 else max(smallest, 1 << (int(count) - 1).bit_length())


def _infer(
    space: ridge.Space,
    annotations: Annotations,
    settings: ridge.Settings,
    observed: ridge.Observations,
    room: tuple[int, int],
) -> ridge.Belief:
    carriers = ridge.Space(space.feature_map, *(rows[:, :_CARRIERS] for rows in space[1:]))
    return ridge.infer(carriers, annotations, settings, room, observed)


_compiled_infer = jax.jit(_infer, static_argnames="room")


def infer(
    pool: PixelPool,
    tags: Int[Array, "bag classes"],
    settings: ridge.Settings,
    room: tuple[int, int] | None = None,
) -> ridge.Belief:
    """`ridge.infer` on the marks and the `tags`."""
    room = room or room_for(pool, tags)
    observed = _observations(pool, tags.shape[1], room[0])
    return _compiled_infer(pool.space, _unlocated(pool, tags), settings, observed, room)


def compile_ahead(
    pool: PixelPool, tags: Int[Array, "bag classes"], settings: ridge.Settings
) -> None:
    """Runs what the next few answers may need, so that it is compiled when they come."""
    observations, located = room_for(pool, tags)
    two = np.asarray(pool.pixels.features)[0, :2]
    _mix(pool.pixels, make_marks(two, 0, np.arange(2), 1.0, False), pool.settings)
    infer(pool, tags, settings, (_doubling(observations + 1, 256), located))
    infer(pool, tags, settings, (observations, _doubling(located + 1, 64)))


def final_settings(pool: PixelPool) -> PixelSettings:
    """The pool's settings, with less tilt the more of its marks come from whole masks.

    Those are drawn by the root of a class's area, and weighted by the root of its count. That
    leaves the prior `share^¼`, which favours rare classes by the power ¾ already.
    """
    marks, masked = pool.marked.marks, pool.marked.covered.mean(axis=1) > 0.5
    share = np.sum(marks.weights * masked[marks.bags]) / max(np.sum(marks.weights), 1e-9)
    return pool.settings._replace(rarity=pool.settings.rarity - 0.75 * float(share))


@jax.jit
def refined_model(
    space: ridge.Space,
    belief: ridge.Belief,
    settings: ridge.Settings,
    own: PixelSettings,
    tags: Int[Array, "bag classes"],
) -> ridge.Model:
    """The posterior mean after self-training, tilted towards rare classes.

    Unlabelled pixels are observed with the model's own labels, which teaches it how each class
    varies. The covariance that chooses questions never sees them. The tilt is there since a missed
    pixel of a rare class costs more mean IoU than a false one.
    """
    count = min(_UNLABELLED_PIXELS, space.mask.size)
    ranks, bags = np.divmod(np.arange(count), len(space.mask))  # the first pixels of every image
    if len(space.mask) > count:
        bags = bags * len(space.mask) // count
    pixels, seen = space.regions[bags, ranks], belief.counts > 0
    possible = seen & ridge.possible(belief.counts, tags[bags])
    answerable = jnp.clip(1 - matmul(pixels, belief.void[:-1]) - belief.void[-1], 0.02, 1.0)

    def guesses(weights: Float[Array, "rank outputs"]) -> Float[Array, "pixel outputs"]:
        return ridge.among(_CONFIDENT * matmul(pixels, weights), possible)

    def retrain(_: Integer, weights: Float[Array, "rank outputs"]) -> Float[Array, "rank outputs"]:
        labels = guesses(weights)
        balance = matmul(labels, (labels.sum(axis=0) + 1) ** -0.5)
        trust = normalise(answerable * labels.max(axis=1) * balance) * own.guessed_labels
        pull = matmul(belief.covariance, pixels.T * trust / settings.noise)
        error = labels - matmul(pixels, belief.weights)
        system = jnp.eye(len(weights)) + matmul(pull, pixels)
        return belief.weights + jnp.linalg.solve(system, matmul(pull, error))

    weights = jax.lax.fori_loop(0, 2, retrain, belief.weights)
    shares = (matmul(answerable, guesses(weights)) + 2) / count
    model = ridge.as_model(space, belief._replace(weights=weights), settings)
    return model._replace(offsets=-own.rarity * jnp.log(shares))
