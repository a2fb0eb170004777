"""The files for one image: its mask and, on request, an overlay, probabilities and doubt."""

import io
from collections.abc import Collection, Sequence
from typing import NamedTuple

import numpy as np
import tifffile
from jaxtyping import Float, UInt8
from PIL import Image

from miml_jax.io.files import replacing
from miml_jax.io.images import LabelMap, RGBImage
from miml_jax.io.masks import write_mask
from miml_jax.io.outputs import OutputFolder
from miml_jax.sources.painting import probability_planes
from miml_jax.sources.regions.paint import Probabilities, stretch
from miml_jax.vision.overlays import overlay

EXTRAS = {"overlays": ".jpg", "probabilities": ".tif", "doubt": ".png"}


def doubt_of(found: Probabilities) -> Float[np.ndarray, "height width"]:
    """The probability that a pixel's label is wrong."""
    return 1 - found.max(axis=-1) / np.float32(255)


class MaskFiles(NamedTuple):
    classes: Sequence[str]
    colours: UInt8[np.ndarray, "classes 3"]
    extras: Collection[str] = ()

    def needs_probabilities(self) -> bool:
        return bool({"probabilities", "doubt"} & set(self.extras))

    def names(self, mask: str) -> dict[str, str]:
        """Each kind of extra has a folder of its own."""
        stem = mask.removesuffix(".png")
        return {"mask": mask} | {kind: f"{kind}/{stem}{EXTRAS[kind]}" for kind in self.extras}

    def write(
        self,
        folder: OutputFolder,
        mask: str,
        labels: LabelMap,
        found: Probabilities | None,
        image: RGBImage | None,
    ) -> None:
        names = self.names(mask)
        with folder.file(mask) as path:
            write_mask(path, labels, self.colours)
        if image is not None:
            shown = Image.fromarray(overlay(image, labels, self.colours))
            shown.save(data := io.BytesIO(), "JPEG", quality=92, subsampling=0)
            folder.write(names["overlays"], data.getvalue())
        if found is not None and "doubt" in names:
            doubt = Image.fromarray(255 - stretch(found.max(axis=-1), labels.shape))
            doubt.save(data := io.BytesIO(), "PNG")
            folder.write(names["doubt"], data.getvalue())
        if found is not None and "probabilities" in names:
            with folder.file(names["probabilities"]) as path, replacing(path) as file:
                tifffile.imwrite(
                    file,
                    (plane / np.float32(255) for plane in probability_planes(labels, found)),
                    shape=(found.shape[-1], *labels.shape),
                    dtype=np.float32,
                    photometric="minisblack",
                    compression="zlib",
                    metadata={"axes": "CYX", "classes": [*self.classes, "none of them"]},
                )
