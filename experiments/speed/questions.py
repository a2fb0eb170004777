"""How long does choosing a question take?

scikit-activeml's expected error reduction retrains for every answer to a candidate, and so does
`paper-voi` without its shortcuts. Those two get the same regions and labels. `voi` is another
criterion, in closed form, and is timed beside them.
"""

from functools import partial

import jax
import numpy as np
from matplotlib.figure import Figure

from experiments.helpers import common, protocol, timing
from miml_jax.active import learn, paper_voi, voi
from miml_jax.active.annotator import simulated_annotator, starting_tags
from miml_jax.active.simulation import simulate
from miml_jax.active.state import State
from miml_jax.bags import Annotations, unannotated
from miml_jax.io.dataset import Dataset
from miml_jax.msk import learner as msk
from miml_jax.questions import open_questions

_PEER_CANDIDATES = 8  # its time grows in step with the candidates, so a few give the rate


def _row(method: str, seconds: float, scored: int) -> dict:
    return {
        "method": method,
        "seconds": seconds,
        "scored": scored,
        "µs each": 1e6 * seconds / scored,
    }


def _ours(pool: Dataset, empty: State) -> list[dict]:
    """Every step of a protocol run: an answer taken in, and the next question chosen."""
    start = learn.revise(empty, starting_tags(pool.truth, 0))
    budget = 100 if common.TINY.value else 1200
    run = partial(simulate, start, simulated_annotator(pool.truth, 0), voi.voi, budget)
    count, steps = sum(1 for _ in run()), run()
    seconds = [timing.timed(lambda: next(steps).state.belief)[0] for _ in range(count)]
    scored = sum(int(may.sum()) for may in open_questions(pool.bags, start.annotations))
    scored = min(scored, voi.SHORTLIST * (2 + pool.bags.mask.shape[1]))
    return [
        _row("voi, median step", float(np.median(seconds)), scored),
        _row("voi, slowest step", max(seconds), scored),
    ]


def _labelled(pool: Dataset) -> Annotations:
    """A thirtieth of the regions."""
    true, known = pool.truth.regions, unannotated(pool.bags, len(pool.classes))
    drawn = np.random.default_rng(0).permutation(np.flatnonzero(true >= 0))[: true.size // 30]
    np.put(np.asarray(known.regions), drawn, np.take(true, drawn))
    return known


def _peer(pool: Dataset) -> list[dict]:
    """With its own fastest classifier, a Parzen window."""
    from skactiveml.classifier import ParzenWindowClassifier
    from skactiveml.pool import ValueOfInformationEER

    points, known = pool.bags.features[pool.bags.mask], _labelled(pool).regions[pool.bags.mask]
    labels = np.where(known >= 0, known, np.nan)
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


def _retraining(pool: Dataset) -> list[dict]:
    """With the SVM. Its time includes the fixed costs of a step."""
    known, options = _labelled(pool), paper_voi.AS_PRINTED._replace(shortlist=_PEER_CANDIDATES)
    given = msk.fit_in_full(pool.bags, known), pool.bags, known, open_questions(pool.bags, known)
    kinds = False, True, False
    score = partial(paper_voi.risk_drops, *given, jax.random.key(0), options=options, kinds=kinds)
    timing.timed(score)
    return [_row("paper-voi, every answer", timing.warm_seconds(score, 1), _PEER_CANDIDATES)]


def experiment() -> None:
    (pool, _), empty = protocol.embedded("msrc", "dinov2", "auto")

    def measure() -> list[dict]:
        return [
            *_peer(pool),
            *([] if common.TINY.value else _retraining(pool)),
            *_ours(pool, empty),
        ]

    rows = common.cell("speed_questions", {}, measure)
    figure = Figure((7, 2.5), layout="constrained")
    axes = figure.subplots()
    axes.barh([row["method"] for row in rows], [row["µs each"] for row in rows], log=True)
    axes.set(xlabel="microseconds for each candidate scored")
    common.write_table("speed_questions", rows)
    common.write_figure("speed_questions", figure)


if __name__ == "__main__":
    common.launch(experiment)
