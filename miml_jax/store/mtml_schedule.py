"""Saves each class as it finishes, so that a fit resumes, and shares the classes among processes.

Processes exchange their classes through the run's folder. So a class that another process has
finished is no different from one that was finished before a kill.
"""

import hashlib
import logging
import shutil
import time
import zipfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import jax
import numpy as np
from tqdm import tqdm

from miml_jax.errors import InputError
from miml_jax.io.files import replacing
from miml_jax.mtml.pool import Column, Schedule, Work, in_groups
from miml_jax.store.sharing import POLL, meet

FOLDER = "unfinished-classes"
VERSION = 1  # part of the fingerprint, so that another version's classes are never read


def fingerprint(*inputs: Any) -> str:
    """A name for the fit of these pytrees, such as the learner, its settings and its data."""
    leaves, structure = jax.tree.flatten(inputs)
    digest = hashlib.sha256(f"{VERSION} {structure}".encode())
    for leaf in map(np.ascontiguousarray, leaves):
        digest.update(f"{leaf.dtype} {leaf.shape}".encode())
        digest.update(leaf.tobytes())
    return digest.hexdigest()[:16]


def _load(path: Path) -> Column | None:
    try:
        with path.open("rb") as file, np.load(file) as stored:
            return Column(stored["rows"], stored["values"])
    except (FileNotFoundError, zipfile.BadZipFile, ValueError, KeyError, EOFError):
        return None


def saved_schedule(folder: Path, process: int = 0, processes: int = 1) -> Schedule:
    """A schedule that keeps its classes in `folder`, which must serve one fit only.

    This process works on every `processes`-th class, and waits for the others.
    """
    meet(folder, process, processes)

    def schedule(stage: str, work: Work, classes: int) -> list[Column]:
        paths = [folder / f"{stage}-{label}.npz" for label in range(classes)]
        own = range(process, classes, processes)
        left: Sequence[int] = [label for label in own if _load(paths[label]) is None]
        if done := len(own) - len(left):
            text = "Resuming: the %s of %d of %d classes were saved earlier."
            logging.getLogger(__name__).warning(text, stage, done, len(own))
        with tqdm(desc=stage, total=len(own), initial=done, unit="class", disable=None) as bar:
            for group in in_groups(left):
                for label, column in zip(group, work(group), strict=True):
                    with replacing(paths[label]) as file:
                        np.savez(file, rows=column.rows, values=column.values)
                bar.update(len(group))
        columns = []
        for path in paths:
            # If its process has died, `jax.distributed` ends this one too.
            while (saved := _load(path)) is None:
                if processes == 1 or not folder.exists():
                    raise InputError(f"{path} was removed during the fit. Run it again.")
                time.sleep(POLL)
            columns.append(saved)
        return columns

    return schedule


def leave(folder: Path, process: int, processes: int) -> None:
    """Says that this process needs the saved classes no more. The first waits until none does."""
    (folder / f"process-{process}").unlink(missing_ok=True)
    while process == 0 and any((folder / f"process-{i}").exists() for i in range(processes)):
        time.sleep(POLL)


def clear(run: Path) -> None:
    """Removes the saved classes of every fit in `run`, once a model has taken their place."""
    shutil.rmtree(run / FOLDER, ignore_errors=True)
