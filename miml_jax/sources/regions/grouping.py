"""Superpixels, and the ways to group them into regions."""

import numpy as np
import scipy.linalg
from jaxtyping import Bool, Float, Int
from scipy import ndimage
from skimage.measure import label
from skimage.segmentation import slic

from miml_jax.io.images import LabImage
from miml_jax.sources.regions.pooling import PartMap, means

SUPERPIXELS = 150
REGIONS = 10


def superpixels(lab: LabImage) -> PartMap:
    """About 150 connected SLIC superpixels of a CIELAB image, numbered from 0."""
    # SLIC scales the image to a range of 1, and so the compactness must be scaled alike.
    spread = max(float(np.ptp(lab)), 1.0)
    smooth = ndimage.gaussian_filter(lab, (0.7, 0.7, 0))
    found = slic(
        smooth, SUPERPIXELS, 12 / spread, max_num_iter=5, convert2lab=False, min_size_factor=0.15
    )
    return label(found, background=-1, connectivity=1) - 1


def neighbours(parts: PartMap) -> Bool[np.ndarray, "part part"]:
    """Whether each two parts of a map touch."""
    touching = np.zeros((parts.max() + 1,) * 2, bool)
    touching[parts[:, 1:], parts[:, :-1]] = touching[parts[1:], parts[:-1]] = True
    np.fill_diagonal(touching, False)
    return touching | touching.T


def ward(
    cues: Float[np.ndarray, "part cue"],
    sizes: Int[np.ndarray, "part"],
    touching: Bool[np.ndarray, "part part"],
    count: int,
) -> Int[np.ndarray, "part"]:
    """Merges neighbours, those that add the least variance first. Returns each part's group."""
    centres, sizes, touching = cues.astype(float), sizes.astype(float), touching.copy()
    costs = np.full(touching.shape, np.inf)
    groups = np.arange(len(sizes))

    def update_costs(part: int) -> None:
        near = np.flatnonzero(touching[part])
        # The small constant makes a one-colour image fall into regions of like size.
        squares = np.sum((centres[near] - centres[part]) ** 2, axis=1) + 1e-9
        costs[part, near] = costs[near, part] = squares / (1 / sizes[near] + 1 / sizes[part])

    for part in range(len(sizes)):
        update_costs(part)
    for _ in range(len(sizes) - count):
        kept, gone = divmod(int(costs.argmin()), len(sizes))
        sizes[kept] += sizes[gone]
        centres[kept] += (centres[gone] - centres[kept]) * sizes[gone] / sizes[kept]
        groups[groups == gone] = kept
        touching[kept] = touching[:, kept] = touching[kept] | touching[gone]
        touching[gone] = touching[:, gone] = touching[kept, kept] = False
        costs[gone] = costs[:, gone] = np.inf
        update_costs(kept)
    return np.unique(groups, return_inverse=True)[1]


def _best_cut(affinity: Float[np.ndarray, "part part"]) -> tuple[float, Bool[np.ndarray, "part"]]:
    """The lowest normalised cut along the second eigenvector, and one side of it."""
    if len(affinity) < 2:
        return np.inf, np.zeros(len(affinity), bool)
    degrees = affinity.sum(axis=1)
    roots = np.sqrt(degrees)
    second = len(affinity) - 2
    vector = scipy.linalg.eigh(affinity / np.outer(roots, roots), subset_by_index=(second, second))
    order = np.argsort(vector[1][:, 0] / roots)
    inside = np.diag(affinity[np.ix_(order, order)].cumsum(0).cumsum(1))[:-1]
    volume = degrees[order].cumsum()[:-1]
    cuts = (volume - inside) * (1 / volume + 1 / (degrees.sum() - volume))
    return float(cuts.min()), np.isin(np.arange(len(order)), order[: cuts.argmin() + 1])


def normalised_cuts(
    cues: Float[np.ndarray, "part cue"], touching: Bool[np.ndarray, "part part"], count: int
) -> Int[np.ndarray, "part"]:
    """Shi and Malik's recursive two-way cuts of the graph of parts, the cheapest first."""
    rows, columns = np.nonzero(touching)
    squares = np.sum((cues[rows] - cues[columns]) ** 2, axis=1)
    affinity = np.eye(len(cues))
    if len(squares):
        affinity[rows, columns] = np.exp(-squares / (2 * np.median(squares) + 1e-9)) + 0.01
    groups = np.zeros(len(cues), int)
    cuts = {0: _best_cut(affinity)}
    for new in range(1, min(count, len(cues))):
        old = min(cuts, key=lambda group: cuts[group][0])
        groups[np.flatnonzero(groups == old)[cuts[old][1]]] = new
        for group in (old, new):
            cuts[group] = _best_cut(affinity[np.ix_(groups == group, groups == group)])
    return groups


def appearance(lab: LabImage, parts: PartMap) -> Float[np.ndarray, "part cue"]:
    """Each part's colour and strength of texture, on scales that suit a Euclidean distance."""
    light = lab[..., 0]
    smooth = ndimage.gaussian_filter(light, 1.0)
    edges = [np.abs(np.diff(smooth, axis=axis, prepend=smooth.take([0], axis))) for axis in (0, 1)]
    texture = means(np.stack([*edges, np.abs(light - smooth)], axis=-1), parts)
    return np.hstack([means(lab, parts) * (0.6, 1.3, 1.3), 9 * np.log(0.25 + texture)])


def group(
    name: str, lab: LabImage, parts: PartMap, cues: Float[np.ndarray, "part cue"] | None
) -> Int[np.ndarray, "layer part"]:
    """The region of each superpixel, numbered on through the layers.

    `cues` describe the superpixels, where the features tell more than colour and texture do.
    """
    sizes, touching = np.bincount(parts.ravel()), neighbours(parts)
    if name == "ncuts":
        return normalised_cuts(appearance(lab, parts), touching, REGIONS)[None]
    cues = appearance(lab, parts) if cues is None else cues
    layers = [ward(cues, sizes, touching, REGIONS)]
    if name == "multi":
        layers += [
            normalised_cuts(appearance(lab, parts), touching, 6),
            ward(cues, sizes, touching, 4),
        ]
    starts = np.cumsum([0] + [layer.max() + 1 for layer in layers[:-1]])
    return np.stack(layers) + starts[:, None]
