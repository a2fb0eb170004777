"""A U-Net (Ronneberger et al. 2015) of about a quarter of a million weights.

It works on cells of 2 or 4 pixels a side, since a CPU convolves 32 channels on a quarter of the
pixels far sooner than 8 on all. Each cell then gives its own pixels' outputs: a value for each, and
a slope for each band, by which an outline follows the image to the pixel.
"""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Float, PRNGKeyArray, Shaped

from miml_jax.errors import InputError
from miml_jax.numerics.arrays import Array

FINE, COARSE = 32, 64  # channels of the first two levels, and of the last two
# In cells:
TOKEN_STEP = 4  # from one token to the next
STRIDE = 8  # of the last level
REACH = 48  # nothing further away changes an output

Planes = Float[jax.Array, "image row column channel"]


class Layer(NamedTuple):
    matrix: Float[Array, "side*side*input output"]
    bias: Float[Array, "output"]


class Weights(NamedTuple):
    """In the order in which they are used. A number says the level."""

    cells: Layer
    down1: Layer
    down2: Layer
    mix2: Layer
    down3: Layer
    own3: Layer
    tokens: Layer | None  # None in the quick form
    mix3: Layer
    down4: Layer
    mix4: Layer
    up3: Layer
    narrow: Layer
    up2: Layer
    up1: Layer
    values: Layer
    slopes: Layer


