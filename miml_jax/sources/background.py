"""Describes a folder's images while people answer, at the lowest priority.

On a CPU that takes a process of its own, as threads share the interpreter and XLA's workers with
the page. It ends when its parent does. An accelerator belongs to one process, so there the
session's worker does it, a few images at a time.
"""

import contextlib
import itertools
import json
import logging
import os
import pickle
import subprocess
import sys
import tempfile
import threading
from collections.abc import Iterator, Sequence
from pathlib import Path

from miml_jax.io.feature_store import FeatureStore
from miml_jax.numerics.platforms import is_cpu
from miml_jax.sources.describer import PixelDescriber
from miml_jax.sources.image_files import UnreadableImage, image_file
from miml_jax.sources.workers import each_image
from miml_jax.vision.backbones.batching import calls_at_once

Outcome = tuple[str, str | None]  # an image's name, and why it cannot be read
_CANNOT_WRITE = 28  # the exit status of a process whose disk is full
_PROGRAM = """
import os, pickle, sys
getattr(os, "nice", int)(19)
sys.path[:] = pickle.load(sys.stdin.buffer)
from miml_jax.sources.background import work
work()
"""


def _outcomes(describer: PixelDescriber, folder: Path, names: Sequence[str]) -> Iterator[Outcome]:
    def describe(name: str) -> Outcome:
        try:
            describer.survey(image_file(folder / name, describer.store))
        except UnreadableImage as error:
            return name, str(error)
        return name, None

    return each_image(describe, folder, names)


def _end_with_parent() -> None:
    os.read(0, 1)
    os._exit(0)


def work() -> None:
    """The process's own: it reads its job, and writes a line for each image."""
    recipe, cache, folder, names = pickle.load(sys.stdin.buffer)
    threading.Thread(target=_end_with_parent, daemon=True).start()
    describer = PixelDescriber(recipe, FeatureStore(cache, spare=0))
    with os.fdopen(os.dup(1), "w") as lines:
        os.dup2(2, 1)  # a user's backbone may print
        try:
            for outcome in _outcomes(describer, folder, names):
                print(json.dumps(outcome), file=lines, flush=True)
        except OSError:
            os._exit(_CANNOT_WRITE)


class Background:
    def __init__(self, describer: PixelDescriber, folder: Path) -> None:
        self._describer, self._folder = describer, folder
        self._process: subprocess.Popen[bytes] | None = None
        self._left: Sequence[str] = ()
        self._here: Iterator[Outcome] | None = None
        self._is_to_start, self._is_stopped, self._lock = False, False, threading.Lock()
        self._files = contextlib.ExitStack()

    def start(self, names: Sequence[str]) -> None:
        """The process starts with the next call of `finished`."""
        with self._lock:
            self._left, self._is_to_start = names, is_cpu()

    def _start_process(self) -> None:
        self._files.close()
        with contextlib.suppress(BrokenPipeError):
            # A file, unlike a pipe, can be read without waiting on any system.
            path = Path(self._files.enter_context(tempfile.TemporaryDirectory()), "outcomes")
            out, self._lines = (self._files.enter_context(path.open(mode)) for mode in ("wb", "rb"))
            self._process = process = self._files.enter_context(
                subprocess.Popen(
                    [sys.executable, "-c", _PROGRAM],
                    stdin=subprocess.PIPE,
                    stdout=out,
                    stderr=subprocess.DEVNULL,
                    process_group=0,  # beyond Ctrl-C. In a new session, `nice` would not count
                )
            )
            assert process.stdin
            job = self._describer.recipe, self._describer.cache, self._folder, self._left
            process.stdin.write(pickle.dumps(sys.path) + pickle.dumps(job))
            process.stdin.flush()
        self._is_to_start = False

    def stop(self) -> None:
        with self._lock, contextlib.suppress(BrokenPipeError), self._files:
            self._is_stopped = True
            if self._process:
                self._process.kill()

    def finished(self) -> list[Outcome]:
        """The names that the describer's store has got since the last call, in order.

        While the disk is full it raises, and the next call tries again.
        """
        with self._lock:
            if self._is_stopped or not self._left:
                return []
            if self._is_to_start:
                self._start_process()
            if self._process:
                has_ended = self._process.poll() is not None
                whole, _, rest = self._lines.read().rpartition(b"\n")
                self._lines.seek(-len(rest), os.SEEK_CUR)
                if found := [tuple(json.loads(line)) for line in whole.splitlines()]:
                    self._describer.store.refresh()
                elif self._process.returncode == _CANNOT_WRITE:
                    self._is_to_start = True
                    raise OSError(f"{self._describer.cache} cannot be written. Is its disk full?")
                elif has_ended:
                    logging.getLogger(__name__).warning(
                        "Describing goes on here, as its process ended."
                    )
                    self._process = None
            else:
                here = self._here or _outcomes(self._describer, self._folder, self._left)
                self._here = None
                found, self._here = list(itertools.islice(here, calls_at_once())), here
            self._left = self._left[len(found) :]
            return found
