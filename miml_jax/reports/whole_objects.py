"""The objects of whole images, which may have been painted by windows."""

import contextlib
import itertools
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from miml_jax.errors import InputError
from miml_jax.io import maps
from miml_jax.io.map_files import outline, writing_geojson
from miml_jax.io.origins import Origin
from miml_jax.sources.objects import objects_in
from miml_jax.sources.painting import Painting
from miml_jax.vision.objects import MaskObject, Separation
from miml_jax.vision.seams import Piece, Seams, box_of, piece_of

Painted = Iterable[tuple[str, Painting]]


def by_whole_image(
    painted: Painted, origins: Mapping[str, Origin]
) -> Iterator[tuple[str, Painted]]:
    """The parts of each, which come in the order of their names."""
    return itertools.groupby(painted, lambda pair: origins[pair[0]].name)


class Finder(NamedTuple):
    """What counts as an object."""

    classes: Sequence[str]
    counted: Sequence[int]
    separation: Separation

    def parts_touching(self) -> bool:
        return bool(self.counted or self.separation.split)


class WholeObjects:
    """Of one image. Each object comes as its pieces, as soon as all of them are known."""

    def __init__(self, finder: Finder, origin: Origin) -> None:
        self._finder = finder
        self._seams = Seams(origin.whole_size(), finder.parts_touching()) if origin.window else None

    def _large_enough(self, objects: Iterable[list[Piece]]) -> Iterator[list[Piece]]:
        least = self._finder.separation.min_size
        return (own for own in objects if sum(piece.sums[0] for piece in own) >= least)

    def within(
        self,
        origin: Origin,
        painted: Painting,
        sums: Callable[[MaskObject], Sequence[float]] = lambda _: (),
    ) -> Iterator[list[Piece]]:
        classes, counted, separation = self._finder
        least = 0 if origin.window else separation.min_size
        shapes = objects_in(painted, classes, counted, separation._replace(min_size=least))
        pieces = (piece_of(shape, origin.corner(), sums(shape)) for shape in shapes)
        seams, window = self._seams, origin.window
        return self._large_enough(
            [piece] for piece in pieces if not (seams and window and seams.keeps(piece, window))
        )

    def across_windows(self) -> Iterator[list[Piece]]:
        return self._large_enough(self._seams.joined() if self._seams else ())


def is_on_earth(origin: Origin) -> bool:
    return origin.ground is not None and origin.ground.is_on_earth()


Feature = Callable[[Origin, Sequence[Piece], dict[str, Any]], None]


@contextlib.contextmanager
def writing_features(path: Path) -> Iterator[Feature]:
    """Gives a function that takes an object with its properties, and writes it if it is a map's."""

    def feature(origin: Origin, pieces: Sequence[Piece], properties: dict[str, Any]) -> None:
        if origin.ground and is_on_earth(origin):
            geometry = outline([piece.patch for piece in pieces], box_of(pieces), origin.ground)
            write(origin.ground, geometry, {"image": origin.name} | properties)

    with writing_geojson(path) as write:
        yield feature


def write_geojson(
    painted: Painted, origins: Mapping[str, Origin], finder: Finder, out: Path
) -> None:
    if others := [origin.name for origin in origins.values() if not is_on_earth(origin)]:
        cause = (
            "is no map" if maps.is_installed() else f"cannot be placed, unless you {maps.INSTALL}"
        )
        raise InputError(f"GeoJSON is for maps with a coordinate system, and {others[0]} {cause}.")

    def objects(parts: Painted) -> Iterator[tuple[Origin, list[Piece]]]:
        whole = None
        for name, painting in parts:
            whole = whole or WholeObjects(finder, origins[name])
            yield from ((origins[name], own) for own in whole.within(origins[name], painting))
        assert whole
        yield from ((origins[name], own) for own in whole.across_windows())

    with writing_features(out) as feature:
        for _, parts in by_whole_image(painted, origins):
            for number, (origin, pieces) in enumerate(objects(parts), 1):
                pixels = int(sum(piece.sums[0] for piece in pieces))
                name = finder.classes[pieces[0].label]
                feature(origin, pieces, {"class": name, "object": number, "pixels": pixels})
