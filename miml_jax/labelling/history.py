"""All of a run's answers in order, and which of them are whose."""

import threading
from collections.abc import Iterable, Iterator

from miml_jax.io.names import fold
from miml_jax.labelling.responses import BESIDE
from miml_jax.store.answer import TOUCH_UP
from miml_jax.store.answers import Answer, Store

_OWN_SOURCES = ("page", "gallery", "strokes", TOUCH_UP)


class History:
    """What the store holds, kept at hand. Any thread may call it."""

    def __init__(self, store: Store) -> None:
        self._store, self._lock = store, threading.RLock()
        self.read_anew()

    def read_anew(self) -> None:
        """As it must be when classes change their indices."""
        with self._lock:
            self._by_key: dict[str, Answer] = {}
            self._spellings: dict[str, str] = {}
            self._note(self._store.answers())

    def _note(self, answers: list[Answer]) -> list[Answer]:
        self._by_key |= {answer.key: answer for answer in answers}
        for name in dict.fromkeys(answer.person for answer in answers):
            self._spellings.setdefault(fold(name), name)
        return answers

    def __call__(self) -> list[Answer]:
        with self._lock:
            return list(self._by_key.values())

    def get(self, key: str) -> Answer | None:
        with self._lock:
            return self._by_key.get(key)

    def spelling(self, person: str) -> str:
        """The name as its owner first typed it."""
        with self._lock:
            return self._spellings.get(fold(person), person)

    def of_person(self, person: str) -> Iterator[Answer]:
        """Those that they gave on the page and that stand, the newest first."""
        name = fold(person)
        own = (a for a in reversed(self()) if a.source in _OWN_SOURCES and not a.undone)
        return (answer for answer in own if fold(answer.person) == name)

    def along_with(self, key: str) -> list[Answer]:
        """Those that came with the answer of this `key`."""
        return [answer for answer in self() if answer.key.startswith(key + BESIDE)]

    def add(self, answers: Iterable[Answer]) -> list[Answer]:
        """Returns those that are new."""
        with self._lock:
            return self._note(self._store.add(answers))

    def set_undone(self, keys: Iterable[str], undone: bool) -> list[Answer]:
        """Returns those that it has changed."""
        with self._lock:
            asked = (self._by_key.get(key) for key in dict.fromkeys(keys))
            changed = [a._replace(undone=undone) for a in asked if a and bool(a.undone) != undone]
            self._store.set_undone([answer.key for answer in changed], undone)
            return self._note(changed)
