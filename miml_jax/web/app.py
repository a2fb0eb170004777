"""The application: its guards, its groups of routes, and how a failure is told."""

import mimetypes
from typing import Any

from flask import Flask, Response, request
from werkzeug.exceptions import HTTPException

from miml_jax.errors import InputError
from miml_jax.labelling.session import Overtaken, Session
from miml_jax.store.answers import StoreError
from miml_jax.vision.pixel_describer import UnreadableImage
from miml_jax.web import check, images, painting, questions, review
from miml_jax.web.guard import protect

MAX_REQUEST = 4 * 2**20
_STATUSES = {UnreadableImage: 503, StoreError: 507, OSError: 507, InputError: 400}


def create_app(session: Session, token: str | None = None) -> Flask:
    # Windows may list .js as plain text, and browsers run no such module.
    mimetypes.add_type("text/javascript", ".js")
    app = Flask(__name__)
    app.config["MAX_CONTENT_LENGTH"] = MAX_REQUEST
    protect(app, token)
    for routes in (questions, painting, images, review, check):
        routes.add_routes(app, session)

    @app.before_request
    def refuse_another_runs_page() -> Any:
        if request.headers.get("Miml-Run", session.run_id) != session.run_id:
            return {"error": "Another run has taken this address. Start yours here again."}, 421
        return None

    @app.get("/")
    def page() -> Response:
        return app.send_static_file("index.html")

    @app.errorhandler(HTTPException)
    def refused(error: HTTPException) -> Any:
        return {"error": error.description}, error.code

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
        return {"error": str(error)}, 410 if is_gone else status

    return app
