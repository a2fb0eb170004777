"""The rule of every writer: a command replaces only what the same kind of command wrote.

A single file is known by how it starts. A folder keeps a hidden record of its files' hashes, so a
file that somebody has edited since is safe too.
"""

import contextlib
import json
import os
import re
import zipfile
import zlib
from collections.abc import Collection, Iterable, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from miml_jax.errors import InputError
from miml_jax.io.files import naming_the_path, remove_left_overs, replacing
from miml_jax.io.images import file_hash

RECORD, UNFINISHED = ".miml-output", "UNFINISHED.txt"
_UNFINISHED_TEXT = """`miml {}` is still writing this folder, or was stopped.
Files may be missing, or be from an earlier time. Run it again.
"""
_OF_A_RUN = re.compile(r"(run|check|pool|holds|comparison)\.json|learned\.sqlite|lock|token")
_STARTS = {
    "prepare": rb"PK\x03\x04.{26}features\.npy",
    "export": rb'\{"info": \{"description": "miml-jax export"|image,class,source,probability\b'
    rb'|\{"type": "FeatureCollection", "name": "miml-jax objects"|\x08.\x12\x08miml-jax',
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


class Output(NamedTuple):
    """What a folder is written with. A later output of the same replaces all of an earlier one."""

    command: str
    form: str
    images: Path  # the folder that it is about
    summaries: Sequence[str] = ()  # the files that speak of all the others

    def name(self) -> str:
        return f"{self.form} {zlib.crc32(os.fsencode(self.images.resolve())):08x}"


class _Written(NamedTuple):
    command: str
    content: str | None  # its hash, once it is complete
    output: str | None = None


class OutputFolder(contextlib.AbstractContextManager):
    """A folder in which the files of these `names` are about to be written, and the summaries.

    From the first file to the last, it has no summary and says that it is unfinished. Then what is
    left of the earlier output goes. `unrecorded` are the files that an output from before there
    were records lists as its own.
    """

    def __init__(
        self, folder: Path, output: Output, names: Iterable[str], unrecorded: Collection[str] = ()
    ) -> None:
        if folder.exists() and not folder.is_dir():
            raise InputError(f"--out names a folder, but {folder} is a file.")
        self.folder, self._output, self._record = folder, output, folder / RECORD
        self._own, command = _Written(output.command, None, output.name()), output.command
        self._earlier = self._read() if self._record.exists() else {}
        self._earlier = self._earlier or dict.fromkeys(unrecorded, _Written(command, None))
        # Records once named no output. One that is about to be overwritten was the same.
        for name in unrecorded if set(names := list(names)) & set(unrecorded) else ():
            if (written := self._earlier.get(name)) and written.content and not written.output:
                self._earlier[name] = written._replace(output=self._own.output)
        planned = set[str]()
        for name in (*names, *output.summaries, UNFINISHED):
            if name.casefold() in planned:
                raise InputError(f"Two files would be named {folder / name}. Rename that image.")
            planned.add(name.casefold())
            if (path := folder / name).exists():
                if name not in self._earlier or self._earlier[name].command != command:
                    raise refusal(path, command)
                if not self._is_untouched(name):
                    raise refusal(path, command, "has been changed since")
        for parent in {(folder / name).parent for name in self._earlier}:
            remove_left_overs(parent)
        self._new: dict[str, _Written] = {}

    def _read(self) -> dict[str, _Written]:
        written = {}
        for line in self._record.read_bytes().splitlines():
            with contextlib.suppress(ValueError, TypeError):  # a kill may cut the last line short
                name, *rest = json.loads(line)
                written[name] = _Written(*rest)
        return written

    def _is_untouched(self, name: str) -> bool:
        return self._earlier[name].content in (None, file_hash(self.folder / name))

    def _save_record(self) -> None:
        with replacing(self._record) as file:
            rows = (self._earlier | self._new).items()
            file.write("".join(json.dumps([name, *own]) + "\n" for name, own in rows).encode())

    def _begin(self) -> None:
        self._new[UNFINISHED] = self._own
        self._save_record()
        with naming_the_path(path := self.folder / UNFINISHED):
            path.write_text(_UNFINISHED_TEXT.format(self._own.command), encoding="utf-8")
        for name in self._output.summaries:
            (self.folder / name).unlink(missing_ok=True)

    def __exit__(self, failure: object, *_: object) -> None:
        if failure or not self._new:
            return
        new, root = {name.casefold() for name in self._new}, self.folder.resolve()
        for name, written in list(self._earlier.items()):
            if written._replace(content=None) == self._own and name.casefold() not in new:
                path = self.folder / name
                if (
                    path.is_file()
                    and path.resolve().is_relative_to(root)
                    and self._is_untouched(name)
                ):
                    path.unlink()
                    del self._earlier[name]
        (self.folder / UNFINISHED).unlink()
        for files in (self._earlier, self._new):
            files.pop(UNFINISHED, None)
        self._save_record()

    def _note(self, name: str, content: str | None) -> None:
        if not self._new:
            self._begin()
        self._new[name] = self._own._replace(content=content)
        with naming_the_path(self._record), self._record.open("a") as record:
            record.write(json.dumps([name, *self._new[name]]) + "\n")

    @contextlib.contextmanager
    def file(self, name: str) -> Iterator[Path]:
        """The path to write. It is noted beforehand too, so a stopped command can run again."""
        self._note(name, None)
        yield self.folder / name
        self._note(name, file_hash(self.folder / name))

    def write(self, name: str, content: bytes) -> None:
        with self.file(name) as path, replacing(path) as file:
            file.write(content)
