"""Takes a folder's masks through measuring, and writes what needs their pixels as they pass."""

import contextlib
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from miml_jax.io import tiff
from miml_jax.io.bands import scaling_in
from miml_jax.io.images import output_names, read_values
from miml_jax.io.origins import Origin
from miml_jax.io.outputs import OutputFolder
from miml_jax.io.rulers import Ruler
from miml_jax.io.tiff_values import Values, stored_values
from miml_jax.reports.measure_report import numbered_overlay
from miml_jax.reports.measure_tables import IN_DEPTH
from miml_jax.reports.measurements import MeasuredImage, measure
from miml_jax.reports.object_sizes import MeasuredObject
from miml_jax.reports.volumes import Volume
from miml_jax.reports.whole_objects import (
    Feature,
    Finder,
    Painted,
    by_whole_image,
    is_on_earth,
    writing_features,
)
from miml_jax.store.checkpoint import Run
from miml_jax.vision.objects import MaskObject, Separation, numbered
from miml_jax.vision.relief import Numbers
from miml_jax.vision.seams import Piece

_FEATURES = "objects.geojson"


class Surveyor(NamedTuple):
    run: Run
    folder: Path
    origins: Mapping[str, Origin]
    rulers: Mapping[str, Ruler]
    separation: Separation
    has_overlays: bool

    def _overlays(self) -> dict[str, str]:
        """A large image has none."""
        names = [k for k, origin in self.origins.items() if self.has_overlays and not origin.window]
        return dict(zip(names, (f"overlays/{x}" for x in output_names(names)), strict=True))

    def planned(self) -> list[str]:
        has_depth = any(origin.z is not None for origin in self.origins.values())
        has_maps = any(map(is_on_earth, self.origins.values()))
        return [*self._overlays().values(), *IN_DEPTH * has_depth, *[_FEATURES] * has_maps]

    def _read(self, name: str) -> Values:
        """A TIFF's own values, whatever table or profile it is shown through."""
        if tiff.is_tiff(path := self.folder / name):
            part = tiff.part(path)
            if part.needs_converting or part.layout.is_inverted:
                return stored_values(path)
        return read_values(path, bool(scaling_in(self.run.recipe.options).shown))

    def _measure(
        self, name: str, parts: Painted, finder: Finder, feature: Feature | None
    ) -> tuple[MeasuredImage, Numbers | None]:
        """With each object's number at its pixels, unless the image is large."""
        ruler, pieces, is_whole = self.rulers[name], list[Piece](), name in self.origins

        def found(origin: Origin, own: Sequence[Piece], sizes: MeasuredObject, number: int) -> None:
            pieces.extend(own if is_whole else ())
            if feature:
                about = {"class": finder.classes[sizes.label], "object": number}
                area = {"area": sizes.area, "area_unit": f"{ruler.size.unit}²"}
                feature(origin, own, about | area | {"pixels": sizes.pixels})

        parts = list(parts) if is_whole else parts
        image = measure(parts, self.origins, ruler, finder, self._read, found)
        if not is_whole:
            return image, None
        [(_, painted)] = parts
        return image, numbered(
            (MaskObject(0, *one.patch()) for one in pieces), painted.labels.shape
        )

    def measure(
        self, masks: Painted, out: OutputFolder
    ) -> tuple[list[MeasuredImage], list[Volume]]:
        finder = Finder(self.run.classes, self.run.counted(), self.separation)
        images, volumes, overlays = list[MeasuredImage](), dict[tuple, Volume](), self._overlays()
        with contextlib.ExitStack() as stack:
            feature = None
            if _FEATURES in self.planned():
                feature = stack.enter_context(
                    writing_features(stack.enter_context(out.file(_FEATURES)))
                )
            for name, parts in by_whole_image(masks, self.origins):
                image, numbers = self._measure(name, parts, finder, feature)
                images.append(image)
                if numbers is not None and name in overlays:
                    out.write(
                        overlays[name],
                        numbered_overlay(self.run.recipe, self.folder / name, numbers),
                    )
                if numbers is not None and (origin := image.origin).z is not None:
                    key = origin.file, origin.scene, origin.t
                    volumes.setdefault(key, Volume(finder.parts_touching())).add(image, numbers)
        return images, list(volumes.values())
