"""How long does choosing a question take, beside scikit-activeml's expected error reduction?"""

from functools import partial

import jax
import numpy as np
from matplotlib.figure import Figure

from experiments.helpers import common, protocol, timing
from miml_jax.active import loop, paper_voi, voi
from miml_jax.active.annotator import simulated_annotator, starting_tags
from miml_jax.active.simulation import simulate
from miml_jax.bags import PRESENT, Annotations, take
from miml_jax.io.dataset import Dataset
from miml_jax.questions import open_questions

_PEER_CANDIDATES = 20  # its time grows in step with the candidates, so a few give the rate


def _row(method: str, seconds: float, scored: int) -> dict:
    return {
        "method": method,
        "seconds": seconds,
        "scored": scored,
        "µs each": 1e6 * seconds / scored,
    }


def _ours(pool: Dataset, empty: loop.State) -> list[dict]:
    """Every step of a protocol run: an answer taken in, and the next question chosen."""
    start = loop.revise(empty, starting_tags(pool.truth, 0))
    budget = 100 if common.TINY.value else 1200
    run = partial(simulate, start, simulated_annotator(pool.truth, 0), voi.voi, budget)
    count, steps = sum(1 for _ in run()), run()
    seconds = [timing.timed(lambda: next(steps).state.belief)[0] for _ in range(count)]
    scored = sum(int(may.sum()) for may in open_questions(pool.bags, start.annotations))
    return [
        _row("voi, median step", float(np.median(seconds)), scored),
        _row("voi, slowest step", max(seconds), scored),
    ]


def _peer(pool: Dataset) -> list[dict]:
    """With its own fastest classifier, a Parzen window, on the same regions."""
    from skactiveml.classifier import ParzenWindowClassifier
    from skactiveml.pool import ValueOfInformationEER

    points, true = pool.bags.features[pool.bags.mask], pool.truth.regions[pool.bags.mask]
    labels = np.full(len(points), np.nan)
    known = np.random.default_rng(0).permutation(np.flatnonzero(true >= 0))[: len(points) // 30]
    labels[known] = true[known]
    classifier = ParzenWindowClassifier(
        classes=np.arange(len(pool.classes)), metric_dict={"gamma": 0.5 / points.var(axis=0).sum()}
    )

    def seconds(count: int) -> float:
        candidates = np.flatnonzero(np.isnan(labels))[:count]
        query = ValueOfInformationEER().query
        return timing.timed(lambda: query(points, labels, classifier, candidates=candidates))[0]

    # The difference leaves out its fixed costs, which more candidates would spread thin.
    seconds(1)
    extra = seconds(2 + _PEER_CANDIDATES) - seconds(2)
    return [_row("scikit-activeml's ValueOfInformationEER", extra, _PEER_CANDIDATES)]


def _paper(pool: Dataset) -> list[dict]:
    """VG's own size: 100 bags and 20 classes."""
    rows = np.random.default_rng(0).permutation(len(pool.names))[:100]
    bags, truth = take((pool.bags, pool.truth), rows)
    classes = np.sort(np.argsort(-(truth.tags == PRESENT).sum(axis=0))[:20])
    state = loop.start(bags, starting_tags(Annotations(truth.tags[:, classes], truth.regions), 0))
    candidates = sum(int(may.sum()) for may in open_questions(bags, state.annotations))
    default, found = paper_voi.Options(), []
    cases = {
        "paper-voi, 100 bags": (default, 2 * default.shortlist + -(-default.shortlist // 8)),
        "paper-voi, 100 bags, no shortlist": (default._replace(shortlist=0), candidates),
    }
    for name, (options, scored) in cases.items():
        strategy = partial(paper_voi.paper_voi, options=options)
        ask = partial(loop.ask, state, strategy, jax.random.key(0))
        cold = timing.timed(ask)[0]
        found.append(_row(name, timing.warm_seconds(ask, 1), scored) | {"first call, s": cold})
    return found


def experiment() -> None:
    (pool, _), empty = protocol.embedded("msrc", "dinov2", "auto")
    rows = common.cell("speed_questions", {"of": "voi"}, lambda: _ours(pool, empty) + _peer(pool))
    for row in rows:
        row["times voi's"] = row["µs each"] / rows[0]["µs each"]
    if not common.TINY.value:
        timing.without_compile_cache()
        rows += common.cell("speed_questions", {"of": "paper-voi"}, partial(_paper, pool))
    figure = Figure((7, 2.5), layout="constrained")
    axes = figure.subplots()
    axes.barh([row["method"] for row in rows], [row["µs each"] for row in rows], log=True)
    axes.set(xlabel="microseconds for each candidate scored")
    common.write_table("speed_questions", rows)
    common.write_figure("speed_questions", figure)


if __name__ == "__main__":
    common.launch(experiment)
