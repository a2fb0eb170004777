"""The files for each image: its mask and, on request, an overlay, probabilities and doubt.

A map gets them as GeoTIFFs too, and a stack as OME-TIFFs. A large image gets only the former.
"""

import contextlib
import io
import itertools
import re
from collections.abc import Collection, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import tifffile
from jaxtyping import Float, UInt8
from PIL import Image

from miml_jax.io.files import replacing
from miml_jax.io.images import RGBImage, output_names
from miml_jax.io.map_files import Planes, writing_map
from miml_jax.io.masks import mask_indices, mask_palette, write_mask
from miml_jax.io.origins import Origin
from miml_jax.io.outputs import OutputFolder
from miml_jax.io.stack_files import writing_stack
from miml_jax.sources.painting import Painting, probability_planes
from miml_jax.sources.regions.paint import Probabilities, stretch
from miml_jax.vision.overlays import overlay

EXTRAS = {"overlays": ".jpg", "probabilities": ".tif", "doubt": ".png"}
_BLANK: dict[str, Any] = {
    "masks": np.uint8(255),
    "probabilities": np.float32("nan"),
    "doubt": np.float32("nan"),
}


def doubt_of(found: Probabilities) -> Float[np.ndarray, "height width"]:
    """The probability that a pixel's label is wrong."""
    return 1 - found.max(axis=-1).astype(np.float32)


class MaskFiles(NamedTuple):
    classes: Sequence[str]
    colours: UInt8[np.ndarray, "classes 3"]
    extras: Collection[str] = ()

    def needs_probabilities(self) -> bool:
        return bool({"probabilities", "doubt"} & set(self.extras))


def _planes(kind: str, painted: Painting) -> Planes:
    """A band for each class, or just one."""
    if kind == "masks":
        return [mask_indices(painted.labels)]
    labels, found, valid = painted.labels, painted.probabilities, painted.valid
    assert found is not None
    every = probability_planes(labels, found) if kind == "probabilities" else ()
    own = (
        itertools.islice(every, found.shape[-1] - 1)
        if every
        else [stretch(doubt_of(found), labels.shape)]
    )
    return own if valid is None else (np.where(valid, plane, _BLANK[kind]) for plane in own)


def _write_plain(kind: str, path: Path, painted: Painting, files: MaskFiles, image: Any) -> None:
    labels, found = painted.labels, painted.probabilities
    if kind == "masks":
        return write_mask(path, labels, files.colours)
    with replacing(path) as file:
        if kind == "overlays":
            shown = Image.fromarray(overlay(image, labels, files.colours))
            shown.save(data := io.BytesIO(), "JPEG", quality=92, subsampling=0)
            file.write(data.getvalue())
        elif kind == "doubt" and found is not None:
            doubt = np.round(255 * doubt_of(found)).astype(np.uint8)
            Image.fromarray(stretch(doubt, labels.shape)).save(data := io.BytesIO(), "PNG")
            file.write(data.getvalue())
        elif found is not None:
            shape, names = (found.shape[-1], *labels.shape), [*files.classes, "none of them"]
            # Page by page, as tifffile takes an array's last axis of length 1 for its samples.
            description = tifffile.tifffile.shaped_description(shape, axes="CYX", classes=names)
            with tifffile.TiffWriter(file, bigtiff=np.prod(shape) > 2**29) as writer:
                for index, plane in enumerate(probability_planes(labels, found)):
                    own = None if index else description
                    writer.write(plane, compression="zlib", description=own, metadata=None)
    return None


class MaskWriter(contextlib.ExitStack):
    """It takes the images in the order of their names, so that each file's parts come together."""

    def __init__(self, files: MaskFiles, images: Path, origins: Mapping[str, Origin]) -> None:
        super().__init__()
        self._files, self._images, self._origins = files, images, origins
        stems = [name.removesuffix(".png") for name in output_names(list(origins))]
        self._stems = dict(zip(origins, stems, strict=True))
        wholes = list(dict.fromkeys(self._whole(origin) for origin in origins.values()))
        self._whole_stems = dict(zip(wholes, output_names(wholes), strict=True))
        self._open: dict[str, Any] = {}

    @staticmethod
    def _whole(origin: Origin) -> str:
        """Each slice of a map is a map."""
        return origin.name if origin.ground else origin.file

    def _plain(self, name: str) -> dict[str, str]:
        """Each kind of extra has a folder of its own."""
        stem = self._stems[name]
        own = {"masks": f"{stem}.png"} | {x: f"{x}/{stem}{EXTRAS[x]}" for x in self._files.extras}
        return {k: x for k, x in own.items() if k == "overlays" or not self._origins[name].window}

    def _assembled(self, name: str) -> dict[str, str]:
        origin, kinds = self._origins[name], ["masks", *_BLANK.keys() & set(self._files.extras)]
        stem = self._whole_stems[self._whole(origin)].removesuffix(".png")
        if origin.ground or origin.window:
            return {kind: f"maps/{kind}/{stem}.tif" for kind in kinds}
        stem = stem if re.search(r"\.ome(\.tiff?)?$", stem, re.IGNORECASE) else f"{stem}.ome"
        return {} if origin.position is None else {x: f"stacks/{x}/{stem}.tif" for x in kinds}

    def planned(self) -> list[str]:
        """Twice, if two images would share a file."""
        whole = dict.fromkeys(
            (self._whole(origin), file)
            for name, origin in self._origins.items()
            for file in self._assembled(name).values()
        )
        plain = (file for name in self._origins for file in self._plain(name).values())
        return [*plain, *(file for _, file in whole)]

    def mask_of(self, name: str) -> dict[str, Any]:
        """The file with the image's mask, and for a window its top and left in that."""
        origin, file = self._origins[name], (self._assembled(name) | self._plain(name))["masks"]
        return {"mask": file} | ({"corner": origin.corner()} if origin.window else {})

    @contextlib.contextmanager
    def _writing(self, path: Path, kind: str, origin: Origin) -> Iterator[Any]:
        bands = {"masks": ["class"], "doubt": ["doubt"]}.get(kind, self._files.classes)
        if origin.ground or origin.window:
            palette = mask_palette(self._files.colours) if kind == "masks" else None
            own = origin.ground, origin.whole_size(), bands, _BLANK[kind], palette
            with writing_map(path, *own) as write:
                yield lambda part, planes: write(part.corner(), planes)
        else:
            source = self._images / origin.file
            with writing_stack(path, source, origin.scenes, bands, _BLANK[kind]) as add:
                yield lambda part, planes: add(part.position, planes)

    def write(
        self, folder: OutputFolder, name: str, painted: Painting, image: RGBImage | None
    ) -> None:
        origin, assembled = self._origins[name], self._assembled(name)
        for kind, file in self._plain(name).items():
            with folder.file(file) as path:
                _write_plain(kind, path, painted, self._files, image)
        if self._open.keys() != set(assembled.values()):
            self.close()
            self._open = {}
            for kind, file in assembled.items():
                path = self.enter_context(folder.file(file))
                self._open[file] = self.enter_context(self._writing(path, kind, origin))
        for kind, file in assembled.items():
            self._open[file](origin, _planes(kind, painted))
