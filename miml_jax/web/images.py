"""The routes that show the pool's images, and the one that exports them."""

import functools
import io
import json
import shutil
import tempfile
import threading
from pathlib import Path
from typing import Any

import numpy as np
from flask import Flask, Response, abort, request, send_file
from PIL import Image

from miml_jax.bags import UNLABELLED
from miml_jax.io.bands import scaling_in
from miml_jax.io.origins import beside
from miml_jax.io.outputs import RECORD
from miml_jax.labelling.export import export
from miml_jax.labelling.knowledge import in_effect
from miml_jax.labelling.offers import close_up, jpeg
from miml_jax.labelling.progress import doubts, likely_classes
from miml_jax.labelling.run import strays
from miml_jax.labelling.session import Session
from miml_jax.sources.image_files import ImageFile, image_file
from miml_jax.vision.overlays import overlay
from miml_jax.web.messages import anywhere, bag_of

THUMBNAIL_SIDE = 400
_SMALL_SIDE = 128  # of a close-up that is shown small, where its cross is to be as plain
_TILE, _LEVELS = 512, 8
_DOWNLOADS = {
    "masks": "masks.zip",
    "coco": "coco.json",
    "csv": "tags.csv",
    "coco-objects": "objects.json",
    "geojson": "objects.geojson",
}
_DOWNLOADS |= {form: f"{form}.zip" for form in ("yolo", "labelme", "cvat", "objects")}
_NAMES_IN_A_HEADER = 20
_FOREVER = {"Cache-Control": "private, max-age=86400, immutable"}


def _cards(session: Session, with_details: bool) -> list[dict[str, Any]]:
    current, cards = session.current, []
    doubt, likely = np.asarray(doubts(current)), likely_classes(current)
    for bag in np.argsort(-doubt, kind="stable").tolist():
        content, names, _ = current.pool.images[bag]
        answers = [a for a in in_effect(current.answers.get(bag, ())) if not a.skipped]
        whole = any(a.is_mask() and a.pixels is not None for a in answers)
        card = {"picture": content, "name": names[0], "doubt": round(float(doubt[bag]), 3)}
        details = {
            "whole": whole
            and bool(
                np.mean(
                    current.annotations.regions[bag] != UNLABELLED,
                    where=current.pool.bags.mask[bag],
                )
                > 0.5
            ),
            "answers": len(answers),
            "lost": not current.pool.is_there(bag),
            "people": sorted({answer.person for answer in answers} - {""}),
            "classes": np.flatnonzero(likely[bag]).tolist(),
        }
        cards.append(card | (details if with_details else {"whole": whole}))
    return cards


def add_routes(app: Flask, session: Session) -> None:
    decoding = threading.Lock()

    @functools.lru_cache(2)
    def full_size(image: ImageFile) -> Image.Image:
        return Image.fromarray(session.pool.describer.shown_within(image, max(image.size)))

    @app.get("/photo/<content>")
    def photo(content: str) -> Response:
        pool, bag = anywhere(session, content)
        return Response(session.prefetcher.jpeg_of(pool.file(bag)), 200, _FOREVER, "image/jpeg")

    @app.get("/tile/<content>/<int:level>/<int:row>/<int:column>")
    def tile(content: str, level: int, row: int, column: int) -> Response:
        """A square of the image, shrunk `2 ** level` times. Level 0 has its very pixels."""
        (pool, bag), side = anywhere(session, content), _TILE << min(level, _LEVELS)
        (height, width), top, left = pool.images[bag].size, row * side, column * side
        if level > _LEVELS or top >= height or left >= width:
            abort(404, "That tile is not in the image.")
        with decoding:
            image = full_size(pool.file(bag))
        box, file = (left, top, min(left + side, width), min(top + side, height)), io.BytesIO()
        image.reduce(1 << level, box).save(file, "PNG", compress_level=1)
        return Response(file.getvalue(), 200, _FOREVER, "image/png")

    @app.get("/close-up/<content>/<int:row>/<int:column>")
    def around(content: str, row: int, column: int) -> Response:
        pool, bag = anywhere(session, content)
        if row >= pool.images[bag].size[0] or column >= pool.images[bag].size[1]:
            abort(404, "That pixel is not in the image.")
        side = _SMALL_SIDE if "small" in request.args else THUMBNAIL_SIDE
        shown = close_up(pool, bag, np.array([row, column]), side)
        return Response(jpeg(shown), 200, _FOREVER, "image/jpeg")

    @app.get("/thumbnail/<content>")
    def thumbnail(content: str) -> Response:
        current = session.current
        current = current if content in current.pool.bag_by_content else current.whole()
        image = current.pool.read(bag := bag_of(current.pool, content), THUMBNAIL_SIDE)
        if current.has_model():
            image = overlay(image, current.mask(bag, image.shape[:2])[0], current.classes.colours)
        return Response(jpeg(image), mimetype="image/jpeg")

    @app.get("/api/slice/<content>/<any(before, after):way>")
    def next_slice(content: str, way: str) -> Any:
        """In depth, or with `time` in time. Its `picture` is null at the stack's end."""
        pool, bag = anywhere(session, content)
        pages = scaling_in(pool.describer.recipe.options).pages
        step = 1 if way == "after" else -1
        name = beside(pool.folder, pool.images[bag].names[0], step, "time" in request.args, pages)
        return {"picture": name and image_file(pool.folder / name, pool.describer.store).content}

    @app.get("/api/gallery")
    def gallery() -> Any:
        return _cards(session, "details" in request.args)

    @app.get("/api/export/<form>")
    def download(form: str) -> Response:
        if form not in _DOWNLOADS:
            abort(404, f"The formats are {', '.join(_DOWNLOADS)}.")
        gone = strays(session.pool, session.store, session.history())
        with tempfile.TemporaryDirectory() as scratch:
            out = Path(scratch, "export", name := _DOWNLOADS[form])
            left_out = export(session.current, form, out, "people" in request.args, gone).left_out
            # COCO of a stack comes with its slices.
            folder = (
                out if out.is_dir() else out.parent if len([*out.parent.iterdir()]) > 1 else None
            )
            if folder:
                for record in folder.rglob(RECORD):
                    record.unlink()
                out = Path(shutil.make_archive(f"{scratch}/{out.stem}", "zip", folder))
                name = out.name
            content = io.BytesIO(out.read_bytes())
        response = send_file(content, as_attachment=True, download_name=name)
        first = {"count": len(left_out), "names": left_out[:_NAMES_IN_A_HEADER]}
        response.headers["Miml-Left-Out"] = json.dumps(first)
        return response
