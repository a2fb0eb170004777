"""Writes an OME-TIFF with the axes and the spacing of a stack, one slice at a time."""

import contextlib
import itertools
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import tifffile

from miml_jax.io import scales, tiff, units
from miml_jax.io.files import replacing
from miml_jax.io.map_files import Planes
from miml_jax.io.names import xml_text


def _spacing(stated: scales.Stated) -> dict[str, Any]:
    found: dict[str, Any] = {"TimeIncrement": stated.interval} if stated.interval else {}
    if stated.size and units.factor(stated.size.unit, "m"):  # OME knows no other units
        height, width, unit, _, depth = stated.size
        for axis, length in (("X", width), ("Y", height), ("Z", depth))[: 2 + bool(depth)]:
            found |= {f"PhysicalSize{axis}": length, f"PhysicalSize{axis}Unit": unit}
    return found


def _description(
    source: Path, scenes: Sequence[tiff.Scene], dtype: np.dtype, channels: Sequence[str]
) -> bytes:
    xml, starts = tifffile.OmeXml(), itertools.accumulate((x.slices() for x in scenes), initial=0)
    names = tiff.slice_names(str(source), sum(scene.slices() for scene in scenes))
    for scene, start in zip(scenes, starts, strict=False):
        xml.addimage(
            dtype,
            (*scene.lengths, len(channels), *scene.size),
            (scene.slices() * len(channels), 1, 1, *scene.size, 1),
            axes=scene.axes.replace(tiff.UNNAMED, "Z") + "CYX",
            Channel={"Name": [xml_text(name) for name in channels]},
            **_spacing(scales.stated(names[start])),
        )
    return xml.tostring(declaration=True).encode("ascii", "xmlcharrefreplace")


@contextlib.contextmanager
def writing_stack(
    path: Path, source: Path, scenes: Sequence[tiff.Scene], channels: Sequence[str], blank: Any
) -> Iterator[Callable[[int, Planes], None]]:
    """Gives a function that takes each slice's index and channels, in order.

    `blank` is a NumPy number of the file's type. It fills the slices that never come.
    """
    sizes, written = [one.size for one in scenes for _ in range(one.slices())], 0
    description: bytes | None = _description(source, scenes, blank.dtype, channels)
    is_big = np.prod(sizes, axis=1).sum() * len(channels) * blank.nbytes > 2**31

    def add(planes: Planes) -> None:
        nonlocal description, written
        for plane in planes:
            writer.write(plane, compression="zlib", description=description, metadata=None)
            description = None
        written += 1

    def fill(up_to: int) -> None:
        while written < up_to:
            add([np.full(sizes[written], blank)] * len(channels))

    def write(index: int, planes: Planes) -> None:
        fill(index)
        add(planes)

    with replacing(path) as file, tifffile.TiffWriter(file, bigtiff=is_big, ome=False) as writer:
        yield write
        fill(len(sizes))
