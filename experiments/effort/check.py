"""Does a check of 200 simulated points tell the truth about a pool's masks?

The models are those of one run of the pixel protocol. The true shares come from all the pool's
pixels, and the true IoU from a stratified sample of them that the check never sees. Beside the
intervals stand the forecast of the next minute, and the error of the exported probabilities.
"""

import itertools
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from absl import flags
from jaxtyping import Int, PRNGKeyArray

from experiments.helpers import common
from experiments.helpers import pixel_protocol as protocol
from miml_jax import quality
from miml_jax.active import loop, voi
from miml_jax.bags import NO_ANSWER, UNLABELLED, take
from miml_jax.io.labelled import LabelledFolder
from miml_jax.labelling.check.frame import Frame, frame_of
from miml_jax.labelling.check.outlook import at_half, outlook
from miml_jax.labelling.check.subject import Subject
from miml_jax.labelling.prices import Prices
from miml_jax.labelling.run import Labelling, labelling_of
from miml_jax.labelling.simulated import PERSON, Protocol, SimulatedPerson
from miml_jax.learners.metrics import confusion, table_scores
from miml_jax.numerics.arrays import Array
from miml_jax.quality import Guesses, Interval, Quality
from miml_jax.questions import PIXEL_KINDS
from miml_jax.reports.pixel_scores import sample_test_pixels
from miml_jax.sources.pool import Pool
from miml_jax.sources.truth import PoolTruth, read_truth

REPEATS = flags.DEFINE_integer("repeats", 100, "Checks of each model.", lower_bound=2)
POINTS, _MINUTE, _BINS, _FIRST_LOOK = 200, 60.0, 10, 30

_SUMMARY: dict[str, tuple[str, Any, str]] = {
    "error of the mean IoU": ("error", np.mean, ".3f"),
    "with even points": ("even error", np.mean, ".3f"),
    "with even points, and the check's estimator": ("even error, our estimator", np.mean, ".3f"),
    "with points that were drawn for the first model": ("old points, error", np.mean, ".3f"),
    "width of its 90% interval": ("width", np.mean, ".2f"),
    "that interval holds": ("held", min, ".0%"),
    "those of the shares above 1% hold, at worst": ("least share held", min, ".0%"),
    "a target equal to the truth is ever called met": ("ever met at the truth", max, ".0%"),
    "with slips: the mean IoU's interval holds": ("careless, held", min, ".0%"),
    "with slips: the shares' hold, at worst": ("careless, least share held", min, ".0%"),
    "with slips: more answers, for second looks": ("careless, more answers", max, ".0%"),
    "calibration error of the model's probabilities": ("raw calibration", np.mean, ".3f"),
    "as exported without a check": ("usual calibration", np.mean, ".3f"),
    "as exported with one": ("checked calibration", np.mean, ".3f"),
}
_FORECASTS = {
    "what the next minute added": ("next minute", ".3f"),
    "the check's forecast": ("forecast", ".3f"),
    "the model's own": ("the model's forecast", ".3f"),
    "the ceiling was too low": ("ceiling passed", ".0%"),
}


class Outcome(NamedTuple):
    found: Quality
    scale: Array  # that the check calibrates by
    more: Array  # answers, for each point
    met: Array  # the highest target that it would ever have called met


