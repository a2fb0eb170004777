"""Where a map lies, and its windows, by rasterio and pyproj. They are the extra `geo`."""

import contextlib
import functools
import logging
import threading
import warnings
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Bool, Float, Shaped, UInt8
from numpy.typing import ArrayLike

from miml_jax.errors import InputError

INSTALL = "install the extra `geo`: pip install 'miml-jax[geo]'"
_CACHE = 128 * 2**20  # bytes of blocks. GDAL would keep a twentieth of the machine's memory
WARNING_FILTERS = threading.Lock()  # they are global, and images are read in threads


def is_installed() -> bool:
    try:
        import pyproj  # noqa: F401
        import rasterio  # noqa: F401
    except ImportError:
        return False
    return True


@contextlib.contextmanager
def opened(path: Path | str, mode: str = "r", **profile: Any) -> Iterator[Any]:
    """Only ever as a TIFF, since some of GDAL's other formats can name further files or hosts."""
    import rasterio

    logging.getLogger("rasterio").setLevel(logging.CRITICAL)  # its errors are raised too
    with rasterio.Env(GDAL_CACHEMAX=_CACHE):
        with WARNING_FILTERS, warnings.catch_warnings():
            warnings.simplefilter("ignore", rasterio.errors.NotGeoreferencedWarning)
            dataset = rasterio.open(path, mode, driver="GTiff", **profile)
        with dataset:
            yield dataset


@contextlib.contextmanager
def _reading(path: Path) -> Iterator[Any]:
    from rasterio.errors import RasterioError

    try:
        with opened(path.absolute()) as dataset:
            yield dataset
    except (RasterioError, UnicodeError) as error:
        reason = error.__cause__ or error
        raise InputError(f"{path} cannot be read as an image: {reason}.") from OSError(error)


def window_of(box: tuple[slice, ...] | None) -> Any:
    return None if box is None else tuple([(part.start, part.stop) for part in box])


def read_window(path: Path, box: tuple[slice, slice]) -> Shaped[np.ndarray, "height width band"]:
    with _reading(path) as dataset:
        return np.ascontiguousarray(np.moveaxis(dataset.read(window=window_of(box)), 0, -1))


def read_mask_band(path: Path, box: tuple[slice, slice] | None) -> Bool[np.ndarray, "height width"]:
    with _reading(path) as dataset:
        return dataset.read_masks(1, window=window_of(box)) > 0


def palette_of(path: Path) -> UInt8[np.ndarray, "entry 3"] | None:
    with _reading(path) as dataset:
        if dataset.colorinterp[0].name != "palette":
            return None
        return np.array([colour[:3] for colour in dataset.colormap(1).values()], np.uint8)


@functools.lru_cache(16)
def _to_degrees(crs: str) -> tuple[Any, Any] | None:
    """A transformer and its ellipsoid. None for a site's own grid, which lies nowhere."""
    import pyproj

    own = pyproj.CRS(crs)
    if (geodetic := own.geodetic_crs) is None:
        return None
    # Some old systems count in grads, or from another meridian.
    plain = pyproj.crs.GeographicCRS(datum=geodetic.datum)
    return pyproj.Transformer.from_crs(own, plain, always_xy=True), own.get_geod()


class Ground(NamedTuple):
    """Rows and columns count from the image's corner, so the first pixel's centre is at a half."""

    crs: str  # as WKT; empty if the file names none
    transform: Any  # an `Affine`, from columns and rows
    control: Any = None  # rasterio's ground control points, where they stand for the transform

    def moved(self, top: int, left: int) -> "Ground":
        """Of the window with this corner."""
        own, (x, y) = self.transform, map(float, self.coordinates(top, left))
        points = self.control and [
            type(one)(one.row - top, one.col - left, one.x, one.y, one.z) for one in self.control
        ]
        return Ground(self.crs, type(own)(own.a, own.b, x, own.d, own.e, y), points)

    def coordinates(self, rows: ArrayLike, columns: ArrayLike) -> Any:
        """x and y on the map."""
        own, down, across = self.transform, np.asarray(rows, float), np.asarray(columns, float)
        return own.a * across + own.b * down + own.c, own.d * across + own.e * down + own.f

    def is_on_earth(self) -> bool:
        return bool(self.crs) and not self.control and _to_degrees(self.crs) is not None

    def nominal_sides(self) -> Float[np.ndarray, "2"] | None:
        """A pixel's height and width in the map's own metres. None if that has none."""
        import pyproj

        if not self.crs or self.control or (crs := pyproj.CRS(self.crs)).is_geographic:
            return None
        height = np.hypot(self.transform.b, self.transform.e)
        sides = np.array([height, abs(self.transform.determinant) / height])
        return sides * crs.axis_info[0].unit_conversion_factor

    def true_sides(
        self, rows: Float[np.ndarray, "*place"], columns: Float[np.ndarray, "*place"]
    ) -> Float[np.ndarray, "2 *place"]:
        """A pixel's height on the ellipsoid, and the width that gives its area, in metres.

        They are 0 where the map leaves the Earth.
        """
        transformer, ellipsoid = _to_degrees(self.crs) or (None, None)
        assert transformer and ellipsoid

        def step(down: float, across: float) -> tuple[Any, Any]:
            ends = ((rows + way * down, columns + way * across) for way in (-0.005, 0.005))
            degrees = (x for end in ends for x in transformer.transform(*self.coordinates(*end)))
            bearing, _, metres = ellipsoid.inv(*degrees)
            return np.radians(bearing), 100 * metres

        (downwards, height), (sideways, width) = step(1, 0), step(0, 1)
        return np.nan_to_num([height, width * np.abs(np.sin(downwards - sideways))], posinf=0)

    def name(self) -> str:
        import pyproj

        return str(pyproj.CRS(self.crs).name)


@functools.lru_cache(64)
def _ground(path: Path, *version: int) -> Ground | None:
    with _reading(path) as dataset:
        points, crs = dataset.gcps
        if points:
            return Ground(crs.to_wkt() if crs else "", dataset.transform, points)
        if dataset.transform.is_degenerate or (dataset.transform.is_identity and not dataset.crs):
            return None
        return Ground(dataset.crs.to_wkt() if dataset.crs else "", dataset.transform)


def ground_of(path: Path) -> Ground | None:
    """Of a TIFF that is marked as a map. None without the extra."""
    return _ground(path, path.stat().st_mtime_ns) if is_installed() else None
