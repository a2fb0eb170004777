"""The rule of every writer: a command replaces only what the same kind of command wrote.

A single file is known by how it starts. A folder keeps a hidden record of its files' hashes, so a
file that somebody has edited since is safe too.
"""

import contextlib
import json
import re
import zipfile
from collections.abc import Collection, Iterable, Iterator
from pathlib import Path

from miml_jax.errors import InputError
from miml_jax.io.files import naming_the_path, remove_left_overs, replacing
from miml_jax.io.images import file_hash

RECORD = ".miml-output"
_OF_A_RUN = re.compile(r"(run|check|pool|holds)\.json|lock|token")
_STARTS = {
    "prepare": rb"PK\x03\x04.{26}features\.npy",
    "export": rb'\{"info": \{"description": "miml-jax export"|image,class,source,probability\b'
    rb'|\{"type": "FeatureCollection", "name": "miml-jax objects"',
    "ask": rb'\[\]$|\[\{"data": \{"image": "data:image/jpeg|<View>\s+<Header value="\$question"',
}


def refusal(path: Path, command: str, why: str = "is not from") -> InputError:
    return InputError(
        f"{path} {why} `miml {command}`, and would be overwritten. Choose another --out."
    )


def claim_file(path: Path, command: str) -> None:
    """Refuses a path at which `command` may not write its one file."""
    if path.is_dir():
        raise InputError(f"--out names the file to write, but {path} is a folder.")
    name, is_in_run = path.name.lower(), (path.parent / "answers.sqlite").exists()
    if name.startswith("answers.sqlite") or (is_in_run and _OF_A_RUN.fullmatch(name)):
        raise InputError(f"{path} is the name of a run's own file. Choose another --out.")
    if path.exists():
        if not path.is_file():
            raise refusal(path, command)
        with path.open("rb") as file:
            start = file.read(200)
            # Tasks that have been answered start like those that have not.
            is_other = command == "ask" and b'"annotations":' in start + file.read()
        if command == "prepare" and zipfile.is_zipfile(path):  # other archives have features too
            with contextlib.suppress(zipfile.BadZipFile), zipfile.ZipFile(path) as archive:
                is_other = not {"header.npy", "colours.npy"} <= set(archive.namelist())
        if start and (is_other or not re.match(_STARTS[command], start, re.DOTALL)):
            raise refusal(path, command)
    remove_left_overs(path.parent)


class OutputFolder:
    """A folder in which `command` is about to write the files of these `names`.

    `unrecorded` are those that an output from before there were records lists as its own.
    """

    def __init__(
        self, folder: Path, command: str, names: Iterable[str], unrecorded: Collection[str] = ()
    ) -> None:
        if folder.exists() and not folder.is_dir():
            raise InputError(f"--out names a folder, but {folder} is a file.")
        self.folder, self.command, self._record = folder, command, folder / RECORD
        self._written = self._read() if self._record.exists() else {}
        self._written = self._written or {name: [command, None] for name in unrecorded}
        planned = set[str]()
        for name in names:
            if name.casefold() in planned:
                raise InputError(f"Two files would be named {folder / name}. Rename that image.")
            planned.add(name.casefold())
            if (path := folder / name).exists():
                writer, content = self._written.get(name, (None, None))
                if writer != command:
                    raise refusal(path, command)
                if content not in (None, file_hash(path)):
                    raise refusal(path, command, "has been changed since")
        for parent in {(folder / name).parent for name in self._written}:
            remove_left_overs(parent)
        self._is_open = False

    def _read(self) -> dict[str, list]:
        written = {}
        for line in self._record.read_bytes().splitlines():
            with contextlib.suppress(ValueError, TypeError):  # a kill may cut the last line short
                name, writer, content = json.loads(line)
                written[name] = [writer, content]
        return written

    def _note(self, name: str, content: str | None) -> None:
        if not self._is_open:
            with replacing(self._record) as file:
                lines = (json.dumps([own, *rest]) + "\n" for own, rest in self._written.items())
                file.write("".join(lines).encode())
            self._is_open = True
        with naming_the_path(self._record), self._record.open("a") as record:
            record.write(json.dumps([name, self.command, content]) + "\n")

    @contextlib.contextmanager
    def file(self, name: str) -> Iterator[Path]:
        """The path to write. It is noted beforehand too, so a stopped command can run again."""
        self._note(name, None)
        yield self.folder / name
        self._note(name, file_hash(self.folder / name))

    def write(self, name: str, content: bytes) -> None:
        with self.file(name) as path, replacing(path) as file:
            file.write(content)
