import http.client
import json
import random
import re
import signal
import subprocess
import sys
import threading
from contextlib import closing

import numpy as np
import pytest

from miml_jax.labelling.layers import drawn
from miml_jax.store.answers import Store
from miml_jax.web.app import MAX_REQUEST, create_app
from miml_jax.web.guard import token_for
from miml_jax.web.messages import from_runs, to_runs
from tests.sessions import (
    NAMES,
    answer_truly,
    seconds_of,
)


@pytest.fixture
def client(session):
    return create_app(session).test_client()


def asked(client, only):
    return client.post("/api/question", json={"person": "ann", "only": only}).json["question"]


def post(client, question, **reply):
    return client.post("/api/answer", json=question | {"person": "ann"} | reply)


def test_a_doubled_request_counts_once(client, session):
    question = asked(client, "region")
    first, second = (post(client, question, label=1, seconds=2).json for _ in range(2))
    assert (first["counted"], second["counted"]) == (True, False)
    assert first["question"] == second["question"]
    assert len(session.store.answers()) == 1
    assert client.get("/api/progress?person=ann").json["seconds"] == 2


def test_a_mask_of_another_shape_a_bad_kind_and_deep_json_store_nothing(client, session):
    whole, line = asked(client, "segmentation"), to_runs(np.zeros((960_000, 1)))
    assert post(client, whole, labels=line).status_code == 400
    assert post(client, whole, labels=to_runs(np.zeros((120, 160))), only="x").status_code == 400
    deep = client.post("/api/answer", data="[" * 100_000, content_type="application/json")
    assert deep.status_code == 400 and not session.store.answers()


def test_bad_answers_are_refused_and_store_nothing(client, session):
    region, whole = asked(client, "region"), asked(client, "segmentation")
    short = {"size": [2, 2], "values": [0], "lengths": [3]}
    huge = {"size": [10**6, 10**6], "values": [0], "lengths": [10**12]}
    for question, reply, status in (
        *((region, {"label": label}, 400) for label in (8, -1, "1", True, None, 10**30)),
        *(
            (whole, {"labels": labels}, 400)
            for labels in (short, huge, [], to_runs(np.full((2, 2), 9)))
        ),
        (region, {"label": 0, "region": 10}, 400),
        (region, {"label": 0, "person": " "}, 400),
        (region, {"label": 0, "kind": "box"}, 400),
        (region, {"label": 0, "picture": "other"}, 404),
        (region, {"label": 0, "layout": 1}, 409),
        (region, {"label": 0, "name": "x" * MAX_REQUEST}, 413),
    ):
        response = post(client, question, **reply)
        assert response.status_code == status and response.json["error"]
    assert client.post("/api/answer", json=[]).status_code == 400
    assert client.post("/api/classes", json={"name": "void"}).status_code == 400
    assert session.store.answers() == []


@pytest.mark.parametrize("seconds", [None, 0, -3, 3600, float("nan")])
def test_an_impossible_time_is_never_learned(client, session, seconds):
    assert post(client, asked(client, "tag"), label=0, seconds=seconds).json["counted"]
    assert seconds_of(session, "ann").tag[0] == pytest.approx(3)
    assert client.get("/api/progress?person=ann").json["seconds"] == 0


def test_a_full_disk_gives_a_message_and_the_answer_can_be_sent_again(client, session):
    question = asked(client, "segmentation")
    noise = to_runs(np.random.default_rng(0).integers(8, size=question["guess"]["size"]))
    session.store.connection.execute("PRAGMA max_page_count = 1")  # SQLite's own "disk is full"
    response = post(client, question, labels=noise)
    assert response.status_code == 507 and "Free some space" in response.json["error"]
    assert not session.current.annotations.tags.any()
    assert asked(client, None)["key"] == question["key"]
    assert session.store.connection.execute("PRAGMA integrity_check").fetchall() == [("ok",)]
    session.store.connection.execute("PRAGMA max_page_count = 100000")
    assert post(client, question, labels=noise).json["counted"]


def test_the_gallery_starts_with_the_least_certain_and_takes_corrections(scenes, session, client):
    answer_truly(scenes, session, 5)
    cards = client.get("/api/gallery").json
    assert cards[0]["doubt"] == max(card["doubt"] for card in cards) > cards[-1]["doubt"]
    image = cards[0]["picture"]
    before = client.get(f"/thumbnail/{image}").data
    question = client.get(f"/api/correction/{image}").json["question"]
    post(client, question, labels=to_runs(np.full(question["guess"]["size"], 7)), seconds=5)
    assert cards[0] | {"doubt": 0, "whole": True} in client.get("/api/gallery").json
    assert client.get(f"/thumbnail/{image}").data != before
    assert (from_runs(client.get(f"/api/correction/{image}").json["question"]["guess"]) == 7).all()
    assert np.log(seconds_of(session, "ann").segmentation).mean() == pytest.approx(np.log(50))


