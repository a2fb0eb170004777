"""People's answers, in SQLite. A write is on the disk when its call returns, or never happened."""

import contextlib
import functools
import json
import sqlite3
import threading
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any

from miml_jax.errors import InputError
from miml_jax.io.classes import Classes
from miml_jax.io.names import fold
from miml_jax.store.answer import Answer, with_ids, with_indices
from miml_jax.store.catalogue import Catalogue, Entry
from miml_jax.store.checkpoint import ANSWERS

__all__ = ["Answer", "Store", "StoreError"]

APPLICATION, VERSION = int.from_bytes(b"miml"), 4
_SCHEMA = f"""
BEGIN IMMEDIATE;
CREATE TABLE settings (name TEXT PRIMARY KEY, value TEXT NOT NULL);
CREATE TABLE classes (id INTEGER PRIMARY KEY, name TEXT NOT NULL UNIQUE, colour TEXT NOT NULL);
CREATE TABLE answers (
    id INTEGER PRIMARY KEY, time TEXT NOT NULL DEFAULT CURRENT_TIMESTAMP,
    key TEXT NOT NULL UNIQUE, picture TEXT NOT NULL, kind TEXT NOT NULL, source TEXT NOT NULL,
    person TEXT NOT NULL, present TEXT NOT NULL, absent TEXT NOT NULL, pixels BLOB, seconds REAL,
    guessed INTEGER, skipped INTEGER NOT NULL, origin TEXT, undone INTEGER NOT NULL
);
CREATE INDEX origins ON answers (origin);
PRAGMA application_id = {APPLICATION};
PRAGMA user_version = {VERSION};
COMMIT;
"""


@functools.lru_cache(1024)
def _classes(listed: str) -> tuple[int, ...]:
    return tuple(json.loads(listed))


class StoreError(InputError):
    """The disk is full, or the file cannot be used. Whatever was stored before is untouched."""


