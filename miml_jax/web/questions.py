"""The routes that deal questions, take answers, and take them back."""

import contextlib
from collections.abc import Callable, Collection, Sequence
from typing import Any

from flask import Flask, abort, request
from werkzeug.exceptions import HTTPException

from miml_jax.errors import InputError
from miml_jax.labelling.growth import Growth
from miml_jax.labelling.knowledge import revision
from miml_jax.labelling.offers import Reply
from miml_jax.labelling.progress import progress, seconds_spent
from miml_jax.labelling.responses import Response
from miml_jax.labelling.run import Labelling
from miml_jax.labelling.session import Moment, Session
from miml_jax.questions import ALL_KINDS, RULES, Question
from miml_jax.sources.pool import Pool
from miml_jax.store.answers import Answer
from miml_jax.web import messages
from miml_jax.web.messages import Numbering, field, read_seat, text
from miml_jax.web.review import show_answer

_MOST_BESIDE = 16
_LONGEST_STAY = 1e7  # seconds


def _kinds(message: Any) -> Collection[str]:
    only = field(message, "only", str, type(None))
    return messages.read_kinds([only] if only else message.get("kinds"))


def turn(session: Session, **extra: Any) -> dict[str, Any]:
    """The sender's next question, or why there is none, with the classes that it speaks of."""
    message: Any = request.json

    def wish(pool: Pool) -> Question | None:
        """The question for which the page has a draft, if it can still be asked."""
        with contextlib.suppress(InputError, HTTPException):
            return messages.read_question(message.get("wish"), pool)
        return None

    seat, kinds = read_seat(message, session), _kinds(message)
    now, offered, waiting = session.turn(seat, kinds, message.get("several") is True, wish)
    question = offered and messages.show_offer(now.labelling, offered) | {"run": session.run_id}
    last = session.last_answer(seat.person)
    own = {"person": seat.person, "question": question, "waiting": waiting}
    return extra | messages.show_classes(now.catalogue) | own | {"undo": last and {"key": last.key}}


def take_answer(
    session: Session, read: Callable[[Labelling, Question, Numbering], Reply]
) -> dict[str, Any]:
    """Stores the reply that `read` finds in the request, and gives the next `turn`."""
    message: Any = request.json
    seat, key = read_seat(message, session), text(message, "key")
    _kinds(message)  # before anything is stored
    if message.get("run", session.run_id) != session.run_id:
        abort(421, "That question is from another run.")
    if len(beside := field(message, "confirmed_beside", list, type(None)) or []) > _MOST_BESIDE:
        raise InputError(f"Up to {_MOST_BESIDE} points go beside a point.")

    def response(now: Moment, dealt: Sequence[int]) -> Response:
        pool, numbering = now.labelling.pool, messages.read_numbering(message, now.catalogue, dealt)
        asked = messages.read_question(message, pool, numbering)
        points = [messages.read_question(point, pool) for point in beside]
        if points and not all(RULES[one.kind].is_point for one in (asked, *points)):
            raise InputError("Only points go beside a point.")
        reply = read(now.labelling, asked, numbering)
        return Response(
            *(asked, reply, messages.read_seconds(message)),
            is_correction=message.get("correction") is True and not isinstance(reply, int | None),
            revision=field(message, "revision", str, type(None)),
            class_ids=field(message, "seen_ids", list, type(None)) or message.get("class_ids"),
            beside=points,
            is_touch_up=message.get("touch_up") is True,
            followed=messages.read_layer(
                message.get("followed"), pool.images[asked.bag].size, numbering
            ),
        )

    counted = session.answer(seat, key, response)
    _note_time(message, session)
    return turn(session, counted=counted)


def _with_count(session: Session, answer: Answer | None) -> dict[str, Any] | None:
    """With the number of points that were answered at once."""
    along = session.history.along_with(answer.key) if answer and answer.rules.is_point else ()
    return answer and show_answer(session.pool, answer) | {"count": 1 + len(along)}


def _note_time(message: Any, session: Session) -> None:
    seconds, seat = message.get("other_seconds"), read_seat(message, session)
    if seat.tab and type(seconds) in (int, float) and seconds <= _LONGEST_STAY:
        session.note_other_seconds(seat.tab, max(seconds, 0))


def _team_seconds(session: Session) -> float:
    return seconds_spent(session.history()) + sum(session.store.settings("seconds").values())


def _describing(session: Session, growth: Growth | None) -> dict[str, Any]:
    """Images that cannot be read count as described. Once known, copies of one count once."""
    pool = session.pool
    listed, held = len(pool.source.names), sum(len(image.names) for image in pool.images)
    count = listed - len(pool.source.unreadable) - held + len(pool.images)
    left = listed - growth.described if growth else 0
    shown = {"pictures": count, "described": max(count - left, 0), "in_pool": len(pool.images)}
    return shown | {"describing_fault": " ".join(session.worker.faults.values())}


def add_routes(app: Flask, session: Session, growth: Growth | None) -> None:
    @app.get("/api/run")
    def about() -> Any:
        return {"run": session.run_id} | messages.show_classes(session.now.catalogue)

    @app.post("/api/question")
    def question() -> Any:
        _note_time(request.json if isinstance(request.json, dict) else {}, session)
        return turn(session)

    @app.post("/api/answer")
    def answer() -> Any:
        def read(current: Labelling, asked: Question, numbering: Numbering) -> Reply:
            return messages.read_reply(request.json, asked, current.pool, numbering)

        return take_answer(session, read)

    @app.post("/api/undo")
    def undo() -> Any:
        message: Any = request.json
        seat, kinds, key = read_seat(message, session), _kinds(message), text(message, "key")
        known = ALL_KINDS if seat.tab else {*kinds, *messages.read_kinds(message.get("kinds"))}
        undone = session.undo(seat.person, key)
        again = undone and undone.kind in known and session.ask_again(undone, kinds, seat.tab)
        return turn(session, undone=_with_count(session, undone), asked_again=bool(again))

    @app.post("/api/redo")
    def redo() -> Any:
        seat, _ = read_seat(request.json, session), _kinds(request.json)
        restored = session.redo(seat, text(request.json, "key"))
        return turn(session, restored=_with_count(session, restored))

    @app.post("/api/presence")
    def presence() -> Any:
        """Keeps a tab's holds while its person is there, and tells it what others have done."""
        message: Any = request.json
        seat, picture = read_seat(message, session), field(message, "picture", str, type(None))
        corrected = picture if message.get("correcting") is True else None
        holding = session.note_presence(seat, message.get("active") is True, corrected)
        _note_time(message, session)
        current, _, catalogue, changes = session.now
        bag = current.pool.bag_by_content.get(picture)
        return messages.show_classes(catalogue) | {
            "changes": changes,
            "holding": holding,
            "lost": messages.lost_words(session, picture),
            **_describing(session, growth),
            "undo": (last := session.last_answer(seat.person)) and {"key": last.key},
            "seconds": _team_seconds(session),
            "open_by": session.open_by(seat, picture),
            "revision": None if bag is None else revision(current.answers.get(bag, ())),
        }

    @app.get("/api/progress")
    def show_progress() -> Any:
        kinds, now = messages.read_kinds(request.args.getlist("kinds") or None), session.now
        kinds = now.labelling.kinds_among(kinds)
        seconds = session.expected_seconds(text(request.args.to_dict(), "person"), kinds, now)
        return progress(now.labelling, session.history(), seconds, now.gains, kinds) | {
            "seconds": _team_seconds(session),
            "budget": session.store.settings().get("budget"),
            "folder": session.pool.folder.name,
            **_describing(session, growth),
        }
