"""The times that a run's people took, as the table that `miml cost` learns from."""

import contextlib
from pathlib import Path

import numpy as np

from miml_jax.cost.kernel_model import FEWEST
from miml_jax.cost.timings import Timings
from miml_jax.errors import InputError
from miml_jax.io.images import find_images
from miml_jax.io.names import fold
from miml_jax.io.seconds import SecondsTable
from miml_jax.labelling.prices import is_timed
from miml_jax.labelling.run import require_answers
from miml_jax.questions import KINDS, MASK
from miml_jax.store.answers import Store
from miml_jax.wording import number_of


def run_timings(run: Path, images: str | None = None) -> tuple[str, list[str], SecondsTable]:
    """The images' folder and names, and their times. `images` is that folder, if it has moved."""
    require_answers(run)
    with contextlib.closing(Store(run)) as store:
        answers, last_seen = store.answers(), store.settings("name")
        folder = images or store.settings()["images"]
    places = {name: place for place, name in enumerate(find_images(folder))}
    people: dict[str, tuple[int, str]] = {}
    rows = [
        (
            places[last_seen[answer.picture]],
            answer.seconds,
            people.setdefault(fold(answer.person), (len(people), answer.person))[0],
            KINDS.index(answer.kind),
        )
        for answer in answers
        if is_timed(answer) and answer.kind in KINDS and last_seen.get(answer.picture) in places
    ]
    if (masks := len({row[0] for row in rows if KINDS[row[3]] == MASK})) < FEWEST:
        raise InputError(
            f"{run} has timed the masks of {number_of(masks, 'image')} in {folder}, and a cost "
            f"model needs {FEWEST}. Only masks that were asked for count, and no corrections."
        )
    timings = Timings(*map(np.array, zip(*rows, strict=True)))
    return (
        folder,
        list(places),
        SecondsTable(timings, tuple(n for _, n in people.values()), str(run)),
    )
