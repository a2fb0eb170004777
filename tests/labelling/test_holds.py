"""Several clients at once, through answers, undos, lapses and restarts."""

import contextlib
import http.client
import itertools
import json
from urllib.parse import urlsplit

import numpy as np
import pytest

from miml_jax.labelling import holds
from miml_jax.web.app import create_app
from tests.sessions import dealt, opened
from tests.web.pages import serving


@pytest.fixture
def clock(monkeypatch):
    now = [1e9]
    monkeypatch.setattr(holds, "time", type("Clock", (), {"time": lambda: now[0]}))
    return now


class Tab:
    """Does what the page does, and keeps its own account of the answers that should stand."""

    def __init__(self, name, standing):
        self.seat = {"person": name, "tab": name, "only": "point", "several": name == "Cy"}
        self.standing, self.question, self.last, self.undone = standing, None, None, None

    def send(self, client, path, **more):
        reply = client.post(f"/api/{path}", json=more | self.seat)
        assert reply.status_code == 200, reply.json
        self.question, self.last = reply.json.get("question", self.question), reply.json["undo"]
        return reply.json

    def beat(self, client):
        holding = self.send(client, "presence", active=True)["holding"]
        if not self.question or holding != self.question["key"]:
            self.send(client, "question")

    def points(self):
        every = self.question and [self.question, *self.question["beside"]]
        return [(one["picture"], *one["place"]) for one in every or ()]

    def answer(self, client, key, label):
        self.standing[key] = self.points()
        message = self.question | {"key": key, "label": label}
        for counted in (True, False):  # the second time, as after a reply that was lost
            turn = self.send(client, "answer", **message, confirmed_beside=message["beside"])
            assert turn["counted"] == counted

    def undo(self, client):
        if self.last and self.send(client, "undo", key=(key := self.last["key"]))["undone"]:
            self.undone = key, self.standing.pop(key)

    def redo(self, client):
        answered = {point for own in self.standing.values() for point in own}
        if self.undone and answered.isdisjoint(self.undone[1]):
            assert self.send(client, "redo", key=self.undone[0])["restored"]
            self.standing.update([self.undone])
        self.undone = None


def test_no_two_share_a_question_and_each_answer_counts_once(scenes, clock):
    random, standing, keys = np.random.default_rng(0), {}, map("key {}".format, itertools.count())
    tabs, awake = [Tab(name, standing) for name in ("Ann", "Bob", "Cy")], set()
    for _ in range(4):
        with opened(scenes, classes=None) as session:
            client = create_app(session).test_client()
            for action in random.choice(
                ["answer", "undo", "redo", "lapse"], 14, p=[0.5, 0.2, 0.1, 0.2]
            ):
                tab = tabs[random.integers(3)]
                if action == "lapse":
                    clock[0] += 200
                    awake.clear()
                awake.add(tab)
                tab.beat(client)
                if action == "answer":
                    tab.answer(
                        client, f"{tab.question['key']}-{next(keys)}", int(random.integers(3))
                    )
                elif action != "lapse":
                    getattr(tab, action)(client)
                for one in (one for one in tabs if one in awake):
                    one.beat(client)
                points = [point for one in awake for point in one.points()]
                points += [point for own in standing.values() for point in own]
                assert len(points) == len(set(points))
                stored = [answer.key for answer in session.store.answers() if not answer.undone]
                assert {key.split("/")[0] for key in stored} == set(standing)
                assert len(stored) == sum(map(len, standing.values())) == len(session.current.rows)
    assert len(standing) > 10


def test_a_restart_keeps_the_live_holds_alone_whatever_is_deleted(scenes, clock):
    def held(session, name):
        return dealt(session, name, ["segmentation"], tab=name)

    with opened(scenes, classes=None) as session:
        left = held(session, "left")
        clock[0] += 100
        deleted, stays = held(session, "deleted"), held(session, "stays")
        names = [session.pool.images[one.question.bag].names[0] for one in (left, deleted, stays)]
    (scenes / "images" / names[1]).unlink()
    clock[0] += 100
    with opened(scenes, classes=None) as session:
        others = session._queue.holds.others(holds.Seat("new", "new"))
        assert [hold.key for hold in others] == [stays.key]
        assert session.note_presence(holds.Seat("left", "left"), True, None) == left.key


def test_the_connections_of_thirty_browsers_stay_open(scenes):
    with serving(scenes) as address, contextlib.ExitStack() as stack:
        for _ in range(30 * 6):
            connection = http.client.HTTPConnection(urlsplit(address).netloc, timeout=20)
            stack.callback(connection.close)
            connection.request("GET", "/api/run")
            assert json.load(connection.getresponse())["run"]
