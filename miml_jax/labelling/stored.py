"""The model of a run's stored answers, even if the one that was last saved is older."""

import contextlib
import hashlib
import json
import logging
from collections.abc import Iterable
from pathlib import Path

from miml_jax.errors import InputError
from miml_jax.io.classes import Classes
from miml_jax.labelling.run import Labelling, load_labelling
from miml_jax.labelling.sources import Sources, open_pool
from miml_jax.store import checkpoint
from miml_jax.store.answers import Answer, Store
from miml_jax.store.checkpoint import ANSWERS, Run


def _digest(classes: Classes, answers: Iterable[Answer]) -> str:
    live = sorted((answer.key, sorted(answer.present)) for answer in answers if not answer.undone)
    said = [classes.names, classes.colours.tolist(), classes.counted, live]
    return hashlib.sha256(json.dumps(said, default=int).encode()).hexdigest()


def save_model(labelling: Labelling, folder: Path) -> None:
    """With a digest of the answers that it is of, if it has learned any."""
    if labelling.has_model():
        digest = _digest(labelling.classes, labelling.history.values())
        checkpoint.save_run(folder, labelling.as_run(), digest)


def load_run(folder: str | Path, weights: str | None = None) -> Run:
    """The model of a run from `miml fit`, `simulate` or `annotate`.

    If the answers that stand are not those that it was saved with, it is learned anew, which takes
    the run's images. `weights` is then a folder with DINOv2's files, as `--weights`.
    """
    if not (folder := Path(folder)).joinpath(ANSWERS).is_file():
        return checkpoint.load_run(folder)
    logger = logging.getLogger(__name__)
    with contextlib.closing(Store(folder)) as store:
        catalogue, answers = store.contents()
        if not any(not (a.undone or a.skipped) and (a.present or a.pixels) for a in answers):
            raise InputError(f"{folder} holds no model, as no answer in it names a class.")
        is_saved = (folder / "run.json").is_file()
        if is_saved and checkpoint.saved_digest(folder) in (
            None,  # a model from before there were digests draws what it drew
            _digest(catalogue.classes(), answers),
        ):
            return checkpoint.load_run(folder)
        logger.info("The model in %s is not that of all its answers, and is learned anew.", folder)
        try:
            labelling = load_labelling(open_pool(store, flags=Sources(weights=weights)), store)
        except InputError as error:
            if not is_saved:
                raise
            logger.warning("%s So this is the older model, which lacks the latest changes.", error)
            return checkpoint.load_run(folder)
    if not labelling.has_model():
        raise InputError(f"{folder} holds no model, as no answer in it names a class.")
    return checkpoint.calibrated(labelling.as_run(), folder)
