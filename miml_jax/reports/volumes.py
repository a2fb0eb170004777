"""Volumes, and objects in three dimensions, from the measured slices of stacks in depth."""

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Int

from miml_jax.reports.measurements import MeasuredImage
from miml_jax.reports.object_sizes import MeasuredObject
from miml_jax.vision.seams import Links, groups_of, links_between


class Section(NamedTuple):
    """Of an object, in one slice."""

    image: MeasuredImage
    place: int  # among the objects of that image

    @property
    def own(self) -> MeasuredObject:
        return self.image.objects[self.place]


class Volume:
    """One scene of a stack at one time."""

    def __init__(self, one_to_one: bool) -> None:
        self.slices, self._one_to_one = list[MeasuredImage](), one_to_one
        self._sections, self._links = list[Section](), list[Links]()
        self._last: Int[np.ndarray, "height width"] | None = None

    def add(self, image: MeasuredImage, numbers: Int[np.ndarray, "height width"]) -> None:
        """The next slice, and each of its objects' pixels. Those that overlap are one object."""
        numbers = np.where(numbers, numbers + len(self._sections), 0)
        self._sections += [Section(image, index) for index in range(len(image.objects))]
        if self._last is not None and image.origin.z == (self.slices[-1].origin.z or 0) + 1:
            labels = np.array([section.own.label for section in self._sections], int)
            self._links.append(links_between(self._last, numbers, labels, self._one_to_one))
        self.slices.append(image)
        self._last = None if image.origin.z == image.origin.depth() - 1 else numbers

    def objects(self) -> list[list[Section]]:
        groups = groups_of(len(self._sections), self._links)
        return [[self._sections[index] for index in group] for group in groups]

    def spacing(self) -> float | None:
        """Between slices. Where all is in pixels, a voxel is a cube."""
        size = self.slices[0].ruler.size
        return size.depth or (None if size.source else 1.0)

    def where(self) -> dict[str, Any]:
        origin = self.slices[0].origin
        return {"image": origin.file, "scene": origin.scene, "t": origin.t}

    def of(self, area: float) -> dict[str, Any]:
        """The volume of sections with this area in all."""
        spacing, unit = self.spacing(), self.slices[0].ruler.size.unit
        return {"volume": spacing and area * spacing, "volume_unit": spacing and f"{unit}³"}


def volume_rows(volume: Volume, classes: Sequence[str]) -> Iterator[dict[str, Any]]:
    labels = [sections[0].own.label for sections in volume.objects()]
    covers = [image.cover for image in volume.slices]
    for label, name in enumerate(classes):
        area = sum(float(cover.areas[label]) for cover in covers)
        yield (
            volume.where()
            | {"class": name}
            | volume.of(area)
            | {
                "share": area / (sum(cover.area for cover in covers) or 1),
                "objects": labels.count(label),
                "voxels": sum(int(cover.counts[label]) for cover in covers),
            }
        )


def solid_rows(volume: Volume, classes: Sequence[str]) -> Iterator[dict[str, Any]]:
    """One for each object in three dimensions."""
    for number, sections in enumerate(volume.objects(), 1):
        own, depths = [one.own for one in sections], [one.image.origin.z or 0 for one in sections]
        places = [(one.centre_x, one.centre_y, z) for one, z in zip(own, depths, strict=True)]
        voxels = [one.pixels for one in own]
        left, top = min(one.left for one in own), min(one.top for one in own)
        reaches_an_end = {0, sections[0].image.origin.depth() - 1} & set(depths)
        row = volume.where() | {"class": classes[own[0].label], "object": number}
        row |= volume.of(sum(one.area for one in own)) | {"voxels": sum(voxels)}
        centre = np.average(places, 0, voxels).tolist()
        row |= dict(zip(("centre_x", "centre_y", "centre_z"), centre, strict=True))
        row |= {"left": left, "top": top, "first_z": min(depths)}
        row["width"] = max(one.left + one.width for one in own) - left
        row["height"] = max(one.top + one.height for one in own) - top
        row["slices"] = max(depths) - min(depths) + 1
        row["cut_off"] = int(bool(reaches_an_end) or any(one.cut_off for one in own))
        means = np.average([one.means for one in own], 0, voxels).tolist()
        yield row | {f"mean_{band}": mean for band, mean in enumerate(means, 1)}
