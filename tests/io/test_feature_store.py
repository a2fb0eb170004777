import os
import shutil
from typing import NamedTuple

import numpy as np
import pytest
from PIL import Image

from miml_jax.io.feature_store import FeatureStore
from miml_jax.sources import image_files


class Value(NamedTuple):
    codes: np.ndarray
    regions: np.ndarray
    nothing: np.ndarray


VALUE = Value(np.arange(15, dtype="f2").reshape(3, 5).T, np.ones((40, 40), "i2"), np.zeros((0, 0)))


def assert_holds(store, key):
    for found, saved in zip(store.load(key, Value), VALUE, strict=True):
        np.testing.assert_array_equal(found, saved, strict=True)


def test_writers_share_a_folder(tmp_path):
    first, second = FeatureStore(tmp_path), FeatureStore(tmp_path)
    first.save(b"a", VALUE)
    second.save(b"b", VALUE)
    assert first.load(b"b", Value) is None
    first.refresh()
    first.save(b"c", VALUE)
    first.save_as(b"d", b"c")
    for key in (b"a", b"b", b"c", b"d"):
        assert_holds(first, key)
        assert_holds(FeatureStore(tmp_path), key)


@pytest.mark.parametrize("damage", ["flipped", "cut", "half a row", "deleted"])
def test_a_damaged_record_is_missing_and_can_be_saved_again(tmp_path, damage):
    (store := FeatureStore(tmp_path / "cache")).save(b"a", VALUE)
    assert_holds(store, b"a")
    records, index = (next(store.folder.glob(f"*.{end}")) for end in ("features", "index"))
    if damage == "flipped":
        records.write_bytes(records.read_bytes()[::-1])
    elif damage == "cut":
        os.truncate(records, 10)
    elif damage == "half a row":
        os.truncate(index, 10)
        store = FeatureStore(store.folder)
    else:
        shutil.rmtree(store.folder)
    assert store.load(b"a", Value) is None
    store.save(b"a", VALUE)
    assert_holds(store, b"a")
    assert_holds(FeatureStore(store.folder), b"a")


def test_many_writers_cost_no_open_file(tmp_path):
    process = pytest.importorskip("psutil").Process()
    for writer in range(30):
        FeatureStore(tmp_path).save(b"%d" % writer, VALUE)
    store, before = FeatureStore(tmp_path), len(process.open_files())
    loaded = [store.load(b"%d" % writer, Value) for writer in range(30)]
    assert all(loaded) and len(process.open_files()) <= before


def test_what_cannot_be_written_is_kept_in_memory_as_far_as_it_fits(tmp_path):
    (tmp_path / "cache").touch()
    (store := FeatureStore(tmp_path / "cache", spare=300)).save(b"a", VALUE)
    assert_holds(store, b"a")
    with pytest.raises(OSError, match="cache"):
        store.save(b"b", VALUE)


def test_a_file_is_hashed_again_only_once_it_has_changed(tmp_path, monkeypatch):
    Image.new("RGB", (9, 7)).save(path := tmp_path / "a.bmp")
    before = image_files.image_file(path, FeatureStore(tmp_path / "cache"))
    with monkeypatch.context() as patched:
        patched.setattr(image_files, "content_hash", None)
        assert image_files.image_file(path, FeatureStore(tmp_path / "cache")) == before
    Image.new("RGB", (9, 7), "red").save(path)
    os.utime(path, (1, 1))
    assert image_files.image_file(path, FeatureStore(tmp_path / "cache")).content != before.content
