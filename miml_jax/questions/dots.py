"""Click once in each object whose centre lies in a window.

Outlines show which objects a model finds. Only a full count shows which it makes up or cuts apart.
"""

import jax.numpy as jnp
import numpy as np
from jaxtyping import Float, Int
from scipy import ndimage

from miml_jax.numerics.arrays import Array
from miml_jax.questions import point
from miml_jax.questions.kind import About, Marking
from miml_jax.questions.outlook import PoolOutlook, behind
from miml_jax.questions.truth import Masks
from miml_jax.questions.values import Objects, Question
from miml_jax.questions.window import box_around, inside_of

PARTS = 3  # a window's side is this part of the image's
_LOOK, _CLICK = 3.0, 1.0  # seconds
_WORTH, _FEW_DOTS = 0.004, 50.0  # of the first window; and the dots after which it is a quarter
_FEW_OUTLINES = 60.0  # their weight, with which the model is half worth checking


def seconds_for(count: float) -> float:
    return _LOOK + _CLICK * count


def gain(pool: PoolOutlook) -> Float[Array, "bag pixel"]:
    """The variance of the count's error falls as one over the dots, and so the gain by its square.

    Windows lie around likely objects, and away from what is known.
    """
    assert pool.objects is not None
    drawn, chances, _, outlined, dots = pool.objects
    unknown = jnp.mean(
        pool.open[drawn[0]] > 0, axis=1, where=inside_of(pool.bags, drawn[0], drawn[1], PARTS)
    )
    worth = _WORTH * outlined / (outlined + _FEW_OUTLINES) / (1 + dots / _FEW_DOTS) ** 2
    return behind(pool.gains).at[drawn].max(worth * jnp.minimum(2 * chances, 1) * unknown**2)


def centres(numbers: Int[np.ndarray, "height width"]) -> Int[np.ndarray, "object 2"]:
    """Of each object, the own pixel that is nearest to its centre of mass."""
    found = [np.zeros((0, 2), int)]
    for number, box in enumerate(ndimage.find_objects(numbers), 1):
        if box:
            places = np.argwhere(numbers[box] == number)
            nearest = np.argmin(np.sum((places - places.mean(axis=0)) ** 2, axis=1))
            found.append(places[[nearest]] + [part.start for part in box])
    return np.concatenate(found)


def within(places: Int[np.ndarray, "place 2"], box: tuple[slice, ...]) -> Int[np.ndarray, "_ 2"]:
    first, stop = np.array([(part.start, part.stop) for part in box]).T
    return places[((places >= first) & (places < stop)).all(axis=1)]


def draw(masks: Masks, question: Question, sampled: int) -> Objects:
    assert masks.objects is not None
    numbers = masks.objects(question.bag)
    box = box_around(masks.places[question.bag, question.region], numbers.shape, PARTS)
    places = within(centres(numbers), box)
    labels = masks.read(question.bag)[*places.T]
    return Objects(places, labels, 1 + np.arange(len(places)), seconds_for(len(places)))


RULES = point.RULES._replace(
    name="dots",
    seconds=12.0,
    about=About.WINDOW,
    gain=gain,
    draw=draw,
    marking=Marking(most=64, weight=0.5),
    prompt="Click once in each object whose centre is in the frame.",
    none="no object here",
    of_objects=True,
    window_parts=PARTS,
)
