"""The routes that the page calls."""

import io
import mimetypes
import shutil
import tempfile
import uuid
from pathlib import Path
from typing import Any

import numpy as np
from flask import Flask, Response, abort, request, send_file
from werkzeug.exceptions import HTTPException

from miml_jax.errors import InputError
from miml_jax.labelling.export import export
from miml_jax.labelling.knowledge import in_effect
from miml_jax.labelling.offers import close_up, jpeg, offer
from miml_jax.labelling.progress import doubts, progress
from miml_jax.labelling.session import Session
from miml_jax.questions import Question
from miml_jax.store.answers import StoreError
from miml_jax.vision.paint import overlay
from miml_jax.web import messages
from miml_jax.web.guard import protect
from miml_jax.web.messages import bag_of, field, text

MAX_REQUEST = 4 * 2**20
_THUMBNAIL_SIDE = 400
_DOWNLOADS = {"masks": "masks.zip", "coco": "coco.json", "csv": "tags.csv"}


def _question_routes(app: Flask, session: Session) -> None:
    def turn(**extra: Any) -> dict[str, Any]:
        person, kind = text(request.json, "person"), field(request.json, "only", str, type(None))
        kinds = [kind] if kind else request.json.get("kinds")
        offered = session.question(person, messages.read_kinds(kinds))
        current, last = session.current, session.last_answer(person)
        return extra | {
            "question": offered and messages.show_offer(current, offered),
            "classes": messages.show_classes(current),
            "undo": last and {"key": last.key},
        }

    @app.post("/api/question")
    def question() -> Any:
        return turn()

    @app.post("/api/answer")
    def answer() -> Any:
        message: Any = request.json
        asked = messages.read_question(message, session.current)
        reply = messages.read_reply(message, asked, session.pool)
        correction = message.get("correction") is True and isinstance(reply, np.ndarray)
        person, key = text(message, "person"), text(message, "key")
        seconds = messages.read_seconds(message)
        messages.read_kinds(message.get("kinds"))  # before anything is stored
        return turn(counted=session.answer(person, key, asked, reply, seconds, correction))

    @app.post("/api/undo")
    def undo() -> Any:
        session.undo(text(request.json, "person"), text(request.json, "key"))
        return turn()

    @app.post("/api/classes")
    def add_class() -> Any:
        label = session.add_class(text(request.json, "name"))
        return {"label": label, "classes": messages.show_classes(session.current)}

    @app.get("/api/progress")
    def show_progress() -> Any:
        kinds = messages.read_kinds(request.args.getlist("kinds") or None)
        seconds = session.expected_seconds(text(request.args.to_dict(), "person"), kinds)
        run = {
            "budget": session.store.settings().get("budget"),
            "folder": session.pool.folder.name,
            "pictures": len(session.pool.images),
        }
        return progress(session.current, session.history(), seconds) | run


def _image_routes(app: Flask, session: Session) -> None:
    pool = session.pool

    @app.get("/photo/<content>")
    def photo(content: str) -> Response:
        forever = {"Cache-Control": "private, max-age=86400, immutable"}
        return Response(session.ahead.jpeg_of(bag_of(pool, content)), 200, forever, "image/jpeg")

    @app.get("/close-up/<content>/<int:row>/<int:column>")
    def around(content: str, row: int, column: int) -> Response:
        bag = bag_of(pool, content)
        if row >= pool.images[bag].size[0] or column >= pool.images[bag].size[1]:
            abort(404, "That pixel is not in the picture.")
        shown = close_up(pool, bag, np.array([row, column]), _THUMBNAIL_SIDE)
        return Response(jpeg(shown), mimetype="image/jpeg")

    @app.get("/thumbnail/<content>")
    def thumbnail(content: str) -> Response:
        current, bag = session.current, bag_of(pool, content)
        image = pool.read(bag, _THUMBNAIL_SIDE)
        if current.has_model():
            image = overlay(image, current.mask(bag, image.shape[:2])[0], current.classes.colours)
        return Response(jpeg(image), mimetype="image/jpeg")

    @app.get("/api/gallery")
    def gallery() -> Any:
        current = session.current
        doubt = doubts(current)
        return [
            {
                "picture": pool.images[bag].content,
                "name": pool.images[bag].names[0],
                "doubt": round(float(doubt[bag]), 3),
                "whole": any(
                    answer.kind == "segmentation" and answer.pixels is not None
                    for answer in in_effect(current.answers.get(bag, ()))
                ),
            }
            for bag in np.argsort(-doubt, kind="stable").tolist()
        ]

    @app.get("/api/correction/<content>")
    def correction(content: str) -> Any:
        current, whole = session.current, Question("segmentation", bag_of(pool, content))
        shown = messages.show_offer(current, offer(current, whole, uuid.uuid4().hex))
        return {"question": shown | {"correction": True}, "classes": messages.show_classes(current)}

    @app.get("/api/export/<form>")
    def download(form: str) -> Response:
        if form not in _DOWNLOADS:
            abort(404, f"The formats are {', '.join(_DOWNLOADS)}.")
        with tempfile.TemporaryDirectory() as scratch:
            export(session.current, form, out := Path(scratch, form))
            if out.is_dir():
                out = Path(shutil.make_archive(str(out), "zip", out))
            content = io.BytesIO(out.read_bytes())
        return send_file(content, as_attachment=True, download_name=_DOWNLOADS[form])


def create_app(session: Session, token: str | None = None) -> Flask:
    # Windows may list .js as plain text, and browsers run no such module.
    mimetypes.add_type("text/javascript", ".js")
    app = Flask(__name__)
    app.config["MAX_CONTENT_LENGTH"] = MAX_REQUEST
    protect(app, token)
    _question_routes(app, session)
    _image_routes(app, session)

    @app.get("/")
    def page() -> Response:
        return app.send_static_file("index.html")

    @app.errorhandler(HTTPException)
    def refused(error: HTTPException) -> Any:
        return {"error": error.description}, error.code

    @app.errorhandler(OSError)
    @app.errorhandler(InputError)
    def failed(error: Exception) -> Any:
        return {"error": str(error)}, 507 if isinstance(error, StoreError | OSError) else 400

    return app
