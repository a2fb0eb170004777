"""What `fit` and `simulate` do with a folder of images in place of a bags file."""

import contextlib
import dataclasses
import logging
import shutil
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import jax
import numpy as np
from absl import flags

from miml_jax.active.method import FOR_PIXELS
from miml_jax.cli.outputs import warn_of_unseen
from miml_jax.cli.processes import joined
from miml_jax.cli.reading import reading_from
from miml_jax.cli.strategies import strategy_for_images
from miml_jax.errors import InputError
from miml_jax.io.classes import Classes
from miml_jax.io.dataset import Recipe
from miml_jax.io.labelled import LabelledFolder, open_folder
from miml_jax.io.lists import read_list
from miml_jax.labelling.replay import pixel_images, pixel_rows
from miml_jax.labelling.run import labelling_of
from miml_jax.labelling.simulated import Protocol, SimulatedPerson
from miml_jax.labelling.sources import Sources, given_answers, recipe_for
from miml_jax.questions import DOTS, OUTLINE
from miml_jax.reports.evaluation import Scores, confusion_scores
from miml_jax.reports.pixel_scores import judge_masks, sample_test_pixels
from miml_jax.reports.report import write_report
from miml_jax.reports.simulation import Outcome, follow, write_tables
from miml_jax.sources.describer import PixelDescriber
from miml_jax.sources.folder import Folder
from miml_jax.sources.pool import Pool, describe_pool
from miml_jax.sources.suggestions import Suggester
from miml_jax.sources.truth import read_truth
from miml_jax.store.checkpoint import save_run
from miml_jax.store.costs import load_costs
from miml_jax.store.folders import (
    UNFINISHED,
    PoolRecord,
    claimed,
    remove_reports,
    save_learned,
    save_pool_record,
)
from miml_jax.store.sharing import share_out
from miml_jax.wording import number_of

FULLY_LABELLED = dataclasses.replace(FOR_PIXELS, rank=768)  # nobody waits between answers


def _recipe(source: LabelledFolder, values: flags.FlagValues) -> Recipe:
    given = Sources(features=values.features, weights=values.weights, scale=values.scale)
    return recipe_for(source, given)


def _describe_share(source: LabelledFolder, recipe: Recipe, cache: Path, meeting: Path) -> None:
    def describe(names: Sequence[str]) -> Sequence[str]:
        Folder(source.folder, names, PixelDescriber(recipe, cache)).describe(names)
        return names

    share_out(describe, source.names, meeting)


@contextlib.contextmanager
def _described(source: LabelledFolder, values: flags.FlagValues, out: Path) -> Iterator[Pool]:
    """Without `--cache`, features are kept until the command succeeds, so a stopped one resumes."""
    unfinished, recipe = out / UNFINISHED, _recipe(source, values)
    cache = Path(values.cache or unfinished)
    _describe_share(source, recipe, cache, unfinished)
    yield describe_pool(source.folder, source.names, recipe, cache)
    save_pool_record(out, PoolRecord(source.folder, source.names, values.cache))
    shutil.rmtree(unfinished, ignore_errors=True)


def fit(values: flags.FlagValues) -> None:
    if not (values.masks or values.objects or values.tags):
        raise InputError("Pass the labels to learn from, as --masks, --objects or --tags.")
    source = open_folder(
        values.images, values.masks, values.tags, values.classes, reading_from(values)
    )
    if values.train:
        source = source.only(read_list(values.train, source.names))
    if not any(name in source.masks or name in source.tags for name in source.names):
        raise InputError("No training image has a mask or tags.")
    with joined(values, meeting := Path(values.out, UNFINISHED)):
        if jax.process_index() == 0:
            return _fit(source, values)
        return _describe_share(
            source, _recipe(source, values), Path(values.cache or meeting), meeting
        )


def _fit(source: LabelledFolder, values: flags.FlagValues) -> None:
    with claimed(values.out, "fit") as out, _described(source, values, out) as pool:
        answers = list(given_answers(source, pool, range(len(source.classes.names))))
        labelling = labelling_of(pool, source.classes, answers, FULLY_LABELLED)
        if not labelling.has_model():
            raise InputError("The masks and tags of the training images name no class.")
        warn_of_unseen(labelling.state.model(), source.classes.names)
        remove_reports(out)
        save_run(out, labelling.as_run())
        save_learned(out, source.classes, answers)
    images = number_of(len(labelling.answers), "labelled image")
    print(f"{out}: ridge learned from the pixels of {images}")


def _suggester(
    values: flags.FlagValues, pool: Pool, classes: Classes, protocol: Protocol
) -> Suggester | None:
    if not (values.suggest and classes.counted and OUTLINE in protocol.kinds):
        return None
    suggester = Suggester(pool.describer.shown_within, values.sam)
    try:
        suggester.load()
    except InputError as error:
        if values.sam:
            raise
        logging.getLogger(__name__).warning("%s No outlines are suggested.", error)
        return None
    return suggester


def simulate(
    values: flags.FlagValues, protocol: Protocol, times: Sequence[float]
) -> tuple[Outcome, Path]:
    """Runs the pixel protocol. Returns its outcome and its report."""
    if not (values.masks or values.objects):
        raise InputError("The simulated person answers from masks: pass --masks or --objects.")
    strategy = strategy_for_images(values.strategy)
    if protocol.cost_model:
        load_costs(protocol.cost_model)  # to refuse a wrong folder before time is spent
    source = test = open_folder(
        values.images, values.masks, None, values.classes, reading_from(values)
    )
    if values.test:
        held_out = read_list(values.test, test.names)
        source = test.only(np.setdiff1d(np.arange(len(test.names)), held_out))
        test = test.only(held_out)
    if not source.names:
        raise InputError(f"{values.test} names every image, which leaves no pool to ask about.")
    for role, part in (("pool", source), ("test", test)):
        if not any(name in part.masks for name in part.names):
            raise InputError(f"None of the {role} images has a mask.")
    classes = source.classes
    if classes.counted and not all(mask.objects for mask in source.masks.values()):
        raise InputError(
            "To count, the simulated person needs each mask's objects: pass --objects."
        )
    if not (classes.counted or set(protocol.kinds) - {OUTLINE, DOTS}):
        raise InputError("Outlines and dots are asked of counted classes: pass --objects.")
    with claimed(values.out, "simulate") as out, _described(source, values, out) as pool:
        start = labelling_of(pool, classes)
        protocol = protocol._replace(suggester=_suggester(values, pool, classes, protocol))
        person = SimulatedPerson(start, source, read_truth(source, pool), protocol)
        sample = sample_test_pixels(pool.describer.features, test)

        def score(model: Any) -> Scores:
            overall, by_class = confusion_scores(sample.confusion(model))
            if classes.counted:
                overall |= judge_masks(
                    start.as_run(model), test, values.weights, pool.describer.cache
                ).objects
            return Scores(overall, by_class)

        outcome = follow(start.state, person.steps(strategy), times, score, person.model_of, True)
        warn_of_unseen(outcome.model, classes.names)
        run, rows = start.as_run(outcome.model), pixel_rows(outcome, pool, classes.names)
        remove_reports(out)
        save_run(out, run)
        save_learned(out, classes, (asked.answer for asked in outcome.asked))
        write_tables(out, outcome, rows, classes.names, places=True)
        title = (
            f"Active learning with {values.strategy}{'' if values.test else ', scored on its pool'}"
        )
        sizes = len(source.names), len(test.names)
        images = pixel_images(outcome, pool, run, test)
        return outcome, write_report(out, title, outcome, rows, classes[:2], sizes, images)
