"""A folder that is larger than its pool, for a while or for good."""

import contextlib
import json
import time
import zipfile
from io import BytesIO

import numpy as np
import pytest

from miml_jax.io.images import content_hash
from miml_jax.labelling.growth import Growth
from miml_jax.labelling.prefetch import Prefetcher
from miml_jax.labelling.run import load_labelling, open_run
from miml_jax.labelling.session import Session
from miml_jax.labelling.sources import Sources
from miml_jax.sources import folder as folders
from miml_jax.sources.scenes import write_scenes
from miml_jax.web.app import create_app
from tests.sessions import NAMES


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.setattr(Prefetcher, "compile", lambda *_: None)
    write_scenes(tmp_path, count=20)
    return tmp_path


@contextlib.contextmanager
def started(folder):
    sources = Sources(str(folder / "images"), ",".join(NAMES), features="filters")
    with (
        open_run(folder / "run", sources, wait=False) as run,
        contextlib.closing(Session(*run)) as session,
    ):
        yield session


def eventually(condition):
    deadline = time.monotonic() + 300
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.1)


def answer(client, question):
    reply = client.post(
        "/api/answer", json=question | {"person": "ann", "label": 1, "only": "point"}
    )
    assert reply.json["counted"]
    return reply.json["question"]


def first_question(client):
    return client.post("/api/question", json={"person": "ann", "only": "point"}).json["question"]


@pytest.mark.slow
def test_large_images_start_with_fewer(folder, monkeypatch):
    monkeypatch.setattr(folders, "_FIRST_PATCHES", 3 * 784)  # a scene has about 784
    with started(folder) as session:
        assert len(session.pool.images) == 3


@pytest.mark.slow
def test_a_new_folder_starts_with_a_few_images_and_ends_as_if_it_had_waited(folder):
    (folder / "images" / "broken.png").write_bytes(b"no image")
    with started(folder) as session:
        assert len(session.pool.images) == folders.FIRST
        client = create_app(session).test_client()
        held = answer(client, first_question(client))
        with contextlib.closing(Growth(session)) as growth:
            client = create_app(session, growth=growth).test_client()
            eventually(lambda: len(session.pool.images) == 20)
            assert first_question(client)["key"] == held["key"]
            answer(client, held)
            shown = client.get("/api/progress?person=ann").json
        assert [shown[name] for name in ("pictures", "described", "in_pool")] == [20] * 3
        grown = session.current.state.belief.weights
    with open_run(folder / "run") as (store, pool):
        np.testing.assert_allclose(
            grown, load_labelling(pool, store).state.belief.weights, atol=1e-4
        )


@pytest.mark.slow
def test_a_large_folder_is_seen_through_a_moving_window_and_exported_whole(folder, monkeypatch):
    for name, value in {"MOST": 8, "_SPARE": 2, "ANSWERS_A_WINDOW": 3}.items():
        monkeypatch.setattr(folders, name, value)
    with started(folder) as session, contextlib.closing(Growth(session)) as growth:
        eventually(lambda: growth.described == 20)
        client, first = create_app(session, growth=growth).test_client(), session.pool
        question = first_question(client)
        for _ in range(3):
            question = answer(client, question)
        eventually(lambda: session.pool is not first)
        assert len(session.pool.images) == 8 and len(session.current.history) == 3
        assert len(session.pool.bag_by_content.keys() - first.bag_by_content.keys()) >= 4

        contents = set(map(content_hash, (folder / "images").iterdir()))
        outside = min(contents - session.pool.bag_by_content.keys())
        assert client.get(f"/photo/{outside}").status_code == 200
        assert client.get(f"/api/correction/{outside}").json["question"]["picture"] == outside
        with zipfile.ZipFile(BytesIO(client.get("/api/export/masks").data)) as archive:
            assert len(json.loads(archive.read("sources.json"))["images"]) == 20
        answered = session.current.pool.images[next(iter(session.current.answers))]

    (folder / "images" / answered.names[0]).rename(folder / "images" / "renamed.png")
    with started(folder) as session:
        assert len(session.current.history) == 3 and len(session.pool.images) == 8
