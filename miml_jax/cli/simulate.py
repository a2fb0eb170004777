"""Learns actively from a simulated annotator, who answers from masks or from the bags' labels."""

import contextlib
import re
from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from absl import flags

from miml_jax.active import learn, loop
from miml_jax.active.annotator import Annotator, simulated_annotator, starting_tags
from miml_jax.active.named import named_strategy
from miml_jax.active.paper_voi import Options
from miml_jax.active.risk import RISK
from miml_jax.active.simulation import MARK_SECONDS, marks, simulate
from miml_jax.active.state import Learner, State
from miml_jax.bags import Annotations, Bags
from miml_jax.cli import describing, learning, pixels, reading, strategies
from miml_jax.cost.online import repricer
from miml_jax.errors import InputError
from miml_jax.io.bags_file import load_dataset
from miml_jax.io.dataset import Dataset
from miml_jax.io.lists import read_list
from miml_jax.io.names import Names
from miml_jax.labelling.simulated import Protocol
from miml_jax.learners import Model
from miml_jax.msk import learner as msk
from miml_jax.msk.examples import capacity_for
from miml_jax.questions import ALL_KINDS, KINDS, RULES, PerQuestion, flat_seconds
from miml_jax.reports.evaluation import check_labelled
from miml_jax.reports.region_images import region_images
from miml_jax.reports.report import write_report
from miml_jax.reports.simulation import Outcome, bag_rows, follow, write_tables
from miml_jax.store.checkpoint import run_of, save_run
from miml_jax.store.costs import charged_seconds, predicted_seconds
from miml_jax.store.folders import claimed
from miml_jax.wording import number_of

MAX_BUDGET = 1e7

FLAGS = flags.FlagValues()
flags.DEFINE_string("images", None, "Folder of images. With --bags: those of --cost_model.", FLAGS)
flags.DEFINE_string("masks", None, "Their masks: a folder or an export.", FLAGS)
flags.DEFINE_string("classes", None, "Names as a,b,c, or a file of them.", FLAGS)
describing.define_describing(FLAGS, "a temporary one")
reading.define_reading(FLAGS, tags=False)
flags.DEFINE_string("test", None, "List of the test images or bags; the rest are the pool.", FLAGS)
flags.DEFINE_float("budget", None, "Seconds of answers.", 0, MAX_BUDGET, FLAGS, required=True)
flags.DEFINE_string("out", None, "The run's folder.", FLAGS, required=True)
strategies.define_strategy(FLAGS)
flags.DEFINE_list("kinds", None, "The kinds of question to ask. Default: all.", FLAGS)
flags.DEFINE_integer("seed", 0, "Draws the start and the annotator.", 0, 2**31 - 1, FLAGS)
flags.DEFINE_float("wrong", 0.0, "Share of the simulated labels that are wrong.", 0, 1, FLAGS)
flags.DEFINE_bool("misplace", False, "Every simulated click lands one pixel off.", FLAGS)
flags.DEFINE_bool("hand", False, "A lifelike person, who slips and draws unasked, answers.", FLAGS)
flags.DEFINE_bool("suggest", True, "With --objects: SAM suggests outlines.", FLAGS)
flags.DEFINE_string("sam", None, "Folder with SAM's files, in place of a download.", FLAGS)
flags.DEFINE_list(
    "prices", None, f"Seconds for {','.join(KINDS)}, for all kinds, or as `point=2,fix=8`.", FLAGS
)
flags.DEFINE_string("cost_model", None, "Choose by this run of `miml cost`, not --prices.", FLAGS)
learning.define_positive(FLAGS, "batch", None, "Choose this many seconds of questions at a time.")
_FOR_BOTH_OR_IMAGES = set(FLAGS)
flags.DEFINE_string("bags", None, "A bags file. The flags below go with it.", FLAGS)
flags.DEFINE_integer("start_tags", 2, "Free tags for each class at the start.", 0, None, FLAGS)
flags.DEFINE_string("seconds", None, "Charge by this table of seconds, not as predicted.", FLAGS)
flags.DEFINE_bool("learn_costs", False, "Move the prices with each time from --seconds.", FLAGS)
flags.DEFINE_list(
    "risk", [f"{RISK:g}"], "Seconds that a mistake costs, as in `50` or `50,cow=200`.", FLAGS
)
learning.define_flags(FLAGS, "ridge", ("msk", "paper-msk", "nsk", "ridge"))
flags.DEFINE_bool("drive", False, "The strategy consults --learner, in the place of ridge.", FLAGS)
for _name, _text in {
    "shortlist": "tags and regions scored at each step; 0 scores all",
    "answers": "likeliest answers looked ahead; 0 takes all",
    "risk_bags": "bags that the risk is estimated on; 0 takes all",
    "burn_in": "Gibbs sweeps thrown away",
    "samples": "Gibbs sweeps kept",
}.items():
    _least = int(_name == "samples")
    flags.DEFINE_integer(
        _name, getattr(Options(), _name), f"paper-voi: {_text}.", _least, None, FLAGS
    )


