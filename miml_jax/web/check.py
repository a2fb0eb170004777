"""The routes of "Check my masks". A point comes without the model's guess."""

from collections.abc import Callable
from typing import Any, NamedTuple

from flask import Flask, abort, request

from miml_jax.bags import NO_ANSWER, NO_CLASS
from miml_jax.errors import InputError
from miml_jax.labelling.check.outlook import iou_of, outlook
from miml_jax.labelling.check.session import CheckSession
from miml_jax.labelling.holds import Seat
from miml_jax.labelling.marking import clicks_of
from miml_jax.labelling.progress import seconds_spent
from miml_jax.labelling.session import Session
from miml_jax.questions import DOTS
from miml_jax.questions import point as points
from miml_jax.reports.check import count_json, quality_json
from miml_jax.store.checks import Point, Target, Window
from miml_jax.web import messages
from miml_jax.web.messages import field, text

_FEWEST = 30  # points, before any advice rests on them


def _read_point(message: Any, session: Session, person: str) -> Point:
    """The page sends its point back, so that an answer can outlive the server that asked."""
    picture, place = field(message, "picture", str), field(message, "place", list)
    pool, bag = messages.anywhere(session, picture)
    size = pool.images[bag].size
    number, weight = field(message, "number", int), field(message, "weight", int, float)
    if [type(x) for x in place] != [int, int] or not (
        0 <= place[0] < size[0] and 0 <= place[1] < size[1] and 0 < weight < 100 and number >= 0
    ):
        raise InputError("That is not a point of a check.")
    if (label := field(message, "label", int)) not in (NO_ANSWER, NO_CLASS):
        session.now.catalogue.index_of(label)
    key, seconds = text(message, "key"), messages.read_seconds(message)
    look = field(message, "look", int, type(None)) or 0
    return Point(key, number, picture, (place[0], place[1]), weight, label, person, seconds, look)


def _read_window(message: Any, session: Session, person: str) -> Window:
    picture, box = field(message, "picture", str), field(message, "window", list)
    number, chance = field(message, "number", int), field(message, "chance", int, float)
    if [type(x) for x in box] != [int] * 4 or min(*box, number) < 0 or not 0 < chance <= 1:
        raise InputError("That is not a window of a check.")
    catalogue = session.now.catalogue
    places, labels, *_ = messages.read_dots(
        message, box, messages.read_numbering(message, catalogue)
    )
    ids = (catalogue.ids()[label] for label in labels)
    dots = tuple((*place, own) for place, own in zip(places.tolist(), ids, strict=True))
    own = dots, person, messages.read_seconds(message)
    return Window(text(message, "key"), number, picture, tuple(box), chance, *own)


def _standing(session: Session, checking: CheckSession, fresh: bool) -> dict[str, Any]:
    standing, target = checking.standing(fresh), checking.check.target
    catalogue = session.now.catalogue
    label = (
        None if target is None or target.class_id is None else catalogue.indices()[target.class_id]
    )
    if target and target.class_id is not None and label is None:
        target = None  # its class has been removed
    shown: dict[str, Any] = {"points": 0, "target": target and target._asdict()}
    names = catalogue.classes().names
    if counted := checking.counts(fresh):
        shown |= count_json(counted[0], counted[1].run.classes)
    if standing is None or len(standing.findings.quality.iou.low) != len(names):
        return shown
    found = standing.findings
    shown |= quality_json(found.quality, names) | {"points": found.points, "age": standing.age}
    shown |= {"images": standing.images, "pool": len(session.whole().images)}
    if found.points >= _FEWEST:
        ahead = outlook(found.quality, standing.at_half, label)
        # Labels from files have no seconds, and count as the clicks that they are worth.
        clicks = points.RULES.seconds * float(clicks_of(session.current.answer_rows()).sum())
        timed = all(answer.source != "file" for answer in session.history())
        seconds = seconds_spent(session.history()) if timed else clicks
        shown["next_minute"] = ahead.next_minute(seconds)
        shown["verdict"] = target and ahead.verdict(
            target.iou, seconds, float(iou_of(found.at_any_time, label).low)
        )
    return shown


def _point_question(checking: CheckSession, seat: Seat) -> dict[str, Any]:
    point, last = checking.question(seat), checking.last_point(seat.person)
    own = {name: getattr(point, name) for name in ("picture", "place", "number", "weight", "look")}
    own |= {"kind": "point", "key": f"check-{point.number}-{point.look}"}
    return own | {"guess": None, "beside": [], "undo": last and last.key}


def _window_question(checking: CheckSession, seat: Seat) -> dict[str, Any]:
    window, last = checking.window(seat), checking.last_window(seat.person)
    own = {name: getattr(window, name) for name in ("picture", "number", "chance")}
    own |= {"kind": DOTS, "key": f"count-{checking.check.seed}-{window.number}"}
    return own | {"window": window.box, "undo": last and last.key}


class _Asking(NamedTuple):
    """What differs between a check's points and its windows."""

    question: Callable[[CheckSession, Seat], dict[str, Any]]
    read: Callable[[Any, Session, str], Any]
    answer: Callable[[CheckSession, Seat, Any], None]
    undo: Callable[[CheckSession, Seat, str], None]


_ASKING = {
    "check": _Asking(_point_question, _read_point, CheckSession.answer, CheckSession.undo),
    "count": _Asking(_window_question, _read_window, CheckSession.dotted, CheckSession.undo_window),
}


def add_routes(app: Flask, session: Session) -> None:
    checking = CheckSession(session)

    @app.post("/api/<any(check, count):part>/<any(question, answer, undo):action>")
    def check_turn(part: str, action: str) -> Any:
        asking, seat = _ASKING[part], messages.read_seat(request.json, session)
        if action == "answer":
            if field(request.json, "seed", int) != checking.check.seed:
                abort(409, "A new check has begun, so that answer was not stored.")
            asking.answer(checking, seat, asking.read(request.json, session, seat.person))
        elif action == "undo":
            asking.undo(checking, seat, text(request.json, "key"))
        asked = asking.question(checking, seat)
        asked |= messages.show_image(*messages.anywhere(session, asked["picture"]))
        asked |= {"check": True, "seed": checking.check.seed, "chances": [], "named": []}
        return messages.show_classes(session.now.catalogue) | {"question": asked}

    @app.post("/api/check/anew")
    def check_anew() -> Any:
        checking.start_anew()
        return _standing(session, checking, True)

    @app.post("/api/check/target")
    def check_target() -> Any:
        iou = field(request.json, "iou", int, float, type(None))
        if (own := field(request.json, "id", int, type(None))) is not None:
            session.now.catalogue.index_of(own)
        if iou is not None and not 0 < iou <= 1:
            raise InputError("A target is an IoU above 0, and up to 1.")
        checking.set_target(None if iou is None else Target(iou, own))
        return _standing(session, checking, True)

    @app.get("/api/check")
    def check_standing() -> Any:
        return _standing(session, checking, "fresh" in request.args)
