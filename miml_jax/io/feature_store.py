"""Keeps what was computed from images, in files. It is a cache, and may be deleted.

Each writer appends to a pair of files of its own: `NAME.features` has the records, and `NAME.index`
a row for each. So processes and machines share a folder without a lock. A record that fails its
checksum, as after a power cut, counts as missing.
"""

import contextlib
import hashlib
import json
import logging
import struct
import threading
import uuid
import zlib
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from miml_jax.io.files import naming_the_path

_ROW = struct.Struct("<16sQQI")  # a key's digest, and its record's offset, length and CRC-32
_ALIGNMENT = 16
_SPARE = 2**29  # bytes


def _digest(key: bytes) -> bytes:
    return hashlib.blake2b(key, digest_size=16).digest()


def _padded(content: bytes, filler: bytes = b"\0") -> bytes:
    return content + filler * (-len(content) % _ALIGNMENT)


def _packed(arrays: Sequence[Any]) -> bytes:
    """A line of JSON, and the arrays. Those of int16 are maps, which compress well."""
    arrays = [np.asarray(array) for array in arrays]
    parts = [zlib.compress(x.tobytes(), 1) if x.dtype == np.int16 else x.tobytes() for x in arrays]
    header = [(x.dtype.str, x.shape, len(part)) for x, part in zip(arrays, parts, strict=True)]
    line = _padded(json.dumps(header).encode() + b" ", b" ")[:-1] + b"\n"
    return line + b"".join(map(_padded, parts))


def _unpacked(record: memoryview) -> list[np.ndarray]:
    start, arrays = bytes(record[:2048]).index(b"\n") + 1, []
    for dtype, shape, length in json.loads(bytes(record[:start])):
        part: Any = record[start : start + length]
        part = zlib.decompress(part) if np.dtype(dtype) == np.int16 else part
        arrays.append(np.frombuffer(part, dtype).reshape(shape))
        start += length + -length % _ALIGNMENT
    return arrays


class FeatureStore:
    """Any thread may call it. Without a `folder` it keeps nothing.

    What cannot be written stays in memory, up to so many `spare` bytes.
    """

    def __init__(self, folder: str | Path | None, spare: int = _SPARE) -> None:
        self.folder, self._spare = None if folder is None else Path(folder), spare
        self._lock, self._own = threading.RLock(), uuid.uuid4().hex
        self._rows: dict[bytes, tuple[str, int, int, int]] = {}
        self._read: dict[str, int] = {}  # bytes of each index
        self._unwritten: dict[bytes, bytes] = {}
        self.refresh()

    def refresh(self) -> None:
        """Takes in what other writers have added."""
        with self._lock, contextlib.suppress(OSError):
            paths = () if self.folder is None else self.folder.glob("*.index")
            for path in sorted(paths, key=lambda path: path.stat().st_mtime_ns):
                with path.open("rb") as file:
                    file.seek(done := self._read.get(name := path.stem, 0))
                    rows = file.read()
                rows = rows[: len(rows) - len(rows) % _ROW.size]
                self._read[name] = done + len(rows)
                self._rows.update({k: (name, *rest) for k, *rest in _ROW.iter_unpack(rows)})  # type: ignore[misc]

    def has(self, key: bytes) -> bool:
        return _digest(key) in self._rows or key in self._unwritten

    def _record(self, key: bytes) -> bytes:
        """No file stays open, as a folder may have thousands."""
        name, offset, length, checksum = self._rows[_digest(key)]
        with Path(self.folder or "", f"{name}.features").open("rb") as file:
            file.seek(offset)
            if zlib.crc32(record := file.read(length)) != checksum:
                raise ValueError("The record is damaged.")
        return record

    def load(self, key: bytes, kind: Any) -> Any:
        """The NamedTuple of read-only arrays under `key`, or None if it is missing or damaged."""
        with contextlib.suppress(KeyError, OSError, ValueError):
            return kind(*_unpacked(memoryview(self._unwritten.get(key) or self._record(key))))
        return None

    def save(self, key: bytes, value: Sequence[Any]) -> None:
        if self.folder is None:
            return
        record = _packed(value)
        with self._lock, naming_the_path(self.folder):
            try:
                self.folder.mkdir(parents=True, exist_ok=True)
                with (self.folder / f"{self._own}.features").open("ab") as file:
                    place = file.tell(), len(record), zlib.crc32(record)
                    file.write(record)
                self._note(key, *place)
            except OSError as error:
                self._own = uuid.uuid4().hex  # half a row would shift all that follow
                if len(record) > self._spare:
                    raise
                if not self._unwritten:
                    message = "Nothing new is kept in the cache %s: %s."
                    logging.getLogger(__name__).warning(message, self.folder, error.strerror)
                self._unwritten[key], self._spare = record, self._spare - len(record)

    def save_as(self, key: bytes, same: bytes) -> None:
        """Gives a further key to a record that this store has saved."""
        with self._lock:
            self._note(key, *self._rows[_digest(same)][1:])

    def _note(self, key: bytes, offset: int, length: int, checksum: int) -> None:
        assert self.folder is not None
        with (self.folder / f"{self._own}.index").open("ab") as file:
            file.write(_ROW.pack(_digest(key), offset, length, checksum))
        self._rows[_digest(key)] = self._own, offset, length, checksum
