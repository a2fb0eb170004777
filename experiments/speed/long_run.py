"""Does long work slow the server down? Its processor time after few answers, and after many.

True answers are stored beforehand: points all over a pool, or strokes in one image. The same server
is then timed for further answers with their next questions, for its history, and for a restart.
"""

import contextlib
import tempfile
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
from absl import flags
from matplotlib.figure import Figure

from experiments.helpers import common
from miml_jax.bags import NO_ANSWER, UNLABELLED
from miml_jax.io.labelled import LabelledFolder, open_folder
from miml_jax.labelling.offers import answer_to
from miml_jax.labelling.run import open_run
from miml_jax.labelling.session import Session
from miml_jax.labelling.sources import Sources
from miml_jax.questions import STROKES, Question
from miml_jax.store.drawings import Drawing
from miml_jax.web.app import create_app
from miml_jax.web.messages import to_runs

SET = flags.DEFINE_string("set", "cracks", "The image set.")
_SENDER, _REPEATS = {"person": "simulated", "tab": "only", "only": "point"}, 7
_LENGTH, _WIDTH = 40, 3  # of a stroke


def _seconds(work: Callable[[], Any], repeats: int, before: Callable[[], Any] = tuple) -> float:
    """The median of the processor's, in all threads. A first call compiles."""
    taken = []
    for _ in range(repeats + 1):
        before()
        began = time.process_time()
        work()
        taken.append(time.process_time() - began)
    return float(np.median(taken[1:]))


class _Run:
    def __init__(self, folder: Path, source: LabelledFolder) -> None:
        features, cache = "textons" if common.TINY.value else None, str(common.output("cache"))
        classes = ",".join(source.classes.names)
        self.sources = Sources(str(source.folder), classes, features=features, cache=cache)
        self.folder, self.source, self.random = folder, source, np.random.default_rng(0)

    @contextlib.contextmanager
    def session(self) -> Iterator[Session]:
        with open_run(self.folder, self.sources) as run, contextlib.closing(Session(*run)) as own:
            yield own

    def mask(self, session: Session, bag: int) -> np.ndarray:
        image = session.pool.images[bag]
        labels = self.source.masks[image.names[0]].read(image.size)[0]
        return np.where(labels < 0, NO_ANSWER, labels)

    def stroke(self, mask: np.ndarray) -> Drawing:
        top, left = self.random.integers(np.subtract(mask.shape, (_WIDTH, _LENGTH))).tolist()
        labels = np.full((_WIDTH, _LENGTH), max(mask[top + 1, left + _LENGTH // 2], 0), np.int16)
        return Drawing(labels, top, left, mask.shape)  # type: ignore[arg-type]

    def store(self, kind: str, count: int) -> None:
        with self.session() as session:
            pool, answers = session.pool, []
            masks = [self.mask(session, bag) for bag in range(len(pool.images))]
            for slot in self.random.permutation(np.argwhere(pool.bags.mask))[:count].tolist():
                question, reply = Question(kind, *slot), masks[slot[0]][*pool.sampled[*slot]]
                if kind == STROKES:
                    question, reply = Question(kind, 0), self.stroke(masks[0])
                own = answer_to(session.current, question, reply, str(slot), _SENDER["person"])
                answers.append(own._replace(seconds=self.random.uniform(1.5, 3)))
            session.store.add(answers)

    def measured(self, kind: str) -> dict[str, float]:
        with self.session() as session:
            client, mask = create_app(session).test_client(), self.mask(session, 0)
            turn: Any = client.post("/api/question", json=_SENDER).json

            def answer() -> None:
                message = turn["question"] | _SENDER | {"seconds": 2, "label": 0}
                if kind == STROKES:
                    layer, stroke = np.full(mask.shape, UNLABELLED), self.stroke(mask)
                    layer[stroke.box()] = stroke.labels
                    own = {"picture": session.pool.images[0].content, "strokes": to_runs(layer)}
                    message |= own | {"kind": kind, "correction": True, "revision": None}
                path = "/api/painting" if kind == STROKES else "/api/answer"
                reply = client.post(path, json=message | {"key": str(self.random.random())})
                assert reply.json and reply.json["counted"], reply.json
                turn.update(reply.json)

            def whole_answer() -> None:
                """With what is done ahead for the next one."""
                answer()
                session.worker.submit("", lambda: None).result()

            found = {"an answer": _seconds(whole_answer, _REPEATS)}
            found["the history"] = _seconds(lambda: client.get("/api/history"), 3, whole_answer)

        def restart() -> None:
            with self.session():
                pass

        return found | {"a restart": _seconds(restart, 1)}


def experiment() -> None:
    images, masks, classes, _ = common.image_files(SET.value)
    source, rows = open_folder(images, masks, None, classes), list[dict[str, Any]]()
    shrink = 10 if common.TINY.value else 1
    for kind, count in (("point", 300), ("point", 3000), (STROKES, 30), (STROKES, 300)):
        name = f"{count // shrink:,} {'strokes in one image' if kind == STROKES else 'points'}"
        with tempfile.TemporaryDirectory() as scratch:
            (run := _Run(Path(scratch), source)).store(kind, count // shrink)
            rows.append({"after": name} | run.measured(kind))
    axes = (figure := Figure((6, 3), layout="constrained")).subplots()
    axes.barh([row["after"] for row in rows], [row["an answer"] for row in rows])
    axes.set(xlabel="processor seconds for a further answer")
    common.write_table("long_run", rows)
    common.write_figure("long_run", figure)


if __name__ == "__main__":
    common.launch(experiment)
