"""The routes of the editor: what people have painted, the mask that follows, and saving both."""

import uuid
from typing import Any

from flask import Flask, abort, request

from miml_jax.errors import InputError
from miml_jax.labelling.knowledge import revision
from miml_jax.labelling.layers import confirmed, drawn
from miml_jax.labelling.object_edits import one_object
from miml_jax.labelling.offers import Reply, offer
from miml_jax.labelling.preview import TILE, MaskPreview, mask_sizes
from miml_jax.labelling.run import Labelling
from miml_jax.labelling.session import Session
from miml_jax.questions import MASK, OUTLINE, RULES, Form, Question
from miml_jax.store.drawings import unpack_drawing
from miml_jax.web import messages
from miml_jax.web.messages import Numbering, bag_of, field, read_layer, to_runs
from miml_jax.web.questions import take_answer

MAX_PAINTING = 32 * 2**20  # bytes of a request to these routes


def add_routes(app: Flask, session: Session) -> None:
    previews = [MaskPreview(session.pool)]  # of the session's pool as it last was

    @app.get("/api/correction/<content>")
    def correction(content: str) -> Any:
        """The question that opens any image. `from` names an undone answer to go on from."""
        query = request.args.to_dict()
        current, _, catalogue, _ = session.now
        bag = bag_of(current.pool, content)
        if lost := messages.lost_words(session, content):
            abort(410, lost)
        if "tab" in query:
            session.open_image(messages.read_seat(query, session), content)
        offered = offer(current, Question(MASK, bag), uuid.uuid4().hex, "tab" not in query)
        if (undone := current.history.get(query.get("from", ""))) and undone.pixels:
            offered = offered._replace(undone=unpack_drawing(undone.pixels))
        shown = messages.show_offer(current, offered) | {"correction": True, "run": session.run_id}
        return messages.show_classes(catalogue) | {"question": shown}

    @app.get("/api/given/<content>")
    def given(content: str) -> Any:
        """The pixels that people have labelled, at the image's own size."""
        bag = bag_of((current := session.current).pool, content)
        answers = current.answers.get(bag, ())
        labels = to_runs(drawn(answers, current.pool.images[bag].size))
        return {"labels": labels, "revision": revision(answers), "class_ids": current.class_ids}

    @app.post("/api/mask")
    def mask() -> Any:
        """The model's labels after the `strokes`: the overview, or a `tile` by row and column."""
        message: Any = request.json
        now = session.now
        current, numbering = now.labelling, messages.read_numbering(message, now.catalogue)
        if (preview := previews[0]).pool is not current.pool:
            previews[0] = preview = MaskPreview(current.pool)
        bag = bag_of(pool := current.pool, field(message, "picture", str))
        sizes, tile = mask_sizes(pool, bag), field(message, "tile", list, type(None))
        if tile is not None and not (
            [type(at) for at in tile] == [int, int]
            and all(0 <= TILE * at < side for at, side in zip(tile, sizes.detail, strict=True))
        ):
            raise InputError("The image has no such tile.")
        strokes = read_layer(message.get("strokes"), pool.images[bag].size, numbering)
        person = field(message, "person", str, type(None)) or session.last_person()
        labels = to_runs(preview.mask(now, bag, strokes, tile and tuple(tile), person))
        return {
            "labels": labels,
            "detail": sizes.detail,
            "tile": TILE,
            "class_ids": current.class_ids,
        }

    @app.post("/api/painting")
    def painting() -> Any:
        """Stores the `strokes` alone, or with `mask`, the whole image as the person saw it."""
        message: Any = request.json
        whole = field(message, "mask", dict, type(None))

        def read(current: Labelling, asked: Question, numbering: Numbering) -> Reply:
            if asked.kind == OUTLINE and not whole:
                size = current.pool.images[asked.bag].size
                return one_object(read_layer(message.get("strokes"), size, numbering))
            if RULES[asked.kind].form not in (Form.MASK, Form.MASK if whole else Form.STROKE):
                raise InputError(f"That is no answer to a {asked.kind}.")
            size = current.pool.images[asked.bag].size
            strokes = read_layer(message.get("strokes"), size, numbering)
            if whole:
                before = drawn(current.answers.get(asked.bag, ()), size)
                return confirmed(messages.read_labels(whole, size, numbering), before, strokes)
            if strokes is None:
                raise InputError("There are no strokes to save.")
            return strokes

        return take_answer(session, read)