def _positive(text: str, flag: str) -> float:
    try:
        if 0 < float(text) < np.inf:
            return float(text)
    except ValueError:
        pass
    raise InputError(f"--{flag} takes numbers above 0, not {text!r}.")


def _risk(classes: tuple[str, ...]) -> np.ndarray:
    risk = np.full(len(classes), RISK, np.float32)
    for entry in sorted(FLAGS.risk, key=lambda entry: "=" in entry):
        name, _, value = entry.rpartition("=")
        risk[Names(classes, "class").find(name, "--risk") if name else ...] = _positive(
            value, "risk"
        )
    return risk


def _kinds(among: Sequence[str]) -> list[str]:
    if FLAGS.kinds is None:
        return list(among)
    kinds = [kind.casefold() for kind in FLAGS.kinds if kind]
    kinds = [kind if kind in among else re.sub(r"(?<=x)es$|s$", "", kind) for kind in kinds]
    if not kinds or not set(kinds) <= set(among):
        raise InputError(f"--kinds takes some of {','.join(among)}, not {','.join(FLAGS.kinds)!r}.")
    return kinds


def _prices(among: Sequence[str]) -> dict[str, float]:
    if FLAGS.prices is None:
        return {}
    if FLAGS.cost_model:
        raise InputError("Pass either --prices or --cost_model.")
    pairs = [entry.rpartition("=")[::2] for entry in FLAGS.prices]
    names = [name.strip().casefold() for name, _ in pairs]
    if not any(names) and len(names) in (len(KINDS), len(among)):
        names = list(among[: len(names)])
    if not names or not set(names) <= set(among):
        raise InputError(
            f"--prices takes three numbers, for {', '.join(KINDS)}; one for each of "
            f"{', '.join(among)}; or some by name, as in `tag=2`."
        )
    return {name: _positive(price, "prices") for name, (_, price) in zip(names, pairs, strict=True)}


def _costs(
    pool: Dataset, test: Dataset, prices: dict[str, float]
) -> tuple[PerQuestion, PerQuestion]:
    """The seconds that the strategy expects, and those that the budget pays."""
    if FLAGS.learn_costs and not FLAGS.seconds:
        raise InputError("--learn_costs learns from the times of a table. Pass --seconds.")
    charged = charged_seconds(FLAGS.seconds, pool, test.names) if FLAGS.seconds else None
    if FLAGS.cost_model:
        expected = predicted_seconds(FLAGS.cost_model, pool, FLAGS.images)
    else:
        expected = flat_seconds(pool.bags, [prices.get(k, RULES[k].seconds) for k in KINDS])
    return expected, charged or expected


def _split(dataset: Dataset) -> tuple[Dataset, Dataset]:
    held_out = read_list(FLAGS.test, dataset.names)
    rest = np.setdiff1d(np.arange(len(dataset.names)), held_out)
    if not len(rest):
        raise InputError(f"{FLAGS.test} names every bag, which leaves no pool to ask about.")
    pool, test = dataset.subset(rest), dataset.subset(held_out)
    check_labelled(pool, "pool")
    check_labelled(test, "test")
    return pool, test


def _svm_settings(pool: Dataset) -> msk.Settings:
    """A run's tags are incomplete, which leaves `msk` no clusters and no bags to hold out."""
    return learning.settings_from(FLAGS, pool, "nsk" if FLAGS.learner == "nsk" else "paper-msk")


def _svm(pool: Dataset) -> Learner | None:
    if FLAGS.learner == "ridge":
        return None
    settings = _svm_settings(pool)

    def fit(bags: Bags, annotations: Annotations, *_: Any) -> Model:
        room = capacity_for(bags, annotations, growing=True)
        return msk.fit(bags, annotations, settings, capacity=room)

    return fit


