"""A run's folder: who may write it, and what a fitted or simulated run has learned from."""

import contextlib
import json
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from filelock import FileLock, Timeout

from miml_jax.errors import InputError
from miml_jax.io.classes import Classes
from miml_jax.io.files import read_json, remove_left_overs, replacing, replacing_path
from miml_jax.io.outputs import refusal
from miml_jax.store.answers import Answer, Store
from miml_jax.store.checkpoint import ANSWERS
from miml_jax.store.checks import CHECK
from miml_jax.store.values import load_header

FORMAT, VERSION = "miml-jax pool", 1
UNFINISHED = ".unfinished"  # the folder from which a stopped command resumes
COMPARISON = "comparison.json"
_POOL, _LEARNED = "pool.json", "learned.sqlite"
_OF_A_MODEL = ("run.json", _POOL, _LEARNED, CHECK, "report.html")
# What each command writes. The first file says whose the others are.
_FILES = {
    "fit": (*_OF_A_MODEL, "instances.csv", "network.csv", "network.png"),
    "simulate": (*_OF_A_MODEL, "questions.csv", "curve.csv"),
    "train": (*_OF_A_MODEL, COMPARISON),
    "cost": ("cost.json", "cost.csv", "cost.png"),
    "annotate": ("run.json", CHECK, "holds.json", "token"),
}


@contextlib.contextmanager
def _locked(folder: Path, advice: str) -> Iterator[None]:
    """The system frees the lock however the process ends."""
    folder.mkdir(parents=True, exist_ok=True)
    if (lock := folder / "lock").exists() and lock.stat().st_size:  # locking would empty it
        raise InputError(f"{lock} is not a run's lock. Choose another folder.")
    try:
        held = FileLock(lock).acquire(timeout=0)
    except Timeout:
        raise InputError(f"{folder} is in use by another {advice}") from None
    with held:
        for inner in (folder, folder / "cache", folder / UNFINISHED):
            remove_left_overs(inner)
        yield


def _is_ours(header: Path) -> bool:
    with contextlib.suppress(InputError, LookupError, TypeError, AttributeError):
        return bool(read_json(header)["format"].startswith("miml-jax "))
    return False


def _refuse_others_files(folder: Path, command: str) -> None:
    for name in _FILES[command]:
        if (folder / name).exists():
            raise refusal(folder / name, command)


@contextlib.contextmanager
def claimed(given: str | Path, command: str) -> Iterator[Path]:
    """The folder of a fitted or simulated run, for this process alone, before time is spent."""
    if ((folder := Path(given)) / ANSWERS).exists():
        raise InputError(f"{folder} holds a person's answers. Choose another --out.")
    if folder.is_file():
        raise InputError(f"{folder} is a file, but a run is a folder. Choose another --out.")
    if not _is_ours(folder / _FILES[command][0]):
        _refuse_others_files(folder, command)
    with _locked(folder, "`miml` command. Wait for it, or choose another --out."):
        yield folder


@contextlib.contextmanager
def sole_writer(run: Path) -> Iterator[None]:
    """The folder of a run that people answer, for this process alone."""
    if run.is_file():
        raise InputError(f"{run} is a file, but a run is a folder. Choose another --run.")
    if not (run / ANSWERS).exists():
        if _is_ours(run / "run.json"):
            raise InputError(f"{run} holds a fitted or simulated model. Choose another --run.")
        _refuse_others_files(run, "annotate")
    advice = "Use that server's page, or stop it with Ctrl-C first."
    with _locked(run, f"`miml annotate`, `ask` or `tell`. {advice}"):
        yield


def remove_reports(run: Path) -> None:
    """Those of the model that is about to be replaced, whichever command has made it."""
    if _is_ours(run / "run.json"):
        for name in {*_FILES["fit"], *_FILES["simulate"], COMPARISON} - {
            "run.json",
            _POOL,
            _LEARNED,
        }:
            (run / name).unlink(missing_ok=True)


class PoolRecord(NamedTuple):
    folder: Path
    names: Sequence[str]
    cache: str | None


def save_pool_record(run: Path, pool: PoolRecord) -> None:
    """A simulated check of the folder's earlier model goes, as its classes may be others."""
    paths = {"folder": pool.folder, "cache": pool.cache}
    content = {name: path and str(Path(path).resolve()) for name, path in paths.items()}
    with replacing(run / _POOL) as file:
        header = {"format": FORMAT, "version": VERSION}
        file.write(json.dumps(header | content | {"names": pool.names}).encode())
    (run / CHECK).unlink(missing_ok=True)


def load_pool_record(run: Path) -> PoolRecord:
    stored = load_header(path := run / _POOL, FORMAT, VERSION)
    try:
        return PoolRecord(Path(stored["folder"]), list(stored["names"]), stored["cache"])
    except (KeyError, TypeError) as error:
        raise InputError(f"{path} is damaged: {error!r}.") from error


def save_learned(run: Path, classes: Classes, answers: Iterable[Answer]) -> None:
    """The answers that the run's model has learned, which a network can then learn too."""
    with (
        replacing_path(run / _LEARNED) as path,
        contextlib.closing(Store(path.parent, path.name)) as store,
    ):
        store.add_classes(classes)
        store.add(answers)


def load_learned(run: Path) -> list[Answer] | None:
    """None for a run from before they were kept."""
    if not (run / _LEARNED).is_file():
        return None
    with contextlib.closing(Store(run, _LEARNED)) as store:
        return store.answers()
