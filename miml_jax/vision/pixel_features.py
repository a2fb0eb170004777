"""A pixel's features: the tokens of the patches around it, and its own filters.

Each of the two parts has a length of about 1. How much each counts is left to the kernel.
"""

from collections.abc import Iterable, Mapping
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Float, Int, Shaped

from miml_jax.numerics.arrays import Array, map_blocks
from miml_jax.vision import filters
from miml_jax.vision.tiles import Tokens

AXES = 160
LEAST_SPREAD = 0.02  # of a filter, against its typical size
_PLACE_AXES = 16
_NEARNESS, _LIKENESS = 0.7, 20.0  # of a pixel to a patch: in patches, and in Lab
_SHORT = 0.05  # tokens far shorter than the root of this are mostly noise, and stay short
_TOKENS_AN_IMAGE = 256  # that the axes are learned from


class Basis(NamedTuple):
    """What scales the two parts for a folder. It is learned without labels."""

    token_centre: Float[np.ndarray, "channel"]
    token_axes: Float[np.ndarray, "channel axis"]  # projections have a mean squared length of 1
    filter_centre: Float[np.ndarray, "filter"]
    filter_spread: Float[np.ndarray, "filter"]


def basis_in(arrays: Mapping[str, Shaped[np.ndarray, "..."]]) -> Basis:
    return Basis(*(arrays[name] for name in Basis._fields))


def _principal_axes(rows: Float[np.ndarray, "row channel"], count: int) -> Float[np.ndarray, "_ _"]:
    centred = rows - rows.mean(axis=0)
    return np.linalg.eigh(centred.T @ centred)[1][:, ::-1][:, :count]


def learn_basis(
    images: Iterable[tuple[Tokens, Float[np.ndarray, "pixel filter+3"]]],
    of_noise: Tokens | None = None,
) -> Basis:
    """From some images' tokens, and `filters.responses_at` of some of their pixels.

    A transformer's tokens `of_noise` differ mostly by their place in the frame. Their leading
    axes are left out, or a label would teach its class at that place in every image.
    """
    random, tokens, responses = np.random.default_rng(0), [], []
    for grid, found in images:
        places = tuple(random.integers(side, size=_TOKENS_AN_IMAGE) for side in grid.steps.shape)
        tokens.append(grid.values(places))
        responses.append(found[:, :-3])
    sample, found = np.concatenate(tokens, dtype=float), np.concatenate(responses, dtype=float)
    place = np.zeros((sample.shape[1], 0))
    if of_noise is not None:
        place = _principal_axes(
            of_noise.values().reshape(-1, len(place)).astype(float), _PLACE_AXES
        )
    axes = _principal_axes(sample - sample @ place @ place.T, AXES)
    length = np.sqrt(np.var(sample @ axes, axis=0).sum()) + 1e-4 * np.abs(sample).mean() + 1e-12
    # The floor keeps the rounding noise in a grey image's colours from counting.
    typical = np.pad(filters.TYPICAL, (0, found.shape[1] - filters.COUNT), constant_values=0.01)
    spread = np.maximum(found.std(axis=0), LEAST_SPREAD * typical)
    parts = sample.mean(axis=0), axes / length, found.mean(axis=0), spread
    return Basis(*(part.astype(np.float32) for part in parts))


class TokenGrid(NamedTuple):
    """An image's tokens on the axes of a `Basis`, and how that scales the filters.

    The patches go row by row, and are padded so that images of similar sizes have one shape.
    """

    tokens: Float[Array, "patch axis"]
    colours: Float[Array, "patch 3"]  # Lab
    shape: Int[Array, "2"]  # the rows and columns of patches
    filter_centre: Float[Array, "filter"]
    filter_spread: Float[Array, "filter"]


def project(tokens: Tokens, basis: Basis) -> TokenGrid:
    axes, shift = basis.token_axes, -basis.token_centre @ basis.token_axes
    if len(tokens.axes):
        own = tokens.axes.astype(np.float32) @ axes
        axes, shift = own[1:], shift + own[0]
    rows = [
        (codes * steps[:, None]) @ axes + shift
        for codes, steps in zip(tokens.codes, tokens.steps, strict=True)
    ]
    count = tokens.steps.size
    spare = (0, max(2048, 1 << (count - 1).bit_length()) - count), (0, 0)
    patches = (np.pad(x, spare) for x in (np.concatenate(rows), tokens.colours.reshape(-1, 3)))
    return jax.device_put(TokenGrid(*patches, np.array(tokens.steps.shape), *basis[2:]))  # type: ignore[call-arg]


def _blend(
    grid: TokenGrid, shares: Float[Array, "pixel 2"], lab: Float[Array, "pixel 3"]
) -> Float[Array, "pixel axis"]:
    """The mean of the 3 × 3 nearest tokens, weighted by nearness and by likeness in colour.

    So the tokens' outlines follow the image's, and not the patches'.
    """
    place = shares * grid.shape - 0.5
    around = jnp.round(place) + (np.indices((3, 3)).reshape(2, 9, 1).transpose(1, 2, 0) - 1)
    nearest = around.clip(0, grid.shape - 1).astype(jnp.int32)
    patches = nearest[..., 0] * grid.shape[1] + nearest[..., 1]
    squares = jnp.sum(((around - place) / _NEARNESS) ** 2, axis=-1)
    squares += jnp.sum(((grid.colours[patches] - lab) / _LIKENESS) ** 2, axis=-1)
    weights = jnp.exp(jnp.maximum(squares.min(axis=0) - squares, -60) / 2)
    weights, patches = jax.lax.optimization_barrier((weights / weights.sum(axis=0), patches))
    parts = (own[:, None] * grid.tokens[at] for own, at in zip(weights, patches, strict=True))
    return sum(parts, jnp.float32(0))


@jax.jit
def scaled_responses(
    responses: Float[Array, "pixel filter+3"],
    centre: Float[Array, "filter"],
    spread: Float[Array, "filter"],
) -> Float[jax.Array, "pixel filter"]:
    standard = (responses[:, :-3] - centre) / spread
    arcsinh = jnp.sign(standard) * jnp.log(jnp.abs(standard) + jnp.sqrt(standard**2 + 1))
    return (
        arcsinh / (0.6 * standard.shape[1]) ** 0.5
    )  # a standard normal's has a mean square of 0.6


@jax.jit
def features_at(
    grid: TokenGrid, shares: Float[Array, "pixel 2"], responses: Float[Array, "pixel filter+3"]
) -> Float[jax.Array, "pixel axis+filter"]:
    """The blended tokens and then the scaled `responses` of `filters.filters`.

    `shares` say how far down and across the image each pixel's centre lies, from 0 to 1.
    """
    tokens = _blend(grid, shares, responses[:, -3:])
    tokens /= jnp.sqrt(jnp.sum(tokens**2, axis=1, keepdims=True) + _SHORT)
    return jnp.hstack([tokens, scaled_responses(responses, grid.filter_centre, grid.filter_spread)])


@jax.jit
def pixel_features(
    image: filters.Image, grid: TokenGrid
) -> Float[jax.Array, "height width feature"]:
    """What a model of pixels takes, for every pixel of the `image` that has these tokens."""
    responses, size = filters.filters(image), image.shape[:2]
    shares = (jnp.indices(size).reshape(2, -1).T + 0.5) / np.array(size)
    rows = shares, responses.reshape(len(shares), -1)
    return map_blocks(lambda block: features_at(grid, *block), rows, 4096).reshape(*size, -1)
