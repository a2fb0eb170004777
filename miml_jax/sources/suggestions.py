"""Suggests outlines for some clicks in an image file, by SAM."""

import functools
import math
import threading
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Float
from scipy import ndimage

from miml_jax.io.images import Places, RGBImage, resize
from miml_jax.sources.image_files import ImageFile
from miml_jax.sources.regions.paint import stretch
from miml_jax.vision.backbones import hiera, sam
from miml_jax.vision.objects import MaskObject

MOST_CLICKS = 15
_LEAST_VIEW, _LARGEST_READ = 256, 4096  # pixels along a side
_VIEWS_KEPT = 24  # each takes 8 MB


class View(NamedTuple):
    """The part of an image that SAM sees."""

    top: int
    left: int
    height: int
    width: int


def view_around(place: Places, size: tuple[int, int], extent: float | None = None) -> View:
    """It spans `extent` pixels at least, or by default SAM's own side. Near places share one."""
    side = 1 << math.ceil(math.log2(max(min(extent or hiera.SIDE, max(size)), _LEAST_VIEW)))
    sides = np.minimum(size, side)
    corner = (np.round(place / (side // 2) - 1).astype(int) * (side // 2)).clip(0, size - sides)
    return View(*corner.tolist(), *sides.tolist())


def _outlined(
    logits: Float[np.ndarray, "256 256"], view: View, inside: Places
) -> MaskObject | None:
    """The parts that were clicked, without their holes."""
    parts = ndimage.label(stretch(logits, view[2:]) > 0)[0]
    clicked = parts[*(inside - view[:2]).T]
    if not (pixels := np.isin(parts, clicked[clicked > 0])).any():
        return None
    [box] = ndimage.find_objects(pixels.view(np.uint8))
    filled = ndimage.binary_fill_holes(pixels[box])
    return MaskObject(0, view.top + box[0].start, view.left + box[1].start, filled)


class Suggester:
    """Any thread may call it. It loads SAM when first asked, from `folder` or the published one.

    `read` gives an image as it is shown, no more than so many pixels high or wide.
    """

    def __init__(
        self, read: Callable[[ImageFile, int], RGBImage], folder: str | Path | None = None
    ) -> None:
        self._read, self._encoding = read, threading.Lock()
        self.load = functools.cache(lambda: sam.load_weights(folder))
        self._encoded = functools.lru_cache(_VIEWS_KEPT)(self._encode)

    def _encode(self, image: ImageFile, view: View) -> hiera.Encoded:
        needed = hiera.SIDE * max(image.size) / max(view[2:])
        pixels = self._read(image, min(round(needed), _LARGEST_READ))
        ends = np.cumsum(np.reshape(view, (2, 2)), axis=0) * pixels.shape[:2] / image.size
        (top, left), (bottom, right) = np.round(ends).astype(int)
        crop = pixels[top : max(bottom, top + 1), left : max(right, left + 1)]
        encoded = hiera.encode(self.load(), resize(crop, (hiera.SIDE, hiera.SIDE)))
        return hiera.Encoded(*(part.astype(np.float16) for part in encoded))

    def outlines(
        self,
        image: ImageFile,
        clicks: Places,
        includes: Bool[np.ndarray, "click"],
        extent: float | None = None,
    ) -> list[MaskObject]:
        """Up to three, the likeliest first. The first click is in the object, and sets the view."""
        view = view_around(clicks[0], image.size, extent)
        with self._encoding:
            encoded = self._encoded(image, view)
        shares = (clicks - view[:2] + 0.5) / view[2:]
        seen = ((shares > 0) & (shares < 1)).all(axis=1)
        spare = 0, MOST_CLICKS - seen.sum()
        meanings = np.pad(1 * includes[seen], spare, constant_values=sam.NO_CLICK)
        prompt = np.pad(shares[seen], (spare, (0, 0))).astype(np.float32), meanings
        logits, qualities = map(np.asarray, sam.decode(self.load(), encoded, *prompt))
        singly = (1 + np.argsort(-qualities[1:])).tolist()
        order = [0, *singly[:2]] if seen.sum() > 1 else singly
        found = (_outlined(logits[at], view, clicks[seen & includes]) for at in order)
        return [one for one in found if one]
