"""All the images of a run's folder, and which of them make its pool.

The loop works on a pool of bounded size, so an answer takes no longer in a large folder. The pool
holds every image that has an answer, and a window on the others that moves on as answers come.
"""

import contextlib
import logging
import math
import os
import threading
import zlib
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from pathlib import Path

from miml_jax.errors import InputError
from miml_jax.sources.describer import HOLDS_NO_DATA, PixelDescriber
from miml_jax.sources.image_files import ImageFile, UnreadableImage, image_file, remembered_file
from miml_jax.sources.workers import each_image

FIRST, MOST = 8, 1024  # images in the first pool of a new folder, and in the window
_FIRST_PATCHES, _FEWEST = FIRST * 2048, 2  # of large images, the first pool has fewer
ANSWERS_A_WINDOW = 100
_BASIS_IMAGES = 64
_SPARE = 256  # images without answers that a pool has room for at least


class Folder:
    """Any thread may call it."""

    def __init__(self, path: Path, names: Sequence[str], describer: PixelDescriber) -> None:
        self.path, self.describer = path.resolve(), describer
        # A shuffle that new files do not upset, so that any stretch is a fair sample.
        self.names = sorted(names, key=lambda name: zlib.crc32(os.fsencode(name)))
        self.unreadable = set[str]()
        self._files: dict[str, ImageFile] = {}
        self._lock = threading.Lock()

    def leave_out(self, name: str, reason: object) -> None:
        with self._lock:
            # A mosaic's corners are many windows without data, and nothing is amiss with them.
            is_corner = str(reason).endswith(HOLDS_NO_DATA) and not (self.path / name).exists()
            if name not in self.unreadable and not is_corner:
                logging.getLogger(__name__).warning("%s It is left out.", reason)
            self.unreadable.add(name)

    def _each(self, names: Sequence[str], title: str | None, describe: bool) -> None:
        def work(name: str) -> None:
            try:
                file = self._files.get(name) or image_file(self.path / name, self.describer.store)
                if describe:
                    self.describer.survey(file)
                self._files[name] = file
            except UnreadableImage as error:
                self.leave_out(name, error)

        list(each_image(work, self.path, names, title))

    def _remembered(self, name: str) -> ImageFile | None:
        if name not in self._files and (
            file := remembered_file(self.path / name, self.describer.store)
        ):
            self._files[name] = file
        return None if name in self.unreadable else self._files.get(name)

    def is_described(self, name: str) -> bool:
        return bool(file := self._remembered(name)) and self.describer.has_survey(file)  # type: ignore[arg-type]

    def describe(self, names: Iterable[str]) -> None:
        left = [n for n in names if n not in self.unreadable and not self.is_described(n)]
        self._each(left, "Describing", describe=True)

    def everything(self) -> dict[str, ImageFile]:
        """Every image that can be opened, described or not."""
        left = [n for n in self.names if n not in self.unreadable and not self._remembered(n)]
        self._each(left, "Reading", describe=False)
        return self._readable(self.names)

    def _readable(self, names: Iterable[str]) -> dict[str, ImageFile]:
        return {name: file for name in names if (file := self._remembered(name))}

    def names_of(self, contents: Collection[str], last_seen: Mapping[str, str]) -> list[str]:
        """Only if one of them is not where it was `last_seen` is the whole folder searched."""
        names, listed = [last_seen.get(content, "") for content in contents], set(self.names)
        with contextlib.suppress(UnreadableImage):
            files = (image_file(self.path / n, self.describer.store) for n in names if n in listed)
            if {file.content for file in files} == set(contents):
                return names
        wanted = set(contents)
        return [name for name, file in self.everything().items() if file.content in wanted]

    def in_turn(self, answers: int) -> list[str]:
        """All names, from where the window begins after so many `answers`."""
        start = answers // ANSWERS_A_WINDOW * MOST % len(self.names) * (len(self.names) > MOST)
        return self.names[start:] + self.names[:start]

    def _described(self, names: Sequence[str], most: int, least: int) -> Iterator[str]:
        """Up to `most` of `names`. Those that are not described yet only make up the `least`."""
        count = 0
        for index, name in enumerate(names):
            if count == most:
                return
            if count < least and name not in self.unreadable and not self.is_described(name):
                self.describe(names[index : index + least - count])
            if self.is_described(name):
                count += 1
                yield name

    def _first_count(self) -> int:
        self._each(self.names[:FIRST], None, describe=False)
        files = self._readable(self.names[:FIRST]).values()
        patches = sum(math.prod(self.describer.grid(file)) for file in files)
        return min(max(round(len(files) * _FIRST_PATCHES / max(patches, 1)), _FEWEST), FIRST)

    def chosen(
        self, required: Collection[str], answers: int = 0, wait: bool = True
    ) -> dict[str, ImageFile]:
        """The pool's images, with the names in `required`. All are described by then.

        Unless it is to `wait`, it makes do with those that are described already, or the first few.
        """
        self.describe(sorted(required := set(required)))
        room = max(MOST, -(-len(required) // _SPARE) * _SPARE + _SPARE) - len(required)
        others = [name for name in self.in_turn(answers) if name not in required]
        first = self._first_count()
        window = list(self._described(others, room, room if wait else first - len(required)))
        if len(window) < room and len(others) - len(self.unreadable) - len(window) <= first:
            window = list(self._described(others, room, room))
        if not (files := self._readable([*required, *window])):
            raise InputError(f"None of the images in {self.path} can be read.")
        return files

    def basis_images(self, chosen: Mapping[str, ImageFile]) -> list[ImageFile]:
        """They scale the features. In a large folder they stay the same as the window moves."""
        if len(self.names) > MOST:
            first = [name for name in self.names[:_BASIS_IMAGES] if self.is_described(name)]
            chosen = self._readable(first) if len(first) >= FIRST else chosen
        by_content = {file.content: file for file in chosen.values()}
        return [by_content[content] for content in sorted(by_content)[:_BASIS_IMAGES]]
