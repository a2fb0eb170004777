"""The application: its guards, its groups of routes, and how a failure is told."""

import mimetypes
from typing import Any

from flask import Flask, Response, request
from werkzeug.exceptions import HTTPException

from miml_jax.errors import InputError
from miml_jax.labelling.growth import Growth
from miml_jax.labelling.session import Overtaken, Session
from miml_jax.sources.image_files import UnreadableImage
from miml_jax.store.answers import StoreError
from miml_jax.web import check, images, objects, painting, questions, review
from miml_jax.web.guard import protect
from miml_jax.web.messages import lost_words
from miml_jax.web.painting import MAX_PAINTING

MAX_REQUEST = 4 * 2**20
_STATUSES = {UnreadableImage: 503, StoreError: 507, OSError: 507, InputError: 400}


def _picture_named() -> Any:
    if request.endpoint not in ("answer", "painting", "mask", "suggest"):
        return (request.view_args or {}).get("content")
    if request.endpoint in ("painting", "mask"):
        request.max_content_length = MAX_PAINTING
    return request.json.get("picture") if isinstance(request.json, dict) else None


def create_app(session: Session, token: str | None = None, growth: Growth | None = None) -> Flask:
    # Windows may list .js as plain text, and browsers run no such module.
    mimetypes.add_type("text/javascript", ".js")
    app = Flask(__name__)
    app.config["MAX_CONTENT_LENGTH"] = MAX_REQUEST
    protect(app, token)
    questions.add_routes(app, session, growth)
    for routes in (painting, objects, images, review, check):
        routes.add_routes(app, session)

    @app.before_request
    def refuse_another_runs_page() -> Any:
        if request.headers.get("Miml-Run", session.run_id) != session.run_id:
            return {"error": "Another run has taken this address. Start yours here again."}, 421
        return None

    @app.before_request
    def admit_the_image() -> None:
        """A client may open or answer any image of the folder, in the pool or not."""
        named = _picture_named()
        if growth and request.path.startswith("/api/") and isinstance(named, str):
            growth.admit(named)

    @app.get("/")
    def page() -> Response:
        return app.send_static_file("index.html")

    @app.errorhandler(HTTPException)
    def refused(error: HTTPException) -> Any:
        lost = error.code == 404 and lost_words(session, _picture_named())
        return {"error": lost or error.description}, error.code

    @app.errorhandler(RecursionError)
    def too_deep(error: RecursionError) -> Any:
        return {"error": "The request is nested too deeply."}, 400

    @app.errorhandler(Overtaken)
    def overtaken(error: Overtaken) -> Any:
        return {"error": str(error), "overtaken": True}, 409

    @app.errorhandler(OSError)
    @app.errorhandler(InputError)
    def failed(error: Exception) -> Any:
        status = next(code for kind, code in _STATUSES.items() if isinstance(error, kind))
        is_gone = status == 503 and session.pool.folder.is_dir()  # so waiting will not help
        lost = is_gone and lost_words(session, _picture_named())
        return {"error": lost or str(error)}, 410 if is_gone else status

    return app
