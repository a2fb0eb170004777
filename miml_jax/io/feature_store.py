"""Keeps what was computed from images, in memory-mapped files. It is a cache, and may be deleted.

Each writer appends to a pair of files of its own: `NAME.features` has the records, and `NAME.index`
a row for each. So processes and machines share a folder without a lock. A record that fails its
checksum, as after a power cut, counts as missing.
"""

import contextlib
import hashlib
import json
import mmap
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
    """Any thread may call it. Without a `folder` it keeps nothing."""

    def __init__(self, folder: str | Path | None) -> None:
        self.folder = None if folder is None else Path(folder)
        self._lock, self._own = threading.RLock(), uuid.uuid4().hex
        self._rows: dict[bytes, tuple[str, int, int, int]] = {}
        self._read: dict[str, int] = {}  # bytes of each index
        self._maps: dict[str, mmap.mmap] = {}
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
        return _digest(key) in self._rows

    def _mapped(self, name: str, end: int) -> memoryview:
        assert self.folder is not None
        path = self.folder / f"{name}.features"
        # Reading a map past the end of its file would kill the process.
        if path.stat().st_size < end:
            raise ValueError("The file is cut short.")
        with self._lock:
            if name not in self._maps or len(self._maps[name]) < end:
                with path.open("rb") as file:
                    self._maps[name] = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)
            return memoryview(self._maps[name])

    def load(self, key: bytes, kind: Any) -> Any:
        """The NamedTuple of read-only arrays under `key`, or None if it is missing or damaged."""
        with contextlib.suppress(KeyError, OSError, ValueError):
            name, offset, length, checksum = self._rows[_digest(key)]
            record = self._mapped(name, offset + length)[offset : offset + length]
            if zlib.crc32(record) == checksum:
                return kind(*_unpacked(record))
        return None

    def save(self, key: bytes, value: Sequence[Any]) -> None:
        if self.folder is None:
            return
        record = _packed(value)
        with self._lock, naming_the_path(self.folder):
            self.folder.mkdir(parents=True, exist_ok=True)
            try:
                with (self.folder / f"{self._own}.features").open("ab") as file:
                    place = file.tell(), len(record), zlib.crc32(record)
                    file.write(record)
                self._note(key, *place)
            except OSError:
                self._own = uuid.uuid4().hex  # half a row would shift all that follow
                raise
            if not place[0]:  # the folder may have been deleted since
                self._maps.pop(self._own, None)

    def save_as(self, key: bytes, same: bytes) -> None:
        """Gives a further key to a record that this store has saved."""
        with self._lock:
            self._note(key, *self._rows[_digest(same)][1:])

    def _note(self, key: bytes, offset: int, length: int, checksum: int) -> None:
        assert self.folder is not None
        with (self.folder / f"{self._own}.index").open("ab") as file:
            file.write(_ROW.pack(_digest(key), offset, length, checksum))
        self._rows[_digest(key)] = self._own, offset, length, checksum
