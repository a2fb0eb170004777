"""Matches the names that people type to known classes, images and bags."""

import difflib
import functools
import re
import unicodedata
from collections import defaultdict
from collections.abc import Sequence

from miml_jax.errors import InputError
from miml_jax.io.images import SUFFIXES

_OME = re.compile(r"(?<=[^/])\.ome(?=(#\d+)?$)", re.IGNORECASE)
_ESCAPE = re.compile(r"\\udc([89a-f][0-9a-f])")
_NOT_IN_XML = re.compile(r"[\x00-\x08\x0e-\x1b\ud800-\udfff\ufffe\uffff\x0b\x0c\x1c-\x1f]")


@functools.lru_cache(1024)
def fold(text: str) -> str:
    """`text` without the differences that people do not mean: capitals, spacing, accents' form."""
    # A file name that is not UTF-8 is written to tables with backslashes, and so it is matched.
    plain = xml_text(_escaped(" ".join(text.split()))).replace("\u200b", "")
    return " ".join(unicodedata.normalize("NFKC", plain).casefold().split())


def _escaped(text: str) -> str:
    return _ESCAPE.sub(r"%\1", text.encode(errors="backslashreplace").decode())


def xml_text(text: str) -> str:
    """`text` without the characters that XML cannot hold."""
    return _NOT_IN_XML.sub(lambda found: " " * found[0].isspace(), text)


def stem(name: str) -> str:
    """A path without its suffix, if that is an image's, or an OME-TIFF's two."""
    head, dot, suffix = name.rpartition(".")
    return _OME.sub("", head) if head and (dot + suffix).lower() in SUFFIXES else name


def _tails(path: str) -> list[str]:
    parts = path.split("/")
    return ["/".join(parts[start:]) for start in range(len(parts))]


class Names:
    """Finds a name's index. For an image, the suffix and the leading folders may differ.

    >>> Names(["a/1.jpg", "a/2.jpg"]).find("2.BMP", "list.txt, line 1")
    1
    """

    def __init__(self, names: Sequence[str], kind: str = "image") -> None:
        self.names, self.kind = tuple(names), kind
        self._exact: dict[str, list[int]] = defaultdict(list)
        self._whole: dict[str, list[int]] = defaultdict(list)
        self._tails: dict[str, list[int]] = defaultdict(list)
        for index, name in enumerate(map(fold, names)):
            self._exact[names[index]].append(index)
            for form in {name, stem(name)} if kind == "image" else {name}:
                self._whole[form].append(index)
                for tail in _tails(form)[1:]:
                    self._tails[tail].append(index)

    def matches(self, text: str) -> list[int]:
        """The indices that fit `text` best: none, one, or several if it is ambiguous."""
        if text in self._exact:
            return self._exact[text]
        if self.kind != "image":
            return self._whole.get(fold(text), [])
        path = fold(text).replace("\\", "/").removeprefix("./")
        tries = [(self._whole, path), (self._whole, stem(path))]
        tries += [(self._tails, path), (self._tails, stem(path))]
        tries += [(self._whole, form) for tail in _tails(path)[1:] for form in (tail, stem(tail))]
        return next((table[form] for table, form in tries if form in table), [])

    def find(self, text: str, where: str) -> int:
        """The index of `text`. `where` (a file and a line) starts the message if there is none."""
        found = self.matches(text)
        if len(found) == 1:
            return found[0]
        if found:
            options = " or ".join(repr(self.names[index]) for index in found[:5])
            raise InputError(f"{where}: {text!r} could be {options}. Write the name in full.")
        nearest = difflib.get_close_matches(fold(text)[:200], self._whole, n=1, cutoff=0)
        hint = f" The nearest is {self.names[self._whole[nearest[0]][0]]!r}." if nearest else ""
        raise InputError(f"{where}: there is no {self.kind} {text[:200]!r}.{hint}")


def find_columns(wanted: Sequence[str], titles: Sequence[str], flag: str) -> list[int]:
    """Columns by title, or else by number from 1."""
    column_names = Names(titles, "column")
    numbers = {str(index + 1): index for index in range(len(titles))}
    return [
        numbers[text]
        if text in numbers and not column_names.matches(text)
        else column_names.find(text, flag)
        for text in wanted
    ]
