"""Applies a run to a folder of images."""

import contextlib
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path

from miml_jax.errors import InputError
from miml_jax.io.bands import for_folder, read_for, scaling_in, with_reading
from miml_jax.io.images import find_images, output_names
from miml_jax.io.masks import is_written_mask
from miml_jax.io.origins import Origin, origins_of
from miml_jax.io.outputs import Output, OutputFolder
from miml_jax.io.reading import Reading
from miml_jax.io.rows import is_number, read_rows
from miml_jax.io.spreadsheet import write_csv
from miml_jax.io.tiff_values import read_valid
from miml_jax.reports.mask_files import MaskFiles, MaskWriter
from miml_jax.sources.describer import is_of_pixels
from miml_jax.sources.image_files import ImageFile, image_file, leaving_out
from miml_jax.sources.network_describer import describer_for
from miml_jax.sources.objects import with_objects
from miml_jax.sources.oddities import oddities_of
from miml_jax.sources.painting import Painting, paint_pixels
from miml_jax.sources.regions.describe import Describer
from miml_jax.sources.regions.folder import describe_folder
from miml_jax.sources.regions.paint import region_painting
from miml_jax.sources.workers import each_image
from miml_jax.store.checkpoint import Run

_SCORES = "scores.csv"


def predicted_masks(
    run: Run,
    folder: Path,
    names: Sequence[str],
    weights: str | None = None,
    cache: str | Path | None = None,
    scale: float | None = None,
    objects: bool = False,
    compares: bool = False,
) -> Iterator[tuple[str, Painting]]:
    """Each image's mask at its own size. With a `scale`, it has probabilities too.

    With `objects`, it has those of the counted classes, if the run has any. If it `compares` the
    images with the run's own, each has its oddities.
    """
    if not is_of_pixels(run.recipe):
        for item in describe_folder(folder, Describer(run.recipe, weights), names, cache):
            if (width := item.description.features.shape[1]) != run.num_features:
                raise InputError(
                    f"The weights in {weights or 'use'} give {width} features, but the run was "
                    f"learned on {run.num_features}. Pass the run's own as --weights."
                )
            painted = region_painting(item.description, run.model, item.size, scale is not None)
            image = ImageFile(folder / item.name, "", item.size)
            valid = read_valid(image.path, scaling_in(run.recipe.options).shown)
            odd = oddities_of(run.recipe, image) if compares else None
            yield item.name, painted.only(valid)._replace(oddities=odd)
        return
    describer = describer_for(run.recipe, run.model, cache, weights)

    @leaving_out
    def predict(name: str) -> tuple[str, Painting]:
        image = image_file(folder / name, describer.store)
        painted = paint_pixels(describer, image, run.model, scale=scale)
        painted = with_objects(painted, describer, image, run.model) if objects else painted
        odd = oddities_of(run.recipe, image, describer, run.model) if compares else None
        return name, painted._replace(oddities=odd)

    yield from each_image(predict, folder, names, "Painting")


def for_images(run: Run, folder: Path, names: Sequence[str]) -> Run:
    """The run, with a range for these images if they have more than 8 bits and it has seen none."""
    return run._replace(recipe=for_folder(run.recipe, folder, names))


def images_beside(images: Path, out: Path, pages: str | None) -> list[str]:
    """The images of a folder, less what an earlier call wrote below it."""
    source, target = images.resolve(), out.resolve()
    if source == target:
        raise InputError(f"Masks could overwrite the images in {images}. Choose another --out.")
    names = find_images(images, pages)
    if source in target.parents:
        return [name for name in names if target not in (source / name).parents]
    return names


def other_images(
    run: Run, folder: Path, out: Path, reading: Reading
) -> tuple[Run, dict[str, Origin]]:
    """The run as it reads this folder, and the folder's images."""
    recipe = with_reading(run.recipe, reading)
    names = images_beside(folder, out, pages := scaling_in(recipe.options).pages)
    return for_images(run._replace(recipe=recipe), folder, names), origins_of(folder, names, pages)


def _unrecorded(out: Path) -> list[str]:
    """The files of a prediction from before folders had records: a table, and palette masks."""
    with contextlib.suppress(InputError):
        header, *rows = (row.cells for row in read_rows(out / _SCORES))
        if header[0] == "image" and rows and all(is_number(x) for row in rows for x in row[1:]):
            masks = output_names([row[0] for row in rows])
            if own := [mask for mask in masks if is_written_mask(out / mask)]:
                return [_SCORES, *own]
    return []


def write_predictions(
    run: Run,
    images: Path,
    origins: Mapping[str, Origin],
    painted: Iterable[tuple[str, Painting]],
    out: Path,
    files: MaskFiles,
) -> int:
    """Writes each image's files and `scores.csv`. Returns the number of images."""
    writer, rows = MaskWriter(files, images, origins), list[list]()
    own = Output("predict", "masks", images, [_SCORES])
    with OutputFolder(out, own, writer.planned(), _unrecorded(out)) as folder:
        with writer:
            for name, painting in painted:
                shown = read_for(run.recipe, images / name) if "overlays" in files.extras else None
                writer.write(folder, name, painting, shown)
                rows.append([name, *(round(float(score), 6) for score in painting.presence)])
        with folder.file(_SCORES) as path:
            write_csv(path, ["image", *run.classes], rows)
    return len({origins[name].name for name, *_ in rows})
