"""Between single objects and the two outputs of `counting`, in both directions."""

import numpy as np
from jaxtyping import Bool, Float, Int
from scipy import ndimage
from skimage import measure, morphology, segmentation

from miml_jax.counting import Decoder

Numbers = Int[np.ndarray, "height width"]  # each object's, from 1, and 0 elsewhere
RIM = 2.0  # pixels along an outline


def heights_of(pixels: Bool[np.ndarray, "height width"]) -> Float[np.ndarray, "height width"]:
    """Of one object: half of each pixel's share of the greatest depth, and a half beyond the rim.

    The step tells a border in large and ragged objects, whose depth no pixel can see.
    """
    depth = ndimage.distance_transform_edt(pixels)
    return (depth / depth.max() + (depth > min(RIM, depth.max() / 2))) / 2


def decode(relief: Float[np.ndarray, "height width 2"], decoder: Decoder) -> Numbers:
    """A watershed of what is inside, from each peak that a deep enough valley sets apart."""
    level, smoothing, valley, necks, least, top = map(float, decoder)
    inside = ndimage.gaussian_filter(relief[..., 0], 0.7 * smoothing) > level
    heights = ndimage.gaussian_filter(relief[..., 1], smoothing).clip(0, top)
    if necks:
        depth, (parts, count) = ndimage.distance_transform_edt(inside), ndimage.label(inside)
        deepest = np.ones(count + 1)
        np.maximum.at(deepest, parts[inside], depth[inside])
        heights += necks * depth / deepest[parts]
    heights = np.where(inside, heights + valley / 2, 0)
    levelled = morphology.reconstruction((heights - valley).clip(0), heights)
    peaks = measure.label(morphology.local_maxima(levelled) & (levelled > 0))
    numbers = segmentation.watershed(-heights, peaks, mask=inside)
    return renumbered(numbers * (np.bincount(numbers.ravel()) >= least)[numbers])


def renumbered(numbers: Numbers) -> Numbers:
    """In the same order, without gaps."""
    return np.asarray(segmentation.relabel_sequential(numbers)[0], np.int32)


def best_overlaps(true: Numbers, found: Numbers) -> Float[np.ndarray, "object"]:
    """The IoU of each `true` object with the one of those `found` that fits it best."""
    sizes, others = np.bincount(true.ravel()), np.bincount(found.ravel())
    both = (true > 0) & (found > 0)
    pairs, shared = np.unique(
        true[both].astype(np.int64) * len(others) + found[both], return_counts=True
    )
    own, other, best = *np.divmod(pairs, len(others)), np.zeros(len(sizes))
    np.maximum.at(best, own, shared / (sizes[own] + others[other] - shared))
    return best[1:][sizes[1:] > 0]
