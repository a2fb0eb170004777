"""Fixtures for runs that people label. All have eight images, so that little is compiled."""

import contextlib
import shutil

import jax
import numpy as np
import pytest
from PIL import Image

from miml_jax.active import loop
from miml_jax.labelling.holds import Seat
from miml_jax.labelling.offers import region_pixels
from miml_jax.labelling.prefetch import Prefetcher
from miml_jax.labelling.responses import Response
from miml_jax.labelling.run import open_run
from miml_jax.labelling.session import Session
from miml_jax.labelling.sources import Sources
from miml_jax.questions import KINDS, PIXEL_KINDS
from miml_jax.questions.values import view
from miml_jax.sources.scenes import CLASSES, write_scenes
from miml_jax.web.app import create_app

NAMES = list(CLASSES)


@pytest.fixture(scope="session")
def described(tmp_path_factory):
    """Scenes, and a run over them that has all classes but the last, and no answer."""
    folder = tmp_path_factory.mktemp("scenes")
    write_scenes(folder, count=8)
    sources = Sources(str(folder / "images"), ",".join(NAMES[:-1]), features="textons")
    with open_run(folder / "run", sources):
        return folder


@pytest.fixture
def scenes(described, tmp_path, monkeypatch):
    """A copy of `described` to work in. Nothing is compiled ahead, as few tests need that."""
    monkeypatch.setattr(Prefetcher, "compile", lambda *_: None)
    return shutil.copytree(described, tmp_path / "scenes")


@contextlib.contextmanager
def opened(scenes, **flags):
    """A session of the run in `scenes`, by default with all the classes."""
    flags = {"images": scenes / "images", "classes": ",".join(NAMES)} | flags
    sources = Sources(**{name: value and str(value) for name, value in flags.items()})
    with open_run(scenes / "run", sources) as run, contextlib.closing(Session(*run)) as session:
        yield session


@pytest.fixture
def session(scenes):
    with opened(scenes) as session:
        yield session


def read_png(path):
    return np.asarray(Image.open(path)).astype(np.int16)


def bag_named(session, name):
    return next(bag for bag, image in enumerate(session.pool.images) if name in image.names)


def true_reply(scenes, session, question):
    mask = read_png(scenes / "masks" / session.pool.images[question.bag].names[0])
    if question.kind == "region":
        return int(np.bincount(mask[region_pixels(session.pool, question)]).argmax())
    if question.kind == "tag":
        return int([*np.setdiff1d(mask, session.current.named(question.bag)), -3][0])
    return mask


def candidates(session):
    return view(jax.device_get(loop.candidates(session.current.state)), PIXEL_KINDS)


def seconds_of(session, person, kinds=KINDS):
    return view(session.expected_seconds(person, kinds), PIXEL_KINDS)


def change_class(session, *change):
    session.change_classes(lambda catalogue: catalogue.changed(*change))


def add_class(session, name):
    return create_app(session).test_client().post("/api/classes", json={"name": name}).json["label"]


def dealt(session, person, kinds=KINDS, tab="", several=False):
    return session.turn(Seat(person, tab), kinds, several)[1]


def give(session, person, key, question, reply, *more, tab="", **named):
    """Whether the reply has counted."""
    response = Response(question, reply, *more, **named)
    return session.answer(Seat(person, tab), key, lambda *_: response)


def answer_truly(scenes, session, count, kinds=("tag", "region"), person="ann", seconds=None):
    for _ in range(count):
        offered = dealt(session, person, kinds)
        reply = true_reply(scenes, session, offered.question)
        assert give(session, person, offered.key, offered.question, reply, seconds)
