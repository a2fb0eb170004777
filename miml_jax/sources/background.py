"""Describes a folder's images while people answer, at the lowest priority.

On a CPU that takes a process of its own, as threads share the interpreter and XLA's workers with
the page. It ends when its parent does. An accelerator belongs to one process, so there it is a
thread's work.
"""

import contextlib
import json
import logging
import os
import pickle
import subprocess
import sys
import threading
from collections.abc import Iterator, Sequence
from pathlib import Path

from miml_jax.io.dataset import Recipe
from miml_jax.numerics.platforms import is_cpu
from miml_jax.sources.describer import PixelDescriber
from miml_jax.sources.image_files import UnreadableImage, image_file
from miml_jax.sources.workers import each_image

Outcome = tuple[str, str | None]  # an image's name, and why it cannot be read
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
    with os.fdopen(os.dup(1), "w") as lines:
        os.dup2(2, 1)  # a user's backbone may print
        for outcome in _outcomes(PixelDescriber(recipe, cache), folder, names):
            print(json.dumps(outcome), file=lines, flush=True)


class Background:
    def __init__(self, describer: PixelDescriber, folder: Path) -> None:
        self._describer, self._folder = describer, folder
        self._process: subprocess.Popen[bytes] | None = None
        self._stopped = False

    def stop(self) -> None:
        self._stopped = True
        if self._process:
            self._process.kill()

    def _apart(self, recipe: Recipe, names: Sequence[str]) -> Iterator[Outcome]:
        pipe, job = subprocess.PIPE, (recipe, self._describer.cache, self._folder, names)
        command = [sys.executable, "-c", _PROGRAM]
        with (
            contextlib.suppress(BrokenPipeError),
            subprocess.Popen(
                command, stdin=pipe, stdout=pipe, stderr=subprocess.DEVNULL, start_new_session=True
            ) as process,
        ):
            assert process.stdin and process.stdout
            self._process = process
            if not self._stopped:
                process.stdin.write(pickle.dumps(sys.path) + pickle.dumps(job))
                process.stdin.flush()
                for line in process.stdout:
                    self._describer.store.refresh()
                    yield tuple(json.loads(line))

    def describe(self, names: Sequence[str]) -> Iterator[Outcome]:
        """Each name, in order, once the describer's store has it."""
        done = 0
        for outcome in self._apart(self._describer.recipe, names) if is_cpu() and names else ():
            done += 1
            yield outcome
        if self._stopped or done == len(names):
            return
        if is_cpu():
            logging.getLogger(__name__).warning("Describing goes on here, as its process ended.")
        for outcome in _outcomes(self._describer, self._folder, names[done:]):
            if self._stopped:
                return
            yield outcome
