"""A run's classes, with what was renamed, merged and removed.

Stored answers name classes by an id that never changes, and are never rewritten. Everything else
names a class by its index among those that are left. A catalogue translates between the two, so a
merge or a removal can be taken back.
"""

import re
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np

from miml_jax.bags import NO_ANSWER, NO_CLASS, UNLABELLED
from miml_jax.errors import InputError
from miml_jax.io.classes import MAX_CLASSES, VOID_NAMES, Classes, default_colours, named_classes
from miml_jax.io.images import LabelMap
from miml_jax.io.names import Names, fold

CHANGES = ("rename", "recolour", "merge", "remove", "restore", "count")


class Entry(NamedTuple):
    name: str
    colour: str  # six hex digits
    counts_as: int | None  # its own id; that of the class it was merged into; or None if removed
    former_names: tuple[str, ...] = ()
    is_counted: bool = False  # whether it is of things, which are told apart


def relabel(labels: LabelMap, table: Sequence[int | None], unknown: int = UNLABELLED) -> LabelMap:
    """Each class as `table` has it, or `unknown` for None. Negative codes stay."""
    classes = [unknown if label is None else label for label in table]
    return np.array([*classes, NO_CLASS, NO_ANSWER, UNLABELLED], np.int16)[labels]


class Catalogue(NamedTuple):
    entries: tuple[Entry, ...] = ()  # by id

    def ids(self) -> list[int]:
        """The id of each class that is left."""
        return [own for own, entry in enumerate(self.entries) if entry.counts_as == own]

    def classes(self) -> Classes:
        left = [self.entries[own] for own in self.ids()]
        colours = np.array([list(bytes.fromhex(entry.colour)) for entry in left], np.uint8)
        return named_classes([entry.name for entry in left])._replace(
            colours=colours.reshape(-1, 3),
            counted=tuple(index for index, entry in enumerate(left) if entry.is_counted),
        )

    def indices(self) -> list[int | None]:
        """For each id, the index of the class that it counts as."""
        index: dict[int | None, int] = {}
        for own in self.ids():
            index[own] = len(index)
        return [index.get(self._end(own)) for own in range(len(self.entries))]

    def index_of(self, own: int) -> int:
        if not 0 <= own < len(self.entries) or (index := self.indices()[own]) is None:
            raise InputError("That class has been removed.")
        return index

    def _end(self, own: int) -> int | None:
        onward = self.entries[own].counts_as
        return onward if onward is None or onward == own else self._end(onward)

    def members(self, index: int) -> list[int]:
        """The ids that count as the class with this index."""
        return [own for own, found in enumerate(self.indices()) if found == index]

    def ids_by_name(self) -> dict[str, int]:
        """By `fold` of every name that a class has or had."""
        pairs = list(enumerate(self.entries))
        former = {fold(name): own for own, entry in pairs for name in entry.former_names}
        return former | {fold(entry.name): own for own, entry in pairs}

    def find(self, name: str, where: str) -> int:
        """The id of the class with this name, even if it is gone."""
        return Names([entry.name for entry in self.entries], "class").find(name, where)

    def _with(self, own: int, entry: Entry) -> "Catalogue":
        return Catalogue((*self.entries[:own], entry, *self.entries[own + 1 :]))

    def _left(self, own: int) -> Entry:
        if own not in self.ids():
            raise InputError("That class has been merged or removed. Restore it first.")
        return self.entries[own]

    def with_new(self, names: Iterable[str], colours: Iterable[str | None]) -> "Catalogue":
        """Names that no class has or had go last, so no id ever changes."""
        entries, known = list(self.entries), set(self.ids_by_name())
        for name, colour in zip(names, colours, strict=True):
            if fold(name) in known:
                continue
            if len(entries) == MAX_CLASSES:
                raise InputError(f"A run holds up to {MAX_CLASSES} classes.")
            taken = {entry.colour for entry in entries}
            if colour is None or colour in taken:
                spare = [one.tobytes().hex() for one in default_colours(len(entries) + 1)]
                colour = next(one for one in (spare[-1], *spare) if one not in taken)
            entries.append(Entry(_checked(name), colour, len(entries)))
            known.add(fold(name))
        return Catalogue(tuple(entries))

    def without_former_name(self, name: str) -> "Catalogue":
        """So that a new class can have it."""
        kept = (tuple(n for n in e.former_names if fold(n) != fold(name)) for e in self.entries)
        pairs = zip(self.entries, kept, strict=True)
        return Catalogue(tuple(entry._replace(former_names=names) for entry, names in pairs))

    def changed(self, change: str, own: int, target: Any = None) -> "Catalogue":
        """After one of `CHANGES` to a class. The `target` is a name, a colour, an id, or a flag."""
        if not 0 <= own < len(self.entries):
            raise InputError(f"There is no class {own}.")
        if change == "restore":
            return self._with(own, self.entries[own]._replace(counts_as=own))
        entry = self._left(own)
        if change == "rename":
            return self._renamed(own, _checked(target))
        if change == "count":
            return self._with(own, entry._replace(is_counted=bool(target)))
        if change == "recolour":
            return self._with(own, entry._replace(colour=self._free_colour(own, target)))
        if change == "merge" and self._left(target) is entry:
            raise InputError("A class cannot be merged into itself.")
        if self.ids() == [own]:
            raise InputError("A run needs a class. Add another before you remove this one.")
        return self._with(own, entry._replace(counts_as=target if change == "merge" else None))

    def _renamed(self, own: int, name: str) -> "Catalogue":
        """The old name stays known, so that files and tasks that use it still fit."""
        entry, other = self.entries[own], self.ids_by_name().get(fold(name), own)
        former = tuple(dict.fromkeys((*entry.former_names, entry.name)))
        renamed = self._with(own, entry._replace(name=name, former_names=former))
        if other == own or fold((holder := self.entries[other]).name) != fold(name):
            return renamed
        if holder.counts_as == other:
            raise InputError(f"There is a class {holder.name!r} already. Merge the two.")
        return renamed._with(other, holder._replace(name=f"{holder.name} (former {other})"))

    def _free_colour(self, own: int, colour: str) -> str:
        if not re.fullmatch("[0-9a-f]{6}", code := colour.strip().lower().removeprefix("#")):
            raise InputError(f"A colour is six hex digits, such as #e69f00, and not {colour!r}.")
        for other, entry in enumerate(self.entries):
            if entry.colour == code and other != own:
                raise InputError(f"{entry.name!r} has that colour, and masks could not part them.")
        return code


def _checked(name: str) -> str:
    if not fold(name) or fold(name) in VOID_NAMES:
        raise InputError(f"{name!r} cannot be the name of a class.")
    return " ".join(name.split())
