"""How large the pixels of each image are, in one unit for the folder. On a map, that varies."""

import logging
from collections import Counter
from collections.abc import Mapping
from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Float

from miml_jax.io import units
from miml_jax.io.maps import Ground
from miml_jax.io.origins import Origin
from miml_jax.io.scales import PixelSize

ONE_PIXEL = PixelSize(1.0, 1.0, "px")
# A projection that errs by less, as UTM does within its zone, is taken at its word, as in a GIS.
_TRUE_ENOUGH = 0.0025
_APART, _MOST_NODES = 50_000.0, 129  # metres between the places at which a map's scale is found
_ROWS, _LISTED = 1024, 6


class Ruler(NamedTuple):
    """Rows and columns are those of the whole image."""

    size: PixelSize  # in the middle
    # Where it varies: the height and the area of a pixel, on an even grid from corner to corner.
    grid: Float[np.ndarray, "2 node node"] | None = None
    extent: tuple[int, int] = (0, 0)

    def _weights(
        self, axis: int, places: Float[np.ndarray, "place"]
    ) -> Float[np.ndarray, "_ node"]:
        assert self.grid is not None
        nodes = np.arange(self.grid.shape[1])
        return np.maximum(1 - np.abs(places[:, None] / self.extent[axis] * nodes[-1] - nodes), 0)

    def sides(self, row: float, column: float) -> tuple[float, float]:
        """Of the pixel there."""
        if self.grid is None:
            return self.size.height, self.size.width
        down, across = (
            self._weights(at, np.array([x + 0.5]))[0] for at, x in enumerate((row, column))
        )
        height, area = np.maximum(down @ self.grid @ across, 1e-30).tolist()
        return height, area / height

    def area(self, pixels: Bool[np.ndarray, "height width"], top: int, left: int) -> float:
        if self.grid is None:
            return np.count_nonzero(pixels) * self.size.height * self.size.width
        down = self._weights(0, top + 0.5 + np.arange(pixels.shape[0])) @ self.grid[1]
        across = self._weights(1, left + 0.5 + np.arange(pixels.shape[1]))
        parts = (np.s_[start : start + _ROWS] for start in range(0, len(pixels), _ROWS))
        return float(sum(np.sum(down[rows] * (pixels[rows] @ across)) for rows in parts))

    def in_unit(self, unit: str) -> "Ruler | None":
        if (factor := units.factor(self.size.unit, unit)) is None:
            return None
        height, width, _, source, depth = self.size
        size = PixelSize(height * factor, width * factor, unit, source, depth and depth * factor)
        grid = None if self.grid is None else self.grid * [[[factor]], [[factor**2]]]
        return Ruler(size, grid, self.extent)


def _in_metres(sides: Float[np.ndarray, "2"], source: str) -> PixelSize:
    return PixelSize(float(sides[0]), float(sides[1]), "m", source)


def ground_ruler(ground: Ground, extent: tuple[int, int]) -> Ruler | None:
    nominal = ground.nominal_sides()
    flat = None if nominal is None else Ruler(_in_metres(nominal, f"the grid of {ground.name()}"))
    if not ground.is_on_earth():
        return flat
    if not (middle := ground.true_sides(*np.divide(extent, 2))).all():
        return None
    nodes = min(3 + int(np.max(middle * extent) / _APART), _MOST_NODES)
    places = np.meshgrid(*(np.linspace(0.01, x - 0.01, nodes) for x in extent), indexing="ij")
    heights, widths = ground.true_sides(*places)
    grid = np.stack([heights, heights * widths])
    if nominal is not None and np.allclose(grid.T, np.cumprod(nominal), _TRUE_ENOUGH, 0):
        return flat
    source = f"the ground under {ground.name()}, at the map's middle"
    return Ruler(_in_metres(middle, source), grid, extent)


def _own_ruler(origin: Origin) -> Ruler | None:
    if origin.ground:
        return ground_ruler(origin.ground, origin.whole_size())
    return origin.stated.size and Ruler(origin.stated.size)


def _given(size: PixelSize, origin: Origin) -> Ruler:
    """The file's step between slices stays, if it can be converted."""
    own = origin.stated.size and Ruler(origin.stated.size).in_unit(size.unit)
    return Ruler(size._replace(depth=own.size.depth if own else None))


def rulers_of(
    origins: Mapping[str, Origin], given: PixelSize | None = None, spacing: float | None = None
) -> dict[str, Ruler]:
    """By the whole images' names. Files' own sizes count only if every one has a size."""
    wholes = {origin.name: origin for origin in origins.values()}
    own = {name: _given(given, x) if given else _own_ruler(x) for name, x in wholes.items()}
    stated = Counter(ruler.size.unit for ruler in own.values() if ruler)
    unit = stated.most_common(1)[0][0] if stated else ONE_PIXEL.unit
    found = {name: x for name, ruler in own.items() if ruler and (x := ruler.in_unit(unit))}
    if len(found) < len(wholes):
        if stated:
            logging.getLogger(__name__).warning(
                "For %d of %d images, such as %s, there is no pixel size in a unit like %s. So all "
                "is in pixels, unless --pixel_size gives one.",
                *(len(wholes) - len(found), len(wholes), min(wholes.keys() - found), unit),
            )
        found = dict.fromkeys(wholes, Ruler(ONE_PIXEL))
    if spacing:
        return {k: x._replace(size=x.size._replace(depth=spacing)) for k, x in found.items()}
    return found


def _sentence(size: PixelSize, has_depth: bool) -> str:
    if not size.source:
        return "none, so all is in pixels (--pixel_size gives one)"
    apart = f", slices {size.depth:.6g} {size.unit} apart" if size.depth and has_depth else ""
    return f"{size.width:.6g} x {size.height:.6g} {size.unit}{apart}, from {size.source}"


def sentences(rulers: Mapping[str, Ruler], origins: Mapping[str, Origin]) -> list[str]:
    """Which pixel sizes were taken, and from where."""
    deep = {origin.name for origin in origins.values() if origin.z is not None}
    counts = Counter(_sentence(ruler.size, name in deep) for name, ruler in rulers.items())
    found = [
        f"Pixel size{f' of {n} of the images' * (len(counts) > 1)}: {words}."
        for words, n in counts.most_common(_LISTED)
    ]
    if len(counts) > _LISTED:
        found.append(f"There are {len(counts) - _LISTED} more pixel sizes; images.csv has each.")
    return found
