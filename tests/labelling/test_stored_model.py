"""The commands use the stored answers, whatever has become of the server or the cache."""

import logging
import os
import shutil

import numpy as np
import pytest
from PIL import Image

import miml_jax
from miml_jax.labelling.progress import absent_classes
from miml_jax.labelling.session import Session
from miml_jax.questions import Question
from miml_jax.sources import background
from miml_jax.sources.describer import PixelDescriber
from miml_jax.store.checkpoint import load_run as as_saved
from tests.sessions import NAMES, give, opened, read_png


def test_the_model_is_that_of_the_stored_answers(scenes, miml, monkeypatch):
    image = np.asarray(Image.open(scenes / "images" / "scene_000.png"))
    with opened(scenes, classes=None) as session:
        give(session, "ann", "first", Question("point", 0, 0), 0)
    with monkeypatch.context() as patch:  # nothing is learned anew while nothing has changed
        patch.setattr("miml_jax.labelling.stored.load_labelling", None)
        assert miml_jax.load_run(scenes / "run").classes == tuple(NAMES[:-1])

    monkeypatch.setattr(Session, "_save", lambda *_: None)  # as when the server is killed
    with opened(scenes, classes=None) as session:
        give(session, "ann", "second", Question("point", 1, 1), 1)
        expected = session.current.as_run().predict(image)
    given = "predict", "--run", scenes / "run", "--images", scenes / "images", "--out"
    assert miml(*given, scenes / "out", "--cache", scenes / "run" / "cache")[0] == 0
    assert np.array_equal(read_png(scenes / "out" / "scene_000.png"), expected)
    assert 1 in expected and 1 not in as_saved(scenes / "run").predict(image)

    (scenes / "images").rename(scenes / "away")
    status, _, err = miml(*given[:4], scenes / "away", "--out", scenes / "older")
    assert status == 0 and "this is the older model" in err
    (scenes / "away").rename(scenes / "images")
    with opened(scenes, classes=None) as session:
        session.set_undone(["first", "second"], True)
    status, _, err = miml(*given, scenes / "out")
    assert status == 2 and "no answer in it names a class" in err


def test_an_export_needs_no_cache_to_write_to(scenes, miml, monkeypatch):
    def refuse(*_):
        raise PermissionError(30, "Read-only file system")

    with opened(scenes, classes=None) as session:
        give(session, "ann", "first", Question("point", 0, 0), 0)
    os.utime(scenes / "images" / "scene_000.png", (1, 1))
    monkeypatch.setattr("miml_jax.io.feature_store.FeatureStore._note", refuse)
    given = "--run", scenes / "run", "--format", "csv", "--out", scenes / "tags.csv"
    status, out, err = miml("export", *given)
    assert status == 0 and "8 images" in out and err.count("Read-only") == 1


def test_copies_of_an_image_with_other_masks_get_a_warning(scenes, caplog):
    (scenes / "some").mkdir()
    shutil.copy(scenes / "images" / "scene_000.png", scenes / "images" / "twin.png")
    for name, label in (("scene_000.png", 0), ("twin.png", 1)):
        Image.new("L", (160, 120), label).save(scenes / "some" / name)
    with caplog.at_level(logging.WARNING), opened(scenes, masks=scenes / "some") as session:
        assert len(session.history()) == 1
    assert "scene_000.png and twin.png are the same image" in caplog.text


def test_a_class_that_is_sought_in_vain_is_taken_to_be_absent(scenes):
    with opened(scenes, classes=None) as session:
        for bag in range(3):
            assert not absent_classes(session.current).any()
            give(session, "ann", str(bag), Question("example", bag, 4), -3)
        assert np.flatnonzero(absent_classes(session.current)).tolist() == [4]


@pytest.mark.skipif(not hasattr(os, "getsid"), reason="needs process groups")
def test_the_describer_yields_and_starts_again_when_the_disk_has_room(scenes, monkeypatch):
    program = f"""import os, pathlib, sys
if os.getsid(0) == {os.getsid(0)} and os.getpgid(0) != {os.getpgid(0)}:
    if pathlib.Path({str(scenes / "full")!r}).exists():
        sys.exit({background._CANNOT_WRITE})
    print('["a.png", null]')"""
    monkeypatch.setattr(background, "_PROGRAM", program)
    with opened(scenes, classes=None) as session:
        own = background.Background(PixelDescriber(session.pool.describer.recipe), scenes)
    own.start(["a.png"])
    (scenes / "full").touch()
    with pytest.raises(OSError, match="disk full"):
        while not own.finished():
            pass
    (scenes / "full").unlink()
    while not (found := own.finished()):
        pass
    own.stop()
    assert found == [("a.png", None)]


@pytest.mark.parametrize("command", ["export", "measure", "predict"])
def test_a_class_without_an_example_is_reported(scenes, miml, command):
    with opened(scenes, classes=None) as session:
        for label in range(2):
            give(session, "ann", f"key {label}", Question("point", label, label), label)
    own = {"export": ["--format=masks"], "predict": ["--images", scenes / "images"]}
    given = "--run", scenes / "run", "--out", scenes / "out", *own.get(command, [])
    status, _, err = miml(command, *given)
    assert status == 0 and f"no example of {', '.join(NAMES[2:-1])}, and will never" in err
