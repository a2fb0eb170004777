"""The routes that deal questions, take answers, and take them back."""

import contextlib
from collections.abc import Callable, Collection
from typing import Any

from flask import Flask, abort, request
from werkzeug.exceptions import HTTPException

from miml_jax.errors import InputError
from miml_jax.labelling.growth import Growth
from miml_jax.labelling.offers import Reply
from miml_jax.labelling.progress import progress, seconds_spent
from miml_jax.labelling.session import Session
from miml_jax.questions import PIXEL_KINDS, Question
from miml_jax.web import messages
from miml_jax.web.messages import Numbering, field, read_seat, text
from miml_jax.web.review import show_answer

_MOST_BESIDE = 16
_LONGEST_STAY = 1e7  # seconds


def _kinds(message: Any) -> Collection[str]:
    only = field(message, "only", str, type(None))
    return messages.read_kinds([only] if only else message.get("kinds"))


def _wish(message: Any, session: Session) -> Question | None:
    """The question for which the page has a draft, if it can still be asked."""
    with contextlib.suppress(InputError, HTTPException):
        return messages.read_question(message.get("wish"), session.pool)
    return None


def turn(session: Session, **extra: Any) -> dict[str, Any]:
    """The sender's next question, or why there is none, with the classes that it speaks of."""
    message: Any = request.json
    seat, kinds = read_seat(message, session), _kinds(message)
    with session.lock:
        several, wish = message.get("several") is True, _wish(message, session)
        offered = session.question(seat.person, kinds, seat.tab, several, wish)
        current, last = session.current, session.last_answer(seat.person)
        question = offered and messages.show_offer(current, offered) | {"run": session.run_id}
        return (
            extra
            | messages.show_classes(session)
            | {
                "person": seat.person,
                "question": question,
                "waiting": None if offered else session.queue.why_none(current, seat, kinds),
                "undo": last and {"key": last.key},
            }
        )


def take_answer(session: Session, read: Callable[[Question, Numbering], Reply]) -> dict[str, Any]:
    """Stores the reply that `read` finds in the request, and gives the next `turn`."""
    message: Any = request.json
    seat, key = read_seat(message, session), text(message, "key")
    _kinds(message)  # before anything is stored
    if message.get("run", session.run_id) != session.run_id:
        abort(421, "That question is from another run.")
    beside = field(message, "confirmed_beside", list, type(None)) or []
    if len(beside) > _MOST_BESIDE or (beside and message.get("kind") != "point"):
        raise InputError(f"Up to {_MOST_BESIDE} points go beside a point.")
    with session.lock:
        held = session.queue.holds.of(seat)
        dealt = held.class_ids if held and held.key == key else ()
        numbering = messages.read_numbering(message, session, dealt)
        asked = messages.read_question(message, session.pool, numbering)
        points = [messages.read_question(point, session.pool) for point in beside]
        if any(point.kind != "point" for point in points):
            raise InputError("Only points go beside a point.")
        reply = read(asked, numbering)
        correction = message.get("correction") is True and not isinstance(reply, int | None)
        seen = field(message, "seen_ids", list, type(None)) or message.get("class_ids")
        shown = field(message, "revision", str, type(None)), seen
        counted = session.answer(
            *(seat.person, key, asked, reply, messages.read_seconds(message), correction),
            tab=seat.tab,
            shown=shown,
            beside=points,
        )
        _note_time(message, session)
        return turn(session, counted=counted)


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
    return shown | {"describing_fault": growth and growth.fault}


def add_routes(app: Flask, session: Session, growth: Growth | None) -> None:
    @app.get("/api/run")
    def about() -> Any:
        return {"run": session.run_id} | messages.show_classes(session)

    @app.post("/api/question")
    def question() -> Any:
        _note_time(request.json if isinstance(request.json, dict) else {}, session)
        return turn(session)

    @app.post("/api/answer")
    def answer() -> Any:
        def read(asked: Question, numbering: Numbering) -> Reply:
            return messages.read_reply(request.json, asked, session.pool, numbering)

        return take_answer(session, read)

    @app.post("/api/undo")
    def undo() -> Any:
        message: Any = request.json
        seat, kinds, key = read_seat(message, session), _kinds(message), text(message, "key")
        known = PIXEL_KINDS if seat.tab else {*kinds, *messages.read_kinds(message.get("kinds"))}
        with session.lock:
            undone = session.undo(seat.person, key)
            again = undone and undone.kind in known and session.ask_again(undone, kinds, seat.tab)
            return turn(
                session, undone=undone and show_answer(session, undone), asked_again=bool(again)
            )

    @app.post("/api/redo")
    def redo() -> Any:
        seat, _ = read_seat(request.json, session), _kinds(request.json)
        with session.lock:
            restored = session.redo(text(request.json, "key"))
            session.queue.holds.free(seat)
            return turn(session, restored=restored and show_answer(session, restored))

    @app.post("/api/presence")
    def presence() -> Any:
        """Keeps a tab's holds while its person is there, and tells it what others have done."""
        message: Any = request.json
        seat, correcting = read_seat(message, session), message.get("correcting") is True
        with session.lock:
            bag = session.pool.bag_by_content.get(field(message, "picture", str, type(None)))
            if message.get("active") is True:
                session.queue.holds.renew(seat)
                session.queue.holds.renew(seat, correcting=True)
            if not correcting:
                session.queue.holds.free(seat, correcting=True)
            _note_time(message, session)
            return messages.show_classes(session) | {
                "changes": session.changes,
                **_describing(session, growth),
                "undo": (last := session.last_answer(seat.person)) and {"key": last.key},
                "seconds": _team_seconds(session),
                "open_by": [] if bag is None else session.open_by(seat, bag),
                "revision": None if bag is None else session.revision(bag),
            }

    @app.get("/api/progress")
    def show_progress() -> Any:
        kinds = messages.read_kinds(request.args.getlist("kinds") or None)
        with session.lock:
            seconds = session.expected_seconds(text(request.args.to_dict(), "person"), kinds)
            current, history, gains = session.current, session.history(), session.gains
        return progress(current, history, seconds, gains) | {
            "seconds": _team_seconds(session),
            "budget": session.store.settings().get("budget"),
            "folder": session.pool.folder.name,
            **_describing(session, growth),
        }