class Store:
    """A run's settings, classes and answers. Any thread may call it."""

    def __init__(self, run: Path, name: str = ANSWERS) -> None:
        self.path, self._lock = run / name, threading.RLock()
        with self._explained():
            self.connection = sqlite3.connect(self.path, timeout=30, check_same_thread=False)
            self.connection.execute("PRAGMA synchronous = EXTRA")
            self.connection.execute(
                "PRAGMA fullfsync = ON"
            )  # macOS's fsync leaves the drive's cache
            if not self._rows("SELECT name FROM sqlite_master"):
                self.connection.executescript(_SCHEMA)
        if self._rows("PRAGMA application_id") != [(APPLICATION,)]:
            raise StoreError(f"{self.path} does not hold the answers of a miml-jax run.")
        if (version := self._rows("PRAGMA user_version")[0][0]) > VERSION:
            raise StoreError(
                f"{self.path} has version {version} of its format, and this miml-jax reads up to "
                f"{VERSION}. Upgrade miml-jax."
            )

    def close(self) -> None:
        with self._lock:
            self.connection.close()

    @contextlib.contextmanager
    def _explained(self) -> Iterator[None]:
        try:
            with self._lock:
                yield
        except sqlite3.Error as error:
            hint = " Free some space and try again." if "disk" in str(error).split() else ""
            hint = " Restore it from a copy." if "malformed" in str(error) else hint
            raise StoreError(f"{self.path} cannot be used: {error}.{hint}") from error

    def _rows(self, query: str) -> list[Any]:
        with self._explained():
            return self.connection.execute(query).fetchall()

    def _upgrade(self) -> None:
        """Each version is a subset of the next, so a file changes only its number, on writing."""
        if self._rows("PRAGMA user_version") != [(VERSION,)]:
            self.connection.execute(f"PRAGMA user_version = {VERSION}")

    def settings(self, group: str = "") -> dict[str, Any]:
        """Those without a `group`, or those whose names start with `group/`, less that start."""
        chosen = f"name GLOB '{group}/*'" if group else "name NOT GLOB '*/*'"
        rows = self._rows(f"SELECT * FROM settings WHERE {chosen}")
        return {name.removeprefix(f"{group}/"): json.loads(value) for name, value in rows}

    def set(self, settings: Mapping[str, Any], group: str = "") -> None:
        with self._explained(), self.connection:
            self._set(settings, group)

    def _set(self, settings: Mapping[str, Any], group: str) -> None:
        stored, start = self.settings(group), f"{group}/" if group else ""
        rows = [(start + k, json.dumps(v)) for k, v in settings.items() if stored.get(k) != v]
        self._upgrade()
        self.connection.executemany("INSERT OR REPLACE INTO settings VALUES (?, ?)", rows)

    def catalogue(self) -> Catalogue:
        with self._lock:
            changes, counted, entries = self.settings("class"), self.settings("counted"), []
            for own, name, colour in self._rows("SELECT * FROM classes ORDER BY id"):
                counts_as, former = changes.get(str(own)) or (own, ())
                entries.append(
                    Entry(name, colour, counts_as, tuple(former), bool(counted.get(str(own))))
                )
        return Catalogue(tuple(entries))

    def set_catalogue(self, catalogue: Catalogue) -> None:
        numbered = list(enumerate(catalogue.entries))
        changes = {
            str(own): [counts_as, list(former)] if former or counts_as != own else None
            for own, (_, _, counts_as, former, _) in numbered
        }
        with self._explained(), self.connection:
            if catalogue != self.catalogue():
                self._set(changes, "class")
                self._set({str(own): e.is_counted or None for own, e in numbered}, "counted")
                self.connection.execute("DELETE FROM classes")
                rows = [(own, entry.name, entry.colour) for own, entry in numbered]
                self.connection.executemany("INSERT INTO classes VALUES (?, ?, ?)", rows)

    def classes(self) -> Classes:
        return self.catalogue().classes()

    def add_classes(self, given: Classes) -> list[int | None]:
        """The index of each given class, by any name that it had. None for a removed one."""
        colours = [one.tobytes().hex() if given.coloured else None for one in given.colours]
        with self._lock:
            catalogue = self.catalogue().with_new(given.names, colours)
            ids, indices = catalogue.ids_by_name(), catalogue.indices()
            found = [indices[ids[fold(name)]] for name in given.names]
            for index in (found[label] for label in given.counted):
                if index is not None:
                    catalogue = catalogue.changed("count", catalogue.ids()[index], True)
            self.set_catalogue(catalogue)
        return found

    def contents(self, catalogue: Catalogue | None = None) -> tuple[Catalogue, list[Answer]]:
        """The classes and all answers in order, the undone ones too, as of one moment.

        The answers are in the classes of the stored `catalogue`, or of a given one.
        """
        with self._explained(), self.connection:
            self.connection.execute("BEGIN")
            rows = self._rows(f"SELECT {', '.join(Answer._fields)} FROM answers ORDER BY id")
            catalogue = catalogue or self.catalogue()
        stored = [
            Answer(*row[:5], _classes(row[5]), _classes(row[6]), *row[7:])  # type: ignore[call-arg]
            for row in rows
        ]
        return catalogue, with_indices(stored, catalogue)

    def answers(self) -> list[Answer]:
        return self.contents()[1]

    def times(self) -> dict[str, str]:
        """When each answer was stored, by key, in ISO 8601."""
        return dict(self._rows("SELECT key, strftime('%Y-%m-%dT%H:%M:%SZ', time) FROM answers"))

    def add(self, answers: Iterable[Answer]) -> list[Answer]:
        """Stores all the answers whose keys are new, or none of them. Returns those."""
        insert = (
            f"INSERT INTO answers ({', '.join(Answer._fields)}) "
            f"VALUES ({', '.join(f':{name}' for name in Answer._fields)}) "
            "ON CONFLICT (key) DO NOTHING"
        )
        replace = "UPDATE answers SET undone = 1 WHERE origin = :origin AND id <= :before"
        added = []
        with self._explained(), self.connection:
            self._upgrade()
            [(before,)] = self._rows("SELECT max(id) FROM answers")
            catalogue = self.catalogue()
            for answer in answers:
                row = with_ids(answer, catalogue)._asdict()
                row |= {listed: json.dumps(row[listed]) for listed in ("present", "absent")}
                if self.connection.execute(insert, row).rowcount:
                    self.connection.execute(replace, {"origin": answer.origin, "before": before})
                    added.append(answer)
        return added

    def set_undone(self, keys: Iterable[str], undone: bool) -> None:
        """The rows stay, so that a late copy of a request still counts as a duplicate."""
        with self._explained(), self.connection:
            rows = [(undone, key) for key in keys]
            self.connection.executemany("UPDATE answers SET undone = ? WHERE key = ?", rows)
