"""The routes for looking after a run: its classes, and the history of its answers."""

from collections import Counter
from typing import Any

from flask import Flask, Response, abort, request

from miml_jax.errors import InputError
from miml_jax.io.names import fold
from miml_jax.labelling.knowledge import in_effect
from miml_jax.labelling.offers import jpeg
from miml_jax.labelling.replay import answer_image
from miml_jax.labelling.review import answer_doubts, error_rates
from miml_jax.labelling.session import Session
from miml_jax.sources.pool import Pool
from miml_jax.store.answers import Answer
from miml_jax.store.catalogue import CHANGES, Catalogue
from miml_jax.web.messages import field, show_classes, text


def show_answer(pool: Pool, answer: Answer) -> dict[str, Any]:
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
        """The class may exist already. A removed or merged one comes back."""
        name = text(request.json, "name")

        def added(catalogue: Catalogue) -> Catalogue:
            catalogue = catalogue.without_former_name(name).with_new([name], [None])
            return catalogue.changed("restore", catalogue.ids_by_name()[fold(name)])

        catalogue = session.change_classes(added).catalogue
        label = catalogue.index_of(catalogue.ids_by_name()[fold(name)])
        return {"label": label} | show_classes(catalogue)

    @app.post(f"/api/classes/<any({', '.join(CHANGES)}):change>")
    def change_class(change: str) -> Any:
        own, target = field(request.json, "id", int), None
        if change in ("rename", "recolour"):
            target = text(request.json, "name" if change == "rename" else "colour")
        elif change == "count":
            target = field(request.json, "counted", bool)
        elif change == "merge":
            target = field(request.json, "into", int)
        now = session.change_classes(lambda catalogue: catalogue.changed(change, own, target))
        return show_classes(now.catalogue)

    @app.get("/api/history")
    def history() -> Any:
        """Every answer, the newest first. If it is to be `plain`, none has a doubt."""
        current, _, catalogue, changes = session.now
        answers, times = session.store.contents(catalogue)[1], session.store.times()
        if (doubt := {} if "plain" in request.args else doubts.get(changes)) is None:
            doubts.clear()
            doubt = doubts[changes] = answer_doubts(current)
        standing = {answer.key for own in current.answers.values() for answer in in_effect(own)}
        pool, who = current.pool, {name: fold(name) for name in {a.person for a in answers}}
        names, pictures = session.store.settings("name"), {answer.picture for answer in answers}
        bags = pool.bag_by_content
        there = {one for one in pictures if one in bags and pool.is_there(bags[one])}
        lost = {one: {"lost": True, "name": names.get(one)} for one in pictures - there}
        rows = [
            show_answer(pool, answer)
            | {"time": times[answer.key], "doubt": doubt.get(answer.key), "who": who[answer.person]}
            | {"replaced": answer.key in current.history and answer.key not in standing}
            | lost.get(answer.picture, {})
            for answer in reversed(answers)
        ]
        rates = error_rates(current)
        counts = Counter(answer.person for answer in current.history.values() if not answer.undone)
        people = [
            {"person": name, "who": fold(name), "answers": count, "wrong": rates[name]}
            for name, count in counts.items()
        ]
        return show_classes(catalogue) | {"answers": rows, "people": people}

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
            abort(404, "There is no such answer about the pool's images.")
        shown = answer_image(
            answer._replace(undone=False), current.pool, current.classes.colours, 360
        )
        return Response(jpeg(shown), mimetype="image/jpeg")
