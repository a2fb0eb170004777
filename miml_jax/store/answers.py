"""People's answers, in SQLite. A write is on the disk when its call returns, or never happened."""

import contextlib
import json
import sqlite3
import threading
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from filelock import FileLock, Timeout

from miml_jax.errors import InputError
from miml_jax.io.classes import MAX_CLASSES, VOID_NAMES, Classes, default_colours, named_classes
from miml_jax.io.names import fold
from miml_jax.store.checkpoint import ANSWERS

APPLICATION, VERSION = int.from_bytes(b"miml"), 2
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


class StoreError(InputError):
    """The disk is full, or the file cannot be used. Whatever was stored before is untouched."""


class Answer(NamedTuple):
    """It names pixels and no region, so it outlives any way of cutting up the image."""

    key: str  # an answer that comes twice has one key, and counts once
    picture: str  # the SHA-256 of the image file
    kind: str  # one of `questions.PIXEL_KINDS`
    source: str  # "page", "gallery", "label-studio" or "file"
    person: str = ""
    present: tuple[int, ...] = ()
    absent: tuple[int, ...] = ()
    pixels: bytes | None = None  # from `drawings.pack_drawing`
    seconds: float | None = None
    guessed: bool | None = None  # whether the model's guess was right, if it made one
    skipped: bool = False
    origin: str | None = None  # what it was imported from; a later import of that replaces it
    undone: bool = False


@contextlib.contextmanager
def sole_writer(run: Path) -> Iterator[None]:
    """Holds the run's lock, which the system frees however the process ends."""
    if run.is_file():
        raise InputError(f"{run} is a file, but a run is a folder. Choose another --run.")
    if (run / "run.json").exists() and not (run / ANSWERS).exists():
        raise InputError(f"{run} holds a fitted or simulated model. Choose another --run.")
    run.mkdir(parents=True, exist_ok=True)
    try:
        held = FileLock(run / "lock").acquire(timeout=0)
    except Timeout:
        raise InputError(
            f"{run} is in use by another `miml annotate`, `ask` or `tell`. Use that server's page, "
            "or stop it with Ctrl-C first."
        ) from None
    with held:
        yield


class Store:
    """A run's settings, classes and answers. Any thread may call it."""

    def __init__(self, run: Path) -> None:
        self.path, self._lock = run / ANSWERS, threading.RLock()
        with self._explained():
            self.connection = sqlite3.connect(self.path, timeout=30, check_same_thread=False)
            self.connection.execute("PRAGMA synchronous = EXTRA")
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
        """Version 1 is a subset of this one, so a file changes only its number, and on writing."""
        if self._rows("PRAGMA user_version") != [(VERSION,)]:
            self.connection.execute(f"PRAGMA user_version = {VERSION}")

    def settings(self) -> dict[str, Any]:
        return {name: json.loads(value) for name, value in self._rows("SELECT * FROM settings")}

    def set(self, settings: Mapping[str, Any]) -> None:
        stored = self.settings()
        rows = [(k, json.dumps(value)) for k, value in settings.items() if stored.get(k) != value]
        with self._explained(), self.connection:
            self._upgrade()
            self.connection.executemany("INSERT OR REPLACE INTO settings VALUES (?, ?)", rows)

    def classes(self) -> Classes:
        rows = self._rows("SELECT name, colour FROM classes ORDER BY id")
        colours = np.array([list(bytes.fromhex(row[1])) for row in rows], np.uint8).reshape(-1, 3)
        return named_classes([row[0] for row in rows])._replace(colours=colours)

    def add_classes(self, given: Classes) -> list[int]:
        """The index of each given class. New names go last, so no index ever changes."""
        with self._explained(), self.connection:
            stored = self.classes()
            indices = {fold(name): index for index, name in enumerate(stored.names)}
            taken = [colour.tobytes().hex() for colour in stored.colours]
            spare = [colour.tobytes().hex() for colour in default_colours(2 * MAX_CLASSES)]
            for name, colour in zip(given.names, given.colours, strict=True):
                if fold(name) in indices:
                    continue
                if not fold(name) or fold(name) in VOID_NAMES:
                    raise InputError(f"{name!r} cannot be the name of a class.")
                if len(indices) == MAX_CLASSES:
                    raise InputError(f"A run holds up to {MAX_CLASSES} classes.")
                wanted = [colour.tobytes().hex()] * given.coloured + spare[len(indices) :]
                taken.append(next(code for code in wanted if code not in taken))
                self.connection.execute(
                    "INSERT INTO classes VALUES (?, ?, ?)", (len(indices), name, taken[-1])
                )
                indices[fold(name)] = len(indices)
        return [indices[fold(name)] for name in given.names]

    def answers(self) -> list[Answer]:
        """All of them, the undone ones too, in the order they were given."""
        rows = self._rows(f"SELECT {', '.join(Answer._fields)} FROM answers ORDER BY id")
        return [
            Answer(*row[:5], *(tuple(json.loads(listed)) for listed in row[5:7]), *row[7:])  # type: ignore[arg-type]
            for row in rows
        ]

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
            for answer in answers:
                lists = {"present": json.dumps(answer.present), "absent": json.dumps(answer.absent)}
                row = answer._asdict() | lists
                if self.connection.execute(insert, row).rowcount:
                    self.connection.execute(replace, {"origin": answer.origin, "before": before})
                    added.append(answer)
        return added

    def undo(self, key: str) -> None:
        """The row stays, so that a late copy of its request still counts as a duplicate."""
        with self._explained(), self.connection:
            self.connection.execute("UPDATE answers SET undone = 1 WHERE key = ?", (key,))
