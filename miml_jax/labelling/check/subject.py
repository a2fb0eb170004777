"""What a check judges and `miml measure` counts: a run's pool, with the masks that it exports."""

import contextlib
import tempfile
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
from jaxtyping import Float

from miml_jax.bags import ABSENT
from miml_jax.errors import InputError
from miml_jax.io.classes import Classes
from miml_jax.labelling.check.frame import Frame
from miml_jax.labelling.knowledge import is_named
from miml_jax.labelling.layers import drawn_at
from miml_jax.labelling.run import Labelling, load_labelling
from miml_jax.labelling.sources import Sources, open_pool
from miml_jax.numerics.arrays import in_blocks
from miml_jax.quality import Guesses, calibrated
from miml_jax.sources.describer import PixelDescriber, is_of_pixels
from miml_jax.sources.image_files import ImageFile, image_file, leaving_out
from miml_jax.sources.network_describer import describer_for
from miml_jax.sources.objects import with_objects
from miml_jax.sources.painting import Painting, likeliest, paint_pixels
from miml_jax.sources.workers import each_image
from miml_jax.store.answers import Store
from miml_jax.store.catalogue import Catalogue
from miml_jax.store.checkpoint import ANSWERS, Run, load_run, mask_classes
from miml_jax.store.folders import load_pool_record


class Subject(NamedTuple):
    run: Run
    folder: Path
    images: Sequence[ImageFile]
    describer: PixelDescriber
    indices: Sequence[int | None]  # for each class's id, the index that it counts as
    labelling: Labelling | None = None  # of a run that people answer
    lasting_cache: str | None = None  # the describer's, unless that is a temporary one

    def names(self) -> list[str]:
        return [image.path.relative_to(self.folder).as_posix() for image in self.images]

    def classes(self) -> Classes:
        return mask_classes(self.run)

    def painting(self, bag: int, scale: float | None = None) -> Painting:
        """With its objects, as `miml export` or `miml predict` writes them."""
        image, model = self.images[bag], self.run.model
        if self.labelling is not None:
            painted = self.labelling.painting(bag, image.size, scale)[0]
            return painted._replace(objects=self.labelling.objects(bag))
        painted = paint_pixels(self.describer, image, model, scale=scale)
        return with_objects(painted, self.describer, image, model)

    def guesses(self, pixels: Frame) -> Guesses:
        """What the masks say at these pixels."""
        found: Float[np.ndarray, "pixel outputs"] = np.array(
            calibrated(in_blocks(self.run.model.posteriors, pixels.features), 1)
        )
        for bag in () if self.labelling is None else np.unique(pixels.images).tolist():
            assert self.labelling is not None
            if answers := self.labelling.answers.get(bag):
                rows = np.flatnonzero(pixels.images == bag)
                own = found[rows] + 1e-30 * np.asarray(self.labelling.state.belief.counts > 0)
                own[:, :-1] *= self.labelling.annotations.tags[bag] != ABSENT
                own[:, -1] += own.sum(axis=1) == 0
                own /= own.sum(axis=1, keepdims=True)
                # People err too, so their pixels keep some of the model's doubt.
                given = drawn_at(answers, pixels.places[rows], self.images[bag].size)
                named = np.flatnonzero(is_named(given))
                own[named] *= 0.1
                own[named, np.maximum(given[named], -1)] += 0.9
                found[rows] = own
        return Guesses(found[:, :-1], likeliest(found[:, :-1]).astype(np.int32), pixels.areas)


def subject_of(labelling: Labelling, catalogue: Catalogue) -> Subject:
    if not labelling.has_model():
        raise InputError("No answer names a class yet, so there are no masks.")
    pool = (labelling := labelling.whole()).pool
    images = [pool.file(bag) for bag in range(len(pool.images))]
    run, indices = labelling.as_run(), catalogue.indices()
    return Subject(
        run, pool.folder, images, pool.describer, indices, labelling, str(pool.describer.cache)
    )


@contextlib.contextmanager
def open_subject(
    folder: Path, weights: str | None = None, cache: str | None = None
) -> Iterator[Subject]:
    """The pool of any run that was learned on pixels. It changes nothing but caches."""
    if (folder / ANSWERS).is_file():
        with contextlib.closing(Store(folder)) as store:
            own = open_pool(store, flags=Sources(weights=weights, cache=cache))
            subject = subject_of(load_labelling(own, store), store.catalogue())
        yield subject
        return
    run = load_run(folder)
    if not is_of_pixels(run.recipe):
        raise InputError(f"{folder} was learned from a bags file, and has no pool of images.")
    pool = load_pool_record(folder)
    if not pool.folder.is_dir():
        raise InputError(f"The run's images were in {pool.folder}, which is not there now.")
    read = leaving_out(lambda name: image_file(pool.folder / name))
    images, ids = (
        list(each_image(read, pool.folder, pool.names, "Opening")),
        range(len(run.classes)),
    )
    with tempfile.TemporaryDirectory() as scratch:
        describer = describer_for(run.recipe, run.model, cache or pool.cache or scratch, weights)
        yield Subject(run, pool.folder, images, describer, ids, None, cache or pool.cache)