def test_only_a_client_that_asks_is_dealt_the_new_kinds(client):
    def kinds_dealt(**more):
        question = client.post("/api/question", json={"person": "ann", **more}).json["question"]
        for _ in range(6):
            yield question["kind"]
            question = post(client, question, skip=True, **more).json["question"]

    assert set(kinds_dealt(kinds=["point", "example"])) <= {"point", "example"}
    assert set(kinds_dealt()) <= {"tag", "region", "segmentation"}
    for kinds in ("point", [], ["box"], [["point"]]):
        assert client.post("/api/question", json={"person": "a", "kinds": kinds}).status_code == 400


def test_strokes_are_checked_and_kept_to_the_pixel(client, session):
    point = asked(client, "point")
    assert client.get(f"/close-up/{point['picture']}/0/159").mimetype == "image/jpeg"
    assert client.get(f"/close-up/{point['picture']}/120/0").status_code == 404
    assert post(client, point, label=0, place=[-1, 0]).status_code == 409
    assert post(client, asked(client, "example"), label=-3, sought=8).status_code == 400
    post(client, point, label=0)
    fix = asked(client, "fix")
    for path in ([], [[0, 160]], [[0.5, 1]], [3], [[0, 0], [119, 159]] * 9000):
        assert post(client, fix, strokes=[{"label": 1, "path": path}]).status_code == 400
    for strokes in (
        [],
        [7],
        [{"label": 8, "path": [[0, 0]]}],
        [{"label": 10**30, "path": [[0, 0]]}],
    ):
        assert post(client, fix, strokes=strokes).status_code == 400
    assert post(client, fix, strokes=[{"label": 1, "path": [[7, 3], [7, 5], [8, 5]]}]).json[
        "counted"
    ]
    _, stroke = session.store.answers()
    assert np.argwhere(drawn([stroke], (120, 160)) == 1).tolist() == [
        [7, 3],
        [7, 4],
        [7, 5],
        [8, 5],
    ]


def test_other_sites_and_other_files_are_refused(client):
    def status(path="/api/gallery", **headers):
        with client.get(path, headers={k.replace("_", "-"): v for k, v in headers.items()}) as got:
            return got.status_code

    assert status(Host="127.0.0.1:9000", Origin="http://127.0.0.1:9000") == 200
    assert status(Host="[::1]:9000") == status("/", Sec_Fetch_Site="cross-site") == 200
    for host in ("other.test", "localhost.other.test", "127.0.0.1.other.test"):
        assert status(Host=host) == status("/", Host=host) == 403
    for origin in ("http://other.test", "null", "http://localhost:1"):
        assert status(Origin=origin) == 403
    assert status(Sec_Fetch_Site="same-site") == 403
    for path in ("photo/scene_000.png", "photo/..%2Fclasses.csv", "static/..%2Fapp.py"):
        assert status(f"/{path}") == 404
    assert client.post("/api/question", data='{"person": "ann"}').status_code == 415


def test_any_address_but_loopback_needs_the_runs_token(scenes, session):
    run = scenes / "run"
    assert [token_for(host, run) for host in ("127.0.0.1", "::1", "localhost")] == [None] * 3
    token = token_for("0.0.0.0", run)
    assert len(token) >= 32 and token == token_for("", run) == token_for("desk.test", run)
    client = create_app(session, token).test_client()
    for path in ("/", "/api/gallery", "/static/main.js", "/?token=é"):
        assert client.get(path).status_code == 403
    assert client.get(f"/?token={token}").headers["Location"] == "/"
    assert client.get("/api/gallery").status_code == 200
    assert client.get("/api/gallery", headers={"Origin": "http://other.test"}).status_code == 403


@pytest.mark.slow
def test_a_killed_server_resumes_with_every_acknowledged_answer(scenes):
    command = [sys.executable, "-m", "miml_jax", "annotate", "--port=0", f"--run={scenes / 'run'}"]
    command += [f"--images={scenes / 'images'}", f"--classes={','.join(NAMES)}"]
    moments, acknowledged, unsent = random.Random(0), {}, None

    def send(port, path, message):
        with closing(http.client.HTTPConnection("127.0.0.1", port)) as connection:
            body = json.dumps(message | {"person": "ann"})
            connection.request("POST", path, body, {"Content-Type": "application/json"})
            return json.load(connection.getresponse())["question"]

    for ending in (signal.SIGKILL, signal.SIGKILL, signal.SIGKILL, signal.SIGTERM):
        with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as server:
            killer = threading.Timer(moments.uniform(0, 0.15), server.send_signal, [ending])
            try:
                port = int(re.search(r"http://127.0.0.1:(\d+)/", server.stdout.readline())[1])
                question = unsent or send(port, "/api/question", {"only": "region"})
                for count in range(15):
                    unsent, label = question, int(question["key"], 16) % 8
                    question = send(
                        port, "/api/answer", question | {"label": label, "only": "region"}
                    )
                    acknowledged[unsent["key"]] = (label,)
                    if count == 1:
                        killer.start()
            except (OSError, http.client.HTTPException):
                pass
            except BaseException:
                server.kill()
                raise
            killer.join()
        with closing(Store(scenes / "run")) as store:
            stored = [(answer.key, answer.present) for answer in store.answers()]
        assert set(acknowledged.items()) <= set(stored) and len(stored) <= len(acknowledged) + 1
    assert len(acknowledged) >= 7 and server.returncode == 0
    assert (scenes / "run" / "run.json").is_file()