class Network(NamedTuple):
    weights: Weights
    centre: Float[Array, "band"]  # of the images' values
    spread: Float[Array, "band"]

    @property
    def cell(self) -> int:
        """Its side, in pixels."""
        return math.isqrt(len(self.weights.cells.matrix) // len(self.centre))

    @property
    def outputs(self) -> int:
        return len(self.weights.slopes.bias) // len(self.centre)

    @property
    def is_quick(self) -> bool:
        """Whether it sees the image alone, and no tokens."""
        return self.weights.tokens is None


def init(
    key: PRNGKeyArray, outputs: int, bands: int = 3, token_width: int = 0, cell: int = 2
) -> Network:
    """A network with random weights, for values from 0 to 255. Without tokens it is quick.

    >>> network = init(jax.random.key(0), outputs=2)
    >>> apply(network, jnp.zeros((1, 32, 48, 3))).shape
    (1, 32, 48, 2)
    """
    keys = iter(jax.random.split(key, len(Weights._fields)))

    def layer(side: int, given: int, made: int, gain: float = 1.0) -> Layer:
        matrix = jax.random.normal(next(keys), (rows := side * side * given, made))
        return Layer(gain * math.sqrt(2 / rows) * matrix, jnp.zeros(made))

    weights = Weights(
        cells=layer(cell, bands, FINE, 0.7),
        down1=layer(3, FINE, FINE),
        down2=layer(3, FINE, FINE),
        mix2=layer(3, FINE, FINE, 0.5),
        down3=layer(3, FINE, COARSE),
        own3=layer(3, COARSE, COARSE, 0.5),
        tokens=layer(1, token_width, COARSE) if token_width else None,
        mix3=layer(3, COARSE, COARSE),
        down4=layer(3, COARSE, COARSE),
        mix4=layer(3, COARSE, COARSE, 0.5),
        up3=layer(3, COARSE, COARSE, 0.7),
        narrow=layer(1, COARSE, FINE, 0.5),
        up2=layer(3, FINE, FINE, 0.7),
        up1=layer(3, FINE, FINE, 0.7),
        values=layer(1, FINE, outputs * cell**2, 0.0),
        slopes=layer(1, FINE, outputs * bands, 0.0),
    )
    return Network(weights, jnp.full(bands, 128.0), jnp.full(bands, 64.0))


def _convolved(layer: Layer, x: Planes, side: int = 3, stride: int = 1) -> Planes:
    """A layer's squares either lie around each pixel, or beside each other."""
    count, height, width, channels = x.shape
    if side == stride:
        squares = x.reshape(count, height // side, side, width // side, side * channels)
        rows = jax.lax.optimization_barrier(squares).swapaxes(2, 3).reshape(-1, len(layer.matrix))
        found = (rows @ layer.matrix).reshape(count, height // side, width // side, -1)
    else:
        kernel = jnp.reshape(layer.matrix, (side, side, channels, -1))
        axes = "NHWC", "HWIO", "NHWC"
        found = jax.lax.conv_general_dilated(x, kernel, (1, 1), "SAME", dimension_numbers=axes)
    return found + layer.bias


def _halved(x: Planes) -> Planes:
    rows = x[:, ::2] + x[:, 1::2]
    return (rows[:, :, ::2] + rows[:, :, 1::2]) / 4


def _doubled(x: Planes) -> Planes:
    return x.repeat(2, axis=1).repeat(2, axis=2)


class Operations(NamedTuple):
    """What the levels are made of: by default on arrays, and for an export on a graph's values."""

    convolved: Callable[..., Any] = _convolved
    rectified: Callable[[Any], Any] = jax.nn.relu
    added: Callable[[Any, Any], Any] = jnp.add
    halved: Callable[[Any], Any] = _halved
    doubled: Callable[[Any], Any] = _doubled


def cell_features(network: Network, standard: Any, tokens: Any, operations: Operations) -> Any:
    """The U-Net itself, from `standard` images."""
    weights, (convolved, rectified, added, halved, doubled) = network.weights, operations

    def through(layer: Layer, x: Any, *shape: int) -> Any:
        return rectified(convolved(layer, x, *shape))

    first = through(weights.down1, convolved(weights.cells, standard, network.cell, network.cell))
    second = through(weights.down2, halved(first))
    second = added(second, through(weights.mix2, second))
    third = through(weights.down3, halved(second))
    third = added(third, through(weights.own3, third))
    if weights.tokens is not None:
        third = added(third, through(weights.tokens, tokens, 1))
    third = through(weights.mix3, third)
    fourth = through(weights.mix4, through(weights.down4, halved(third)))
    third = through(weights.up3, added(third, doubled(fourth)))
    second = through(weights.up2, added(second, doubled(convolved(weights.narrow, third, 1))))
    return through(weights.up1, added(first, doubled(second)))


def by_cell(pixels: Shaped[Array, "image row column part"], cell: int) -> jax.Array:
    """As `[part, pixel of its cell, cell]`, in which a CPU works on whole rows of cells at once."""
    count, height, width, parts = pixels.shape
    blocks = jnp.reshape(pixels, (count, height // cell, cell, width // cell, cell, parts))
    return blocks.transpose(5, 2, 4, 0, 1, 3).reshape(parts, cell**2, -1)


def by_pixel(cells: Shaped[jax.Array, "part pixel cell"], shape: tuple[int, ...]) -> jax.Array:
    """Undoes `by_cell`, for images of this `shape`."""
    (count, height, width, _), cell = shape, math.isqrt(cells.shape[1])
    blocks = cells.reshape(len(cells), cell, cell, count, height // cell, width // cell)
    return blocks.transpose(3, 4, 1, 5, 2, 0).reshape(count, height, width, -1)


def _with_slopes(
    values: Float[jax.Array, "output pixel cell"],
    slopes: Float[jax.Array, "output band cell"],
    pixels: Float[jax.Array, "band pixel cell"],
) -> Float[jax.Array, "output pixel cell"]:
    """A pixel of the cells at a time, since XLA's CPU code is slow to broadcast and reduce."""
    values, slopes, pixels = jax.lax.optimization_barrier((values, slopes, pixels))
    by_band = jnp.unstack(slopes, axis=1)
    found = (
        sum(map(jnp.multiply, by_band, pixels[:, at]), own)
        for at, own in enumerate(jnp.unstack(values, axis=1))
    )
    return jnp.stack(list(found), axis=1)


def outputs_by_cell(
    network: Network,
    images: Shaped[Array, "image row column band"],
    tokens: Float[Array, "image token_row token_column axis"] | None,
) -> Float[jax.Array, "output pixel cell"]:
    """`apply`, in the order of `by_cell`."""
    cell, (_, height, width, bands), weights = network.cell, images.shape, network.weights
    if height % (side := STRIDE * cell) or width % side:
        raise InputError(f"Pad the images to a multiple of {side} pixels, not {height} × {width}.")
    if (tokens is None) != network.is_quick:
        raise InputError(f"This network takes {'no ' * network.is_quick}tokens.")
    standard = (jnp.asarray(images, jnp.float32) - network.centre) / network.spread
    cells = cell_features(network, standard, tokens, Operations())
    cells = cells.reshape(-1, FINE).T
    values, slopes = (
        (layer.matrix.T @ cells + layer.bias[:, None]).reshape(network.outputs, count, -1)
        for layer, count in ((weights.values, cell**2), (weights.slopes, bands))
    )
    return _with_slopes(values, slopes, by_cell(standard, cell))


def apply(
    network: Network,
    images: Shaped[Array, "image row column band"],
    tokens: Float[Array, "image token_row token_column axis"] | None = None,
) -> Float[jax.Array, "image row column output"]:
    """Each pixel's outputs. The images' sides are multiples of `8 * network.cell`.

    There is a token for every `4 * network.cell` pixels, down and across.
    """
    return by_pixel(outputs_by_cell(network, images, tokens), images.shape)
