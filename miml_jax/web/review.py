"""The routes for looking after a run: its classes, and the history of its answers."""

from typing import Any

from flask import Flask, Response, abort, request

from miml_jax.errors import InputError
from miml_jax.labelling.knowledge import in_effect
from miml_jax.labelling.offers import jpeg
from miml_jax.labelling.replay import answer_image
from miml_jax.labelling.review import answer_doubts
from miml_jax.labelling.session import Session
from miml_jax.store.answers import Answer
from miml_jax.store.catalogue import CHANGES
from miml_jax.web.messages import field, show_classes, text


def show_answer(session: Session, answer: Answer) -> dict[str, Any]:
    pool = session.pool
    bag = pool.bag_by_content.get(answer.picture)
    shown = {
        name: getattr(answer, name)
        for name in ("key", "picture", "kind", "source", "present", "absent")
    }
    return shown | {
        "name": None if bag is None else pool.images[bag].names[0],
        "person": answer.person,
        "drawn": answer.pixels is not None,
        "skipped": bool(answer.skipped),
        "undone": bool(answer.undone),
    }


def add_routes(app: Flask, session: Session) -> None:
    doubts: dict[int, dict[str, float]] = {}  # for the latest count of changes alone

    @app.post("/api/classes")
    def add_class() -> Any:
        with session.lock:
            return {"label": session.add_class(text(request.json, "name"))} | show_classes(session)

    @app.post(f"/api/classes/<any({', '.join(CHANGES)}):change>")
    def change_class(change: str) -> Any:
        own, target = field(request.json, "id", int), None
        if change in ("rename", "recolour"):
            target = text(request.json, "name" if change == "rename" else "colour")
        elif change == "merge":
            target = field(request.json, "into", int)
        with session.lock:
            session.set_catalogue(session.catalogue.changed(change, own, target))
            return show_classes(session)

    @app.get("/api/history")
    def history() -> Any:
        """Every answer, the newest first."""
        with session.lock:
            current, answers, changes = session.current, session.history(), session.changes
            classes, times = show_classes(session), session.store.times()
        if (doubt := doubts.get(changes)) is None:
            doubts.clear()
            doubt = doubts[changes] = answer_doubts(current)
        standing = {answer.key for own in current.answers.values() for answer in in_effect(own)}
        rows = [
            show_answer(session, answer)
            | {"time": times[answer.key], "doubt": doubt.get(answer.key)}
            | {"replaced": answer.key in current.history and answer.key not in standing}
            for answer in reversed(answers)
        ]
        return classes | {"answers": rows}

    @app.post("/api/history")
    def set_undone() -> Any:
        keys, undone = field(request.json, "keys", list), field(request.json, "undone", bool)
        if not all(type(key) is str for key in keys):
            raise InputError("The request's 'keys' are the keys of answers.")
        return {"changed": [answer.key for answer in session.set_undone(keys, undone)]}

    @app.get("/answer-picture")
    def answer_picture() -> Response:
        current = session.current
        if (answer := current.history.get(request.args.get("key", ""))) is None:
            abort(404, "There is no such answer about the pool's pictures.")
        shown = answer_image(
            answer._replace(undone=False), session.pool, current.classes.colours, 360
        )
        return Response(jpeg(shown), mimetype="image/jpeg")
