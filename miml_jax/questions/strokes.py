"""The shapes of a simulated person's strokes. Each is an array of rows and columns."""

import numpy as np
from jaxtyping import Bool, Int
from scipy import ndimage
from skimage.graph import MCP_Geometric
from skimage.morphology import skeletonize

Pixels = Int[np.ndarray, "pixel 2"]

LONGEST = 40  # pixels


def straight(mask: Int[np.ndarray, "height width"], place: Pixels, angle: float) -> Pixels:
    """Through `place`, and cut off where it would leave its class."""
    reach = (LONGEST - 1) // 2
    steps = np.arange(-reach, reach + 1)[:, None] * (np.sin(angle), np.cos(angle))
    line = np.round(place + steps).astype(int)
    within = ((line >= 0) & (line < mask.shape)).all(axis=1)
    within[within] = mask[tuple(line[within].T)] == mask[tuple(place)]
    breaks = np.cumsum(~within)
    return np.unique(line[within & (breaks == breaks[reach])], axis=0)


def traced(missed: Bool[np.ndarray, "height width"]) -> Pixels:
    """Along the middle line of the `missed` pixels, where they are densest."""
    density = ndimage.uniform_filter(missed.astype(np.float32), LONGEST // 2, mode="constant")
    place = np.array(np.unravel_index(np.argmax(density * missed), missed.shape))
    corner = np.maximum(place - 2 * LONGEST, 0)
    pieces = ndimage.label(missed[*map(slice, corner, place + 2 * LONGEST)], np.ones((3, 3)))[0]
    middle = skeletonize(pieces == pieces[*place - corner])
    on_it, paths = np.argwhere(middle), MCP_Geometric(np.where(middle, 1.0, -1.0))
    end = on_it[np.argmin(np.sum((on_it + corner - place) ** 2, axis=1))]
    for reach in (LONGEST / 2, LONGEST):  # to one end of the stroke, and from there to the other
        lengths = paths.find_costs([end])[0][*on_it.T]
        end = on_it[np.argmax(np.where(lengths < reach, lengths, -1))]
    return np.array(paths.traceback(end)) + corner


def brushed(line: Pixels, size: tuple[int, ...]) -> Pixels:
    """The pixels that a brush 3 px wide paints along a `line`, in an image of this `size`."""
    painted = (line[:, None] + np.argwhere(np.ones((3, 3))) - 1).reshape(-1, 2)
    return np.unique(painted[((painted >= 0) & (painted < size)).all(axis=1)], axis=0)
