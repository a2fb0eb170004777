"""The part of a state that is compiled in: its kinds of question, and the loop's settings.

There is one loop. Ready-made bags and pixels differ in these values alone.
"""

import dataclasses
from collections.abc import Collection
from typing import NamedTuple

import jax

from miml_jax import questions, ridge
from miml_jax.numerics.arrays import Scalar
from miml_jax.numerics.capacity import Capacity
from miml_jax.pixels import AnyBags, PixelBags


class Constants(NamedTuple):
    """Of `voi`; all are above zero. `experiments/effort/learned_constants.py` learns them."""

    softness: Scalar = 0.75  # scales the logits: doubt is judged by softer odds than are reported
    focus: Scalar = 0.5  # an instance matters by its impurity to this power
    rarity: Scalar = 0.5  # and by its class's share to minus this power
    area: Scalar = 1.0  # and by its area to this power
    tag: Scalar = 2.4  # what a tag is worth against its estimate
    # The best of thousands of single regions is partly best by error; a sum over a bag is less so.
    segmentation: Scalar = 1.5


@jax.tree_util.register_static
@dataclasses.dataclass(frozen=True)
class Method:
    """The defaults are those for ready-made bags."""

    kinds: tuple[questions.Rules, ...] = questions.FOR_BAGS
    capacity: Capacity | None = None  # None: as many answers as the pool can have

    counted: tuple[int, ...] = ()  # the classes of things that are counted

    # The learner.
    rank: int = ridge.RANK
    noise: Scalar = ridge.Settings().noise
    learns_kernel: bool = False
    weighs_rows: bool = False  # whether strokes are located, and people's errors allowed for
    carriers: int | None = None  # instances of a bag among which its tags are located
    tag_fading: float = 0.0  # each label of a class makes its tags noisier by this share
    guessed_labels: float = 0.0  # clicks that the final model's own labels count for, in all
    tilt: float = 0.0  # it raises a class's probability by its share to minus this power

    # `voi`.
    constants: Constants = Constants()  # noqa: RUF009
    labelled_weight: float = 1.0  # what an instance still matters once it has a label
    alignment: float = 0.0  # how far a label only helps instances torn between the same classes
    discovery: float = 0.0  # the score that a class gets from its first example
    tagged: float = 0.3  # what is left of that once tags name the class
    drawn_bags: int | None = None  # so many are valued, drawn by doubt whatever the prices
    widest: int = 128  # instances of a bag that are valued, as a whole bag's gain is cubic in them

    offered: int | None = None  # instances among which `herding` chooses


FOR_BAGS = Method()
# `experiments/effort/constants.py` compares these with their neighbours.
FOR_PIXELS = Method(
    kinds=questions.FOR_PIXELS,
    rank=384,
    noise=0.2,
    learns_kernel=True,
    weighs_rows=True,
    carriers=64,
    tag_fading=0.5,  # a sample of an image may miss a thin class, so labels soon outweigh tags
    guessed_labels=200.0,
    tilt=0.1,
    constants=Constants(softness=0.7, focus=1.0, rarity=1.0, tag=2.5, segmentation=1.0),
    labelled_weight=0.0,
    alignment=1.0,
    discovery=0.3,
    drawn_bags=16,
    widest=32,
    offered=1024,
)


def counting(method: Method, counted: Collection[int]) -> Method:
    """A `method` for pixels, which also learns and asks about the objects of these classes."""
    kinds = (*(k for k in method.kinds if not k.of_objects), *questions.FOR_OBJECTS * bool(counted))
    return dataclasses.replace(method, kinds=kinds, counted=tuple(sorted(counted)))


def method_for(bags: AnyBags) -> Method:
    return FOR_PIXELS if isinstance(bags, PixelBags) else FOR_BAGS
