"""The routes of single objects: those of an image, their corrections, and suggested outlines."""

import threading
from collections import OrderedDict
from typing import Any

import numpy as np
from flask import Flask, abort, request

from miml_jax.errors import InputError
from miml_jax.labelling.object_edits import EDITS, Shown, shown_objects
from miml_jax.labelling.offers import Reply
from miml_jax.labelling.run import Labelling
from miml_jax.labelling.session import Session
from miml_jax.questions import OUTLINE, Question
from miml_jax.sources.suggestions import MOST_CLICKS, Suggester
from miml_jax.web import messages
from miml_jax.web.messages import Numbering, field, to_runs
from miml_jax.web.questions import take_answer

_KEPT = 8  # images' objects as they were shown, which is what a correction is of


def _read_clicks(message: Any, size: tuple[int, int]) -> tuple[Any, Any]:
    clicks = field(message, "clicks", list)
    if (
        not 0 < len(clicks) <= MOST_CLICKS
        or not all(
            type(click) is list
            and [type(part) for part in click] == [int, int, bool]
            and 0 <= click[0] < size[0]
            and 0 <= click[1] < size[1]
            for click in clicks
        )
        or not clicks[0][2]
    ):
        raise InputError(
            f"An outline takes 1 to {MOST_CLICKS} clicks in the image, and the first in the object."
        )
    return np.array(clicks)[:, :2], np.array(clicks, bool)[:, 2]


def add_routes(app: Flask, session: Session) -> None:
    folder = session.store.settings().get("sam")
    suggester = Suggester(lambda *own: session.pool.describer.shown_within(*own), folder)
    kept, painting = OrderedDict[tuple[str, str], Shown](), threading.Lock()

    @app.get("/api/objects/<content>")
    def objects(content: str) -> Any:
        """Each one's number at the image's own size. A correction sends `shown` back."""
        current, *_, changes = session.now
        bag, key = messages.bag_of(current.pool, content), (content, f"{id(session)}-{changes}")
        with painting:
            shown = kept[key] = kept.get(key) or shown_objects(current, bag)
            if len(kept) > _KEPT:
                kept.popitem(last=False)
        own = {"numbers": to_runs(shown.numbers), "labels": shown.labels[1:].tolist()}
        return own | {"shown": key[1], "class_ids": current.class_ids}

    @app.post(f"/api/objects/<any({', '.join(EDITS)}):edit>")
    def correct(edit: str) -> Any:
        message: Any = request.json

        def read(current: Labelling, asked: Question, _: Numbering) -> Reply:
            image = current.pool.images[asked.bag]
            if asked != Question(OUTLINE, asked.bag):
                raise InputError("That is no correction of an object.")
            if (shown := kept.get((image.content, field(message, "shown", str)))) is None:
                abort(409, "The objects have been drawn anew. Look again, and repeat that.")
            stroke = {"path": field(message, "path", list), "label": 0}
            return EDITS[edit](shown, messages.read_strokes([stroke], 0, image.size, [0]).places)

        return take_answer(session, read)

    @app.post("/api/suggest")
    def suggest() -> Any:
        """Outlines for the `clicks`. `extent` is how many of the image's pixels are in view."""
        pool, bag = messages.anywhere(session, field(request.json, "picture", str))
        clicks = _read_clicks(request.json, pool.images[bag].size)
        extent = field(request.json, "extent", int, type(None))
        found = suggester.outlines(pool.file(bag), *clicks, extent)
        return {"outlines": [{"corner": one[1:3], "runs": to_runs(one.pixels)} for one in found]}
