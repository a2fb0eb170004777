"""From a model of pixels to a mask. Where it is sure of a plain patch, it judges only a few."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Bool, Float, Int

from miml_jax.bags import labels
from miml_jax.numerics.arrays import Array, Integer
from miml_jax.numerics.platforms import is_cpu
from miml_jax.vision.filters import SIDE, Image, Responses, Window, assembled
from miml_jax.vision.pixel_features import TokenGrid, features_at

_LEVELS = 3  # every fourth pixel is looked at, then every second, and then all
_LEAD = 0.5  # of the likeliest class over the next, at which a pixel is sure
_STANDS_OUT = 12.0  # in Lab, from the pixel that would speak for it


class Judged(NamedTuple):
    """Of one window: the pixels that the model has judged, in order, and then padding."""

    posteriors: Float[Array, "judged classes"]
    labels: Int[Array, "judged"]  # classes or NO_CLASS
    nearest_judged: Int[Array, "side side"]  # which of them stands for each pixel


def _is_sure(posteriors: Float[Array, "pixel classes"]) -> Bool[Array, "pixel"]:
    outputs = jnp.column_stack([posteriors, 1 - posteriors.sum(axis=1)])
    return jnp.sum(outputs >= outputs.max(axis=1, keepdims=True) - _LEAD, axis=1) == 1


def paint_window(responses: Responses, window: Window, model: Any, grid: TokenGrid) -> Judged:
    """A pixel is spared if its cell's corners are sure of one class, and it looks like them."""
    block = 512 if is_cpu() else 4096
    colours, places = responses[-3:, window.picks[0, :, None], window.picks[1]], jnp.arange(SIDE)
    wanted = window.wanted[0, :, None] & window.wanted[1]

    def judge(pixels: Int[Array, "block"]) -> Float[Array, "block classes"]:
        at = jnp.stack(jnp.divmod(pixels.clip(max=SIDE**2 - 1), SIDE))
        picks, shares = (jnp.take_along_axis(x, at, 1) for x in (window.picks, window.shares))
        return model.posteriors(features_at(grid, shares.T, responses[:, *picks].T))

    def refine(level: Integer, before: tuple[Judged, Array, Integer]) -> tuple:
        judged, sure, count = before
        stride = 1 << (_LEVELS - 1 - level)
        first = places // (2 * stride) * (2 * stride)
        known = jnp.where(
            wanted & sure[judged.nearest_judged], judged.labels[judged.nearest_judged], -1
        )
        sides = [
            known.at[rows].get(mode="fill", fill_value=-1) for rows in (first, first + 2 * stride)
        ]
        corners = jnp.stack(
            [
                x.at[:, at].get(mode="fill", fill_value=-1)
                for x in sides
                for at in (first, first + 2 * stride)
            ]
        )
        is_plain = (level > 0) & (corners[0] != -1) & (corners == corners[0]).all(axis=0)
        is_plain &= jnp.abs(colours - colours[:, first][..., first]).max(axis=0) <= _STANDS_OUT
        is_corner = (level > 0) & (places == first)[:, None] & (places == first)
        is_due = (places % stride == 0)[:, None] & (places % stride == 0)
        unsure = wanted & is_due & ~is_corner & ~is_plain
        ranks = jnp.cumsum(unsure.ravel())
        nearest = jnp.where(
            unsure, count + ranks.reshape(SIDE, SIDE) - 1, judged.nearest_judged[first][:, first]
        )

        def one_block(number: Integer, rows: tuple) -> tuple:
            found = judge(jnp.searchsorted(ranks, number * block + jnp.arange(block) + 1))
            new = found, labels(found), _is_sure(found)
            start = count + number * block
            return jax.tree.map(
                lambda x, y: jax.lax.dynamic_update_slice_in_dim(x, y, start, 0), rows, new
            )

        blocks = -(-ranks[-1] // block)
        *rows, sure = jax.lax.fori_loop(0, blocks, one_block, (*judged[:2], sure))
        return Judged(*rows, nearest), sure, count + ranks[-1]  # type: ignore[call-arg]

    room, classes = SIDE**2 + block, jax.eval_shape(judge, places).shape[1]
    none = Judged(jnp.zeros((room, classes)), jnp.zeros(room, int), jnp.zeros((SIDE, SIDE), int))
    return jax.lax.fori_loop(0, _LEVELS, refine, (none, jnp.zeros(room, bool), 0))[0]


def _of_each_pixel(
    responses: Responses, window: Window, model: Any, grid: TokenGrid
) -> tuple[Array, Array]:
    judged = paint_window(responses, window, model, grid)
    return judged.labels[judged.nearest_judged], judged.posteriors[judged.nearest_judged]


@jax.jit
def paint(
    model: Any, image: Image, grid: TokenGrid
) -> tuple[Int[jax.Array, "height width"], Float[jax.Array, "height width classes"]]:
    """Each pixel's class or NO_CLASS, and its posteriors, by the `model` of a run on pixels.

    For a gradient, take `model.posteriors(pixel_features(image, grid))`, which spares no pixel.
    """
    return assembled(_of_each_pixel, image, model, grid)
