"""Named bags with what is true of them: the content of a bags file."""

import dataclasses
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Float, Int, Shaped, UInt8

from miml_jax.bags import Annotations, Bags, take


@dataclasses.dataclass(frozen=True)
class Recipe:
    """How images became bags: all that it takes to describe a new image the same way."""

    features: str  # "dinov2", "textons", "multimodal", or "table" for ready-made bags
    regions: str  # "auto", "ncuts", "multi", "truth", or "table"
    options: Mapping[str, Any] = dataclasses.field(default_factory=dict)  # JSON values
    # What was learned from the images, such as the textons.
    arrays: Mapping[str, Shaped[np.ndarray, "..."]] = dataclasses.field(default_factory=dict)
    # Lengths of the consecutive groups of features that each get a base kernel; () is one group.
    groups: tuple[int, ...] = ()


class Superpixels(NamedTuple):
    """The parts of the regions, with their true pixels, so that scores follow the drawn masks."""

    features: Float[np.ndarray, "bag superpixel feature"]  # float16
    parents: Int[np.ndarray, "bag layer superpixel"]  # int16: the regions that hold each
    pixels: Float[np.ndarray, "bag superpixel classes"]  # float32, zero in the padding


@dataclasses.dataclass(frozen=True)
class Dataset:
    """Everything here is NumPy, and has a row for each bag unless it says otherwise."""

    names: tuple[str, ...]  # an image's path below its folder, with "/" and its suffix
    classes: tuple[str, ...]
    bags: Bags
    # Tags are complete where a mask or a tags table covers the bag, and UNKNOWN elsewhere. A region
    # has its majority class, NO_ANSWER if most of it is void, or UNLABELLED if there is no mask.
    truth: Annotations
    # float32 true pixel counts; one an instance in tables.
    pixels: Float[np.ndarray, "bag region classes"]
    recipe: Recipe
    colours: UInt8[np.ndarray, "classes 3"]  # for masks and images
    folder: str | None = None  # where the images were
    region_maps: Sequence[Int[np.ndarray, "layer height width"]] | None = None  # region indices
    # Where there are masks, and regions are not the true ones.
    superpixels: Superpixels | None = None

    def subset(self, indices: Sequence[int] | Int[np.ndarray, "chosen"]) -> "Dataset":
        """The given bags, in the given order."""
        rows = np.asarray(indices, int)
        maps = self.region_maps
        return dataclasses.replace(
            self,
            names=tuple(self.names[row] for row in rows),
            bags=take(self.bags, rows),
            truth=take(self.truth, rows),
            pixels=self.pixels[rows],
            superpixels=take(self.superpixels, rows),
            region_maps=None if maps is None else [maps[row] for row in rows],
        )
