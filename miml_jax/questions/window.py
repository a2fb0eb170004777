"""Label every pixel in a square around a marked one: a mask at a price that risks little."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Bool, Float, Int

from miml_jax.bags import Annotations
from miml_jax.numerics.arrays import Array, Scalar
from miml_jax.pixels import PixelBags
from miml_jax.questions import point, segmentation
from miml_jax.questions.kind import About, Form, Marking, Rules
from miml_jax.questions.observations import Known, Observations, label_rows, only
from miml_jax.questions.outlook import PoolOutlook, Sight, behind
from miml_jax.questions.truth import Annotator, Masks, said_at
from miml_jax.questions.values import Question

MARKING = Marking(most=48, weight=0.25)
_CLICKS_BY_FILTERS = 90.0  # times their share squared: what a window is worth beyond one click
_KNOWN = 5.0, 10.0  # labels of the rarest class, between which that comes to hold
_CLICKS_BY_VARIETY, _SHOWN = 2.2, 0.02  # and the share of an image from which a class counts
_IN_CLICKS = MARKING.most * MARKING.weight
_PARTS = 6  # a side is this part of the image's
_SPANS = 144, 672  # as if that had at least and at most so many pixels


def corner_and_sides(
    place: Int[Array, "*batch 2"], size: Int[Array, "*batch 2"], parts: int = _PARTS
) -> tuple[Any, Any]:
    """The window lies around `place`, as far as the image lets it. It takes NumPy or JAX."""
    side = (size.sum(axis=-1, keepdims=True) // 2).clip(*_SPANS) // parts
    sides = size.clip(max=side)
    return (place - sides // 2).clip(0, size - sides), sides


def box_around(
    place: Int[np.ndarray, "2"], size: tuple[int, ...], parts: int = _PARTS
) -> tuple[slice, ...]:
    corner, sides = corner_and_sides(place, np.array(size), parts)
    return tuple(map(slice, corner.tolist(), (corner + sides).tolist()))


def inside_of(
    bags: PixelBags, bag: Array, pixel: Array, parts: int = _PARTS
) -> Bool[Array, "*batch pixel"]:
    """Which of its bag's pixels the window around each has."""
    places = jnp.asarray(bags.places)
    corner, sides = corner_and_sides(places[bag, pixel], jnp.asarray(bags.sizes)[bag], parts)
    offsets = places[bag] - corner[..., None, :]
    return ((offsets >= 0) & (offsets < sides[..., None, :])).all(axis=-1)


def observe(bags: PixelBags, known: Known, question: Question, answer: Array) -> Observations:
    """Labels outside the window are left out. The few inside share its weight, up to a click."""
    inside = inside_of(bags, *question[1:])
    weight = jnp.minimum(_IN_CLICKS / inside.sum(), 1.0)
    rows = label_rows(
        bags, known.annotations, question.bag, jnp.arange(len(answer)), answer, weight
    )
    return only(rows, inside)


def _by_variety(pool: PoolOutlook) -> Scalar:
    """A window's worth in clicks goes by the usual image's further classes, and their share of all.

    Where each image has few of many classes, points in several images meet more of them.
    """
    classes = pool.posteriors.shape[2] - 1
    likeliest = jax.nn.one_hot(pool.posteriors.argmax(axis=2), classes)
    shares = jnp.mean(likeliest, axis=1, where=pool.bags.mask[..., None])
    further = jnp.minimum(shares / _SHOWN, 1).sum(axis=1).mean() - 1
    return _CLICKS_BY_VARIETY * further**2 / classes


def _worth_in_clicks(pool: PoolOutlook) -> Scalar:
    """Of two classes, a window in doubt shows both and their outline, which unsteady clicks miss.

    Otherwise its pixels, which share their tokens, say more than one only where it holds many
    things, or as far as the filters count. Among three classes or more, those seem to count most
    while the ones that look alike have hardly been seen.
    """
    are_few = pool.posteriors.shape[2] - 1 <= 2
    is_ripe = jnp.interp(pool.fewest, np.array((0.0, 1.0) if are_few else _KNOWN), np.arange(2.0))
    if are_few and pool.objects is None:
        return 1 + is_ripe * (_IN_CLICKS - 1)
    by_filters = 1 + is_ripe * _CLICKS_BY_FILTERS * pool.filter_share**2
    return jnp.minimum(jnp.maximum(_by_variety(pool), by_filters), _IN_CLICKS)


def gain(pool: PoolOutlook) -> Float[Array, "bag pixel"]:
    """Its centre stands for half of it, and the other sampled pixels in it for the rest."""
    inside, own = inside_of(pool.bags, pool.drawn[0], pool.drawn[1]), pool.exactly.gain()
    around = jnp.mean(pool.gains[pool.drawn[0]], axis=1, where=inside)
    clicks = _worth_in_clicks(pool)
    return behind(pool.gains).at[pool.drawn].max(clicks * jnp.sqrt(own * around + 1e-30))


def simulate(annotator: Annotator, annotations: Annotations, question: Question, _: Any) -> Array:
    return said_at(annotator.drawn, question.bag)


def draw(masks: Masks, question: Question, sampled: Any) -> Int[np.ndarray, "height width"]:
    mask = masks.read(question.bag)
    box = box_around(masks.places[question.bag, question.region], mask.shape)
    return segmentation.drawn_in_time(mask[box], masks)


RULES = Rules(
    name="window",
    seconds=15.0,
    about=About.WINDOW,
    form=Form.MASK,
    sight=Sight.POOL,
    candidates=point.candidates,
    observe=observe,
    gain=gain,
    guess=segmentation.guess,
    simulate=simulate,
    draw=draw,
    marking=MARKING,
    window_parts=_PARTS,
)
