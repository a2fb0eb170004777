"""A pixel's features: the tokens of the patches around it, and its own filters.

Each of the two parts has a length of about 1. How much each counts is left to the kernel.
"""

from collections.abc import Iterable, Mapping
from typing import NamedTuple

import numpy as np
from jaxtyping import Float, Shaped
from scipy import sparse

from miml_jax.vision import filters
from miml_jax.vision.tiles import Tokens

AXES = 160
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


def learn_basis(images: Iterable[tuple[Tokens, Float[np.ndarray, "pixel filter+3"]]]) -> Basis:
    """From some images' tokens, and `filters.responses_at` of some of their pixels."""
    random, tokens, responses = np.random.default_rng(0), [], []
    for grid, found in images:
        places = tuple(random.integers(side, size=_TOKENS_AN_IMAGE) for side in grid.steps.shape)
        tokens.append(grid.values(places))
        responses.append(found[:, :-3])
    sample, found = np.concatenate(tokens, dtype=float), np.concatenate(responses, dtype=float)
    centred = sample - sample.mean(axis=0)
    variances, axes = (part[..., ::-1][..., :AXES] for part in np.linalg.eigh(centred.T @ centred))
    length = np.sqrt(variances.sum() / len(sample)) + 1e-4 * np.abs(sample).mean() + 1e-12
    # The floor keeps the rounding noise in a grey image's colours from counting.
    typical = np.pad(filters.TYPICAL, (0, found.shape[1] - filters.COUNT), constant_values=0.01)
    spread = np.maximum(found.std(axis=0), 0.02 * typical)
    parts = sample.mean(axis=0), axes / length, found.mean(axis=0), spread
    return Basis(*(part.astype(np.float32) for part in parts))


class Projected(NamedTuple):
    """An image's tokens on the axes of a `Basis`."""

    tokens: Float[np.ndarray, "patch axis"]
    colours: Float[np.ndarray, "row column 3"]


def project(tokens: Tokens, basis: Basis) -> Projected:
    axes, shift = basis.token_axes, -basis.token_centre @ basis.token_axes
    if len(tokens.axes):
        own = tokens.axes.astype(np.float32) @ axes
        axes, shift = own[1:], shift + own[0]
    rows = [
        (codes * steps[:, None]) @ axes + shift
        for codes, steps in zip(tokens.codes, tokens.steps, strict=True)
    ]
    return Projected(np.concatenate(rows), tokens.colours)


def _blend(
    grid: Projected,
    shares: tuple[Float[np.ndarray, "pixel"], Float[np.ndarray, "pixel"]],
    lab: Float[np.ndarray, "pixel 3"],
) -> Float[np.ndarray, "pixel axis"]:
    """The mean of the 3 × 3 nearest tokens, weighted by nearness and by likeness in colour.

    So the tokens' outlines follow the image's, and not the patches'.
    """
    nearest, distances = [], []
    for share, length in zip(shares, grid.colours.shape, strict=False):
        place = (share * length - 0.5).astype(np.float32)
        around = np.round(place) + np.array([[-1], [0], [1]], np.float32)
        nearest.append(around.clip(0, length - 1).astype(np.int32))
        distances.append(((around - place) / _NEARNESS) ** 2)
    patches = (nearest[0][:, None] * grid.colours.shape[1] + nearest[1]).reshape(9, -1)
    squares = (distances[0][:, None] + distances[1]).reshape(9, -1)
    for plane, own in zip(grid.colours.reshape(-1, 3).T, lab.T, strict=True):
        squares += ((plane.take(patches) - own) / _LIKENESS) ** 2
    weights = np.exp(np.maximum(squares.min(axis=0) - squares, -60) / 2)
    weights /= weights.sum(axis=0)
    rows = weights.T.ravel(), patches.T.ravel(), np.arange(0, weights.size + 1, 9)
    return sparse.csr_array(rows, shape=(len(lab), len(grid.tokens))) @ grid.tokens


def pixel_features(
    grid: Projected,
    basis: Basis,
    shares: tuple[Float[np.ndarray, "pixel"], Float[np.ndarray, "pixel"]],
    responses: Float[np.ndarray, "pixel filter+3"],
) -> Float[np.ndarray, "pixel axis+filter"]:
    """The blended tokens and then the scaled filters. Takes `filters.responses_at`.

    `shares` say how far down and across the image each pixel's centre lies, from 0 to 1.
    """
    tokens = _blend(grid, shares, responses[:, -3:])
    tokens /= np.sqrt(np.einsum("pa,pa->p", tokens, tokens) + _SHORT)[:, None]
    standard = (responses[:, :-3] - basis.filter_centre) / basis.filter_spread
    # The arcsinh of a standard normal has a mean square of 0.6.
    return np.hstack([tokens, np.arcsinh(standard) / np.float32(np.sqrt(0.6 * standard.shape[1]))])