@partial(jax.jit, static_argnames="every")
def _checks(
    keys: PRNGKeyArray,
    drawn_for: Guesses,
    judged: Guesses,
    truth: Int[Array, "pixel"],
    wrong: float,
    every: int = 0,
) -> Outcome:
    """The person looks at the verdict after `every` few answers, or never."""
    classes = judged.probabilities.shape[1]

    def one(key: PRNGKeyArray) -> Outcome:
        chosen, weights = quality.draw(key, drawn_for, np.arange(POINTS))
        slips, shifts = jax.random.split(jax.random.fold_in(key, 1))
        true, shape = truth[chosen, None], (POINTS, quality.LOOKS)
        errs = jax.random.bernoulli(slips, wrong, shape) & (true >= 0)
        said = jnp.where(
            errs, (true + jax.random.randint(shifts, shape, 1, classes)) % classes, true
        )
        points = take(judged, chosen)._replace(weights=weights)

        def so_far(looks: Int[Array, "point"]) -> tuple[Guesses, Int[Array, "point look"]]:
            answers = jnp.where(jnp.arange(quality.LOOKS) < looks[:, None], said, UNLABELLED)
            return points._replace(weights=weights * (looks > 0)), answers

        def ask(before: tuple[jax.Array, jax.Array], _: None) -> tuple[tuple, jax.Array]:
            """As the page does: an earlier point again if that is worth it, or else a new one."""
            looks, recent = before
            count, busy = jnp.sum(looks > 0), jnp.isin(np.arange(POINTS), recent)
            again = quality.to_ask_again(some, *so_far(looks), busy)
            asked = jnp.where((again >= 0) & (count < POINTS), again, count)
            looks = looks.at[asked].add(1, mode="drop")
            return (looks, jnp.append(recent[1:], asked)), looks

        start = jnp.zeros(POINTS, int), jnp.full(quality.BETWEEN_LOOKS, -1)
        (looks, _), history = jax.lax.scan(ask, start, length=POINTS * 4 // 3)
        bounds = jax.lax.map(
            lambda own: quality.estimate(key, some, *so_far(own), quality.AT_ANY_TIME).mean_iou.low,
            history[_FIRST_LOOK::every] if every else history[:0],
        )
        found = quality.estimate(key, judged, *so_far(looks))
        scale = quality.calibration(*so_far(looks))[0]
        return Outcome(found, scale, looks.sum() / POINTS - 1, bounds.max(initial=0))

    some = take(judged, slice(None, None, 1 + len(truth) // 20_000))
    return jax.lax.map(one, keys)


def _even_estimates(judged: Guesses, truth: Int[np.ndarray, "pixel"], count: int) -> np.ndarray:
    """The mean IoU from evenly drawn points: as they stand, and by the check's own estimator."""
    chosen = np.random.default_rng(0).choice(len(truth), (count, POINTS), p=judged.weights)
    points = take(judged, chosen)._replace(weights=np.ones(chosen.shape))
    each = jax.vmap(partial(quality.estimate, jax.random.key(0), judged))(points, truth[chosen])
    tables = (
        confusion(truth[own], np.asarray(judged.labels)[own], judged.probabilities.shape[1])
        for own in chosen
    )
    return np.array([[table_scores(table)["mean_iou"] for table in tables], each.mean_iou.estimate])


def _held(interval: Interval, value: Any) -> Any:
    return np.mean((interval.low <= value) & (value <= interval.high), axis=0)


def _calibration_error(judged: Guesses, truth: Int[np.ndarray, "pixel"], scale: float) -> float:
    confidence = quality.calibrated(judged.probabilities, scale).max(axis=1)
    weights = judged.weights * (truth >= 0)
    return float(quality.calibration_error(confidence, judged.labels == truth, weights, _BINS))


def _frame_truth(frame: Frame, source: LabelledFolder, pool: Pool) -> Int[np.ndarray, "pixel"]:
    own = (
        source.masks[pool.images[bag].names[0]].read(pool.images[bag].size)[0][
            *frame.places[frame.images == bag].T
        ]
        for bag in np.unique(frame.images)
    )
    labels = np.concatenate(list(own))
    return np.where(labels < 0, NO_ANSWER, labels)


def _labellings(
    start: Labelling, source: LabelledFolder, truth: PoolTruth, times: list[float]
) -> dict[float, Labelling]:
    steps = SimulatedPerson(start, source, truth, Protocol(max(times))).steps(voi.unceasing)
    paid = [(step.spent, step.answer) for step in steps]
    found = {0.0: start}
    for before, time in itertools.pairwise([0.0, *sorted(set(times))]):
        new = [said for spent, said in paid if before < spent - 1e-6 <= time]
        found[time] = found[before].with_answers(new).learned()
    return {time: found[time] for time in times}


def measured(data: str) -> list[dict[str, Any]]:
    source, _, pool = protocol.described_pool(data)
    truth, times = read_truth(source, pool), protocol.times()
    states = _labellings(
        labelling_of(pool, source.classes), source, truth, [*times, *np.add(times, _MINUTE)]
    )
    sample = sample_test_pixels(pool.describer.features, source, protocol.test_pixels())
    true = {time: protocol.scores(sample, one.state)["mean_iou"] for time, one in states.items()}
    images = [pool.file(bag) for bag in range(len(pool.images))]
    frame = frame_of(pool.describer, images, *[8000] * common.TINY.value)
    labels = _frame_truth(frame, source, pool)
    shares = truth.counts.sum(axis=0) / truth.counts.sum()
    keys = jax.random.split(jax.random.key(0), 4 if common.TINY.value else REPEATS.value)
    rows = []
    first = None
    for time in times:
        now = states[time]
        subject = Subject(now.as_run(), pool.folder, images, pool.describer, now.class_ids, now)
        judged, half = (
            s._replace(labelling=None).guesses(frame) for s in (subject, at_half(subject))
        )
        first = first or judged
        (found, scales, _, met), (careless, _, slips, _), (earlier, *_), (old, *_) = jax.device_get(
            [
                _checks(keys, drawn_for, masks, labels, wrong, every)
                for drawn_for, masks, wrong, every in (
                    (judged, judged, 0.0, 4),
                    (judged, judged, 0.05, 0),
                    (judged, half, 0.0, 0),
                    (first, judged, 0.0, 0),
                )
            ]
        )
        ahead = [outlook(take(found, at), take(earlier, at)) for at in range(len(keys))]
        seconds = Prices(now.history.values()).seconds(now, PERSON, PIXEL_KINDS)
        row = {"set": data, "seconds": time, "true": true[time]}
        for name, one in {"": found, "careless, ": careless, "old points, ": old}.items():
            row[f"{name}error"] = np.abs(one.mean_iou.estimate - true[time]).mean()
            row[f"{name}held"] = _held(one.mean_iou, true[time])
            row[f"{name}least share held"] = _held(one.share, shares)[shares > 0.01].min()
        even = _even_estimates(judged, labels, len(keys))
        rows.append(
            row
            | {
                "careless, more answers": slips.mean(),
                "ever met at the truth": np.mean(met >= true[time]),
                "even error": np.abs(even[0] - true[time]).mean(),
                "even error, our estimator": np.abs(even[1] - true[time]).mean(),
                "width": np.mean(found.mean_iou.high - found.mean_iou.low),
                "next minute": true[time + _MINUTE] - true[time],
                "forecast": np.mean([one.next_minute(time) for one in ahead]),
                "the model's forecast": voi.next_minute(
                    now.state, seconds, loop.candidates(now.state)
                ),
                "ceiling passed": np.mean([one.ceiling() < true[times[-1]] for one in ahead]),
                "raw calibration": _calibration_error(judged, labels, 1.0),
                "usual calibration": _calibration_error(judged, labels, quality.USUAL_SCALE),
                "checked calibration": np.mean(
                    [_calibration_error(judged, labels, s) for s in scales[:10]]
                ),
            }
        )
    return rows


def _summary(rows: list[dict[str, Any]]) -> dict[str, str]:
    """Errors are means over the models, and rates the worst of them."""
    found = {name: np.array([row[name] for row in rows]) for name in rows[0]}
    return {title: format(of(found[name]), form) for title, (name, of, form) in _SUMMARY.items()}


def experiment() -> None:
    key = {"repeats": REPEATS.value}
    sets = {
        data: common.cell("check", key | {"data": data}, partial(measured, data))
        for data in protocol.set_names()
    }
    common.write_columns("check", {data: _summary(rows) for data, rows in sets.items()})
    forecasts = {
        f"{rows[0]['seconds']:,.0f} s": {
            title: format(np.mean([row[name] for row in rows]), form)
            for title, (name, form) in _FORECASTS.items()
        }
        for rows in zip(*sets.values(), strict=True)
    }
    common.write_columns("forecasts", forecasts, "after")


if __name__ == "__main__":
    common.launch(experiment)
