"""Images that lack data in places: the filters must not see an outline there."""

import numpy as np
from jaxtyping import Int
from scipy import ndimage

from miml_jax.io.bands import Planes
from miml_jax.io.images import Places, resize_labels
from miml_jax.io.tiff_values import Valid


def filled(planes: Planes, valid: Valid | None) -> Planes:
    """What has data is mirrored into what has none, as the filters do at an image's edge."""
    if valid is None:
        return planes
    own = resize_labels(valid, planes.shape[:2])
    if own.shape != valid.shape:  # shrinking has blended the gap into its neighbours
        own = ndimage.binary_erosion(own, iterations=2, border_value=1)
    if not own.any():
        return planes
    nearest = ndimage.distance_transform_edt(~own, return_distances=False, return_indices=True)
    gaps = np.argwhere(~own).astype(np.int32).T
    edge = nearest[:, *gaps]
    beyond = (2 * edge - gaps).clip(0, np.array(own.shape, np.int32)[:, None] - 1)
    found = planes.copy()
    found[*gaps] = planes[*np.where(own[*beyond], beyond, edge)]
    return found


def nth_places(
    valid: Valid | None, size: tuple[int, int], ranks: Int[np.ndarray, "pixel"]
) -> Places:
    """Of the pixels that have data, counted row by row."""
    if valid is None:
        return np.column_stack(np.divmod(ranks, size[1]))
    ends = np.cumsum(counts := valid.sum(axis=1))
    rows, columns = np.searchsorted(ends, ranks, "right"), np.zeros_like(ranks)
    for row in np.unique(rows):
        own = rows == row
        columns[own] = np.flatnonzero(valid[row])[ranks[own] - ends[row] + counts[row]]
    return np.column_stack([rows, columns])
