"""Finds the images that an export speaks of, which it names by another machine's paths."""

from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from miml_jax.errors import InputError
from miml_jax.io.label_studio import uploaded_name
from miml_jax.io.names import Names, fold, stem


class _Match(NamedTuple):
    image: int
    parts: list[str]  # of the path that the export gives
    depth: int  # how many of the last of those are the image's own
    given: str


def _parts(path: str) -> list[str]:
    return [part for part in stem(fold(path)).replace("\\", "/").split("/") if part.strip(".")]


def match_images(
    spoken: Sequence[tuple[Sequence[str], str]], folder: Path, names: Sequence[str]
) -> list[str | None]:
    """The image, if any, for each pair of what it may be called and the place that says so.

    Of namesakes, such as `monday/1.jpg` and `tuesday/1.jpg`, the folder's own path picks one.
    """
    spellings, root = (Names(names), Names([uploaded_name(n) for n in names])), folder.resolve()

    def match(texts: Sequence[str], where: str) -> _Match | None:
        for images in spellings:
            if text := next(filter(images.matches, texts), None):
                parts, image = _parts(text), images.find(text, where)
                own = _parts((root / names[image]).as_posix())
                same = [a == b for a, b in zip(parts[-2::-1], own[-2::-1], strict=False)]
                return _Match(image, parts, 1 + [*same, False].index(False), texts[0])
        return None

    found = [match(*one) for one in spoken]
    # Where some paths fit a folder of the images, those in a folder beside it are other images.
    homes = {(*m.parts[: at + 1],) for m in found if m for at in range(-m.depth, -1)}
    parents = {home[:-1] for home in homes}
    found = [
        None
        if m
        and (*m.parts[: -m.depth - 1],) in parents
        and m.parts[: -m.depth]
        and (*m.parts[: -m.depth],) not in homes
        else m
        for m in found
    ]
    first: dict[int, tuple[_Match, str]] = {}
    for one, (_, where) in zip(found, spoken, strict=True):
        if one is not None:
            other, place = first.setdefault(one.image, (one, where))
            shorter, longer = sorted((_parts(one.given), _parts(other.given)), key=len)
            if longer[len(longer) - len(shorter) :] != shorter:
                raise InputError(
                    f"{names[one.image]} could be {other.given!r} of {place}, or {one.given!r} of "
                    f"{where}. Pass a folder that holds both as --images, or remove one."
                )
    return [one and names[one.image] for one in found]
