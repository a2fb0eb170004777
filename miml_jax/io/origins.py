"""Where an image of a folder lies: in its file, in depth and time, and on the ground.

Readers cut files into images by their names. Writers put them together again by their origins.
"""

import contextlib
import logging
import math
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from miml_jax.errors import InputError
from miml_jax.io import maps, scales, tiff
from miml_jax.wording import number_of


class Origin(NamedTuple):
    name: str  # of the whole image, which for a window is its file's
    file: str
    window: tiff.Box | None = None
    scenes: tuple[tiff.Scene, ...] = ()  # of a TIFF, with the axes that `--pages` names
    position: int | None = None  # among the slices of a stack
    scene: int = 0
    t: int | None = None
    z: int | None = None
    ground: maps.Ground | None = None  # of the whole image
    stated: scales.Stated = scales.Stated()
    is_map: bool = False  # also where its ground cannot be read

    def corner(self) -> tuple[int, int]:
        return (self.window[0].start, self.window[1].start) if self.window else (0, 0)

    def whole_size(self) -> tuple[int, int]:
        return self.scenes[self.scene].size

    def depth(self) -> int:
        """How many slices its volume has."""
        scene = self.scenes[self.scene]
        return scene.lengths[scene.axes.index("Z")]

    def is_unnamed(self) -> bool:
        return self.position is not None and self.scenes[self.scene].axes == tiff.UNNAMED


def _of_tiff(folder: Path, name: str, pages: str | None, known: dict) -> Origin:
    part = tiff.part(folder / name)
    layout, file = part.layout, Path(name).with_name(part.file.name).as_posix()
    if (key := (file, part.scene)) not in known:
        ground = maps.ground_of(part.file) if layout.is_map else None
        axis = pages.upper() if pages in ("z", "t") else tiff.UNNAMED
        scenes = tuple(x._replace(axes=x.axes.replace(tiff.UNNAMED, axis)) for x in layout.scenes)
        # A map's resolution is a printer's setting.
        stated = scales.Stated() if layout.is_map else scales.stated(folder / name)
        known[key] = {"scenes": scenes, "ground": ground, "stated": stated, "is_map": layout.is_map}
    origin = Origin(
        file if part.window else name, file, part.window, scene=part.scene, **known[key]
    )
    if layout.slices() == len(part.slices):
        return origin
    scene = origin.scenes[part.scene]
    place = dict(
        zip(scene.axes, map(int, np.unravel_index(part.within, scene.lengths)), strict=True)
    )
    return origin._replace(position=part.slices[0], t=place.get("T"), z=place.get("Z"))


def origins_of(folder: Path, names: Sequence[str], pages: str | None = None) -> dict[str, Origin]:
    found, known = {name: Origin(name, name) for name in names}, dict[tuple, dict]()
    for name in filter(tiff.is_tiff, names):
        with contextlib.suppress(InputError):  # it is reported when its turn comes
            found[name] = _of_tiff(folder, name, pages, known)
    if not maps.is_installed() and (lost := {one.file for one in found.values() if one.is_map}):
        logging.getLogger(__name__).warning(
            "%s, such as %s. A map's place, scale and mask bands are not read, so it is measured "
            "in pixels. To keep them, %s.",
            *(number_of(len(lost), "file is a map", "files are maps"), min(lost), maps.INSTALL),
        )
    return found


def beside(folder: Path, name: str, step: int, in_time: bool, pages: str | None) -> str | None:
    """The slice that lies a `step` deeper, or later. Other parts go by their order in the file."""
    if (folder / name).exists():
        return None
    origin, index = _of_tiff(folder, name, pages, {}), tiff.file_and_slice(folder / name)[1]
    scene, count = origin.scenes[origin.scene], tiff.layout(folder / name).parts()
    for axis, place in [("Z", origin.z), ("T", origin.t)][:: -1 if in_time else 1]:
        if place is not None:
            at = scene.axes.index(axis)
            if not 0 <= place + step < scene.lengths[at]:
                return None
            step *= math.prod(scene.lengths[at + 1 :])
            break
    return tiff.slice_names(origin.file, count)[index + step] if 0 <= index + step < count else None
