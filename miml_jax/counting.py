"""What a model knows of single objects, where some classes are of things that are counted.

It has two more outputs. *Inside* is 1 in an object and 0 around it. *Height* rises from 0 at an
object's outline to 1 at its deepest pixel, so that it has a valley wherever two objects meet.
"""

from typing import NamedTuple

from jaxtyping import Bool, Float

from miml_jax.numerics.arrays import Array, Scalar

NO_HEIGHT = -1.0  # of a pixel whose object has not been outlined


class Decoder(NamedTuple):
    """How those outputs become objects. A run's answers choose it."""

    level: Scalar = 0.5  # of inside, at an outline
    smoothing: Scalar = 0.5  # of the heights, in pixels
    valley: Scalar = 0.2  # how far the heights fall between two peaks that are two objects
    necks: Scalar = 0.4  # how much a narrow place counts as a valley
    least: Scalar = 0.0  # pixels of an object
    top: Scalar = 2.0  # above which all heights are alike: ripples in a large core are no valleys


class Shapes(NamedTuple):
    """The part of a `ridge.Model` that gives inside and height."""

    coefficients: Float[Array, "point 2"]
    counted: Bool[Array, "classes"]
    decoder: Decoder = Decoder()
