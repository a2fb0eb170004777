"""An object's outline as a polygon that gives back its very pixels.

Tools fill polygons in two ways. COCO and CVAT take the pixels whose centres lie inside, so their
polygons run along pixels' edges. LabelMe and Ultralytics also draw the line, so theirs run through
the outermost pixels.
"""

from collections import defaultdict

import numpy as np
from jaxtyping import Int
from skimage.measure import find_contours

from miml_jax.vision.objects import MaskObject

Polygon = Int[np.ndarray, "corner 2"]  # x and y
Ring = tuple[Int[np.ndarray, "edge 2"], Int[np.ndarray, "edge 2"]]


def _rings(shape: MaskObject) -> list[Ring]:
    """The outline, then each hole's, from the top: pixels on it, and the step out of each."""
    rings = []
    for line in find_contours(np.pad(shape.pixels, 1), 0.75, fully_connected="high"):
        inside = np.round(line[:-1])
        outwards = np.round(4 * (line[:-1] - inside))
        rings.append((inside.astype(int) - 1, outwards.astype(int)))
    return sorted(rings, key=lambda ring: (ring[0] + ring[1])[:, 0].min())


def _polygon(places: Int[np.ndarray, "point 2"], shape: MaskObject) -> Polygon:
    """In the image, with only the points at which the line turns, and three at least."""
    moved = places[(places != np.roll(places, 1, axis=0)).any(axis=1)]
    steps = np.roll(moved, -1, axis=0) - moved
    corners = moved[(steps != np.roll(steps, 1, axis=0)).any(axis=1)] if len(moved) else places[:1]
    corners = np.pad(corners, ((0, max(0, 3 - len(corners))), (0, 0)), "edge")
    return corners[:, ::-1] + np.array([shape.left, shape.top])


def along_edges(shape: MaskObject) -> Polygon | None:
    """None if the object has a hole."""
    (inside, outwards), *holes = _rings(shape)
    onwards = outwards[:, ::-1] * (1, -1)
    return None if holes else _polygon(inside + (outwards + onwards + 1) // 2, shape)


def through_pixels(shape: MaskObject) -> Polygon:
    """A hole is joined to what lies above it by a line inside the object, there and back."""
    rings = _rings(shape)
    upper_edges = {
        tuple(inside[at]): (ring, at)
        for ring, (inside, outwards) in enumerate(rings)
        for at in np.flatnonzero(outwards[:, 0] < 0).tolist()
    }
    joined: dict[tuple[int, int], list] = defaultdict(list)

    def walked(ring: int, first: int) -> list:
        inside, path = rings[ring][0].tolist(), []
        for at in (*range(first, len(inside)), *range(first)):
            path.append(inside[at])
            for hole in joined.pop((ring, at), ()):
                path += [*hole, hole[0], inside[at]]
        return path

    for ring in range(len(rings) - 1, 0, -1):
        first = int(rings[ring][0][:, 0].argmin())
        row, column = rings[ring][0][first]
        while (row, column) not in upper_edges:
            row -= 1
        joined[upper_edges[row, column]].append(walked(ring, first))
    return _polygon(np.array(walked(0, 0)), shape)