def _scored_model(svm: Learner | None, state: State) -> Model:
    if svm is None or state.learner is not None:
        return state.model()
    return svm(state.bags.regions, state.annotations, state.space.feature_map.kernel, None)


def _strategy(pool: Dataset, annotator: Annotator, kinds: list[str]) -> loop.Strategy:
    if ":" in FLAGS.strategy:
        return strategies.own_strategy(FLAGS.strategy)
    options = Options(*(getattr(FLAGS, name) for name in Options._fields))
    svm = _svm_settings(pool)
    return named_strategy(FLAGS.strategy, annotator, kinds, _risk(pool.classes), options, svm)


def _on_bags(times: Sequence[float], stack: contextlib.ExitStack) -> tuple[Outcome, Path]:
    describing.refuse(
        FLAGS,
        ("masks", "classes", "misplace", "hand", *describing.NAMES, *reading.defined(FLAGS)),
        "--images alone",
    )
    if not FLAGS.test:
        raise InputError("With --bags, pass the list of test bags as --test.")
    kinds, prices = _kinds(KINDS), _prices(KINDS)
    pool, test = _split(load_dataset(FLAGS.bags))
    expected, charged = _costs(pool, test, prices)
    annotator = simulated_annotator(pool.truth, FLAGS.seed, FLAGS.wrong)
    strategy = _strategy(pool, annotator, kinds)
    out = stack.enter_context(claimed(FLAGS.out, "simulate"))
    free_tags = starting_tags(pool.truth, FLAGS.seed, FLAGS.start_tags)
    settings, svm = learning.settings_from(FLAGS, pool, "ridge"), _svm(pool)
    start = learn.start(pool.bags, free_tags, settings, learner=svm if FLAGS.drive else None)
    steps = simulate(
        start,
        annotator,
        strategy,
        FLAGS.budget,
        FLAGS.seed,
        kinds=kinds,
        seconds=expected,
        charged=charged,
        reprice=repricer(expected) if FLAGS.learn_costs else None,
        batch=FLAGS.batch,
    )
    outcome = follow(start, steps, times, test, partial(_scored_model, svm), progress=True)
    learning.warn_if_unconverged(outcome.model)
    rows, images = bag_rows(outcome, pool), region_images(outcome, pool, test)
    save_run(out, run_of(FLAGS.learner, outcome.model, pool))
    write_tables(out, outcome, rows, pool.classes)
    if FLAGS.budget - sum(row.seconds for row in rows) >= max(price.max() for price in charged):
        print("No further question was open, affordable and worth its cost.")
    title, sizes = f"Active learning with {FLAGS.strategy}", (len(pool.names), len(test.names))
    legend = pool.classes, pool.colours
    return outcome, write_report(out, title, outcome, rows, legend, sizes, images)


def run() -> None:
    if np.isnan([FLAGS.budget, FLAGS.wrong]).any():
        raise InputError("--budget and --wrong take numbers, not nan.")
    # Short runs get more points, which still include every multiple of 150 s.
    is_short = FLAGS.budget <= 600 and not FLAGS.objects  # objects take long to score
    times = marks(FLAGS.budget, MARK_SECONDS / (5 if is_short else 1))
    if FLAGS.bags:
        with contextlib.ExitStack() as stack:
            outcome, report = _on_bags(times, stack)
    elif FLAGS.images:
        describing.refuse(FLAGS, sorted(set(FLAGS) - _FOR_BOTH_OR_IMAGES), "--bags")
        own = FLAGS.budget, FLAGS.seed, _kinds(ALL_KINDS), FLAGS.wrong, FLAGS.misplace
        protocol = Protocol(*own, _prices(ALL_KINDS), FLAGS.cost_model, FLAGS.batch, FLAGS.hand)
        outcome, report = pixels.simulate(FLAGS, protocol, times)
    else:
        raise InputError("Pass either --images with --masks, or --bags with --test.")
    spent = sum(asked.seconds for asked in outcome.asked)
    questions = number_of(len(outcome.asked), "question")
    print(f"{questions} took {spent:.0f} of {FLAGS.budget:g} simulated seconds.")
    for name in ("class_accuracy", "bag_auroc", "mean_iou", "object_f1", "count_error"):
        if not np.isnan(outcome.curve[-1].get(name, np.nan)):
            print(f"{name}: {outcome.curve[0][name]:.3f} -> {outcome.curve[-1][name]:.3f}")
    print(f"Report: {report}")
